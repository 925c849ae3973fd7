"""Checks of what a user's Evolution defines and returns, which a population applies while it runs."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from neuroevo.config.errors import ContractError
from neuroevo.evolution.base import AlgorithmState, Evolution, Losses, Members

_METHODS = ("vary_offspring", "select_survivors", "initialize_state", "update_state")
_PROPERTIES = ("offspring_count", "elite_count", "member_count", "rounds")


def has_custom_methods(evolution: Evolution) -> bool:
    """Return whether a method of `evolution` that runs in each generation is not built in."""
    return not all(getattr(type(evolution), name).__module__.startswith("neuroevo.") for name in _METHODS)


def check_definition(evolution: Evolution) -> None:
    """Raise a ContractError if part of `evolution` would be ignored, or if its sizes are inconsistent."""
    cls, count, parents = type(evolution), evolution.offspring_count, evolution.parents
    for name in _PROPERTIES:
        if name in cls.model_fields and (value := vars(evolution)[name]) != getattr(evolution, name):
            raise ContractError(f"{cls.__name__}.{name}={value} is hidden by Evolution.{name}: define it as a property")
    if count and cls.vary_offspring is Evolution.vary_offspring:
        raise ContractError(f"{cls.__name__} has offspring, so it must define vary_offspring")
    if not 0 <= evolution.elite_count <= parents:
        raise ContractError(f"{cls.__name__}.elite_count={evolution.elite_count}: must be from 0 to parents={parents}")
    if evolution.member_count < parents:
        counts = f"elite_count={evolution.elite_count} plus offspring={count}"
        raise ContractError(f"{cls.__name__}: {counts} must be at least parents={parents}, the number of survivors")


def check_leading_axes(evolution: Evolution, method: str, tensors: object, axes: Sequence[int]) -> None:
    """Raise a ContractError unless `tensors`, which `method` of `evolution` returned, have the leading `axes`."""
    label = f"{type(evolution).__name__}.{method}"
    if not isinstance(tensors, Mapping):
        raise ContractError(f"{label} must return a dict of tensors, not {type(tensors).__name__}")
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor) or tensor.shape[: len(axes)] != tuple(axes):
            expected = ", ".join(map("{}={}".format, ("rows", "agents", "parents"), axes))
            raise ContractError(f"{label} must return {name!r} with shape ({expected}, ...), not {_describe(tensor)}")


def check_offspring(evolution: Evolution, offspring: object, parents: Members) -> None:
    """Raise a ContractError unless `offspring` holds genes of the `parents` for each offspring of `evolution`."""
    label = f"{type(evolution).__name__}.vary_offspring"
    if not isinstance(offspring, Mapping) or "weights" not in offspring or offspring.keys() - {*parents, "parent"}:
        raise ContractError(f'{label} must return a dict with "weights", and no gene that the parents lack')
    axes = (*parents.loss.shape[:2], evolution.offspring_count)
    for name, gene in offspring.items():
        shape, dtype = (
            (axes, torch.int64) if name == "parent" else (axes + parents[name].shape[3:], parents[name].dtype)
        )
        if not isinstance(gene, Tensor) or gene.shape != shape or gene.dtype != dtype:
            expected = f"(rows, agents, offspring, ...)={tuple(shape)} and {dtype}"
            raise ContractError(f"{label} must return {name!r} as a tensor of shape {expected}, not {_describe(gene)}")


def check_unmodified(evolution: Evolution, weights: Tensor, original: Tensor) -> None:
    """Raise a ContractError if the variation of `evolution` has changed the parents' `weights` from `original`."""
    if not torch.allclose(weights, original, rtol=0, atol=0, equal_nan=True):
        raise ContractError(f'{type(evolution).__name__}.vary_offspring must not modify parents["weights"]')


def check_survivors(evolution: Evolution, survivors: object, loss: Losses) -> None:
    """Raise a ContractError unless `survivors` holds the indices of the next parents for each population of `loss`."""
    expected = (*loss.shape[:2], evolution.parents)
    shapes = [expected, loss.shape] + ([] if evolution.offspring_count else [(*loss.shape[:2], 1)])
    if not isinstance(survivors, Tensor) or survivors.shape not in shapes or survivors.dtype != torch.int64:
        problem = f"indices of shape (rows, agents, parents)={expected} and torch.int64, not {_describe(survivors)}"
        raise ContractError(f"{type(evolution).__name__}.select_survivors must return {problem}")


def check_state_changes(evolution: Evolution, changes: object, state: AlgorithmState) -> None:
    """Raise a ContractError unless each entry of `changes` has the name, shape and dtype of one in `state`."""
    label = f"{type(evolution).__name__}.update_state"
    if not isinstance(changes, Mapping):
        raise ContractError(f"{label} must return a dict of tensors, not {type(changes).__name__}")
    for name, tensor in changes.items():
        if name not in state:
            raise ContractError(f"{label} returns {name!r}, so initialize_state must too, for a checkpoint to hold it")
        if (actual := _describe(tensor)) != (expected := _describe(state[name])):
            raise ContractError(f"{label} must return {name!r} as initialize_state does, {expected}, not {actual}")


def _describe(value: object) -> str:
    return f"{tuple(value.shape)} and {value.dtype}" if isinstance(value, Tensor) else type(value).__name__
