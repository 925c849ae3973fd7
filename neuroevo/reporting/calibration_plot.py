"""Draws the figure of a calibration's `plot` method."""

from matplotlib.figure import Figure

from neuroevo.calibration.results import CalibrationResult
from neuroevo.reporting.criteria import draw_losses, plot_fit
from neuroevo.reporting.effects import truncate_label
from neuroevo.reporting.figures import use_report_style
from neuroevo.reporting.relevance import plot_effects


def plot_calibration(result: CalibrationResult) -> Figure:
    """Return a figure of the relevances and the search's progress in `result`, above the main effects.

    With environments their losses replace the progress. A fit gets the observed data beside the fitted instead.
    """
    if len(result.moments):
        return plot_fit(result)
    metric = result.findings["metric"]
    with use_report_style():
        figure, [axes] = plot_effects(result.table, result.effects, result.findings["space"], metric, extra_panels=1)
        if "loss" in result.environments:
            draw_losses(axes, result)
        else:
            axes.plot(result.iterations.groupby("iteration")["performance"].mean())
            axes.set(xlabel="iteration", ylabel=truncate_label(metric))
    return figure
