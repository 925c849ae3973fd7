"""Selects the TensorBoard curves of simulations, calibrations and relevance estimates."""

import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import pandas as pd

from neuroevo.calibration.analysis import build_curve_table, build_iteration_table
from neuroevo.calibration.results import CalibrationResult
from neuroevo.calibration.space import Choice, Space, as_space
from neuroevo.calibration.tables.results import RelevanceResult
from neuroevo.experiments.calibration_job import CalibrationJob
from neuroevo.reporting.criteria import write_criterion_curves
from neuroevo.reporting.tensorboard import TensorBoardWriter
from neuroevo.runtime.results import SimulationResult
from neuroevo.runtime.simulation import Simulation

_UPDATE_INTERVAL_SECONDS = 2


class LiveCurves(Protocol):
    """Writes the curves of a running job."""

    def write_progress(self, *, force: bool = False) -> None:
        """Write what is new. Without `force`, that may be left to a later call."""

    def write_result(self, result: Any) -> None:
        """Write the remaining curves of the finished `result`."""


class FinalCurves:
    """Writes nothing to `writer` until the job has finished, and then calls `write_curves`."""

    def __init__(self, writer: TensorBoardWriter, write_curves: Callable[[TensorBoardWriter, Any], None]) -> None:
        self._writer, self._write_curves = writer, write_curves

    def write_progress(self, *, force: bool = False) -> None:
        """Write nothing, whatever `force` is."""

    def write_result(self, result: Any) -> None:
        """Write all curves of `result`."""
        self._write_curves(self._writer, result)


class SimulationCurves:
    """Writes to `writer` replicate 0 of `simulation` as it runs, then the spread over the replicates."""

    def __init__(self, writer: TensorBoardWriter, simulation: Simulation) -> None:
        self._writer, self._simulation = writer, simulation
        self._written_steps, self._next_time = 0, 0.0

    def write_progress(self, *, force: bool = False) -> None:
        """Write the new steps, at most every `_UPDATE_INTERVAL_SECONDS` unless `force` is set."""
        metrics = self._simulation.chunks[0].metrics
        start, stop = self._written_steps, metrics.completed_steps
        if start < stop and (force or time.monotonic() >= self._next_time):
            series = metrics.data["series"]
            self._writer.write_scalars(start, {name: values[0, start:stop].numpy() for name, values in series.items()})
            self._written_steps, self._next_time = stop, time.monotonic() + _UPDATE_INTERVAL_SECONDS

    def write_result(self, result: SimulationResult) -> None:
        """Write the remaining steps, and the bands and headline results of the finished `result`."""
        write_simulation_curves(self._writer, result, self._written_steps)


def write_simulation_curves(writer: TensorBoardWriter, result: SimulationResult, first_step: int = 0) -> None:
    """Write to `writer` replicate 0 of `result` from `first_step` on, the bands and the headline results."""
    first_run = result.steps.iloc[first_step : result.layout["steps"], 2:]
    writer.write_scalars(first_step, {str(name): values.to_numpy() for name, values in first_run.items()})
    layout = result.layout
    curves: dict[str, Any] = {}
    charted = [name for _, metrics, _ in layout["charts"] for name in metrics[:1] if name in result.steps]
    names = charted or list(result.steps.columns[2:])
    if layout["replicates"] > 1:
        for name in names:
            values = result.steps[name].to_numpy().reshape(layout["replicates"], -1)
            low, high = np.quantile(values, [0.1, 0.9], axis=0)
            curves |= {f"{name}/mean": values.mean(0), f"{name}/p10": low, f"{name}/p90": high}
        writer.write_scalars(0, curves)
        bands = {name: (f"{name}/mean", f"{name}/p10", f"{name}/p90") for name in names}
        writer.write_bands("Mean and 10th to 90th percentile over replicates", bands)
    means = result.results[result.headline].mean(skipna=False)
    writer.write_scalars(layout["steps"] - 1, {f"results/{name}": [mean] for name, mean in means.items()})


class CalibrationCurves:
    """Writes to `writer` each iteration of `job` as it ends, averaged over the searches."""

    def __init__(self, writer: TensorBoardWriter, job: CalibrationJob) -> None:
        self._writer, self._calibration, self._written_iterations = writer, job.calibration, 0
        _write_quartile_bands(writer, job.calibration.space)

    def write_progress(self, *, force: bool = False) -> None:
        """Write the new iterations, whatever `force` is."""
        if new_iterations := self._calibration.trace[self._written_iterations :]:
            space = self._calibration.space
            tables = build_iteration_table(new_iterations), build_curve_table(space, new_iterations)
            _write_iterations(self._writer, self._written_iterations, list(space), *tables)
            self._written_iterations += len(new_iterations)

    def write_result(self, result: CalibrationResult) -> None:
        """Write the remaining iterations of the finished `result`, and the curves of its criterion."""
        self.write_progress()
        write_criterion_curves(self._writer, result)


def write_calibration_curves(writer: TensorBoardWriter, result: CalibrationResult) -> None:
    """Write to `writer` each iteration of `result`, averaged over the searches."""
    space = as_space(result.findings["space"])
    _write_quartile_bands(writer, space)
    _write_iterations(writer, 0, list(space), result.iterations, result.curves)
    write_criterion_curves(writer, result)


def _write_quartile_bands(writer: TensorBoardWriter, space: Space) -> None:
    ranges = [name for name, dimension in space.items() if not isinstance(dimension, Choice)]
    bands = {name: [f"quartiles/{name}/{column}" for column in ("median", "q25", "q75")] for name in ranges}
    writer.write_bands("Median and quartiles", bands)


def _write_iterations(
    writer: TensorBoardWriter, first: int, names: Sequence[str], iterations: pd.DataFrame, table: pd.DataFrame
) -> None:
    """Write the `iterations` and the curve `table` of the parameters `names`, numbered from `first`."""
    iteration_means = iterations.groupby("iteration").mean()
    curves = {f"calibration/{name}": iteration_means[name].tolist() for name in ("performance", "complexity", "failed")}
    for column in ("bits", "q25", "median", "q75"):
        means = table[column].to_numpy().reshape(len(iteration_means), -1, len(names)).mean(1).T.tolist()
        for name, curve in zip(names, means, strict=True):
            curves[f"bits/{name}" if column == "bits" else f"quartiles/{name}/{column}"] = curve
    writer.write_scalars(first, curves)


def write_relevance_curves(writer: TensorBoardWriter, result: RelevanceResult) -> None:
    """Write the estimates and the main effects of `result` to `writer`."""
    columns = ("relevance", "relevance_low", "relevance_high", "p_value")
    scalars = {f"{column}/{name}": [row[column]] for name, row in result.table.iterrows() for column in columns}
    writer.write_scalars(0, {"fit": [result.fit], **scalars})
    for name, curve in result.effects.groupby("parameter", sort=False):
        writer.write_scalars(0, {f"effect/{name}": curve["effect"].tolist()})
