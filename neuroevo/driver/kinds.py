"""For each kind of result, the functions that save, report and display it. Imports Matplotlib and TensorBoard."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from neuroevo.core.result import Result
from neuroevo.reporting import curves, display, sensitivity
from neuroevo.reporting.calibration import report_calibration
from neuroevo.reporting.calibration_plot import plot_calibration
from neuroevo.reporting.comparison import plot_comparison, render_comparison, report_comparison, write_comparison_curves
from neuroevo.reporting.relevance import plot_relevance, report_relevance
from neuroevo.reporting.simulation import plot_simulation, report_simulation
from neuroevo.reporting.sweep import plot_sweep, report_sweep
from neuroevo.reporting.tensorboard import TensorBoardWriter
from neuroevo.storage.calibration import save_calibration
from neuroevo.storage.comparison import save_comparison
from neuroevo.storage.relevance import save_relevance
from neuroevo.storage.sensitivity import save_sensitivity
from neuroevo.storage.simulation import save_simulation
from neuroevo.storage.summary import SavedResult


class ResultViews(NamedTuple):
    """The functions that present a result."""

    write_report: Callable[[Path, Any], None]
    plot_result: Callable[[Any], Any]
    render_html: Callable[[Any], str]


class RunWriters(NamedTuple):
    """The functions that write the files of a single run."""

    save_tables: Callable[[Path, Any], SavedResult]
    write_curves: Callable[[TensorBoardWriter, Any], None]
    """Writes all TensorBoard curves of a finished result."""
    create_live_curves: Callable[[TensorBoardWriter, Any], curves.LiveCurves] | None = None
    """Returns an object that writes the same curves while the job runs."""


VIEWS = {
    "simulation": ResultViews(report_simulation, plot_simulation, display.render_simulation),
    "calibration": ResultViews(report_calibration, plot_calibration, display.render_calibration),
    "relevance": ResultViews(report_relevance, plot_relevance, display.render_relevance),
    "comparison": ResultViews(report_comparison, plot_comparison, render_comparison),
    "sensitivity": ResultViews(
        sensitivity.report_sensitivity, sensitivity.plot_sensitivity, sensitivity.render_sensitivity
    ),
    "sweep": ResultViews(report_sweep, plot_sweep, display.render_sweep),
}
WRITERS = {
    "simulation": RunWriters(save_simulation, curves.write_simulation_curves, curves.SimulationCurves),
    "calibration": RunWriters(save_calibration, curves.write_calibration_curves, curves.CalibrationCurves),
    "comparison": RunWriters(save_comparison, write_comparison_curves),
    "relevance": RunWriters(save_relevance, curves.write_relevance_curves),
    "sensitivity": RunWriters(save_sensitivity, sensitivity.write_sensitivity_curves),
}


def write_report(directory: Path, result: Result) -> None:
    """Write report.html and its figures to `directory`, for a `result` of any kind that `load` returns."""
    VIEWS[result.manifest["kind"]].write_report(directory, result)
