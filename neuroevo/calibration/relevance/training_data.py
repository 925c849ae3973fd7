"""The evaluated settings to which the regression models are fitted."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.relevance.basis import Basis


class TrainingData(NamedTuple):
    """One of `bases` for each parameter, and in each row a setting's `units`, its `target` and its `weights`."""

    bases: Sequence[Basis]
    units: Float[Tensor, "rows parameters"]
    target: Float[Tensor, " rows"]
    weights: Float[Tensor, " rows"]

    def select_rows(self, rows: Tensor | slice) -> "TrainingData":
        """Return the data of `rows`: indices, a boolean mask or a slice."""
        return TrainingData(self.bases, self.units[rows], self.target[rows], self.weights[rows])
