"""Saving and loading of a simulation's tables and predictors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from neuroevo.config.errors import NeuroevoError
from neuroevo.runtime.results import SimulationResult, compute_interval
from neuroevo.storage.checkpoints import load_checkpoint, load_tensors, save_tensors
from neuroevo.storage.directory import SUMMARY_FILE, Manifest, is_finished, read_manifest
from neuroevo.storage.files import read_csv, read_json, write_tables
from neuroevo.storage.summary import SavedResult, read_verified_summary

_PREDICTORS_FILE = "predictors.pt"


def save_simulation(directory: Path, result: SimulationResult) -> SavedResult:
    """Write the tables and predictors of `result` to `directory`, and return what its summary records.

    Raises NeuroevoError instead of replacing the files of a finished run that had other results.
    """
    if is_finished(directory) and not build_results_table(read_json(directory / SUMMARY_FILE)).equals(result.results):
        raise NeuroevoError(
            f"{directory} cannot be repaired: its stored results differ from the recomputed ones, as on another "
            "machine or version. Its tables are unchanged. Choose another directory."
        )
    tables = {"steps": result.steps, "agents": result.agents, "panel": result.panel, "snapshots": result.snapshots}
    file_names = write_tables(directory, {name: table for name, table in tables.items() if table is not None})
    if result.predictors:
        save_tensors(directory / _PREDICTORS_FILE, {"groups": result.predictors})
        file_names.append(_PREDICTORS_FILE)
    metrics = {
        name: {"mean": values.mean(skipna=False), "ci95": compute_interval(values), "values": values.tolist()}
        for name, values in result.results.items()
    }
    return SavedResult({"metrics": metrics, "headline": result.headline, "notes": result.layout["notes"]}, file_names)


def load_simulation(directory: Path) -> SimulationResult:
    """Return the simulation in `directory`. An unfinished one has the steps in its checkpoint."""
    manifest = read_manifest(directory)
    if not is_finished(directory):
        return _load_unfinished(directory, manifest)
    summary = read_verified_summary(directory)
    return SimulationResult(
        steps=_read_float32_table(directory / "steps.csv"),
        results=build_results_table(summary),
        agents=read_csv(directory / "agents.csv", dtype={"group": str, "agent_label": str}),
        panel=_read_float32_table(directory / "panel.csv") if "panel.csv" in summary["files"] else None,
        snapshots=_read_float32_table(directory / "snapshots.csv") if "snapshots.csv" in summary["files"] else None,
        layout=manifest["layout"] | {"notes": summary["notes"]},
        headline=summary["headline"],
        predictors=load_tensors(directory / _PREDICTORS_FILE)["groups"] if _PREDICTORS_FILE in summary["files"] else [],
    )


def build_results_table(summary: Mapping[str, Any]) -> pd.DataFrame:
    """Return the results in a simulation's `summary`, one row for each replicate."""
    values = {name: metric["values"] for name, metric in summary["metrics"].items()}
    return pd.DataFrame(values, dtype=float).rename_axis("replicate")


def _load_unfinished(directory: Path, manifest: Manifest) -> SimulationResult:
    checkpoint, layout = load_checkpoint(directory, manifest), manifest["layout"]
    records, row_count = [], 0
    for record in (chunk["record"] for chunk in checkpoint["job"]["chunks"]) if checkpoint else ():
        row_count += record["rows"]
        # The checkpoint may be from before a change of the size.
        is_same_length = all(series.shape[1] == layout["steps"] for series in record["series"].values())
        changes = {} if is_same_length else {"results": {}, "done": min(record["done"], layout["steps"])}
        if row_count <= layout["replicates"]:
            records.append(record | changes | ({} if manifest["config"]["panel"] else {"panel": {}}))
    result = SimulationResult.from_records(records, layout)
    note = f"Unfinished: {len(result.results)} of {layout['replicates']} replicates are complete."
    result.layout["notes"].append(note)
    return result


def _read_float32_table(path: Path) -> pd.DataFrame:
    table = read_csv(path)
    return table.astype(dict.fromkeys(table.select_dtypes("float").columns, "float32"))
