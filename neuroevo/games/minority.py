"""The Minority Game (Challet and Zhang 1997)."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from jaxtyping import Float
from pydantic import field_validator
from torch import Tensor

from neuroevo.config.base import InactiveKey
from neuroevo.config.fields import Count, UnitFloat, Whole
from neuroevo.core.step import PerAgent, Step
from neuroevo.evolution.base import Evolution
from neuroevo.evolution.static import Static
from neuroevo.games.base import Chart, Metrics, Results, Series, State
from neuroevo.games.history import History
from neuroevo.games.learning import LearningGame
from neuroevo.games.society import AgentGroupSpec
from neuroevo.predictors.base import Predictor
from neuroevo.predictors.table import Table, find_inactive_threshold


class Minority(LearningGame):
    """Each agent forecasts the winning side, 0 or 1, and joins it. The smaller side wins.

    Its metrics are `excess`, the agents on side 1 minus those on side 0, and each agent's `payoff`.
    """

    agents: Count = 101
    """N, which is odd."""
    memory: Count = 6
    """m, the number of past outcomes that a predictor sees."""
    retention: UnitFloat = 1.0
    """The share of a predictor's loss that carries over to the next step."""
    transient: Whole | None = None  # type: ignore[assignment]
    """The first steps, which the results leave out; by default the first half."""
    windows: Count = 1
    """The number of latest outcomes on which a predictor is scored at each step."""
    predictor: Predictor = Table()
    evolution: Evolution = Static(parents=2)

    default_steps: ClassVar[int] = 6000
    search: ClassVar[Mapping[str, Any]] = {"memory": (1, 10)}
    calibration: ClassVar[Mapping[str, Any]] = {"metric": "volatility", "direction": "minimize", "repeats": 1}
    charts: ClassVar[Sequence[Chart]] = (Chart("The sum of all actions, A", ["excess"]),)
    meanings: ClassVar[Mapping[str, str]] = {"volatility": "mean of A^2 / N; coin-tossers give 1"}

    @field_validator("agents")
    @classmethod
    def _require_odd_count(cls, agents: int) -> int:
        if agents % 2 == 0:
            raise ValueError("must be odd, so that there is always a minority")
        return agents

    def count_cases(self) -> int:
        """Return the number of scored outcomes plus the present case."""
        return self.windows + 1

    def count_transient_steps(self, steps: int) -> int:
        """Return `transient`, or half of `steps` if that is None."""
        return steps // 2 if self.transient is None else self.transient

    def find_inactive_group_keys(self, spec: AgentGroupSpec, steps: int) -> Iterator[InactiveKey]:
        """Yield the keys that the agents of `spec` do not use in `steps` steps, such as a table's threshold."""
        yield from super().find_inactive_group_keys(spec, steps)
        # A subclass with its own `play` may feed the table other inputs.
        if type(self).play is Minority.play:
            yield from find_inactive_threshold(spec.predictor)

    def start(self, step: Step) -> State:
        """Return new populations and a random initial history of winning sides for the rows of `step`."""
        initial_history = step.integers("first history", 2, self.longest_memory + self.windows).float()
        return {"society": self.society(step), "history": History(initial_history, self.longest_memory, step)}

    def play(self, state: State, step: Step) -> Metrics:
        """Play one round: learn from the history in `state`, choose sides, and return the metrics of `step`."""
        windows = state["history"].latest(self.windows, step)
        forecast, _ = state["society"].learn(windows[..., :-1], windows[:, :, :-1, -1])
        action = forecast.gt_(0.5).mul_(2).sub_(1)
        excess = action.sum(1)
        state["history"].append(excess < 0, step)
        return {"excess": excess, "payoff": self.payoff(action, excess, step)}

    def payoff(self, action: PerAgent, excess: Float[Tensor, " rows"], step: Step) -> PerAgent:
        """Return the (rows, agents) payoff at `step`: 1 in the minority and -1 in the majority.

        `action` is 1 or -1 for each agent, and `excess` is its (rows,) sum. The payoff is only recorded.
        """
        return action * -excess.sign().unsqueeze(1)

    def results(self, series: Series) -> Results:
        """Return the (rows,) volatility: the mean squared excess in `series`, divided by the number of agents."""
        return {"volatility": series["excess"].square().mean(1) / self.agents}
