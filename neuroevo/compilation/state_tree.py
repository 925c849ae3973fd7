"""Access to every tensor and Python value in a game's state, including the attributes of its objects."""

import dataclasses
import enum
import functools
from collections import deque
from collections.abc import Iterable, Mapping
from numbers import Number
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from neuroevo.config.base import Config
from neuroevo.core.rng import CounterRNG
from neuroevo.core.step import Step

Path = tuple[Any, ...]
"""The keys, indices and attribute names that lead from the state to one of its parts."""

_SCALARS = (Number, str, bytes, type(None), np.generic, range, slice, frozenset, enum.Enum, torch.dtype, torch.device)
_CONSTANTS = (Config, Step, CounterRNG, type, ModuleType)
_FUNCTIONS = (FunctionType, BuiltinFunctionType, MethodType, functools.partial)


@dataclasses.dataclass
class StateLeaves:
    """The parts of a state by their paths."""

    tensors: dict[Path, Tensor] = dataclasses.field(default_factory=dict)
    python_values: dict[Path, object] = dataclasses.field(default_factory=dict)
    """A comparable description of every other part. One whose changes are invisible equals no other description."""


def flatten_state(state: dict[str, Any]) -> StateLeaves:
    """Return the tensors in `state`, and a snapshot of its structure and Python values."""
    leaves, visited = StateLeaves(), dict[int, Path]()

    def visit_node(node: Any, path: Path) -> None:
        if isinstance(node, Tensor):
            leaves.tensors[path] = node
        elif isinstance(node, _SCALARS):
            leaves.python_values[path] = repr(node)
        elif isinstance(node, _CONSTANTS + _FUNCTIONS):
            leaves.python_values[path] = _Identity(node)
        elif isinstance(node, set):
            leaves.python_values[path] = frozenset(node)
        elif isinstance(node, np.ndarray):
            leaves.python_values[path] = node.shape, node.dtype, node.tobytes()
        elif id(node) in visited and not isinstance(node, tuple):
            leaves.python_values[path] = visited[id(node)]
        elif (children := _list_children(node)) is None:
            leaves.python_values[path] = object()
        else:
            visited[id(node)], leaves.python_values[path] = path, type(node)
            for key, child in children:
                visit_node(child, (*path, key))

    visit_node(state, ())
    return leaves


def replace_tensors(state: dict[str, Any], tensors: Mapping[Path, Tensor]) -> None:
    """Put each of `tensors` at its path in `state`."""
    for path, tensor in tensors.items():
        _replace_child(state, path, tensor)


def format_path(path: Path) -> str:
    """Return `path` as it appears in messages, such as state['history'].values."""
    return f"state[{path[0]!r}]" + "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in path[1:])


class _Identity:
    """Compares by the identity of `target`, whose own comparison may be slow or undefined."""

    def __init__(self, target: object) -> None:
        self._target = target

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other._target is self._target


def _list_children(node: Any) -> Iterable[tuple[Any, Any]] | None:
    """Return the keys and children of `node`, or None if some of its data is not visible from Python."""
    if isinstance(node, dict):
        return node.items()
    if isinstance(node, list | tuple | deque):
        return enumerate(node)
    # An instance of a class with slots, or of one written in C, is larger than one that only has a dictionary.
    return (
        vars(node).items()
        if hasattr(node, "__dict__") and type(node).__basicsize__ <= _Identity.__basicsize__
        else None
    )


def _replace_child(node: Any, path: Path, tensor: Tensor) -> Any:
    """Return `node` with `tensor` at `path`: the same object, unless it is a tuple."""
    if not path:
        return tensor
    if isinstance(node, tuple):
        items = list(node)
        items[path[0]] = _replace_child(node[path[0]], path[1:], tensor)
        return node._make(items) if hasattr(node, "_make") else type(node)(items)
    children = node if isinstance(node, dict | list | deque) else vars(node)
    children[path[0]] = _replace_child(children[path[0]], path[1:], tensor)
    return node
