"""Recurrent networks: an Elman or GRU cell, and a layer that reads its hidden state."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from jaxtyping import Float
from torch import Tensor

from neuroevo.config.fields import Count
from neuroevo.config.parameters import InitialWidth
from neuroevo.core.operators import apply_sigmoid_
from neuroevo.core.step import Step
from neuroevo.predictors.base import HiddenState, Inputs, Outputs, Weights, draw_uniform_weights
from neuroevo.predictors.mlp import Activation, apply_activation_
from neuroevo.predictors.stateful import StatefulPredictor


class Recurrent(StatefulPredictor):
    """The cell of torch.nn.RNNCell or GRUCell, with no bias on the hidden state, and an output layer.

    The weights are three matrices with one row for each unit: from the inputs with a bias, from the hidden state, and
    to the outputs with a bias. A GRU's units are its reset gates, its update gates, then its candidates.
    """

    cell: Literal["elman", "gru"] = "elman"
    """elman has tanh units; gru adds reset and update gates, with three times the weights."""
    hidden: Count = 8
    """The units of the hidden state."""
    output: Activation = "sigmoid"
    """The activation of the output units."""
    width: InitialWidth = 0.5
    """Initial weights are uniform on -width..width."""

    search: ClassVar[Mapping[str, Any]] = {"hidden": {"low": 2, "high": 32, "log": True}}
    supports_vector_outputs: ClassVar[bool] = True

    @property
    def state_size(self) -> int:
        """One value for each hidden unit."""
        return self.hidden

    def count_weights(self, memory: int) -> int:
        """Return the number of weights and biases for `memory` inputs."""
        return sum(units * columns for units, columns in self._list_matrix_shapes(memory))

    def estimate_work(self, memory: int, cases: int) -> int:
        """Return the base estimate for `memory` inputs plus the units' temporaries for each of the `cases`."""
        return super().estimate_work(memory, cases) + 2 * cases * self._list_matrix_shapes(memory)[0][0]

    def initialize_weights(self, members: int, memory: int, step: Step) -> Weights:
        """Return uniform weights for `members` members per agent with `memory` inputs."""
        return draw_uniform_weights(members, self.count_weights(memory), step.read(self.width), step)

    def advance_state(
        self, weights: Weights, inputs: Inputs, state: HiddenState, scale: float
    ) -> tuple[Outputs, HiddenState]:
        """Return the outputs and next state of each cell in `weights` for `inputs` and `state`. `scale` is ignored."""
        shapes = self._list_matrix_shapes(inputs.shape[3])
        parts = weights.split([units * columns for units, columns in shapes], 3)
        incoming, recurrent, outgoing = (part.unflatten(3, shape) for part, shape in zip(parts, shapes, strict=True))
        from_inputs, from_state = _apply_affine(inputs.unsqueeze(2), incoming), _multiply_matrix(state, recurrent)
        if self.cell == "elman":
            state = apply_activation_("tanh", from_inputs + from_state)
        else:
            gates = 2 * self.hidden
            reset, update = apply_sigmoid_(from_inputs[..., :gates] + from_state[..., :gates]).chunk(2, 4)
            candidate = apply_activation_("tanh", from_inputs[..., gates:] + reset * from_state[..., gates:])
            state = candidate + update * (state - candidate)
        outputs = apply_activation_(self.output, _apply_affine(state, outgoing), is_output=True)
        return outputs if self.output_shape else outputs.squeeze(4), state

    def _list_matrix_shapes(self, memory: int) -> list[tuple[int, int]]:
        units = self.hidden * (3 if self.cell == "gru" else 1)
        return [(units, memory + 1), (units, self.hidden), (self.output_count, self.hidden + 1)]


def _multiply_matrix(
    values: Float[Tensor, "rows #agents #members cases fan_in"],
    matrix: Float[Tensor, "rows agents members units fan_in"],
) -> Float[Tensor, "rows agents members cases units"]:
    # With one case, a bmm entry for each member would be mostly overhead.
    return (values * matrix).sum(4).unsqueeze(3) if values.shape[3] == 1 else values @ matrix.mT


def _apply_affine(values: Tensor, matrix: Tensor) -> Float[Tensor, "rows agents members cases units"]:
    """Return `values` times `matrix`, whose last column is the bias."""
    return _multiply_matrix(values, matrix[..., :-1]) + matrix[..., -1].unsqueeze(3)
