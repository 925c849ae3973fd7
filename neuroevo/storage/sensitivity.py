"""Saving and loading of a sensitivity study's tables."""

from pathlib import Path

from neuroevo.calibration.sensitivity import SensitivityResult
from neuroevo.calibration.space import as_space
from neuroevo.config.errors import NeuroevoError
from neuroevo.storage.calibration import encode_choices, read_evaluations
from neuroevo.storage.directory import is_finished
from neuroevo.storage.files import read_csv, write_tables
from neuroevo.storage.summary import SavedResult, read_verified_summary

_FINDINGS = ("metric", "space", "notes")
_NAME_DTYPES = {"result": str, "parameter": str}


def save_sensitivity(directory: Path, result: SensitivityResult) -> SavedResult:
    """Write the tables of `result` to `directory`, and return what its summary records."""
    tables = {"results": result.table.reset_index(), "over_time": result.over_time.reset_index()}
    tables["evaluations"] = encode_choices(result.evaluations, as_space(result.space))
    estimates = {name: rows.droplevel(0).to_dict("index") for name, rows in result.table.groupby(level=0, sort=False)}
    findings = {name: getattr(result, name) for name in _FINDINGS}
    return SavedResult({"results": estimates, **findings}, write_tables(directory, tables))


def load_sensitivity(directory: Path) -> SensitivityResult:
    """Return the result that `save_sensitivity` wrote to `directory`."""
    if not is_finished(directory):
        raise NeuroevoError(f"The sensitivity study in {directory} is unfinished. Run its command again to resume it.")
    summary = read_verified_summary(directory)
    table, over_time = (
        read_csv(directory / name, dtype=_NAME_DTYPES).set_index([key, "parameter"])
        for name, key in (("results.csv", "result"), ("over_time.csv", "first_step"))
    )
    evaluations = read_evaluations(directory, as_space(summary["space"]))
    return SensitivityResult(table, over_time, evaluations, *(summary[name] for name in _FINDINGS))
