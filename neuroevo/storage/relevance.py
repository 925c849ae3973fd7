"""Saving and loading of a relevance estimate's tables."""

import math
from pathlib import Path

import pandas as pd

from neuroevo.calibration.tables.results import RelevanceResult
from neuroevo.config.errors import NeuroevoError
from neuroevo.storage.calibration import parse_effect_values
from neuroevo.storage.directory import SUMMARY_FILE, is_finished
from neuroevo.storage.files import read_csv, write_tables
from neuroevo.storage.summary import SavedResult, read_verified_summary

_ESTIMATES = ("relevance", "relevance_low", "relevance_high", "p_value")


def save_relevance(directory: Path, result: RelevanceResult) -> SavedResult:
    """Write the tables of `result` to `directory`, and return what its summary records."""
    tables = {"parameters": result.table.assign(fit=result.fit).reset_index(), "ranges": result.ranges.reset_index()}
    tables |= {"effects": result.effects, "interactions": result.interactions}
    parameters = result.table.astype(object).where(result.table.notna(), None).to_dict("index")
    findings = {name: getattr(result, name) for name in ("target", "row_count", "fit", "space", "notes")}
    return SavedResult({"parameters": parameters, **findings}, write_tables(directory, tables))


def load_relevance(directory: Path) -> RelevanceResult:
    """Return the result that `save_relevance` wrote to `directory`."""
    if not is_finished(directory):
        raise NeuroevoError(f"The relevance estimate in {directory} has no {SUMMARY_FILE}. Run its command again.")
    summary = read_verified_summary(directory)
    table = pd.DataFrame.from_dict(summary["parameters"], orient="index").rename_axis("parameter")
    effects = _read_table(directory / "effects.csv", ["parameter", "value"], ["effect", "error"])
    return RelevanceResult(
        table=table.astype(dict.fromkeys(_ESTIMATES, "float64") | {"relevant": "boolean"}),
        effects=parse_effect_values(effects, summary["space"]),
        interactions=_read_table(directory / "interactions.csv", ["first", "second"], ["strength"]),
        fit=math.nan if summary["fit"] is None else summary["fit"],
        **{name: summary[name] for name in ("notes", "target", "row_count", "space", "config")},
    )


def _read_table(path: Path, text_columns: list[str], number_columns: list[str]) -> pd.DataFrame:
    return read_csv(path, dtype=dict.fromkeys(text_columns, "str") | dict.fromkeys(number_columns, "float64"))
