"""Saving and loading of a calibration's tables."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from neuroevo.calibration.calibration import Calibration
from neuroevo.calibration.results import CalibrationFindings, CalibrationResult
from neuroevo.calibration.space import Choice, Space, as_space
from neuroevo.config.errors import NeuroevoError
from neuroevo.experiments.calibration_job import load_history
from neuroevo.storage.checkpoints import load_checkpoint
from neuroevo.storage.directory import is_finished, read_manifest
from neuroevo.storage.files import read_csv, write_tables
from neuroevo.storage.summary import SavedResult, read_verified_summary

_TABLES = ("iterations", "curves", "evaluations", "effects", "interactions")
_OPTIONAL_TABLES = ("environments", "moments", "series")
_NAME_DTYPES = {"parameter": str, "first": str, "second": str, "environment": str, "moment": str, "metric": str}


def save_calibration(directory: Path, result: CalibrationResult) -> SavedResult:
    """Write the tables of `result` to `directory`, and return what its summary records."""
    tables = {name: getattr(result, name) for name in _TABLES}
    tables |= {name: table for name in _OPTIONAL_TABLES if len(table := getattr(result, name))}
    tables["evaluations"] = encode_choices(result.evaluations, as_space(result.findings["space"]))
    values = {"parameters": result.table.to_dict("index"), **result.findings}
    return SavedResult(values, write_tables(directory, tables))


def load_calibration(directory: Path) -> CalibrationResult:
    """Return the calibration in `directory`. An unfinished one is analyzed from its checkpoint."""
    if not is_finished(directory):
        return _load_unfinished(directory)
    summary = read_verified_summary(directory)
    dtypes = {"effects": {"parameter": str, "value": str}}
    names = [name for name in _TABLES + _OPTIONAL_TABLES if f"{name}.csv" in summary["files"] and name != "evaluations"]
    tables = {name: read_csv(directory / f"{name}.csv", dtype=dtypes.get(name, _NAME_DTYPES)) for name in names}
    tables["evaluations"] = read_evaluations(directory, as_space(summary["space"]))
    tables["effects"] = parse_effect_values(tables["effects"], summary["space"])
    findings: Any = {name: summary[name] for name in CalibrationFindings.__annotations__ if name in summary}
    return CalibrationResult(build_parameter_table(summary), findings=findings, **tables)


def read_evaluations(directory: Path, space: Space) -> pd.DataFrame:
    """Return the table of settings in `directory`, with the labels of the choices of `space` as their options."""
    choices = _find_text_choices(space)
    table = read_csv(directory / "evaluations.csv", dtype=dict.fromkeys(choices, str))
    for name, choice in choices.items():
        options = {"": None} | dict(zip(choice.labels, choice.options, strict=True))
        table[name] = np.fromiter(map(options.get, table[name].fillna("")), object)
    return table


def _find_text_choices(space: Space) -> dict[str, Choice]:
    """Return the choices whose options a CSV reader could not tell apart by type."""
    return {
        name: dimension
        for name, dimension in space.items()
        if isinstance(dimension, Choice) and isinstance(dimension.values(torch.zeros(1)), np.ndarray)
    }


def encode_choices(evaluations: pd.DataFrame, space: Space) -> pd.DataFrame:
    """Return `evaluations` with the labels of those choices of `space` whose options are not all numbers."""
    columns = {}
    for name, choice in _find_text_choices(space).items():
        labels = dict(zip(map(repr, choice.options), choice.labels, strict=True))
        columns[name] = [labels[repr(option)] for option in evaluations[name]]
    return evaluations.assign(**columns)


def build_parameter_table(summary: Mapping[str, Any]) -> pd.DataFrame:
    """Return the estimates in a calibration's `summary`, one row for each parameter."""
    table = pd.DataFrame.from_dict(summary["parameters"], orient="index").rename_axis("parameter")
    numeric_columns = table.columns.difference(["probabilities", "relevant", "plausible", "identified"])
    return table.astype(dict.fromkeys(numeric_columns, float))


def parse_effect_values(effects: pd.DataFrame, space: Mapping[str, Any]) -> pd.DataFrame:
    """Return `effects` with its text column `value` as floats, except for the choices in the serialized `space`."""
    rows = zip(effects["parameter"], effects["value"], strict=True)
    return effects.assign(value=[value if "choices" in space[name] else float(value) for name, value in rows])


def _load_unfinished(directory: Path) -> CalibrationResult:
    manifest = read_manifest(directory)
    calibration = Calibration(**manifest["search"])
    if checkpoint := load_checkpoint(directory, manifest):
        load_history(calibration, checkpoint["job"])
    if not calibration.trace:
        raise NeuroevoError(f"The calibration in {directory} has not yet saved its first pool, so it has no results.")
    result = calibration.result()
    result.findings["metric"] = manifest["metric"]
    completed, planned = result.findings["last_iteration"], calibration.options.iterations
    result.findings["notes"].append(f"Unfinished: {completed} of {planned} iterations are complete.")
    return result
