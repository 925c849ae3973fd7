"""`estimate_relevance`, and the conversion of its sources to a table of trials."""

import hashlib
import os
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from neuroevo.calibration.results import CalibrationResult
from neuroevo.calibration.space import as_dimension
from neuroevo.calibration.tables.analysis import analyze_table
from neuroevo.calibration.tables.csv_input import read_input_table
from neuroevo.calibration.tables.layout import TrialTable, detect_layout
from neuroevo.calibration.tables.options import RelevanceOptions
from neuroevo.calibration.tables.results import RelevanceResult
from neuroevo.config.errors import ConfigError, prefix_error_key
from neuroevo.storage.sweep import SweepResult, load

Source = pd.DataFrame | str | os.PathLike[str] | SweepResult | CalibrationResult


def estimate_relevance(source: Source, target: str | None = None, **options: Any) -> RelevanceResult:
    """Estimate how much each parameter affects `target`, from evaluations that already exist.

    Args:
        source: One row per evaluation: a DataFrame (such as Optuna's `trials_dataframe()`), the path of a CSV file,
            or a sweep or calibration, as its directory or its result.
        target: The column to explain. A calibration and a single-objective Optuna study have a default.
        **options: The config keys under `relevance.*`: parameters, ignore, space, direction, sampling and decimal.

    Returns:
        A `RelevanceResult`, whose `table` has one row per parameter.
    """
    start_time, relevance_options = time.monotonic(), RelevanceOptions(target=target, **options)
    trials = read_trials(source, relevance_options)
    result = analyze_table(trials, relevance_options, build_relevance_config(source, trials, relevance_options))
    return result.attach_manifest(result.manifest | {"seconds": time.monotonic() - start_time})


def read_trials(source: Source, options: RelevanceOptions, decimal_key: str = "decimal") -> TrialTable:
    """Return the table in `source`. `decimal_key` is the name of `options.decimal` in error messages."""
    if isinstance(source, str | os.PathLike) and not Path(source).expanduser().is_dir():
        path = Path(source).expanduser()
        return detect_layout(read_input_table(path, decimal=options.decimal, decimal_key=decimal_key))
    if options.decimal:
        raise ConfigError("decimal", f"={options.decimal!r}: has no effect, because the source is not a CSV file")
    loaded = load(Path(source).expanduser()) if isinstance(source, str | os.PathLike) else source
    if isinstance(loaded, pd.DataFrame):
        levels = [name for name in loaded.index.names if name is not None and name not in loaded.columns]
        return detect_layout(loaded.reset_index(levels) if levels else loaded)
    if isinstance(loaded, CalibrationResult):
        return _convert_calibration(loaded)
    if isinstance(loaded, SweepResult):
        return _convert_sweep(loaded)
    expected = "a DataFrame, a CSV file, a sweep or a calibration"
    raise ConfigError("source", f" is a {type(loaded).__name__}, but must be {expected}")


def build_relevance_config(source: Source, trials: TrialTable, options: RelevanceOptions) -> dict[str, Any]:
    """Return the JSON config that identifies an estimate: `source`, the SHA-256 of `trials`, and `options`."""
    space = {}
    for name, spec in options.space.items():
        with prefix_error_key(f"space.{name}"):
            space[name] = as_dimension(spec).to_dict()
    return {
        "task": "relevance",
        "source": str(Path(source).expanduser().resolve()) if isinstance(source, str | os.PathLike) else None,
        "source_sha256": _hash_table(trials.frame),
        "relevance": options.model_copy(update={"space": space}).to_dict(),
    }


def _hash_table(frame: pd.DataFrame) -> str:
    """Return the SHA-256 of the names and values of `frame`, which does not depend on a file's dialect."""
    digest = hashlib.sha256()
    for name, column in frame.items():
        is_numeric = isinstance(column.dtype, np.dtype) and column.dtype.kind in "if"
        digest.update(repr((name, len(column))).encode())
        digest.update(column.to_numpy("<f8").tobytes() if is_numeric else repr(list(map(str, column))).encode())
    return digest.hexdigest()


def _convert_calibration(result: CalibrationResult) -> TrialTable:
    findings: Any = result.findings
    space = {name: as_dimension(config) for name, config in findings["space"].items()}
    frame = result.evaluations
    if findings["metric"] not in frame:
        frame = frame.assign(**{findings["metric"]: frame["performance"]})
    return TrialTable(
        frame,
        list(space),
        default_target="performance" if findings["metric"] in space else findings["metric"],
        target_aliases=["performance"],
        direction=findings["direction"],
        space=space,
        block_columns=["search", "iteration"],
    )


def _convert_sweep(sweep: SweepResult) -> TrialTable:
    """Return a row per replicate of a sweep of simulations, otherwise a row per job."""
    jobs = sweep.table
    if sweep.get_summaries("simulation") and not sweep.get_summaries("calibration"):
        finished = sweep.results.assign(status="finished")
        unfinished = jobs.loc[jobs["status"] != "finished", ["job", *sweep.swept_keys, "status"]]
        copy_count = round(len(finished) / finished["job"].nunique()) if len(unfinished) else 0  # one per replicate
        frames = [finished[~finished["job"].isin(unfinished["job"])], *[unfinished] * copy_count]
        jobs = pd.concat(frames, ignore_index=True)
    return TrialTable(jobs, sweep.swept_keys, status_column="status", shares_draws=True)
