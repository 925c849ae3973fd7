"""Observed series from a CSV file or a DataFrame, aligned with the steps of a run."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.space import is_number
from neuroevo.calibration.tables.csv_input import read_input_table
from neuroevo.calibration.tables.csv_values import DecimalMark
from neuroevo.config.errors import ConfigError

Series = dict[str, Float[Tensor, "rows steps"]]
MIN_VALUE_COUNT = 10
_MAX_STEP = 10**9 - 1
_MAX_GAP_FACTOR = 100  # the steps that the series spans, for each of its rows


@dataclass(frozen=True)
class ObservedData:
    """One series of shape (1, steps) for each observed metric, with NaN for a missing value."""

    series: Series
    steps: range | None
    """The steps of the values, or None if the table has no column `step`."""
    notes: list[str]

    @property
    def length(self) -> int:
        """The number of steps in each series."""
        return next(iter(self.series.values())).shape[1]

    def select_steps(self, simulated: Mapping[str, Tensor], steps: range) -> Series:
        """Return the observed metrics of the (rows, all steps) `simulated` at `steps`, with the same values missing."""
        columns = slice(steps.start, steps.stop, steps.step)
        return {
            name: simulated[name][:, columns].double().masked_fill(values.isnan(), math.nan)
            for name, values in self.series.items()
        }


def read_observed(source: object, metrics: Sequence[str], decimal: DecimalMark | None) -> ObservedData:
    """Return the columns of `source` that are named after `metrics`. `decimal` is the decimal mark of a CSV file.

    Raises ConfigError with the key `observed` or `decimal`.
    """
    if isinstance(source, str | os.PathLike):
        table = read_input_table(Path(source).expanduser(), decimal=decimal, decimal_key="calibration.decimal")
    elif not isinstance(source, pd.DataFrame | pd.Series):
        raise ConfigError("observed", f" is of type {type(source).__name__}, but must be a CSV file or a DataFrame")
    elif decimal:
        raise ConfigError("decimal", f"={decimal!r}: has no effect, because the observed data is not a CSV file")
    else:
        table = pd.DataFrame(source)
        levels = [name for name in ("replicate", "step") if name in table.index.names and name not in table]
        table = (table.reset_index(levels) if levels else table).reset_index(drop=True).rename_axis("row")
    columns, ignored = _match_columns(table, [*metrics, "replicate", "step"])
    replicates, step_column = columns.pop("replicate", None), columns.pop("step", None)
    if not columns:
        problem = f" has the columns {', '.join(map(str, table))}, but needs one named after a metric: "
        raise ConfigError("observed", problem + ", ".join(metrics))
    if replicates is not None and (count := replicates.nunique()) > 1:
        raise ConfigError("observed", f" has {count} replicates, but must be one series. Keep the rows of one")
    values = {name: _convert_numbers(column) for name, column in columns.items()}
    steps, positions = (None, np.arange(len(table))) if step_column is None else _convert_steps(step_column)
    notes = [f"Ignored columns of the observed data, which name no metric: {', '.join(ignored)}."] if ignored else []
    if steps is None and table.shape[1] == 1 and (count := table.index[-1] - table.index[0] + 1 - len(table)):
        notes.append(f"The observed file has {count} lines without a value, which were skipped. Write NaN for a gap.")
    series = {}
    for name in (name for name in metrics if name in values):  # so that the order of the columns has no effect
        series[name] = torch.full((1, int(positions.max()) + 1), math.nan, dtype=torch.float64)
        series[name][0, torch.tensor(positions)] = torch.tensor(values[name])
        if count := int(series[name].isnan().sum()):
            notes.append(f"The observed {name} lacks {count} values, which are left out of the simulated series too.")
    return ObservedData(series, steps, notes)


def _match_columns(table: pd.DataFrame, names: Sequence[str]) -> tuple[dict[str, pd.Series], list[str]]:
    """Return the columns of `table` by the one of `names` that they match, in any case, and the labels of the rest."""
    spellings = {name.casefold(): name for name in names}
    columns: dict[str, pd.Series] = {}
    ignored = []
    for label, column in table.items():
        name = str(label) if label in names else spellings.get(str(label).casefold().replace(" ", "_"))
        if name is None:
            ignored.append(str(label))
        elif columns.setdefault(name, column) is not column:
            raise ConfigError("observed", f" has two columns for {name}: {columns[name].name} and {label}")
    return columns, ignored


def _convert_numbers(column: pd.Series) -> np.ndarray:
    for index, cell in column.dropna().items():
        if not ((is_number(cell) or isinstance(cell, bool | np.bool_)) and math.isfinite(cell)):
            position = f"{column.index.name} {index}, column {column.name!r}"
            raise ConfigError("observed", f" has {cell!r} in {position}, which must be a finite number or blank")
    if (count := column.count()) < MIN_VALUE_COUNT:
        raise ConfigError("observed", f" has {count} values of {column.name}, but needs at least {MIN_VALUE_COUNT}")
    return column.to_numpy(float, na_value=math.nan)


def _convert_steps(column: pd.Series) -> tuple[range, np.ndarray]:
    """Return the shortest range that holds the steps in `column`, and the position of each row in it."""
    values = _convert_numbers(column)
    is_invalid = ~((values >= 0) & (values <= _MAX_STEP) & (values % 1 == 0)) | column.duplicated().to_numpy()
    if is_invalid.any():
        row = int(is_invalid.argmax())
        position = f"{column.index.name} {column.index[row]}"
        raise ConfigError(
            "observed", f" has step {values[row]:g} in {position}: steps must be distinct integers from 0"
        )
    indices = values.astype(int)
    steps = range(indices.min(), indices.max() + 1, np.gcd.reduce(indices - indices.min()))
    if len(steps) > _MAX_GAP_FACTOR * len(indices):
        raise ConfigError("observed", f" has only {len(indices)} rows for the steps {steps[0]} to {steps[-1]}")
    return steps, (indices - steps.start) // steps.step
