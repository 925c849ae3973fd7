"""A shared pool of fixed forecasting rules, of which each agent holds a few (Arthur 1994)."""

import functools
from typing import ClassVar

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.config.errors import ConfigError
from neuroevo.core.operators import materialize_tensor
from neuroevo.core.step import Step
from neuroevo.evolution.base import Evolution
from neuroevo.predictors.base import Inputs, Outputs, Predictor, ScoreFunction, Scores, Weights

_CONSTANT_FORECASTS = (0.1, 0.3, 0.5, 0.7, 0.9)


class RulePool(Predictor):
    """A predictor whose only weight is the index of a rule in the pool.

    For each j up to the memory the pool has the value j steps ago and its mirror image, and from j = 2 the mean and
    the linear trend of the last j. Five constants complete it. Forecasts are clamped to 0..1.
    """

    max_memory: ClassVar[int | None] = 2000  # the pool has about 4 * memory^2 coefficients

    def count_weights(self, memory: int) -> int:
        """Return 1, the rule index, for any `memory`."""
        return 1

    def estimate_work(self, memory: int, cases: int) -> int:
        """Return a constant for any `memory` and `cases`: a member only looks up its rule's scores."""
        return 8

    def check_compatibility(self, evolution: Evolution, memory: int) -> None:
        """Raise a ConfigError if `evolution` has offspring, or more parents than the pool for `memory` has rules."""
        super().check_compatibility(evolution, memory)
        if evolution.offspring_count:
            raise ConfigError("evolution", ": rules cannot mutate. Use evolution=static, or another predictor")
        if evolution.parents > count_rules(memory):
            problem = f"={evolution.parents}: a memory of {memory} gives a pool of only {count_rules(memory)} rules"
            raise ConfigError("evolution.parents", problem)

    def initialize_weights(self, members: int, memory: int, step: Step) -> Weights:
        """Return `members` distinct rule indices per agent from the pool for `memory`."""
        shuffled = step.uniform("rules", step.agents, count_rules(memory)).argsort(dim=2, stable=True)
        return shuffled[..., :members].permute(2, 0, 1).float().contiguous().permute(1, 2, 0).unsqueeze(3)

    def compute_outputs(self, weights: Weights, inputs: Inputs, scale: float) -> Outputs:
        """Return the forecast of each rule in `weights` for `inputs`, as a share of `scale`."""
        return _evaluate_all_rules(inputs, scale).take_along_dim(weights.long(), 2)

    def score_members(self, weights: Weights, inputs: Inputs, scale: float, score_function: ScoreFunction) -> Scores:
        """Score each rule of the pool once on `inputs`, and return the scores of the rules in `weights`."""
        indices = weights.squeeze(3).permute(2, 0, 1).int()
        rule_scores = score_function(_evaluate_all_rules(inputs, scale))
        by_rule = (values.permute(2, 0, 1).expand(-1, *indices.shape[1:]) for values in rule_scores)
        loss, present = (values.gather(0, indices) for values in by_rule)
        return materialize_tensor(loss).permute(1, 2, 0), present.permute(1, 2, 0)


def count_rules(memory: int) -> int:
    """Return the number of rules in the pool for `memory` inputs."""
    return 4 * memory - 2 + len(_CONSTANT_FORECASTS)


def _evaluate_all_rules(inputs: Inputs, scale: float) -> Float[Tensor, "rows #agents rules cases"]:
    # In float64, so that rules with mathematically equal forecasts tie.
    rules = _build_coefficients(inputs.shape[3], inputs.device)
    shares = torch.constant_pad_nd(inputs.double() / scale, (0, 1), 1.0)
    return (shares @ rules).clamp_(0, 1).float().mT


@functools.lru_cache(maxsize=32)
def _build_coefficients(memory: int, device: torch.device) -> Float[Tensor, "memory+1 rules"]:
    """Return every rule, all of which are linear, as a column of `memory` coefficients and a constant."""
    basis = torch.eye(memory + 1, dtype=torch.float64)
    one = basis[memory]
    rules = [share * one for share in _CONSTANT_FORECASTS]
    for span in range(1, memory + 1):
        latest = basis[memory - span : memory]
        rules += [latest[0], one - latest[0]]
        if span > 1:
            times = torch.arange(span, dtype=torch.float64) - (span - 1) / 2
            slope = times @ latest / times.square().sum()
            rules += [latest.mean(0), latest.mean(0) + slope * (span + 1) / 2]
    return torch.stack(rules, 1).to(device)
