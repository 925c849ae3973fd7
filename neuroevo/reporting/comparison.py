"""The report, the figure, the HTML display and the TensorBoard curves of a paired comparison."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neuroevo.config.keys import flatten_dict
from neuroevo.experiments.comparison import ComparisonResult
from neuroevo.reporting.display import render_tables
from neuroevo.reporting.figures import create_figure, draw_curve
from neuroevo.reporting.page import Page, add_legend
from neuroevo.reporting.tables import format_interval, format_number
from neuroevo.reporting.tensorboard import TensorBoardWriter


def report_comparison(directory: Path, result: ComparisonResult) -> None:
    """Write report.html and its figures for `result` to `directory`."""
    page = Page(directory, "Paired comparison", result.notes)
    page.add_table("Effects", _format_differences(result), _describe_window(result))
    if len(changes := _format_changes(result)):
        page.add_table("What differs", changes)
    caption = "Means over the pairs, and their difference with a 95% interval for each step. The window is shaded."
    for name in result.manifest["plotted"]:
        with page.add_figure(name, name, caption, panel_count=2) as panels:
            _draw_means(panels[0], result, name)
            _draw_difference(panels[1], result, name)
    if others := [name for name in result.index if name not in result.manifest["plotted"]]:
        with page.add_figure("differences", "Other metrics", panel_count=len(others)) as panels:
            for axes, name in zip(panels, others, strict=True):
                _draw_difference(axes, result, name)
    page.write_html(result.config)


def plot_comparison(result: ComparisonResult) -> Figure:
    """Return a figure with a row for each plotted metric of `result`: both runs' means, and their difference."""
    names: Sequence[str] = result.manifest["plotted"]
    with create_figure(2 * len(names)) as (figure, panels):
        for name, left, right in zip(names, panels[::2], panels[1::2], strict=True):
            _draw_means(left, result, name)
            _draw_difference(right, result, name)
    return figure


def render_comparison(result: ComparisonResult) -> str:
    """Return the differences in `result`, and the keys in which its runs differ, as HTML."""
    text_tables = [_format_differences(result), _format_changes(result)]
    return render_tables(result, _describe_window(result), text_tables, result.notes)


def write_comparison_curves(writer: TensorBoardWriter, result: ComparisonResult) -> None:
    """Write to `writer` each metric's difference in `result` over the steps, with its interval as a band."""
    columns = ("difference", "low", "high")
    bands = {name: [f"{name}/{column}" for column in columns] for name in result.index}
    writer.write_bands("Paired difference and 95% interval", bands)
    curves = {f"{name}/{column}": _get_response(result, name)[column] for name in bands for column in columns}
    writer.write_scalars(0, curves)


def _describe_window(result: ComparisonResult) -> str:
    start, stop, pair_count = (result.config[name] for name in ("start_step", "stop_step", "pairs"))
    return f"Treatment minus control over steps {start} to {stop - 1}, from {pair_count} paired replicates"


def _format_differences(result: ComparisonResult) -> pd.DataFrame:
    rows = [
        (name, format_number(row["difference"]), format_interval(row["low"], row["high"]))
        for name, row in result.iterrows()
    ]
    return pd.DataFrame(rows, columns=["metric", "difference", "95% interval"])


def _format_changes(result: ComparisonResult) -> pd.DataFrame:
    treatment, control = flatten_dict(result.config["treatment"]), flatten_dict(result.config["control"])
    rows = [
        (key, str(treatment.get(key, "")), str(control.get(key, "")))
        for key in sorted(treatment | control)
        if treatment.get(key) != control.get(key)
    ]
    return pd.DataFrame(rows, columns=["key", "treatment", "control"])


def _get_response(result: ComparisonResult, metric: str) -> pd.DataFrame:
    return pd.DataFrame(result.response.xs(metric, level="metric"))


def _draw_means(axes: Axes, result: ComparisonResult, metric: str) -> None:
    response, colors = _get_response(result, metric), {"control": "0.45", "treatment": "C1"}
    add_legend(axes, [draw_curve(axes, response[name], color=color) for name, color in colors.items()], list(colors))
    axes.set(xlabel="step", ylabel=metric)


def _draw_difference(axes: Axes, result: ComparisonResult, metric: str) -> None:
    response = _get_response(result, metric)
    axes.axvspan(result.config["start_step"] - 0.5, result.config["stop_step"] - 0.5, color="0.94", linewidth=0)
    axes.axhline(0, color="0.25", linewidth=0.6)
    draw_curve(
        axes, response["difference"], (response["low"], response["high"]) if result.config["pairs"] > 1 else None
    )
    axes.set(xlabel="step", title=f"difference in {metric}")
