"""The recommended setting: a local maximum of the fitted model among the values of the best evaluated settings."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.relevance.ensemble import Ensemble
from neuroevo.calibration.space import Choice, Space

_CANDIDATE_COUNT = 33
_SWEEP_COUNT = 2


def find_best_units(model: Ensemble) -> Float[Tensor, " parameters"]:
    """Return the point of the unit cube that coordinate ascent on `model` reaches from the best evaluated setting.

    The objective is the prediction minus the spread between the models, which are weighted by their out-of-fold error
    on the better half of the settings.
    """
    predicted = model.out_of_fold @ model.shares
    shares = model.compute_shares((predicted >= predicted.median()).double())

    def score_units(units: Tensor) -> Tensor:
        predictions = model.predict_models(units, shares)
        mean = predictions @ shares
        return mean - 0.5 * ((predictions - mean[:, None]).square() @ shares).sqrt()

    order = score_units(model.units).argsort(descending=True, stable=True)
    rows = order[: max(3, len(order) // 6)]
    best, elite = model.units[order[0]].clone(), model.units[rows].sort(0).values
    # Of equally good values, prefer a central one. This also keeps a parameter without effect off the range's ends.
    attraction = 0.05 * float((model.out_of_fold[rows] @ shares - model.target[rows]).abs().median()) + 1e-4
    indices = (torch.linspace(0.02, 0.98, _CANDIDATE_COUNT) * (len(elite) - 1)).round().long()
    for _ in range(_SWEEP_COUNT):
        for column, basis in enumerate(model.bases):
            values = elite[indices, column] if basis.ordered else elite[:, column]
            values = torch.cat([values, best[column, None]]).unique()
            candidates = best.repeat(len(values), 1)
            candidates[:, column] = values
            scores = score_units(candidates)
            if basis.ordered:
                # A value directly beside a cliff shares in the loss, because the position of the cliff is uncertain.
                margins = candidates.repeat(2, 1, 1)
                margins[:, :, column] += min(0.01, float(values[-1] - values[0]) / 20) * values.new_tensor([[-1], [1]])
                scores = (scores + score_units(margins.flatten(0, 1).clamp(0, 1)).view(2, -1).amin(0)) / 2
                scores -= attraction * (values - elite[len(elite) // 2, column]).abs()
            best[column] = values[scores.argmax()]
    return best


def convert_units(space: Space, units: Float[Tensor, " parameters"]) -> dict[str, Any]:
    """Return the setting of `space` at `units` as Python values, rounded by at most 1e-4 of the unit interval.

    The units of a choice are in the order of `Choice.sort_units`.
    """
    setting = {}
    for (name, dimension), unit in zip(space.items(), units, strict=True):
        if isinstance(dimension, Choice):
            setting[name] = dimension.options[
                int(dimension.get_level_ranks().argsort()[dimension.compute_indices(unit)])
            ]
            continue
        low, value, high = dimension.values((unit + units.new_tensor([-1e-4, 0, 1e-4])).clamp(0, 1)).tolist()
        low, high = (dimension.low if unit <= 0 else low), (dimension.high if unit >= 1 else high)  # despite rounding
        rounded = (float(f"{value:.{digits}g}") for digits in range(1, 18))
        setting[name] = (
            next(item for item in rounded if low <= item <= high) if dimension.get_bin_edges() is None else value
        )
    return setting
