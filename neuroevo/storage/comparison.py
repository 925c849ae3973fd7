"""Saving and loading of a paired comparison's tables."""

from pathlib import Path

from neuroevo.config.errors import NeuroevoError
from neuroevo.experiments.comparison import ComparisonResult
from neuroevo.storage.directory import SUMMARY_FILE, is_finished
from neuroevo.storage.files import read_csv, write_tables
from neuroevo.storage.summary import SavedResult, read_verified_summary

_DTYPES = {"metric": str} | dict.fromkeys(("difference", "low", "high", "treatment", "control"), float)


def save_comparison(directory: Path, result: ComparisonResult) -> SavedResult:
    """Write the tables of `result` to `directory`, and return what its summary records."""
    tables = {"differences": result.reset_index(), "response": result.response.reset_index()}
    return SavedResult({"differences": result.to_dict("index"), "notes": result.notes}, write_tables(directory, tables))


def load_comparison(directory: Path) -> ComparisonResult:
    """Return the result that `save_comparison` wrote to `directory`."""
    if not is_finished(directory):
        raise NeuroevoError(f"The comparison in {directory} has no {SUMMARY_FILE}. Save it again.")
    notes = read_verified_summary(directory)["notes"]
    table, response = (read_csv(directory / f"{name}.csv", dtype=_DTYPES) for name in ("differences", "response"))
    return ComparisonResult.from_tables(table.set_index("metric"), response.set_index(["metric", "step"]), notes)
