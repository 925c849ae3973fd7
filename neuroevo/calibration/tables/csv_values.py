"""Conversion of the text cells of a user's CSV file to numbers, booleans and blanks."""

import re
from collections.abc import Mapping
from typing import Any, Literal

import pandas as pd

from neuroevo.config.errors import NeuroevoError

DecimalMark = Literal[".", ","]

_MISSING_NUMBERS = {"nan", "na", "n/a", "#n/a", "<na>", "null", "none", "-", "--", "\N{EN DASH}", "\N{EM DASH}"}
_BOOLEANS = {"true": True, "false": False}
_INFINITY = re.compile(r"[+-]?inf(inity)?", re.IGNORECASE)
_PLAIN_NUMBER = re.compile(r"(?:-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d{1,4})?)?", re.ASCII)
_NORMALIZATION = str.maketrans(
    {"\N{MINUS SIGN}": "-", "\N{NO-BREAK SPACE}": " ", "\N{NARROW NO-BREAK SPACE}": " ", "\u2019": "'"}
    | {chr(ord(character) + 0xFEE0): character for character in "0123456789+-."}  # the full-width forms
)


def _compile_number_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    integer_part = rf"\d+|[1-9]\d{{0,2}}(?:[{grouping} ']\d{{3}})+"
    mantissa = rf"[+-]?(?:(?:{integer_part})(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    return re.compile(rf"({mantissa})(?:[eE]([+-]?\d{{1,4}}))?( ?%)?", re.ASCII)


_NUMBER_PATTERNS = {".": _compile_number_pattern(".", ","), ",": _compile_number_pattern(",", ".")}


def is_number_like(cell: str) -> bool:
    """Return whether `cell` is a number under either decimal mark."""
    return any(_parse_number(cell, mark) is not None for mark in _NUMBER_PATTERNS)


def is_missing_number(cell: str) -> bool:
    """Return whether `cell` stands for a missing value in a column of numbers."""
    return cell.lower() in _MISSING_NUMBERS


def detect_decimal_marks(columns: Mapping[str, pd.Series], delimiter: str, decimal_key: str) -> dict[str, DecimalMark]:
    """Return the decimal mark of each column, or raise NeuroevoError if its numbers conflict or allow both.

    A column's own numbers decide, and the other columns decide for one that has only numbers such as "1.234".
    `columns` holds the text cells, indexed by line. `decimal_key` is the option that the error message suggests.
    """
    examples = {name: _find_examples(name, cells) for name, cells in columns.items()}
    file_marks = {marks for numbers in examples.values() for marks in numbers}
    is_comma_file = "." not in file_marks and _has_comma_fraction(columns)
    decimal_marks: dict[str, DecimalMark] = {}
    for name, numbers in examples.items():
        if "." in numbers and "," in numbers:
            raise NeuroevoError(f"{numbers['.']} has a decimal point, but {numbers[',']} a decimal comma. Use one.")
        marks = {".", ","} & numbers.keys() or {".", ","} & file_marks
        if delimiter == ",":
            # A quoted "64,32" may be a list, and is no decimal comma unless the file has a number such as "0,25".
            has_comma = any("," in cell and is_number_like(cell) for cell in columns[name].tolist())
            marks = {","} if is_comma_file else {"."} if "." in file_marks or not has_comma else set()
        if numbers and len(marks) != 1:
            raise NeuroevoError(
                f"{next(iter(numbers.values()))} is ambiguous: its separator may or may not be the decimal mark. "
                f"Set {decimal_key} to '.' or ','."
            )
        decimal_marks[name] = "," if marks == {","} else "."
    return decimal_marks


def _find_examples(name: str, cells: pd.Series) -> dict[str, str]:
    """Return the first number with a separator for each of ".", "," and ".,", the marks under which it is valid."""
    examples: dict[str, str] = {}
    text_count = 0
    is_plain = _has_only_plain_numbers(cells)
    for line, cell in cells.drop_duplicates().items():
        if is_plain and "." in examples:
            break
        if "." in cell or "," in cell:
            marks = "".join(mark for mark in _NUMBER_PATTERNS if _parse_number(cell, mark) is not None)
            text_count += not marks
            if marks and marks not in examples:
                examples[marks] = f"{cell!r} (line {line}, column {name!r})"
    return examples if text_count <= cells.nunique() / 2 else {}


def parse_column(cells: pd.Series, decimal: DecimalMark) -> pd.Series:
    """Return the text `cells` as a numeric Series if all are numbers or blank, otherwise as a Series of objects."""
    if decimal == "." and _has_only_plain_numbers(cells) and any("." in cell for cell in cells):
        return pd.Series([float(cell or "nan") for cell in cells.tolist()], cells.index)
    texts = [cell for cell in cells.unique() if cell]
    numbers = {cell: number for cell in texts if (number := _parse_number(cell, decimal)) is not None}
    if len(set(numbers.values())) < len(numbers) and any(re.match(r"0\d", cell) for cell in numbers):
        numbers = {}  # labels such as "001" and "1" stay distinct
    values: dict[str, Any] = {"": None}
    for cell in texts:
        is_missing = cell == "#N/A" or (bool(numbers) and is_missing_number(cell))
        values[cell] = None if is_missing else numbers.get(cell, _BOOLEANS.get(cell.lower(), cell))
    is_numeric = bool(numbers) and all(value is None or cell in numbers for cell, value in values.items())
    parsed = [values[cell] for cell in cells]
    return pd.Series(parsed, cells.index) if is_numeric else pd.Series(parsed, cells.index, object)


def _has_only_plain_numbers(cells: pd.Series) -> bool:
    """Return whether every cell is blank or a number as Python prints it, which allows a faster conversion."""
    return all(map(_PLAIN_NUMBER.fullmatch, cells.tolist()))


def _has_comma_fraction(columns: Mapping[str, pd.Series]) -> bool:
    """Return whether a cell starts with "0,", which tells quoted decimal commas from lists such as "64,32"."""
    return any(re.match(r"-?0,\d\d", cell) for cells in columns.values() for cell in cells.unique())


def _parse_number(cell: str, decimal: str) -> int | float | None:
    cell = cell if cell.isascii() else cell.translate(_NORMALIZATION)
    match = _NUMBER_PATTERNS[decimal].fullmatch(cell)
    if not match:
        return float(cell) if _INFINITY.fullmatch(cell) else None
    mantissa, exponent, percent = match.groups()
    for grouping in (" ", "'", "," if decimal == "." else "."):
        mantissa = mantissa.replace(grouping, "")
    if decimal not in mantissa and not exponent and not percent and len(mantissa) < 19:
        return int(mantissa)
    return float(f"{mantissa.replace(',', '.')}e{int(exponent or 0) - 2 * bool(percent)}")
