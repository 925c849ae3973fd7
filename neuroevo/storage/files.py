"""Atomic writing and reading of text, JSON and CSV files."""

import json
import math
import os
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import pandas as pd

from neuroevo.config.errors import NeuroevoError
from neuroevo.storage.migrations import FORMAT, migrate_document


@contextmanager
def report_write_errors(path: Path) -> Iterator[None]:
    """Return a context that converts an OSError, such as a full disk, to a NeuroevoError that names `path`."""
    try:
        yield
    except (OSError, RuntimeError) as error:
        cause = error if isinstance(error, OSError) else error.__context__  # torch.save wraps the OSError
        if not isinstance(cause, OSError):
            raise
        raise NeuroevoError(f"Cannot write {path}: {cause.strerror}. What was saved before is intact.") from error


@contextmanager
def open_atomic(path: Path) -> Iterator[IO[bytes]]:
    """Yield a binary temporary file that replaces `path` only once it is complete and synced to disk."""
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        with report_write_errors(path):
            with temporary_path.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8."""
    with open_atomic(path) as file:
        file.write(text.encode())


def write_json(path: Path, data: Mapping[str, Any]) -> None:
    """Write `data` to `path` as strict JSON: NaN becomes null, and infinity 1e999, which parsers read as infinity."""
    marker = uuid.uuid4().hex

    def encode_value(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: encode_value(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [encode_value(item) for item in value]
        if isinstance(value, float) and not math.isfinite(value):
            return None if math.isnan(value) else f"{marker}{value}"
        return value

    text = json.dumps(encode_value({"format": FORMAT, **data}), indent=1)
    write_text(path, text.replace(f'"{marker}inf"', "1e999").replace(f'"{marker}-inf"', "-1e999") + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Return the content of the JSON file at `path`, migrated to the current format."""
    try:
        data = json.loads(path.read_bytes())
    except ValueError as error:
        raise NeuroevoError(f"{path} is damaged ({error}).") from error
    return migrate_document(data, path)


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write `table` without its index to `path` atomically, escaping text that a spreadsheet would run."""
    with open_atomic(path) as file:
        _map_text(table, _escape_formula).to_csv(file, index=False)


def read_csv(path: Path, **options: Any) -> pd.DataFrame:
    """Return the table that `write_csv` wrote to `path`. `options` go to `pandas.read_csv`."""
    return _map_text(pd.read_csv(path, keep_default_na=False, na_values=[""], **options), _unescape_formula)


def _map_text(table: pd.DataFrame, function: Callable[[Any], Any]) -> pd.DataFrame:
    """Return `table` with `function` applied to its column names and to the cells of its non-numeric columns."""
    table = table.copy(deep=False)
    for name in table:
        if not pd.api.types.is_numeric_dtype(table[name]):
            table[name] = table[name].map(function)
    return table.rename(columns=function)


def _escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r", "'")) else cell


def _unescape_formula(cell: Any) -> Any:
    return cell.removeprefix("'") if isinstance(cell, str) else cell


def write_tables(directory: Path, tables: Mapping[str, pd.DataFrame]) -> list[str]:
    """Write each of `tables` to NAME.csv in `directory`, and return the file names."""
    for name, table in tables.items():
        write_csv(directory / f"{name}.csv", table)
    return [f"{name}.csv" for name in tables]
