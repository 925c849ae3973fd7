"""Conversion of a calibration's history to its result: tables, relevances and the recommended setting."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.options import CalibrationOptions
from neuroevo.calibration.pooling import compute_pooled_quartiles, concatenate_marginals, describe_modes
from neuroevo.calibration.recommendation import convert_units, find_best_units
from neuroevo.calibration.relevance.effects import EffectEstimate, compute_p_values, estimate_effects
from neuroevo.calibration.relevance.significance import SIGNIFICANCE_LEVEL
from neuroevo.calibration.relevance.weights import compute_search_weights
from neuroevo.calibration.results import CalibrationFindings, CalibrationResult
from neuroevo.calibration.space import Choice, Space
from neuroevo.calibration.trace import PERCENTILES, Iteration, find_best_tradeoff

_WINDOW_LENGTH = 11  # the paper's tables average iterations 75 to 85


def analyze_history(
    space: Space, options: CalibrationOptions, trace: Sequence[Iteration], error: str
) -> CalibrationResult:
    """Return the result of the iterations in `trace`. `error` is the cause of the first failed run, or empty."""
    sign = 1 if options.direction == "maximize" else -1
    evaluations = _build_evaluation_table(space, trace)
    iterations, curves = build_iteration_table(trace), build_curve_table(space, trace)
    failed_count = int(evaluations["failed"].sum())
    relevance, estimate, best_units = estimate_search_relevance(space, trace, sign)
    means = iterations.groupby("iteration").mean()
    notes = ["Each parameter was tested alone and in every pair. An effect that needs three at once was not tested."]
    notes = notes if len(space) > 2 else []
    if failed_count:
        cause = f" The first error was {error}" if error else ""
        effect = "ranked last in the search, which affects the bits and quartiles"
        notes.append(f"{failed_count} of {len(evaluations)} settings had a failed run and {effect}.{cause}")
    notes += estimate.notes
    if estimate.model is not None:
        notes += describe_modes(space, concatenate_marginals(trace[-_WINDOW_LENGTH:]), estimate.model, relevance)
    findings = CalibrationFindings(
        metric="performance",
        direction=options.direction,
        space={name: dimension.to_dict() for name, dimension in space.items()},
        last_iteration=len(trace) - 1,
        best_tradeoff=find_best_tradeoff(
            sign * torch.tensor(means["performance"].to_numpy()), torch.tensor(means["complexity"].to_numpy())
        ),
        failed_settings=failed_count,
        recommended=convert_units(space, best_units),
        check={},
        notes=notes,
        fit=estimate.fit if math.isfinite(estimate.fit) else None,
    )
    table = _build_parameter_table(space, trace, curves).join(relevance)
    return CalibrationResult(table, iterations, curves, evaluations, estimate.effects, findings, estimate.interactions)


def build_iteration_table(trace: Sequence[Iteration]) -> pd.DataFrame:
    """Return the mean performance, complexity and failure count for each search and iteration of `trace`."""
    columns = {
        "performance": torch.stack([entry.performance.nanmean(1) for entry in trace]),
        "complexity": torch.stack([entry.bits.sum(1) for entry in trace]),
        "failed": torch.stack([entry.performance.isnan().sum(1) for entry in trace]),
    }
    iteration, search = np.indices(columns["failed"].shape).reshape(2, -1)
    values = {name: column.flatten().numpy() for name, column in columns.items()}
    return pd.DataFrame({"search": search, "iteration": iteration, **values})


def build_curve_table(space: Space, trace: Sequence[Iteration]) -> pd.DataFrame:
    """Return the bits, their noise and the percentiles for each search, iteration of `trace` and key of `space`."""
    bits, percentiles = (
        torch.stack([entry.bits for entry in trace]),
        torch.stack([entry.percentiles for entry in trace]),
    )
    noise = torch.stack([entry.noise_bits.std(1) for entry in trace])[:, None].expand_as(bits)
    for column, dimension in enumerate(space.values()):
        units = percentiles[:, :, column]
        percentiles[:, :, column] = math.nan if isinstance(dimension, Choice) else dimension.values(units)
    iteration, search, parameter = np.indices(bits.shape).reshape(3, -1)
    values = dict(zip(("bits", "noise_std", *PERCENTILES), (bits, noise, *percentiles.unbind(3)), strict=True))
    index = {"search": search, "iteration": iteration, "parameter": np.array(list(space))[parameter]}
    return pd.DataFrame(index | {name: column.flatten().numpy() for name, column in values.items()})


def _build_evaluation_table(space: Space, trace: Sequence[Iteration]) -> pd.DataFrame:
    units = torch.cat([entry.units for entry in trace], 2)
    performance = torch.cat([entry.performance for entry in trace], 1).flatten().numpy()
    iteration = np.repeat(np.arange(len(trace)), [entry.units.shape[2] for entry in trace])
    index = {"search": np.repeat(np.arange(len(units)), len(iteration)), "iteration": np.tile(iteration, len(units))}
    settings = {name: np.asarray(space[name].values(units[:, column].flatten())) for column, name in enumerate(space)}
    return pd.DataFrame(index | settings | {"performance": performance, "failed": np.isnan(performance)})


def _build_parameter_table(space: Space, trace: Sequence[Iteration], curves: pd.DataFrame) -> pd.DataFrame:
    window = trace[-_WINDOW_LENGTH:]
    recent = curves[curves["iteration"] >= len(trace) - _WINDOW_LENGTH]
    by_parameter = recent.groupby(["parameter", "search"], sort=False).mean().groupby("parameter", sort=False)
    table = by_parameter[["bits", "q25", "median", "q75"]].mean()
    table.insert(1, "bits_std", by_parameter["bits"].std())
    table.insert(2, "noise_std", torch.stack([entry.noise_bits for entry in window]).mean(0).std(1).numpy())
    if len(trace[0].units) > 1:
        table[["q25", "median", "q75"]] = compute_pooled_quartiles(space, concatenate_marginals(window)).numpy()
    probabilities: list[Any] = [None] * len(space)
    for column, dimension in enumerate(space.values()):
        if isinstance(dimension, Choice):
            samples = [entry.marginals.compute_probabilities(column, dimension.get_bin_edges()) for entry in window]
            probabilities[column] = dict(zip(dimension.labels, torch.stack(samples).mean((0, 1)).tolist(), strict=True))
    return table.assign(probabilities=probabilities)


def estimate_search_relevance(
    space: Space, trace: Sequence[Iteration], sign: int
) -> tuple[pd.DataFrame, EffectEstimate, Float[Tensor, " parameters"]]:
    """Return the relevance columns of the table, the estimate behind them, and the units of the recommended setting."""
    units = torch.cat([iteration.units for iteration in trace], 2).transpose(1, 2).flatten(0, 1)
    runs = torch.cat([iteration.runs for iteration in trace], 1).flatten(0, 1)
    iterations = torch.repeat_interleave(torch.tensor([iteration.units.shape[2] for iteration in trace]))
    blocks = (torch.arange(len(trace[0].units))[:, None] * len(trace) + iterations).flatten()
    weights = compute_search_weights(trace)
    estimate = estimate_effects(space, units, runs, sign=sign, weights=weights)
    p_values = compute_p_values(space, units, runs, blocks, sign=sign, weights=weights).numpy()
    table = estimate.table.assign(p_value=p_values, relevant=p_values < SIGNIFICANCE_LEVEL, fit=estimate.fit)
    table["relevance_low"] *= table["relevant"]  # 0 where the test cannot exclude it
    if estimate.model is not None:
        return table, estimate, find_best_units(estimate.model)
    best = units[(sign * runs).nan_to_num(math.nan, math.nan, math.nan).nanmean(1).nan_to_num(-math.inf).argmax()]
    columns = zip(space.values(), best, strict=True)
    ranked = [dimension.sort_units(unit) if isinstance(dimension, Choice) else unit for dimension, unit in columns]
    return table, estimate, torch.stack(ranked)
