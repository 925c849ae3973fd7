"""The hooks through which the step context cooperates with a tracer, which records a step to replay it."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Protocol

from torch import Tensor


class Tracer(Protocol):
    """Records the tensor operations of one step."""

    def add_host_input(self, build: Callable[[int], Tensor], index: int, *, is_constant: bool) -> Tensor:
        """Return `build(index)` as an input of the trace. Unless `is_constant`, it is rebuilt for each step index."""

    def add_eager_period(self, period: int) -> None:
        """Note that the last of every `period` steps differs from the recorded one, and must run eagerly."""

    def add_eager_call(self, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        """Return `function(*tensors)`, recorded as one call that every replay repeats."""

    def add_parallel_calls[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Return `function(item)` for each of `items`, which a replay may compute concurrently."""

    def reject_step(self, reason: str) -> None:
        """Mark the step as one that must run eagerly, because it does what `reason` says."""


active_tracer: ContextVar[Tracer | None] = ContextVar("active_tracer", default=None)


def is_tracing() -> bool:
    """Return whether the current step is being recorded."""
    return active_tracer.get() is not None


def build_host_input(build: Callable[[int], Tensor], index: int, *, is_constant: bool) -> Tensor:
    """Return `build(index)` for the step `index`. A replay calls it again with its own index, unless `is_constant`."""
    tracer = active_tracer.get()
    return build(index) if tracer is None else tracer.add_host_input(build, index, is_constant=is_constant)


def call_eagerly(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Return `function(*tensors)`, which a compiled step calls instead of compiling it.

    The function must not modify `tensors`, and must return a new tensor whose shape follows from theirs. The shapes
    of its internal tensors may differ between runs without a recompilation.
    """
    tracer = active_tracer.get()
    return function(*tensors) if tracer is None else tracer.add_eager_call(function, *tensors)
