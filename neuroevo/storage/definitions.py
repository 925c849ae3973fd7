"""Digests of the user's functions, classes and variables in memory, which in a notebook belong to no file."""

import argparse
import dis
import functools
import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum
from numbers import Number
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
import torch

from neuroevo.config.base import Config, get_import_path
from neuroevo.storage.sources import VARIABLE_PREFIX, Sources, is_library_file, serialize_object

_SCALARS = (type(None), Number, str, bytes, range, slice, Enum, PurePath, np.generic)
_MAX_DEPTH = 100


def track_definitions(root: object, inputs: object = ()) -> Callable[[], Sources]:
    """Return a function that gives the digests of all that `root`, a game or an objective, refers to at this moment.

    The definitions that the further arguments `inputs` refer to are included.
    A variable that has changed by the time of a call, such as a counter or a log, is an output and is left out.
    """
    digests = _DefinitionHasher(root, inputs).digests

    def get_digests() -> Sources:
        if variables := [label for label in digests if label.startswith(VARIABLE_PREFIX)]:
            current = _DefinitionHasher(root, inputs).digests
            for label in variables:
                if current.get(label) != digests[label]:
                    del digests[label]
        return dict(digests)

    return get_digests


class _DefinitionHasher:
    """Fills `digests` with "function NAME" and "variable NAME" for the user's code that is reachable from `root`."""

    def __init__(self, root: object, inputs: object) -> None:
        self.digests: Sources = {}
        self._visited: dict[int, object] = {}
        self._open_values: set[int] = set()
        self._describe_value(inputs)
        if not isinstance(root, Config):
            self._record_digest("function objective", self._describe_value(root))
            return
        self._describe_value(type(root))
        for key, owner, name in root.iter_fields():
            description = self._describe_value(value := getattr(owner, name))
            if not isinstance(value, (*_SCALARS, Config, Mapping, tuple, torch.nn.Module)):  # see `hash_objects`
                self._record_digest(f"{VARIABLE_PREFIX}{key}", description)

    def _record_digest(self, label: str, description: str) -> None:
        content = self.digests.get(label, "") + description  # two definitions may have one name
        self.digests[label] = hashlib.sha256(content.encode(errors="backslashreplace")).hexdigest()

    def _record_variables(self, variables: Iterable[tuple[str, object]], prefix: str = "") -> None:
        for name, value in list(variables):
            if name.startswith("__annotate") or (name.startswith("__") and not isinstance(value, FunctionType)):
                continue
            description = self._describe_value(value)
            if not (isinstance(value, FunctionType | type | ModuleType) and value.__name__ == name):
                self._record_digest(f"{VARIABLE_PREFIX}{prefix}{name}", description)

    def _describe_value(self, value: object) -> str:
        """Return text that differs if `value` does, and record the definitions that it refers to."""
        if isinstance(value, _SCALARS):
            return repr(value)
        if id(value) in self._open_values or len(self._open_values) > _MAX_DEPTH:
            return "..."
        self._open_values.add(id(value))
        description = self._describe_composite(value)
        self._open_values.remove(id(value))
        return description

    def _describe_composite(self, value: Any) -> str:
        match value:
            case dict():
                return self._describe_value(list(value.items()))
            case list() | tuple():
                return f"[{','.join(map(self._describe_value, tuple(value)))}]"
            case set() | frozenset():
                return f"{{{','.join(sorted(map(self._describe_value, tuple(value))))}}}"
            case torch.Tensor() | np.ndarray() | pd.DataFrame() | pd.Series():
                return _describe_array(value)
            case torch.nn.Module():
                return self._describe_value([repr(value), value.state_dict(), *map(type, value.modules())])
            case SimpleNamespace() | argparse.Namespace():
                return self._describe_value(vars(value))
            case Config():
                return self._describe_value([type(value), *value])
            case CodeType():
                return self._describe_value([value.co_code, value.co_names, value.co_consts])
            case functools.partial():
                return self._describe_value([value.func, value.args, value.keywords])
            case functools.cached_property():
                return self._describe_value(value.func)
            case property():
                return self._describe_value(value.fget)
            case MethodType():
                return self._describe_value([value.__func__, value.__self__])
            case ModuleType():
                return value.__name__
        is_new = id(value) not in self._visited
        self._visited[id(value)] = value
        if isinstance(value, type):
            for base in filter(_is_user_class, value.__mro__) if is_new else ():
                self._record_digest(f"class {base.__qualname__}", self._describe_value(base.__bases__))
                self._record_variables(vars(base).items(), f"{base.__qualname__}.")
            return value.__qualname__ if _is_user_class(value) else get_import_path(value)
        if isinstance(value, FunctionType) and not is_library_file(value.__code__.co_filename):
            if is_new:
                self._record_function(value)
            return value.__qualname__
        if is_new and _is_user_class(type(value)):
            slots = {name: getattr(value, name, None) for name in getattr(type(value), "__slots__", ())}
            self._record_variables((slots | getattr(value, "__dict__", {})).items(), f"{type(value).__qualname__}().")
        name = getattr(value, "__name__", None) if callable(value) else None
        wrapped = getattr(value, "__wrapped__", None) if callable(value) or isinstance(value, classmethod) else None
        return self._describe_value([type(value), name, wrapped, serialize_object(value)])

    def _record_function(self, function: FunctionType) -> None:
        code, prefix = function.__code__, f"{function.__qualname__}."
        self._record_digest(f"function {function.__qualname__}", self._describe_value(code))
        defaults = zip(code.co_varnames[: code.co_argcount][::-1], (function.__defaults__ or ())[::-1], strict=False)
        self._record_variables([*defaults, *(function.__kwdefaults__ or {}).items()], prefix)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # the cell is empty
                self._record_variables([(name, cell.cell_contents)], prefix)
        names = list(dict.fromkeys(_iterate_loaded_names(code)))
        namespace = function.__globals__
        variables = {name: namespace[name] for name, is_global in names if is_global and name in namespace}
        self._record_variables(variables.items())
        for module in variables.values():
            if isinstance(module, ModuleType) and not is_library_file(vars(module).get("__file__") or "<frozen >"):
                attributes = [(name, vars(module)[name]) for name, _ in names if name in vars(module)]
                self._record_variables(attributes, f"{module.__name__}.")


def _is_user_class(cls: type) -> bool:
    module_name = str(cls.__module__)
    if path := getattr(sys.modules.get(module_name), "__file__", None):
        return module_name == "__main__" or not is_library_file(path)
    return module_name == "__main__" or (module_name not in sys.modules and "." not in module_name)


def _iterate_loaded_names(code: CodeType) -> Iterator[tuple[str, bool]]:
    """Yield each global or attribute name that `code` or its nested code loads, and whether it is a global."""
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_ATTR"):
            yield instruction.argval, instruction.opname == "LOAD_GLOBAL"
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iterate_loaded_names(constant)


def _describe_array(array: Any) -> str:
    if isinstance(array, torch.Tensor):
        try:
            array = (array.float() if array.dtype == torch.bfloat16 else array).to_dense().numpy(force=True)
        except (RuntimeError, TypeError, ValueError):  # no values, as on the meta device, or none that NumPy can hold
            return "tensor"
    if isinstance(array, np.ndarray) and not array.dtype.hasobject:
        return f"{array.dtype}{array.shape}{hashlib.sha256(array.tobytes()).hexdigest()}"
    if isinstance(array, np.ndarray):
        return hashlib.sha256(repr(array.tolist()).encode()).hexdigest()
    columns = [("index", array.index), *pd.DataFrame(array).items()]
    return repr([(name, _describe_array(column.to_numpy())) for name, column in columns])
