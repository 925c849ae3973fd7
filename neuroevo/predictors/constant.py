"""A predictor that ignores its inputs, so that evolution acts on the action itself."""

from typing import ClassVar

from neuroevo.config.parameters import InitialWidth
from neuroevo.core.step import Step
from neuroevo.predictors.base import Inputs, Outputs, Predictor, Weights, draw_uniform_weights


class Constant(Predictor):
    """Each output is one weight, without any bound."""

    width: InitialWidth = 0.5
    """Initial outputs are uniform on 0.5 - width..0.5 + width."""

    supports_vector_outputs: ClassVar[bool] = True

    def count_weights(self, memory: int) -> int:
        """Return the number of outputs, for any `memory`."""
        return self.output_count

    def initialize_weights(self, members: int, memory: int, step: Step) -> Weights:
        """Return uniform outputs for `members` members per agent, drawn from `step`, for any `memory`."""
        return draw_uniform_weights(members, self.output_count, step.read(self.width), step).add_(0.5)

    def compute_outputs(self, weights: Weights, inputs: Inputs, scale: float) -> Outputs:
        """Return `weights` for each case of `inputs`, whose values and `scale` are ignored."""
        outputs = weights.unsqueeze(3).expand(-1, -1, -1, inputs.shape[2], -1).clone()
        return outputs if self.output_shape else outputs.squeeze(4)

    def is_scale_invariant(self) -> bool:
        """Return True, unless a subclass computes its own outputs."""
        return type(self).compute_outputs is Constant.compute_outputs
