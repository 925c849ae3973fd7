"""Inference of a dimension for a table's column, and its mapping to unit coordinates."""

import math
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float64
from scipy.special import betainc, kolmogorov

from neuroevo.calibration.space import Choice, Dimension, Range, as_dimension, is_number
from neuroevo.calibration.tables.columns import describe_row
from neuroevo.config.errors import NeuroevoError

MAX_CATEGORIES = 100
_MAX_NUMERIC_LEVELS = 16
_MIN_LOG_RATIO = 8
_STARTUP_TRIALS = 10


def is_categorical(column: pd.Series) -> bool:
    """Return whether a normalized column is a set of levels: it has text, or few numbers that repeat."""
    cells = column.dropna().tolist()
    distinct_count = len(set(cells))
    return not all(map(is_number, cells)) or distinct_count <= min(_MAX_NUMERIC_LEVELS, max(2, len(cells) / 2))


def infer_dimension(column: pd.Series, *, blank_is_level: bool = False) -> Dimension:
    """Return a Choice of the levels of a normalized column, or a Range from its minimum to its maximum.

    If `blank_is_level`, None is one of the choices. Otherwise blanks are ignored.
    """
    cells = column.dropna().tolist()
    if not is_categorical(column[column.map(is_number).astype(bool)]):
        for position, cell in enumerate(column.tolist()):
            if cell is not None and not (is_number(cell) and math.isfinite(cell)):
                raise NeuroevoError(
                    f"Column {column.name!r} holds numbers, but {cell!r:.40} on {describe_row(column, position)} is "
                    "not a finite number. Correct or blank it, or list the column in ignore."
                )
        values = np.array(cells, float)
        is_integer = all(isinstance(level, int) and abs(level) < 2**52 for level in cells)
        return Range(min(cells), max(cells), log=_is_log_scaled(values), integer=is_integer)
    levels = list({repr(cell): cell for cell in cells}.values())
    if len(levels) > MAX_CATEGORIES or len(levels) > max(5, len(cells) / 2):
        raise NeuroevoError(
            f"Column {column.name!r} has {len(levels)} different texts, such as {levels[0]!r:.40}, in {len(cells)} "
            f"rows; the limit is {MAX_CATEGORIES}, and half the rows. Write them as numbers, or list it in ignore."
        )
    _check_spelling(column, levels)
    options = [level if isinstance(level, str | int | float) else str(level) for level in levels]
    return Choice(*options, *([None] if blank_is_level else []))


def encode_column(column: pd.Series, dimension: Dimension) -> Float64[np.ndarray, " rows"]:
    """Return the unit coordinates of a normalized column, of shape [rows]: NaN for a blank or outside `dimension`."""
    if isinstance(dimension, Choice):
        indices: dict[str, int] = {}
        # In rising precedence: a CSV file keeps the text of an option, but not its type.
        for render in (_render_number, str, repr):
            indices |= {render(option): index for index, option in enumerate(dimension.options)}
        is_text = {option for option in dimension.options if isinstance(option, str)}
        keys = [repr(cell) if cell in is_text else str(cell) for cell in column]
        return (np.array([indices.get(key, math.nan) for key in keys]) + 0.5) / len(dimension.options)
    values = torch.tensor([cell if is_number(cell) else math.nan for cell in column.tolist()], dtype=torch.float64)
    inside = (values >= dimension.low) & (values <= dimension.high)
    return torch.where(inside, dimension.compute_units(values).clamp(0, 1), math.nan).numpy()


def describe_space(configs: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    """Return a row for each dimension in `configs`: scale, low, high, step, and choices in presentation order."""
    rows: dict[str, tuple[Any, ...]] = {}
    for name, config in configs.items():
        dimension = as_dimension(config)
        if isinstance(dimension, Choice):
            choices = [dimension.options[index] for index in dimension.get_level_ranks().argsort()]
            low, high = (choices[0], choices[-1]) if dimension.ordered else (None, None)
            rows[name] = ("levels" if dimension.ordered else "categories", low, high, None, choices)
        else:
            step = dimension.step or (1 if dimension.integer else None)
            rows[name] = ("log" if dimension.log else "linear", dimension.low, dimension.high, step, None)
    table = pd.DataFrame.from_dict(rows, "index", columns=["scale", "low", "high", "step", "choices"])
    return table.astype({"low": float, "high": float, "step": float}).rename_axis("parameter")


def _check_spelling(column: pd.Series, levels: list[Any]) -> None:
    spellings: dict[str, str] = {}
    for level in levels:
        if isinstance(level, str) and len(level) > 1:
            first = spellings.setdefault(unicodedata.normalize("NFKC", level).casefold().rstrip("."), level)
            if first != level:
                raise NeuroevoError(
                    f"Column {column.name!r} has both {first!r} and {level!r} "
                    f"({describe_row(column, column.tolist().index(level))}). Use one spelling or, if they are "
                    "different settings, state the column's choices in space."
                )


def _render_number(option: Any) -> str:
    """Return the text that `option` has after `normalize_column`, which turns 2.0 and "2" into 2."""
    try:
        number = float(option)
    except (TypeError, ValueError):
        return str(option)
    return str(option) if isinstance(option, bool) else str(int(number) if number.is_integer() else number)


def _is_uniform(units: Float64[np.ndarray, " rows"]) -> bool:
    """Return whether `units` pass a Kolmogorov-Smirnov test, and a test for crowding at 0, to which that is blind."""
    lowest = np.unique(units)[1:6]
    ranks = np.arange(1, len(lowest) + 1)
    crowding = betainc(ranks, len(units) - ranks, lowest).min()
    # Equal to scipy.stats.kstest, whose import takes as long as the analysis of a small table.
    distance = np.abs(np.sort(units) - (np.arange(len(units)) + 0.5) / len(units)).max() + 0.5 / len(units)
    return bool(min(crowding, kolmogorov(distance * math.sqrt(len(units)))) >= 0.001)


def _is_log_scaled(values: Float64[np.ndarray, " rows"]) -> bool:
    """Return whether `values`, in the table's order, were more likely sampled on a logarithmic scale.

    An adaptive sampler that converges towards zero makes a linear range look logarithmic. Its first trials are
    random, so they decide if the column is uniform on neither scale. Otherwise the scale with smaller gaps wins.
    """
    levels = np.unique(values)
    if levels[0] <= 0 or levels[-1] < _MIN_LOG_RATIO * levels[0]:
        return False
    linear, logarithmic = ((scaled - scaled.min()) / np.ptp(scaled) for scaled in (values, np.log(values)))
    linear_gaps, log_gaps = (np.square(np.diff(np.unique(units))).sum() for units in (linear, logarithmic))
    is_log = bool(log_gaps < 0.9 * linear_gaps)
    if not _is_uniform(logarithmic if is_log else linear):
        first = slice(_STARTUP_TRIALS)
        log_likelihood_ratio = np.log(np.ptp(values) / np.ptp(np.log(values)) / values[first]).sum()
        spread = np.ptp((logarithmic if log_likelihood_ratio > 0 else linear)[first])
        if abs(log_likelihood_ratio) > 2 and spread > 0.4:  # the first rows of a sorted table have no spread
            return bool(log_likelihood_ratio > 0)
    return is_log
