"""Numeric parameters: a scalar, or one value per step, agent or row. `Step.read` converts any of them to a tensor."""

import bisect
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Annotated, Any, ClassVar, Self

from pydantic import model_validator
from pydantic_core import CoreSchema, core_schema

from neuroevo.config.base import Config, InactiveKey
from neuroevo.config.errors import ConfigError
from neuroevo.config.fields import Count, Finite, Whole

MAX_MAGNITUDE = 1e30  # far enough below the float32 maximum for arithmetic not to overflow


class Schedule(Config):
    """A value that changes during a run: a shock, a ramp or a cycle.

    Examples:
        >>> ramp = neuroevo.Schedule(steps=[0, 100], values=[0.5, 1.0], ramp=True)
        >>> ramp.get_value(50), ramp.get_value(300)
        (0.75, 1.0)
    """

    steps: tuple[Whole, ...]
    """The step at which each value takes effect, increasing from 0."""
    values: tuple[Finite, ...]
    """One value for each of the `steps`."""
    ramp: bool = False
    """Interpolate linearly between the values instead of jumping."""
    period: Count | None = None
    """Repeat the schedule after this many steps, which must exceed the last of the `steps`."""

    is_parameter_value: ClassVar[bool] = True

    @model_validator(mode="after")
    def _check_points(self) -> Self:
        if list(self.steps) != sorted({0, *self.steps}):
            raise ConfigError("steps", f"={list(self.steps)}: must start at 0 and increase")
        if len(self.values) != len(self.steps):
            raise ConfigError("values", f"={list(self.values)}: must hold one value for each of the steps")
        if self.period is not None and self.period <= self.steps[-1]:
            raise ConfigError("period", f"={self.period}: must exceed the last of the steps, {self.steps[-1]}")
        return self

    def find_inactive_keys(self, steps: int) -> Iterator[InactiveKey]:
        """Yield the parts of the schedule that a run of `steps` steps does not reach."""
        last_step = steps - 1
        if len(set(self.values)) == 1:
            yield from self.declare_inactive(["ramp", "period"], "the schedule has only one value", is_error=True)
        # A ramp towards a point begins right after the previous point.
        onsets = [step + 1 for step in self.steps[:-1]] if self.ramp else self.steps[1:]
        if late_steps := [step for step, onset in zip(self.steps[1:], onsets, strict=True) if onset > last_step]:
            reason = f"the run ends with step {last_step}, before the schedule's point at step {late_steps[0]}"
            yield from self.declare_inactive(["steps"], reason)
        if self.period is not None and (self.steps[-1] + 1 if self.ramp else self.period) > last_step:
            yield from self.declare_inactive(["period"], f"the run ends with step {last_step}, in the first period")

    def get_value(self, step: int) -> float:
        """Return the value at the step with index `step`."""
        steps, values = self.steps, self.values
        if self.period is not None:
            step, steps, values = step % self.period, (*steps, self.period), (*values, values[0])
        index = bisect.bisect_right(steps, step) - 1
        if not self.ramp or index == len(steps) - 1:
            return values[index]
        progress = (step - steps[index]) / (steps[index + 1] - steps[index])
        return values[index] + progress * (values[index + 1] - values[index])


class Spread(Config):
    """Evenly spaced values, from `first` for the first agent to `last` for the last agent."""

    first: Finite
    """The value of agent 0."""
    last: Finite
    """The value of the last agent."""

    is_parameter_value: ClassVar[bool] = True


@dataclass(frozen=True)
class PerRow:
    """One value for each row, so that a calibration runs many settings as one batch."""

    values: tuple[Any, ...]


PER_ROW_ADVICE = (
    "use step.read, whose result is (rows or 1, agents or 1), and add one `[..., None]` for each further axis of the "
    "tensor that it is combined with"
)

Numeric = float | Sequence[float] | Schedule | Spread | PerRow


@dataclass(frozen=True, eq=False)
class Bounds:
    """A field annotation that marks a numeric parameter and validates every value that it can take.

    Values lie from `low` (exclusive if `above_low`) to `high`. `by_agent` and `by_step` allow the value to vary by
    agent and by step. `names` maps accepted strings to numbers, and `allows_none` accepts None.
    """

    low: float = -MAX_MAGNITUDE
    high: float = MAX_MAGNITUDE
    above_low: bool = False
    by_agent: bool = True
    by_step: bool = True
    names: Mapping[str, float] = field(default_factory=dict)
    allows_none: bool = False

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> CoreSchema:
        return core_schema.no_info_plain_validator_function(self._validate_parameter)

    def _validate_parameter(self, value: Any) -> Numeric | None:
        if value is None and self.allows_none:
            return None
        if hasattr(value, "tolist"):
            value = value.tolist()
        if isinstance(value, Mapping):
            fields = {str(name): item for name, item in value.items()}
            value = Spread(**fields) if fields.keys() & {"first", "last"} else Schedule(**fields)
        if isinstance(value, Schedule) and not self.by_step:
            raise ValueError("cannot change during a run")
        if isinstance(value, Spread | list | tuple) and not self.by_agent:
            raise ValueError("cannot differ by agent")
        if isinstance(value, Schedule | Spread):
            for number in _list_values(value):
                self._validate_number(number, f"holds {number}, but ")
            return value
        if isinstance(value, PerRow):
            return PerRow(tuple(map(self._validate_number, value.values)))
        if isinstance(value, list | tuple):
            return tuple(self._validate_number(number, f"holds {number!r}, but ") for number in value)
        return self._validate_number(value)

    def _validate_number(self, value: Any, message_prefix: str = "") -> float:
        value = self.names.get(value, value) if isinstance(value, str) else value
        number = float(value) if isinstance(value, Real) and not isinstance(value, bool) else math.nan
        if not self.low <= number <= self.high or (self.above_low and number < self.low + 1 / MAX_MAGNITUDE):
            alternatives = "".join(f"{name}, " for name in self.names) + ("or " if self.names else "")
            low = f"above {self.low:g} and up" if self.above_low else f"from {self.low:g}"
            raise ValueError(f"{message_prefix}must be {alternatives}a number {low} to {self.high:g}")
        return number


Number = Annotated[Numeric, Bounds()]
"""A field type for a numeric parameter, which a game reads with `Step.read`.

Its value is a number, a `Schedule` that varies by step, or a `Spread` or list that varies by agent. A calibration runs
many of its values as one batch. Its magnitude is at most 1e30.
"""
Share = Annotated[Numeric, Bounds(0, 1)]
"""A `Number` from 0 to 1, such as a probability."""
Positive = Annotated[Numeric, Bounds(0, above_low=True)]
"""A `Number` above 0."""
NonNegative = Annotated[Numeric, Bounds(0)]
"""A `Number` from 0."""
InitialWidth = Annotated[Numeric, Bounds(0, by_step=False)]


def is_numeric(config: Config, name: str) -> bool:
    """Return whether the field `name` of `config` is a numeric parameter, which can hold one value per row."""
    return any(isinstance(annotation, Bounds) for annotation in type(config).model_fields[name].metadata)


def _list_values(parameter: Numeric) -> Sequence[float]:
    if isinstance(parameter, Spread):
        return parameter.first, parameter.last
    values = parameter.values if isinstance(parameter, Schedule | PerRow) else parameter
    return values if isinstance(values, Sequence) else (values,)


def get_value_range(parameter: Numeric) -> tuple[float, float]:
    """Return the minimum and maximum of `parameter` over all steps, rows and agents."""
    return min(_list_values(parameter)), max(_list_values(parameter))


def is_scalar(parameter: Numeric | None) -> bool:
    """Return whether all rows and agents share the value of `parameter` at each step."""
    return isinstance(parameter, float | int | Schedule | None)


def is_constant(parameter: Numeric, value: float) -> bool:
    """Return whether `parameter` equals `value` at every step, row and agent."""
    return get_value_range(parameter) == (value, value)


def count_listed_agents(config: Config) -> int | None:
    """Return the length of the first per-agent list at any depth of `config`, or None if it has none."""
    values = (getattr(owner, name) for _, owner, name in config.iter_fields() if is_numeric(owner, name))
    return next((len(value) for value in values if isinstance(value, tuple)), None)


def check_agent_lists(config: Config, agents: int) -> None:
    """Raise a ConfigError if a per-agent list at any depth of `config` does not have `agents` values."""
    for key, owner, name in config.iter_fields():
        value = getattr(owner, name)
        if is_numeric(owner, name) and isinstance(value, tuple) and len(value) != agents:
            raise ConfigError(key, f" lists {len(value)} values, but must list one for each of the {agents} agents")
