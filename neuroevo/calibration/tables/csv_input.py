"""Reader for users' CSV files as spreadsheets save them. An ambiguous file raises an error that names the cause."""

import csv
import io
import unicodedata
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from neuroevo.calibration.tables.csv_values import (
    DecimalMark,
    detect_decimal_marks,
    is_missing_number,
    is_number_like,
    parse_column,
)
from neuroevo.config.errors import NeuroevoError

MAX_FILE_BYTES = 100 * 2**20
_DELIMITERS = "\t;,|"  # in order of precedence: a comma may also be the decimal mark
_SAMPLE_CHARACTERS = 2**18
_MAX_TITLE_ROWS = 12
_SUMMARY_LABELS = {"total", "totals", "grand total", "subtotal", "sum", "average", "mean"}


class _Row(NamedTuple):
    line: int
    cells: list[str]


def read_input_table(path: Path, *, decimal: DecimalMark | None = None, decimal_key: str = "decimal") -> pd.DataFrame:
    """Read a UTF-8 file of values separated by commas, semicolons, tabs or bars.

    Empty rows and columns, comment lines, titles above the header and repeated headers are skipped.

    Args:
        path: The file.
        decimal: The decimal mark. By default it is inferred from the numbers.
        decimal_key: The name under which the caller's user sets `decimal`, for error messages.

    Returns:
        A DataFrame indexed by `line`, the line number in the file. A column of numbers is int64 or float64, with NaN
        for blanks. Other columns hold objects: text, numbers, booleans and None.
    """
    text = _read_text(path)
    try:
        delimiter = _detect_delimiter(text)
        names, rows = _split_header(_parse_rows(text, delimiter, strict=True))
        index = pd.Index([row.line for row in rows], name="line")
        columns = {name: pd.Series([row.cells[column] for row in rows], index, object) for column, name in names}
        marks = dict.fromkeys(columns, decimal) if decimal else detect_decimal_marks(columns, delimiter, decimal_key)
    except NeuroevoError as error:
        raise NeuroevoError(f"{path}: {error}") from None
    return pd.DataFrame({name: parse_column(cells, marks[name]) for name, cells in columns.items()})


def _read_text(path: Path) -> str:
    advice = 'Save it as "CSV UTF-8".'
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise NeuroevoError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20} MiB.")
        text = path.read_text("utf-8-sig")
    except OSError as error:
        raise NeuroevoError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise NeuroevoError(f"{path} is not UTF-8 text (invalid byte at offset {error.start}). {advice}") from error
    if "\0" in text:
        raise NeuroevoError(f"{path} is not UTF-8 text (it contains NUL bytes). {advice}")
    return unicodedata.normalize("NFC", text)


def _detect_delimiter(text: str) -> str:
    """Return the delimiter under which the most rows have one width above 1."""
    if text[:4].lower() == "sep=" and text[4:5] in tuple(_DELIMITERS):
        return text[4]

    def count_consistent_rows(delimiter: str) -> int:
        try:
            widths = Counter(len(row.cells) for row in _parse_rows(text[:_SAMPLE_CHARACTERS], delimiter, strict=False))
        except NeuroevoError:
            return 0
        return max((count for width, count in widths.items() if width > 1), default=0)

    delimiter = max(_DELIMITERS, key=count_consistent_rows)
    # A file of one column has no delimiter, so spreadsheets do not quote its decimal commas.
    lines = [line.strip() for line in text[:_SAMPLE_CHARACTERS].splitlines()]
    is_one_column = not any(map(is_number_like, lines[:1])) and all(
        is_number_like(line) for line in lines if "," in line
    )
    return ";" if delimiter == "," and is_one_column else delimiter


def _parse_rows(text: str, delimiter: str, *, strict: bool) -> list[_Row]:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            is_comment = bool(cells) and (cells[0].startswith("# ") or cells[0] == "#") and not any(cells[1:])
            if any(cells) and not is_comment and not (line == 1 and cells[0].lower().startswith("sep=")):
                rows.append(_Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise NeuroevoError(f"line {line} is not valid CSV ({error}). Check its quotes.") from error
    if strict and rows and reader.line_num > rows[-1].line and text.count('"') % 2:
        raise NeuroevoError(f"line {rows[-1].line} opens a quote that is never closed.")
    return rows


def _split_header(rows: list[_Row]) -> tuple[list[tuple[int, str]], list[_Row]]:
    """Return the index and name of each non-empty column, and the data rows."""
    if len(rows) < 2:
        raise NeuroevoError("the file needs a header row and at least one row of values.")
    start = _find_header(rows)
    header, width = rows[start], max(len(row.cells) for row in rows[start:])
    data = [row for row in rows[start + 1 :] if row.cells != header.cells]
    if not data:
        raise NeuroevoError(f"there are no values below the header on line {header.line}.")
    header_width = _get_filled_width(header)
    for row in data:
        if len(row.cells) < header_width or any(row.cells[len(header.cells) :]):
            raise NeuroevoError(
                f"line {row.line} has {len(row.cells)} fields, but the header on line {header.line} has "
                f"{len(header.cells)}. Complete or remove the line, and quote values that contain the delimiter."
            )
        row.cells.extend([""] * (width - len(row.cells)))
    _check_summary_row(data)
    names = [
        (column_index, " ".join(name.split()) or f"Unnamed: {column_index}")
        for column_index, name in enumerate(header.cells)
        if name or any(row.cells[column_index] for row in data)
    ]
    if duplicates := [name for name, count in Counter(name for _, name in names).items() if count > 1]:
        raise NeuroevoError(f"the header on line {header.line} has the column {duplicates[0]!r} twice. Rename one.")
    return names, data


def _find_header(rows: list[_Row]) -> int:
    """Return the index of the first row that fills most columns. The rows above it are titles."""
    filled_counts = [sum(map(bool, row.cells)) for row in rows]
    median_count = sorted(filled_counts)[len(filled_counts) // 2]
    start = next(index for index, count in enumerate(filled_counts) if count > median_count / 2)
    # A title of several cells, such as "Exported, <date>", ends to the left of the header, which has no numbers.
    for index in range(start + 1, min(start + _MAX_TITLE_ROWS, len(rows) - 1)):
        is_wider = _get_filled_width(rows[index]) > _get_filled_width(rows[start])
        if is_wider and filled_counts[index] >= median_count and not any(map(is_number_like, rows[index].cells)):
            start = index
    if max(filled_counts) == 1:  # in a file of one column, the header is the last text above the numbers
        texts = [max(row.cells) for row in rows[:_MAX_TITLE_ROWS]]
        end = next((index for index, text in enumerate(texts) if is_number_like(text)), 0)
        start = max((index for index in range(end) if not is_missing_number(texts[index])), default=start)
    header = rows[start]
    numbers = [cell for cell in header.cells if is_number_like(cell)]
    if len(numbers) >= filled_counts[start] / 2 and numbers != list(map(str, range(len(numbers)))):
        raise NeuroevoError(f"line {header.line} has values such as {numbers[0]!r}, not column names. Add a header.")
    if len(rows) > start + 2 and rows[start + 1].cells != header.cells:
        below, values = rows[start + 1], rows[start + 2]
        pairs = zip(below.cells, values.cells, strict=False)
        mismatch_count = sum(bool(cell) and is_number_like(value) for cell, value in pairs)
        if mismatch_count > 1 and not any(map(is_number_like, below.cells)):
            raise NeuroevoError(f"lines {header.line} and {below.line} both look like headers. Remove one of them.")
    return start


def _get_filled_width(row: _Row) -> int:
    return max(index for index, cell in enumerate(row.cells) if cell) + 1


def _check_summary_row(rows: list[_Row]) -> None:
    for row in rows[-3:]:
        column_index, label = next((column_index, cell) for column_index, cell in enumerate(row.cells) if cell)
        is_label = label.lower().rstrip(":") in _SUMMARY_LABELS
        if is_label and sum(other.cells[column_index] == label for other in rows) == 1:
            raise NeuroevoError(f"line {row.line} is a summary row ({label!r}), not a record. Remove it.")
