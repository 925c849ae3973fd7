"""The El Farol bar problem (Arthur 1994), with the evolving predictors of Araújo and Lamb."""

import functools
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

import torch
from jaxtyping import Bool, Float
from pydantic import Field, ValidationInfo, field_validator, model_validator
from torch import Tensor

from neuroevo.config.base import Config, InactiveKey
from neuroevo.config.errors import ConfigError
from neuroevo.config.fields import Count, Whole
from neuroevo.config.parameters import Bounds, Numeric, Share
from neuroevo.core.step import PerAgent, Step
from neuroevo.games.base import Chart, Metrics, Results, Series, State
from neuroevo.games.history import History
from neuroevo.games.learning import LearningGame
from neuroevo.games.vector_history import VectorHistory, count_stored_steps
from neuroevo.networks.base import OptionalNetwork
from neuroevo.predictors.rules import RulePool

_CAPACITY_TOLERANCE = 1 + 2**-22  # a factor that keeps an exact tie within the capacity after float32 rounding
_MAX_BARS = 100

_EXTENSION_FIELDS = {"bars", "network", "neighbors", "public_history"}

BarCapacities = tuple[Annotated[Numeric, Bounds(0, 1, by_agent=False)], ...]
PerBar = Float[Tensor, "rows agents bars"]


class ElFarol(LearningGame):
    """Each week every agent forecasts the attendance, and goes if that is at most the capacity.

    Its metrics are `attendance`, `capacity` in seats, `crowded`, the survivors' squared error `fitness`, the
    `baseline_error` of always forecasting the mean, and each agent's `visits` and `payoff`.

    Several `bars` and a `network` extend the paper's model. Their rules are ours: see docs/models.md.
    """

    capacity: Share = 0.6
    """a, the share of the agents that fits in the bar."""
    transient: Whole = 50
    """The first weeks, which the results leave out."""
    windows: Count = 10
    """The number of history windows on which a predictor is scored each week."""
    sampling: Literal["whole", "recent", "latest"] = "whole"
    """Each agent draws its windows from the whole history or the recent past, or all use the latest."""
    horizon: Count = 50
    """How many weeks count as recent, with sampling=recent."""
    inputs: Literal["counts", "shares"] = "counts"
    """Predictors see raw attendance, or attendance divided by the number of agents."""
    bars: Annotated[Count, Field(le=_MAX_BARS)] | BarCapacities = 1
    """The number of bars, which share the capacity equally, or a list of each one's capacity."""
    network: OptionalNetwork = None
    """With a network, predictors also see what each agent's neighbours did in the same weeks."""
    neighbors: Annotated[Count, Field(le=1000)] | None = None
    """See the action of each of this many neighbours, rather than the mean of all."""
    public_history: bool = True
    """Predictors see the attendance. Without it they see only the neighbours."""

    search: ClassVar[Mapping[str, Any]] = {"memory": (2, 24)}
    calibration: ClassVar[Mapping[str, Any]] = {"metric": "capacity_distance", "direction": "minimize", "repeats": 1}
    charts: ClassVar[Sequence[Chart]] = (
        Chart("Weekly attendance (the paper's Figure 2)", ["attendance"], ["capacity"]),
        Chart("Mean fitness: squared error, lower is better (the paper's Figure 3)", ["fitness"], ["baseline_error"]),
    )
    meanings: ClassVar[Mapping[str, str]] = {
        "attendance_mean": "mean weekly attendance",
        "attendance_std": "its standard deviation within a run",
        "coin_toss_std": "the same for agents who go at random",
        "capacity_gap": "mean attendance minus capacity",
        "capacity_distance": "mean squared distance from capacity",
        "crowded_share": "share of crowded weeks",
        "attendance_drift": "second half's mean minus the first's",
        "final_error": "survivors' error in the last ten weeks",
        "final_baseline_error": "the same for always forecasting the mean",
    }

    @field_validator("bars", mode="before")
    @classmethod
    def _check_list_length(cls, bars: object) -> object:
        if isinstance(bars, list | tuple) and not 2 <= len(bars) <= _MAX_BARS:
            raise ValueError(f"must list 2 to {_MAX_BARS} capacities. For one bar set game.capacity")
        return bars

    @field_validator("public_history")
    @classmethod
    def _require_inputs(cls, public_history: bool, info: ValidationInfo) -> bool:
        if not public_history and info.data.get("network", ...) is None:
            raise ValueError("leaves no inputs without game.network")
        return public_history

    @model_validator(mode="after")
    def _check_sampling(self) -> Self:
        if self.sampling != "latest" and any(spec.predictor.state_size for spec in self.get_group_specs()):
            problem = f"={self.sampling}: a predictor with a hidden state needs consecutive weeks, game.sampling=latest"
            raise ConfigError("sampling", problem)
        return self

    @model_validator(mode="after")
    def _check_extensions(self) -> Self:
        cls = type(self)
        if self.bar_count > 1 and cls.decide is not ElFarol.decide and cls.choose_bars is ElFarol.choose_bars:
            raise ConfigError("bars", f": {cls.__name__}.decide is for one bar. For several, override choose_bars")
        for spec in () if self._is_paper_model else self.get_group_specs():
            if isinstance(spec.predictor.with_outputs(None), RulePool):
                problem = ": rules forecast one series from its own past. With several bars or a network use another"
                raise ConfigError("predictor", f"{problem}, such as predictor=mlp or linear")
        return self

    @property
    def _extensions(self) -> "ElFarol":
        """The game that holds the keys of the extensions. A subclass that declares one of them gives it its own use."""
        return _PAPER_GAME if _redefines_extensions(type(self)) else self

    @property
    def bar_count(self) -> int:
        """The number of bars."""
        return self._extensions.bars if isinstance(self._extensions.bars, int) else len(self._extensions.bars)

    @property
    def _is_paper_model(self) -> bool:
        return self._extensions.bars == 1 and self._extensions.network is None

    @property
    def _kept_windows(self) -> int | None:
        """The number of latest windows that can be sampled, or None for all."""
        return {"whole": None, "recent": self.horizon, "latest": self.windows}[self.sampling]

    def merge_changes(self, changes: Mapping[str, Any]) -> Config:
        """Return a copy with the nested `changes`. `bars.I` is the capacity of bar I, for a calibration to vary."""
        if isinstance(by_bar := changes.get("bars"), Mapping) and isinstance(self._extensions.bars, tuple):
            capacities = {str(index): capacity for index, capacity in enumerate(self._extensions.bars)}
            for index, capacity in by_bar.items():
                if str(index) not in capacities:
                    raise ConfigError(f"bars.{index}", f": the bars are numbered from 0 to {self.bar_count - 1}")
                capacities[str(index)] = capacity
            changes = {**changes, "bars": tuple(capacities.values())}
        return super().merge_changes(changes)

    def count_inputs(self, memory: int) -> int:
        """Return the inputs for `memory` weeks: for each bar its attendance and the neighbours' visits."""
        return (
            memory
            * self.bar_count
            * (
                self._extensions.public_history
                + (0 if self._extensions.network is None else self._extensions.neighbors or 1)
            )
        )

    def count_outputs(self) -> int | None:
        """Return the number of bars, or None for one."""
        return self.bar_count if self.bar_count > 1 else None

    def stored(self, steps: int) -> int:
        """Return the peak elements of one row in `steps` steps, with a history that differs by agent and its copy."""
        if self._is_paper_model:
            return super().stored(steps)
        weeks = count_stored_steps(self.longest_memory + self.windows, self.longest_memory, self._kept_windows, steps)
        values = (self.count_inputs(1) + self.bar_count) * (1 if self._extensions.network is None else self.agents)
        return super().stored(steps) + 2 * weeks * values

    def count_cases(self) -> int:
        """Return the number of scored windows plus the present one."""
        return self.windows + 1

    def find_inactive_keys(self, steps: int) -> Iterator[InactiveKey]:
        """Yield the keys that the sampling rule or the predictors leave without effect in `steps` steps."""
        yield from super().find_inactive_keys(steps)
        if self.sampling != "recent":
            reason = f"it needs game.sampling=recent, not {self.sampling}"
            yield from self.declare_inactive(["horizon"], reason, is_error=True)
        elif self.horizon >= self.windows + steps - 1:
            reason = f"a horizon of {self.horizon} covers the whole history of {steps} steps"
            yield from self.declare_inactive(["sampling", "horizon"], reason)
        if all(spec.predictor.is_scale_invariant() for spec in self.get_group_specs()):
            reason = "the predictor gives the same forecasts for counts and shares"
            yield from self.declare_inactive(["inputs"], reason, is_error=True)
        if self._extensions is self and self.network is None:
            yield from self.declare_inactive(["neighbors"], "it needs game.network", is_error=True)
        if isinstance(self._extensions.bars, tuple):
            yield from self.declare_inactive(["capacity"], "game.bars lists each bar's capacity", is_error=True)
            for index, capacity in enumerate(self._extensions.bars):
                entries = capacity.find_inactive_keys(steps) if isinstance(capacity, Config) else ()
                yield from (entry.add_prefix(f"bars.{index}") for entry in entries)

    def start(self, step: Step) -> State:
        """Return new populations and a uniformly random initial history for the rows of `step`."""
        if not self._is_paper_model:
            return self._start_extended(step)
        memory = self.longest_memory
        initial_history = step.integers("first history", self.agents + 1, memory + self.windows).float()
        return {
            "society": self.society(step, scale=self.agents if self.inputs == "counts" else 1),
            "history": History(initial_history, memory, step),
            "total": initial_history.double().sum(1),
        }

    def play(self, state: State, step: Step) -> Metrics:
        """Play one week: learn from the history in `state`, decide, and return the metrics of `step`."""
        history: History = state["history"]
        if self.sampling == "latest":
            windows = history.latest(self.windows, step)
        else:
            windows = history.draw_windows(self.windows, self._kept_windows, step)
        if not self._is_paper_model:
            return self._play_extended(windows, state, step)
        inputs, targets = windows[..., :-1], windows[:, :, :-1, -1] / self.agents
        forecast, error = state["society"].learn(inputs if self.inputs == "counts" else inputs / self.agents, targets)

        went = self.decide(forecast, step).float()
        attendance = went.sum(1)
        seats = step.read(self.capacity).double() * self.agents
        crowded = attendance.unsqueeze(1) > seats * _CAPACITY_TOLERANCE
        mean_share = state["total"] / (history.get_length(step) * self.agents)
        history.append(attendance, step)
        state["total"] += attendance
        return {
            "attendance": attendance,
            "fitness": error.mean(1),
            "baseline_error": (targets.flatten(1) - mean_share.unsqueeze(1)).square_().sum(1) / targets.shape[1],
            "capacity": seats.mean(1).round(decimals=4).expand(step.rows),
            "crowded": crowded.float().mean(1),
            "visits": went,
            "payoff": self.payoff(went, crowded, step),
        }

    def decide(self, forecast: PerAgent, step: Step) -> Bool[Tensor, "rows agents"]:
        """Return which agents go at `step`, given their (rows, agents) `forecast` as a share of all agents."""
        return forecast <= step.read(self.capacity) * _CAPACITY_TOLERANCE

    def choose_bars(self, forecast: PerBar, step: Step) -> Bool[Tensor, "rows agents bars"]:
        """Return the bar, if any, that each agent visits at `step`, given its (rows, agents, bars) `forecast`.

        It is the one with the most free seats, among those whose forecast is at most the capacity.
        """
        free_seats = self.read_capacities(step) * _CAPACITY_TOLERANCE - forecast
        is_candidate = (free_seats >= 0) & (free_seats == free_seats.amax(2, keepdim=True))
        tie_breakers = step.uniform("bar ties", self.agents, self.bar_count) * is_candidate
        return is_candidate & (tie_breakers.argmax(2, keepdim=True) == torch.arange(self.bar_count, device=step.device))

    def read_capacities(self, step: Step) -> Float[Tensor, "#rows #agents bars"]:
        """Return each bar's capacity at `step` as a share of the agents, with shape (rows or 1, agents or 1, bars)."""
        if isinstance(self._extensions.bars, int):
            return (step.read(self.capacity) / self._extensions.bars)[..., None].expand(-1, -1, self._extensions.bars)
        return torch.stack(torch.broadcast_tensors(*map(step.read, self._extensions.bars)), 2)

    def payoff(self, went: PerAgent, crowded: Bool[Tensor, "rows #agents"], step: Step) -> PerAgent:
        """Return the (rows, agents) payoff at `step`: 1 if an agent `went`, -1 if it was also `crowded`, otherwise 0.

        The payoff is only recorded. Agents learn from their forecast errors.
        """
        return torch.where(crowded, 0 - went, went)

    def results(self, series: Series) -> Results:
        """Return the (rows,) attendance and error statistics of `series` that `meanings` describes."""
        attendance, capacity = series["attendance"], series["capacity"]
        weeks = attendance.shape[1]
        bars = [f"_{bar}" for bar in range(self.bar_count)] if self.bar_count > 1 else [""]
        gaps = torch.stack([series[f"attendance{bar}"] - series[f"capacity{bar}"] for bar in bars])
        return {
            "attendance_mean": attendance.mean(1),
            "attendance_std": attendance.std(1, correction=0),
            "coin_toss_std": (capacity * (1 - capacity / self.agents)).clamp(min=0).mean(1).sqrt(),
            "capacity_gap": (attendance - capacity).mean(1),
            "capacity_distance": gaps.square().sum(0).mean(1),
            "crowded_share": series["crowded"].mean(1),
            "attendance_drift": attendance[:, weeks // 2 :].mean(1) - attendance[:, : (weeks + 1) // 2].mean(1),
            "final_error": series["fitness"][:, -10:].mean(1),
            "final_baseline_error": series["baseline_error"][:, -10:].mean(1),
            **{f"attendance{bar}_mean": series[f"attendance{bar}"].mean(1) for bar in bars},
        }

    def _start_extended(self, step: Step) -> State:
        """The first history has up to agents / bars guests in each bar, and visits drawn with those probabilities."""
        memory, bars = self.longest_memory, self.bar_count
        attendance = step.integers("first history", self.agents // bars + 1, memory + self.windows, bars).float()
        state = {
            "society": self.society(step, scale=self.agents if self.inputs == "counts" else 1),
            "total": attendance.double().sum(1),
        }
        first_values = attendance[:, None]
        if self._extensions.network is not None:
            state["network"] = self._extensions.network.build_adjacency(step)
            seat = step.integers("first visits", self.agents, self.agents, memory + self.windows, 1)
            ends = first_values.cumsum(3)
            visits = ((ends - first_values <= seat) & (seat < ends)).float()
            weeks = zip(attendance.unbind(1), visits.unbind(2), strict=True)
            first_values = torch.stack([self._observe_week(*week, state) for week in weeks], 2)
        return state | {"history": VectorHistory(first_values, memory, self._kept_windows, step)}

    def _observe_week(
        self, attendance: Float[Tensor, "rows bars"], visits: PerBar, state: State
    ) -> Float[Tensor, "rows #agents values"]:
        """Return the `attendance`, then the neighbours' `visits` to each bar, scaled so that 1 is all the agents."""
        if self._extensions.network is None:
            return attendance[:, None]
        if self._extensions.neighbors is None:
            observed = state["network"].average_neighbors(visits)
        else:
            observed = state["network"].gather_neighbors(visits, self._extensions.neighbors).flatten(2)
        return torch.cat([attendance[:, None].expand_as(visits), observed * self.agents], 2)

    def _play_extended(self, windows: Float[Tensor, "rows #agents cases window"], state: State, step: Step) -> Metrics:
        """Play one week with several bars or a network, given the sampled `windows` of the history in `state`."""
        bars, history = self.bar_count, state["history"]
        weeks = windows.view(*windows.shape[:3], self.longest_memory + 1, -1)
        inputs = weeks[:, :, :, :-1, 0 if self._extensions.public_history else bars :].flatten(3)
        inputs, targets = (
            inputs if self.inputs == "counts" else inputs / self.agents,
            weeks[:, :, :-1, -1, :bars] / self.agents,
        )
        forecast, error = state["society"].learn(inputs, targets if bars > 1 else targets.squeeze(3))

        visits = (self.choose_bars(forecast, step) if bars > 1 else self.decide(forecast, step)[..., None]).float()
        attendance = visits.sum(1)
        seats = self.read_capacities(step).double() * self.agents
        crowded = attendance[:, None] > seats * _CAPACITY_TOLERANCE
        mean_shares = state["total"] / (history.get_length(step) * self.agents)
        history.append(self._observe_week(attendance, visits, state), step)
        state["total"] += attendance
        went, capacity = visits.sum(2), seats.mean(1).round(decimals=4).expand(step.rows, -1)
        by_bar = {"attendance": attendance, "capacity": capacity}
        metrics = {
            "attendance": attendance.sum(1),
            "fitness": error.mean(1),
            "baseline_error": (targets - mean_shares[:, None, None]).square_().flatten(1).sum(1) / targets.shape[1],
            "capacity": capacity.sum(1),
            "crowded": crowded.float().mean((1, 2)),
            "visits": went,
            "payoff": self.payoff(went, (visits * crowded).sum(2) > 0 if bars > 1 else crowded.squeeze(2), step),
        }
        return metrics | {f"{name}_{bar}": by_bar[name][:, bar] for name in by_bar if bars > 1 for bar in range(bars)}


@functools.cache
def _redefines_extensions(game_class: type[ElFarol]) -> bool:
    subclasses = (base for base in game_class.__mro__ if base not in ElFarol.__mro__)
    return any(_EXTENSION_FIELDS & {*inspect.get_annotations(base), *vars(base)} for base in subclasses)


_PAPER_GAME = ElFarol.model_construct()
