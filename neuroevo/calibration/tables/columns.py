"""Selection of the target, the usable rows and the parameter columns of a table."""

import datetime
import math
import re
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float64

from neuroevo.calibration.tables.layout import TrialTable, format_names
from neuroevo.calibration.tables.options import RelevanceOptions
from neuroevo.config.errors import ConfigError

RowMask = Bool[np.ndarray, " rows"]

_COMPLETE = {"complete", "completed", "finished", "ok", "success", "succeeded", "done", "terminated"}
_FAILED = {"fail", "failed", "failure", "error", "crashed", "timeout"}
_INCOMPLETE = {"pruned", "running", "waiting", "pending", "unfinished", "killed", "cancelled", "canceled"}
_IDENTIFIER_NAME = re.compile(
    r"unnamed_\d+|(random_)?seed|random_state|replicate|uuid|id|index|"
    r"(trial|run|job|row)(_?(id|no|number|index))?"
)
_UNIQUE_IDENTIFIER_NAME = re.compile(r"number|(.*_)?(id|seed|timestamp|date|datetime)|.*(ed_at|start_time|end_time)")
_RESULT_NAME = re.compile(
    r"(.*_)?(loss|accuracy|acc|score|rmse|mse|mae|auc|f1|r2|perplexity|runtime|elapsed|duration|"
    r"(wall|cpu|fit|run|train|training|elapsed)_?time)(_(s|ms|sec|seconds|mean|std))?"
)
_TIMESTAMP = re.compile(r"\d{4}[-/]\d\d?[-/]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{4}|(\d+ days? )?\d\d?:\d\d:\d\d")


def normalize_column(column: pd.Series) -> pd.Series:
    """Return `column` as Python objects: None for a blank, int for an integral number, text for a container."""

    def normalize_cell(cell: Any) -> Any:
        if isinstance(cell, np.ndarray) or type(cell).__module__ == "torch":
            cell = cell.tolist()
        if isinstance(cell, list | tuple | dict | set):
            return str(cell)
        if pd.isna(cell):
            return None
        cell = cell.item() if isinstance(cell, np.generic) else cell
        if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**52:
            return int(cell)
        if isinstance(cell, Real | datetime.date | datetime.timedelta):
            return cell
        return str(cell).strip() or None

    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "if":  # the same conversion, vectorized
        values = column.to_numpy()
        objects = values.astype(object)
        is_integral = (values == values.round()) & (np.abs(values.astype(float)) < 2**52)
        objects[is_integral], objects[np.isnan(values)] = values[is_integral].astype(np.int64).astype(object), None
        return pd.Series(objects, column.index, object, name=column.name)
    cells = [normalize_cell(cell) for cell in column.tolist()]
    texts = {cell for cell in cells if isinstance(cell, str)}
    try:
        numbers = {text: float(text) for text in texts}
    except ValueError:
        numbers = {}
    if numbers and len(set(numbers.values())) == len(texts):  # numbers stored as text, unless as "001" and "1"
        cells = [normalize_cell(numbers[cell]) if isinstance(cell, str) else cell for cell in cells]
    return pd.Series(cells, column.index, object, name=column.name)


def is_constant(column: pd.Series) -> bool:
    """Return whether all cells of a non-empty normalized column have one `repr`, which tells 0 from False."""
    first = repr(column.iloc[0])
    return all(repr(cell) == first for cell in column)


def describe_row(column: pd.Series, position: int) -> str:
    """Return "line 7" for the row at `position` of a column from a CSV file, otherwise "row" and its index label."""
    return f"{'line' if column.index.name == 'line' else 'row'} {column.index[position]}"


def select_target(table: TrialTable, name: str | None) -> str:
    """Return the column that the option `target=name` means, or the table's default if `name` is None."""
    if name is not None:
        return table.find_column(name, "target")
    if table.default_target is None:
        results = [column for column in table.frame if column not in (table.candidates or [])]
        raise ConfigError("target", f" is missing: name the column to explain, one of {format_names(results)}")
    return table.default_target


def parse_target(column: pd.Series) -> Float64[np.ndarray, " rows"]:
    """Return the target as float64 of shape [rows], with NaN for blanks, infinities and texts such as "error"."""
    values = np.full(len(column), math.nan)
    for position, cell in enumerate(normalize_column(column)):
        if isinstance(cell, datetime.timedelta):
            values[position] = cell.total_seconds()
        elif isinstance(cell, Real):
            values[position] = cell
        elif cell is not None and re.search(r"\d", str(cell)) and not str(cell).startswith("#"):
            try:
                values[position] = float(str(cell))
            except ValueError:
                location = describe_row(column, position)
                raise ConfigError("target", f"={column.name}: {cell!r:.40} on {location} is not a number") from None
    return np.where(np.isfinite(values), values, math.nan)


def find_status_column(table: TrialTable) -> str | None:
    """Return the column that holds each trial's state, such as COMPLETE or FAIL, or None."""
    for name in table.frame.columns:
        if table.status_column is None and table.candidates is None and name.lower() in ("state", "status"):
            states = set(_normalize_states(table.frame[name])) - {""}
            if states & _COMPLETE and states <= _COMPLETE | _FAILED | _INCOMPLETE:
                return name
    return table.status_column


def parse_states(column: pd.Series) -> tuple[RowMask, RowMask]:
    """Return two boolean masks of shape [rows] for a status column: the failed rows and the incomplete rows."""
    states = _normalize_states(column)
    return states.isin(_FAILED).to_numpy(), states.isin(_INCOMPLETE).to_numpy()


def find_row_counters(table: TrialTable) -> set[str]:
    """Return the columns that hold each of a run of consecutive integers once, in the non-empty rows of `table`."""
    frame = table.frame.dropna(how="all")
    # Most columns fail at their first cell, which spares their conversion.
    names = [name for name in frame.columns if [*map(type, normalize_column(frame[name].head(1)))] == [int]]
    return {name for name in names if _is_consecutive(normalize_column(frame[name]).tolist())}


def _is_consecutive(cells: list[Any]) -> bool:
    return all(type(cell) is int for cell in cells) and max(cells) - min(cells) + 1 == len(set(cells)) == len(cells)


def select_parameters(
    table: TrialTable, options: RelevanceOptions, target: str, succeeded: RowMask, counters: set[str], notes: list[str]
) -> dict[str, pd.Series]:
    """Return the normalized parameter columns by name, and append the reasons for exclusions to `notes`.

    `succeeded` is the boolean mask, of shape [rows], of the rows with a finite `target`. `counters` are the
    columns that `find_row_counters` returned.
    """
    requested = [table.find_column(name, "parameters") for name in options.parameters or []]
    declared = [table.find_column(name, "space") for name in options.space]
    ignored = [table.find_column(name, "ignore") for name in options.ignore]
    if target in (*requested, *declared):
        raise ConfigError("target", f"={target}: a column cannot be both the target and a parameter")
    if conflicts := [name for name in ignored if name in (*requested, *declared)]:
        raise ConfigError("ignore", f"={conflicts[0]}: that column is also in parameters or space")
    if options.parameters is not None and (unused := [name for name in declared if name not in requested]):
        raise ConfigError(f"space.{unused[0]}", ": has no effect, because that column is not in parameters")
    candidates = list(table.frame.columns) if table.candidates is None else [*table.candidates, *declared]
    names = requested if options.parameters is not None else candidates
    skipped = (target, *ignored, *([] if requested else [find_status_column(table)]))
    columns = {name: normalize_column(table.frame[name]) for name in names if name not in skipped}

    excluded: dict[str, list[str]] = {}
    for name, column in list(columns.items()):
        reason = _find_degeneracy(column, succeeded)
        if not reason and name not in (*requested, *declared, *table.space):
            if table.candidates is None:
                is_counter = len(columns) > 1 and (name in counters or _is_consecutive(column.tolist()))
                reason = _infer_role(name, column) or ("row counters" if is_counter else None)
            elif name == "seed":
                reason = "identifiers"
        if reason:
            excluded.setdefault(reason, []).append(name)
            del columns[name]
    summary = "; ".join(f"{format_names(names)} ({reason})" for reason, names in excluded.items())
    if not columns:
        raise ConfigError("parameters", f": no column is usable as a parameter. Excluded: {summary or 'none'}")
    if excluded:
        advice = " To analyze one, list it in parameters." if excluded.keys() - {"constant", "empty"} else ""
        notes.append(f"Excluded columns: {summary}.{advice}")
    return columns


def _normalize_states(column: pd.Series) -> pd.Series:
    states = column.astype(object).fillna("").map(str)
    return states.str.strip().str.lower().str.removeprefix("trialstate.")


def _find_degeneracy(column: pd.Series, succeeded: RowMask) -> str | None:
    if column[succeeded].isna().all():
        return "empty"
    return "constant" if is_constant(column) else None


def _infer_role(name: str, column: pd.Series) -> str | None:
    """Return why a column of an unrecognized table is not a parameter, or None if it is one."""
    key = re.sub(r"[\W_]+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()).strip("_")
    cells = column.dropna().tolist()
    distinct_count = len(set(cells))
    is_mostly_unique = distinct_count > len(cells) / 2
    if all(isinstance(cell, datetime.date | datetime.timedelta) or _TIMESTAMP.match(str(cell)) for cell in cells):
        return "timestamps"
    if _IDENTIFIER_NAME.fullmatch(key) or (is_mostly_unique and _UNIQUE_IDENTIFIER_NAME.fullmatch(key)):
        return "identifiers"
    if not any(re.match(r"[-+$\u20ac\u00a3(]?[\d.]", str(cell)) for cell in cells) or _has_digit_words(cells):
        return "free text" if is_mostly_unique and distinct_count > 5 else None
    return "other results" if distinct_count > 16 and _RESULT_NAME.fullmatch(key) else None


def _has_digit_words(cells: list[Any]) -> bool:
    """Return whether most cells are texts with a letter at the start or of hexadecimal form, such as hashes."""
    pattern = re.compile(r"[^\W\d]|[\da-f-]{7,}$", re.IGNORECASE)
    return sum(isinstance(cell, str) and bool(pattern.match(cell)) for cell in cells) > len(cells) / 2
