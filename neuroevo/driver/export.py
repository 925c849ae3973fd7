"""A result's `plot`, `save` and HTML display. They import Matplotlib and TensorBoard on first use."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from neuroevo.config.errors import NeuroevoError
from neuroevo.core.result import Result, plot_result, render_result, save_result
from neuroevo.storage.context import RunContext
from neuroevo.storage.directory import CHECKPOINT_FILE, SUMMARY_FILE, find_manifest, is_finished
from neuroevo.storage.files import read_json, report_write_errors
from neuroevo.storage.lifecycle import open_run
from neuroevo.storage.sources import hash_content
from neuroevo.storage.sweep import SweepResult

_HISTORY_KEYS = ("created_format", "sources", "versions", "notes")
_UNSTORED_KEYS = ("format", "identity", "seconds", "is_finished")


@plot_result.register
def _plot_result(result: Result) -> Any:
    from neuroevo.driver.kinds import VIEWS

    return VIEWS[result.manifest["kind"]].plot_result(result)


@render_result.register
def _render_result(result: Result) -> str:
    from neuroevo.driver.kinds import VIEWS

    return VIEWS[result.manifest["kind"]].render_html(result)


@save_result.register
def _save_result(result: Result, directory: Path) -> None:
    if not result.manifest["is_finished"]:
        raise NeuroevoError("An unfinished run cannot be saved. Resume it, or write its tables with to_csv.")
    if (directory / SUMMARY_FILE).is_file() or (directory / CHECKPOINT_FILE).exists():
        _check_same_tables(result, directory)
    export_result(result, directory)


@save_result.register
def _save_sweep(sweep: SweepResult, directory: Path) -> None:
    from neuroevo.driver.kinds import write_report

    source, target = sweep.directory.resolve(), directory.resolve()
    if target != source and target.is_relative_to(source):
        raise NeuroevoError(f"{directory} is inside the sweep's own directory. Choose another one.")
    if target.is_dir() and any(target.iterdir()):
        is_sweep = (find_manifest(target) or {}).get("kind") == "sweep"
        if not (is_sweep and (stored := SweepResult(target)).jobs == sweep.jobs and stored.table.equals(sweep.table)):
            raise NeuroevoError(f"{directory} holds other files, which save does not replace. Choose another one.")
    else:
        with report_write_errors(directory):
            shutil.copytree(source, target, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True)
    write_report(directory, sweep)


def export_result(result: Result, directory: Path) -> None:
    """Write the tables, report, TensorBoard events and summary of the finished `result` to `directory`."""
    from neuroevo.driver.kinds import WRITERS, write_report
    from neuroevo.reporting.tensorboard import TensorBoardWriter

    manifest, writers = result.manifest, WRITERS[result.manifest["kind"]]
    description = {key: value for key, value in manifest.items() if key not in (*_HISTORY_KEYS, *_UNSTORED_KEYS)}
    with open_run(directory, description, RunContext(hash_sources=lambda: manifest["sources"] or {})) as run:
        run.start_time -= manifest["seconds"]
        run.update_manifest(**{key: manifest[key] for key in _HISTORY_KEYS if key in manifest})
        saved = writers.save_tables(directory, result)
        writers.write_curves(TensorBoardWriter(directory, manifest["config"]), result)
        write_report(directory, result)
        run.write_summary(saved)


def _check_same_tables(result: Result, directory: Path) -> None:
    """Raise NeuroevoError unless the summary in `directory` lists exactly the CSV files that `result` would write."""
    from neuroevo.driver.kinds import WRITERS

    stored = read_json(directory / SUMMARY_FILE).get("files", {}) if is_finished(directory) else {}
    with tempfile.TemporaryDirectory() as scratch_directory:
        WRITERS[result.manifest["kind"]].save_tables(Path(scratch_directory), result)
        for path in Path(scratch_directory).glob("*.csv"):
            if stored.get(path.name, {}).get("sha256") != hash_content(path.read_bytes()):
                raise NeuroevoError(f"{directory} holds another run, which save does not replace. Choose another one.")
