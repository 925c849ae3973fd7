"""Relevance of the parameter columns of a table for one of its result columns."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float64

from neuroevo.calibration.relevance.effects import compute_p_values, estimate_effects
from neuroevo.calibration.relevance.significance import SIGNIFICANCE_LEVEL
from neuroevo.calibration.space import Space, as_dimension
from neuroevo.calibration.tables.columns import (
    RowMask,
    find_row_counters,
    find_status_column,
    parse_states,
    parse_target,
    select_parameters,
    select_target,
)
from neuroevo.calibration.tables.design import build_design
from neuroevo.calibration.tables.diagnostics import Dependence, Units, describe_gaps, find_dependences, is_full_grid
from neuroevo.calibration.tables.layout import TrialTable, format_names
from neuroevo.calibration.tables.options import RelevanceOptions
from neuroevo.calibration.tables.results import RelevanceResult
from neuroevo.config.errors import ConfigError, NeuroevoError

MAX_ROWS = 100_000
MAX_PARAMETERS = 100
MIN_ROWS = 10
_RECOMMENDED_ROWS_PER_PARAMETER = 10
_STRONG_DEPENDENCE = 0.4


def analyze_table(table: TrialTable, options: RelevanceOptions, config: dict[str, Any]) -> RelevanceResult:
    """Return the relevance of the parameters in `table` under `options`. The result stores `config` as it is."""
    if len(table.frame) > MAX_ROWS:
        raise NeuroevoError(f"The table has {len(table.frame)} rows, above the limit of {MAX_ROWS}. Pass a sample.")
    notes: list[str] = []
    target_name = select_target(table, options.target)
    is_default_target = target_name in (table.default_target, *table.target_aliases)
    direction = options.direction or (table.direction if is_default_target else None)
    counters = find_row_counters(table)  # before the exclusion of rows leaves gaps in them
    table, target = _select_rows(table, target_name, keep_failed=direction is not None, notes=notes)
    _check_target(target, target_name, 1)
    succeeded = ~np.isnan(target)
    columns = select_parameters(table, options, target_name, succeeded, counters, notes)
    if len(columns) > MAX_PARAMETERS:
        raise ConfigError("parameters", f": {len(columns)} columns exceed the limit of {MAX_PARAMETERS}; list fewer")
    names = {name: name.removeprefix(table.prefix) for name in columns}
    if len(set(names.values())) < len(names):
        names = {name: name for name in columns}
    declared = {names[name]: spec for name, spec in _get_declared_space(table, options, columns).items()}
    space, units, usable = build_design({names[name]: columns[name] for name in columns}, declared, succeeded, notes)
    units, target = units[usable], target[usable]
    _check_target(target, target_name, len(space))

    sign = -1 if direction == "minimize" else 1
    estimate = estimate_effects(space, torch.tensor(units), torch.tensor(target), sign=sign)
    dependences = find_dependences(space, units)
    notes += _describe_design(space, units, dependences)
    p_values = np.full(len(space), math.nan)
    if violation := _find_test_violation(table, options, units, dependences):
        notes.append(f"No p-values: {violation}.")
    else:
        p_values = _test_parameters(space, units, target, table.frame.loc[usable, table.block_columns], sign)
    relevant = pd.Series(p_values < SIGNIFICANCE_LEVEL, estimate.table.index, "boolean").mask(np.isnan(p_values))
    parameters = estimate.table.assign(p_value=p_values, relevant=relevant)
    parameters.loc[p_values >= SIGNIFICANCE_LEVEL, "relevance_low"] = 0.0  # the test cannot exclude zero
    return RelevanceResult(
        table=parameters,
        effects=estimate.effects,
        interactions=estimate.interactions,
        fit=float(estimate.fit),
        notes=[*notes, *estimate.notes],
        target=target_name,
        row_count=len(target),
        space={name: dimension.to_dict() for name, dimension in space.items()},
        config=config,
    )


def _select_rows(
    table: TrialTable, target_name: str, *, keep_failed: bool, notes: list[str]
) -> tuple[TrialTable, Float64[np.ndarray, " rows"]]:
    """Return the table without incomplete rows, and its target with NaN for failed rows."""
    target = parse_target(table.frame[target_name])
    kept = table.frame.notna().any(axis="columns").to_numpy().copy()
    if status := find_status_column(table):
        failed, incomplete = parse_states(table.frame[status])
        target[failed] = math.nan
        kept &= ~incomplete
        if incomplete.any():
            states = format_names(dict.fromkeys(table.frame[status][incomplete]))
            notes.append(
                f"Excluded {_format_row_count(incomplete)} ({states}) without a final {target_name}. If a poor result "
                "stops a trial, the relevance of the parameters that cause it is too low."
            )
    if (failed := np.isnan(target) & kept).any() and not keep_failed:
        kept &= ~failed
        notes.append(
            f"Excluded {_format_row_count(failed)} that failed or had no finite {target_name}. "
            "Set direction to maximize or minimize to count settings that cause failures as bad."
        )
    elif failed.any():
        notes.append(f"Analyzed as failures: {_format_row_count(failed)} that failed or had no finite {target_name}.")
    return replace(table, frame=table.frame[kept], status_column=status), target[kept]


def _format_row_count(mask: RowMask) -> str:
    return "1 row" if mask.sum() == 1 else f"{mask.sum()} rows"


def _check_target(target: Float64[np.ndarray, " rows"], name: str, parameter_count: int) -> None:
    finite = target[~np.isnan(target)]
    if len(finite) < (required := max(MIN_ROWS, 2 * parameter_count + 2)):
        scope = f" for {parameter_count} parameters" if required > MIN_ROWS else ""
        raise NeuroevoError(
            f"Only {len(finite)} usable rows have a finite {name}; at least {required} are needed{scope}."
        )
    if np.ptp(finite) == 0 and len(finite) == len(target):
        raise ConfigError("target", f"={name}: is {finite[0]:g} in every usable row, so there is nothing to explain")


def _get_declared_space(table: TrialTable, options: RelevanceOptions, columns: Mapping[str, pd.Series]) -> Space:
    space = dict(table.space)
    for key, spec in options.space.items():
        if (name := table.find_column(key, "space")) in columns:
            try:
                space[name] = as_dimension(spec)
            except ConfigError as error:
                raise ConfigError(f"space.{key}", error.problem) from None
    return {name: dimension for name, dimension in space.items() if name in columns}


def _describe_design(space: Space, units: Units, dependences: list[Dependence]) -> list[str]:
    notes = describe_gaps(space, units)
    if strong := [dependence for dependence in dependences if dependence.share >= _STRONG_DEPENDENCE]:
        details = format_names(f"{name} ({share:.0%}, most by {partner})" for name, partner, share in strong)
        notes.append(
            f"Strongly dependent columns, with the share of variance that the others explain: {details}. Their "
            "relevances cannot be separated reliably, and the intervals may miss. If one is a result or is derived "
            "from others, list it in ignore."
        )
    if len(units) < _RECOMMENDED_ROWS_PER_PARAMETER * len(space):
        notes.append(f"{len(units)} rows are few for {len(space)} parameters: read the intervals, not the ranking.")
    return notes


def _find_test_violation(
    table: TrialTable, options: RelevanceOptions, units: Units, dependences: list[Dependence]
) -> str | None:
    """Return why the permutation test is not valid for this table, or None if it is."""
    if options.sampling == "adaptive":
        return "an adaptive sampler makes the parameters depend on earlier results"
    if table.shares_draws and len(set(table.candidates or []) - {"seed"}) > 1:
        return "the jobs of a sweep share their random draws, which also makes the intervals approximate"
    if table.block_columns or is_full_grid(units):
        return None
    if options.sampling is None:
        return (
            "they are not valid for adaptive samplers such as TPE or CMA-ES. "
            "If every parameter was drawn independently at random, set sampling to random"
        )
    if dependences:
        return f"sampling is random, but {dependences[0].parameter} depends on {dependences[0].partner} in these rows"
    return None


def _test_parameters(
    space: Space, units: Units, target: Float64[np.ndarray, " rows"], block_keys: pd.DataFrame, sign: int
) -> Float64[np.ndarray, " parameters"]:
    """Return the p-values of permuting each parameter among the rows that agree in all columns of `block_keys`."""
    blocks = np.zeros(len(units), int)
    if len(block_keys.columns):
        blocks = block_keys.groupby(list(block_keys.columns), dropna=False).ngroup().to_numpy()
    permutable = np.bincount(blocks)[blocks] > 1
    if permutable.sum() < MIN_ROWS:
        return np.ones(len(space))
    arrays = units[permutable], target[permutable], blocks[permutable]
    return compute_p_values(space, *map(torch.tensor, arrays), sign=sign).numpy()
