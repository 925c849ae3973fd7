"""Classification of the blank cells of parameter columns."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from neuroevo.calibration.tables.columns import RowMask
from neuroevo.calibration.tables.encoding import is_categorical

_MAX_MISSING_SHARE = 0.05
_MAX_MISSING_ROWS = 2  # in a table so small that this exceeds the share
_MIN_THRESHOLD_ROWS = 4
_MAX_PAIRS = 300


@dataclass
class BlankAnalysis:
    """The columns with blanks, by the cause of the blanks."""

    conditional: dict[str, list[str]] = field(default_factory=dict)
    """Blank exactly where the listed columns make the parameter inactive."""
    optional: list[str] = field(default_factory=list)
    """Often blank, with no such condition: being blank is itself a setting."""
    missing: list[str] = field(default_factory=list)
    """Rarely blank, or only in failed rows, with no such condition: the value is unknown."""


def analyze_blanks(columns: Mapping[str, pd.Series], succeeded: RowMask) -> BlankAnalysis:
    """Classify the normalized `columns` that have blanks, from the rows in the mask `succeeded` of shape [rows]."""
    analysis = BlankAnalysis()
    if not any(column.isna().any() for column in columns.values()):
        return analysis
    level_codes: dict[str, np.ndarray] = {}
    numbers: dict[str, np.ndarray] = {}
    # A parent is blank no more often than its child, so this order also resolves nested conditions.
    for name in sorted(columns, key=lambda name: columns[name][succeeded].isna().sum()):
        column = columns[name][succeeded]
        blank = column.isna().to_numpy()
        if blank.any() and (parents := _find_parents(blank, level_codes, numbers)):
            analysis.conditional[name] = parents
        elif blank.sum() > max(_MAX_MISSING_ROWS, _MAX_MISSING_SHARE * len(blank)):
            analysis.optional.append(name)
        elif columns[name].isna().any():
            analysis.missing.append(name)
            if blank.any():
                continue
        if is_categorical(column):
            level_codes[name] = pd.factorize(column.map(repr))[0]
        else:
            numbers[name] = column.to_numpy(float, na_value=np.nan)
            if blank.any():
                level_codes[name] = blank.astype(int)
    return analysis


def _find_parents(
    blank: RowMask, level_codes: Mapping[str, np.ndarray], numbers: Mapping[str, np.ndarray]
) -> list[str]:
    """Return one or two columns whose levels, or one whose threshold, determine the mask `blank`; else []."""
    for name, codes in level_codes.items():
        if _is_determined(blank, codes):
            return [name]
    for name, values in numbers.items():
        active, inactive = values[~blank], values[blank & ~np.isnan(values)]
        is_testable = min(len(active), len(inactive)) >= _MIN_THRESHOLD_ROWS
        if is_testable and (active.max() < inactive.min() or inactive.max() < active.min()):
            return [name]
    for first, second in itertools.islice(itertools.combinations(level_codes, 2), _MAX_PAIRS):
        if _is_determined(blank, level_codes[first] * len(blank) + level_codes[second]):
            return [first, second]
    return []


def _is_determined(blank: RowMask, codes: np.ndarray) -> bool:
    inactive_codes = np.unique(codes[blank])
    is_repeated = blank.sum() >= 2 * len(inactive_codes)  # a group of one row is trivially uniform
    return bool(is_repeated and not np.isin(codes[~blank], inactive_codes).any())
