"""Total effects, main effects, pair interactions and p-values of the parameters of evaluated settings."""

import math
from dataclasses import dataclass, field

import pandas as pd
import torch
from jaxtyping import Float, Float64, Int64
from torch import Tensor

from neuroevo.calibration.relevance.basis import Basis
from neuroevo.calibration.relevance.ensemble import Ensemble
from neuroevo.calibration.relevance.intervals import estimate_noise_variance, estimate_total_effects
from neuroevo.calibration.relevance.screening import clip_outliers, impute_failures
from neuroevo.calibration.relevance.significance import run_score_tests
from neuroevo.calibration.relevance.sobol import compute_interactions, compute_main_effect
from neuroevo.calibration.relevance.training_data import TrainingData
from neuroevo.calibration.relevance.weights import estimate_weights
from neuroevo.calibration.space import Choice, Space
from neuroevo.config.errors import NeuroevoError
from neuroevo.core.threads import use_single_thread

MAX_ROWS = 20_000
"""The relevances are based on a weighted sample of at most this many rows."""
_MIN_ROWS = 3
POOR_FIT = 0.5
"""The cross-validated R^2 below which a note warns of the model."""
_COLUMNS = ["relevance", "relevance_low", "relevance_high"]


@dataclass(frozen=True)
class EffectEstimate:
    """The result of `estimate_effects`. Effects are in the target's units, under the uniform measure on the space."""

    table: pd.DataFrame
    """Indexed by parameter: relevance, relevance_low, relevance_high."""
    effects: pd.DataFrame
    """Main effect curves: parameter, value, effect, error."""
    interactions: pd.DataFrame
    """Columns first, second and strength (the standard deviation of the pure pair interaction), strongest first."""
    fit: float
    """Cross-validated R^2, or NaN if the target does not vary."""
    notes: list[str]
    model: Ensemble | None = field(default=None, repr=False)
    """The model of the standardized target, for which higher is better, with choices in the order of `sort_units`.

    None if the target does not vary.
    """
    outlier_count: int = 0
    """The number of values that were winsorized."""


def estimate_effects(
    space: Space,
    units: Float64[Tensor, "rows parameters"],
    target: Float64[Tensor, "rows *repeats"],
    *,
    sign: int = 1,
    weights: Float64[Tensor, " rows"] | None = None,
) -> EffectEstimate:
    """Return the effects of the parameters of `space` on `target`, with 95% intervals.

    `units` holds the settings in the unit cube. `target` has one value, or one for each repeat, in each row; a value
    that is not finite marks a failed run. `sign` is 1 if higher is better, and -1 otherwise. `weights` are
    proportional to 1 over the density from which the rows were drawn; by default they are estimated from `units`.
    """
    with use_single_thread():
        bases, units, runs, magnitude = _prepare_inputs(space, units, sign * target)
        weights = estimate_weights(bases, units) if weights is None else weights
        means, penalized = impute_failures(bases, units, runs, weights)
        notes = _describe_failures(runs, penalized)
        rows = _sort_by_priority(weights, means.isfinite())
        if len(rows) > MAX_ROWS:
            notes.append(f"The relevances are based on a sample of {MAX_ROWS:,} of the {len(rows):,} rows.")
            # Priority sampling: a row that is not certain to be drawn also represents those that were not.
            weights = weights.clamp(min=float(_draw_priorities(weights)[rows[MAX_ROWS]]))
            rows = rows[:MAX_ROWS]
        units, means, weights = units[rows], means[rows], weights[rows] / weights[rows].sum()
        if len(rows) < _MIN_ROWS or means.max() - means.min() <= 1e-15 * means.abs().max():
            return _build_empty_estimate(space, bases, len(rows), notes)
        data = TrainingData(bases, units, means, weights)
        clipped = clip_outliers(data)
        center = weights @ clipped.target
        deviation = float((weights @ (clipped.target - center).square()).sqrt())
        model = Ensemble(data._replace(target=(clipped.target - center) / deviation), min(clipped.noise / deviation, 1))
        # Too few outliers to be shown random may be the only rows in a small region of extreme values.
        excess = 0.0 if clipped.is_noise else float(weights @ ((means - clipped.target) / deviation).square())
        noise = estimate_noise_variance(data._replace(target=clipped.target), runs[rows]) / deviation**2
        totals, fit = estimate_total_effects(model, noise, excess)
        if clipped.outlier_count:
            notes.append(
                f"The parameters do not predict {clipped.outlier_count} extreme values, which were winsorized as noise."
            )
        if fit < POOR_FIT:
            notes.append(
                f"The model predicts {max(fit, 0):.0%} of the variance of held-out results. The rest is noise or "
                "structure that it missed, so read the intervals of the relevances."
            )
        scale = magnitude * deviation
        strengths = compute_interactions(lambda x: model.predict_models(x, model.shares) @ model.shares, totals[:, 0])
        curves = [_compute_curve(model, column) * totals.new_tensor([sign, 1]) * scale for column in range(len(space))]
    names = list(space)
    pairs = [(names[first], names[second], scale * value) for (first, second), value in strengths.items()]
    return EffectEstimate(
        pd.DataFrame(scale * totals.numpy(), pd.Index(names, name="parameter"), _COLUMNS),
        _build_effect_table(space, bases, curves),
        _build_interaction_table(pairs),
        fit,
        notes,
        model,
        clipped.outlier_count,
    )


def compute_p_values(
    space: Space,
    units: Float64[Tensor, "rows parameters"],
    target: Float64[Tensor, "rows *repeats"],
    blocks: Int64[Tensor, " rows"] | None = None,
    *,
    sign: int = 1,
    weights: Float64[Tensor, " rows"] | None = None,
) -> Float64[Tensor, " parameters"]:
    """Return the Holm-corrected p-value of "this parameter has no effect" for each parameter of `space`.

    Valid if, among the rows with one label in `blocks` (by default one block), each parameter was drawn
    independently of the others. The other arguments are those of `estimate_effects`; `weights` default to 1.
    """
    with use_single_thread():
        bases, units, runs, _ = _prepare_inputs(space, units, sign * target)
        weights = units.new_ones(len(units)) if weights is None else weights
        means = impute_failures(bases, units, runs, weights)[0]
        rows = means.isfinite()
        labels = (torch.zeros_like(rows).long() if blocks is None else blocks)[rows].unique(return_inverse=True)[1]
        precisions = (weights[rows] / weights[rows].max()).pow(0.25).clamp(min=0.02)
        return run_score_tests(TrainingData(bases, units[rows], means[rows], precisions), labels)


def center_units(
    space: Space, bases: list[Basis], units: Float[Tensor, "rows parameters"]
) -> Float64[Tensor, "rows parameters"]:
    """Return `units` at the centers of the levels of `bases`, with the choices of `space` in numeric order."""
    columns = [
        basis.round_units(dimension.sort_units(column) if isinstance(dimension, Choice) else column)
        for dimension, basis, column in zip(space.values(), bases, units.double().T, strict=True)
    ]
    return torch.stack(columns, 1)


def _prepare_inputs(space: Space, units: Tensor, target: Tensor) -> tuple[list[Basis], Tensor, Tensor, float]:
    """Return the bases, the units at the centers of their levels, the runs scaled to at most 1, and their scale."""
    if units.shape != (len(target), len(space)):
        raise NeuroevoError(f"units must have shape {(len(target), len(space))}, not {tuple(units.shape)}.")
    if not target.isfinite().any():
        raise NeuroevoError(f"All {len(target)} rows failed: the target has no finite value.")
    bases = [Basis(dimension) for dimension in space.values()]
    runs = target.double().reshape(len(target), -1).nan_to_num(math.nan, math.nan, math.nan)
    # A power of 2 scales without rounding.
    magnitude = math.ldexp(0.5, math.frexp(float(runs.nan_to_num(0).abs().max()))[1])
    return bases, center_units(space, bases, units), runs / magnitude, magnitude


def _draw_priorities(weights: Float64[Tensor, " rows"]) -> Float64[Tensor, " rows"]:
    return weights / torch.rand(len(weights), generator=torch.Generator().manual_seed(0), dtype=torch.float64)


def _sort_by_priority(weights: Float64[Tensor, " rows"], valid: Tensor) -> Int64[Tensor, " valid_rows"]:
    """Return the indices of the `valid` rows, such that any prefix is a sample in proportion to `weights`."""
    order = _draw_priorities(weights).argsort(descending=True, stable=True)
    return order[valid[order]]


def _describe_failures(runs: Float64[Tensor, "rows repeats"], penalized: Tensor) -> list[str]:
    failed, notes = runs.isnan().sum(1), []
    if count := int(failed[penalized].sum()):
        notes.append(f"The parameters predict {count} failed runs, which count as poor results in the relevances.")
    if count := int(failed[~penalized].sum()):
        notes.append(f"The parameters do not predict {count} failed runs, which the relevances omit.")
    return notes


def _compute_curve(model: Ensemble, column: int) -> Float64[Tensor, "points 2"]:
    """Return the main effect and its error: the posterior's, the spread between models and that of the integration."""
    values = compute_main_effect(lambda units: model.predict_models(units, model.shares), model.bases, column)
    curves, stacked = values.mean(1), values @ model.shares
    effect = curves @ model.shares
    integration_variance = stacked.var(1, correction=0) / stacked.shape[1] ** 1.5
    variance = (curves - effect[:, None]).square() @ model.shares + integration_variance
    variance += model.basis_model.compute_curve_error(column, model.bases[column].get_grid()).square()
    return torch.stack([effect, variance.sqrt()], 1)


def _build_effect_table(space: Space, bases: list[Basis], curves: list[Float64[Tensor, "points 2"]]) -> pd.DataFrame:
    tables = []
    for (name, dimension), basis, curve in zip(space.items(), bases, curves, strict=True):
        if isinstance(dimension, Choice):
            labels = dimension.labels
            values = [labels[index] for index in dimension.get_level_ranks().argsort().tolist()]
        else:
            values = dimension.values(basis.get_grid()).tolist()
        effect, error = curve.T.numpy()
        tables.append(pd.DataFrame({"parameter": name, "value": values, "effect": effect, "error": error}))
    return pd.concat(tables, ignore_index=True)


def _build_interaction_table(pairs: list[tuple[str, str, float]]) -> pd.DataFrame:
    table = pd.DataFrame(sorted(pairs, key=lambda pair: -pair[2]), columns=["first", "second", "strength"])
    return table.astype({"first": str, "second": str, "strength": float})


def _build_empty_estimate(space: Space, bases: list[Basis], row_count: int, notes: list[str]) -> EffectEstimate:
    table = pd.DataFrame(0.0, pd.Index(list(space), name="parameter"), _COLUMNS)
    if row_count < _MIN_ROWS:
        table[:] = math.nan
        note = f"Relevance needs at least {_MIN_ROWS} settings with a result, but there are {row_count}."
    else:
        note = "All results are equal, so no parameter has an effect on them."
    curves = [torch.zeros(len(basis.get_grid()), 2, dtype=torch.float64) for basis in bases]
    effects = _build_effect_table(space, bases, curves)
    return EffectEstimate(table, effects, _build_interaction_table([]), math.nan, [*notes, note])
