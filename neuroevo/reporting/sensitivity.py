"""The report, the figure, the HTML display and the TensorBoard events of a sensitivity study."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neuroevo.calibration.sensitivity import SensitivityResult
from neuroevo.reporting.display import render_tables
from neuroevo.reporting.effects import truncate_label
from neuroevo.reporting.figures import FIGURE_WIDTH_INCHES, StyledFigure, use_report_style
from neuroevo.reporting.page import Page
from neuroevo.reporting.tables import format_config, format_estimates
from neuroevo.reporting.tensorboard import TensorBoardWriter

_MAX_PARAMETERS = 24
_MAX_LABELED_COLUMNS = 24
_MIN_LABELED_INDEX = 0.005


def describe_study(result: SensitivityResult) -> str:
    """Return a title for `result`."""
    return f"Sensitivity to {len(result.space)} parameters, from {len(result.evaluations)} runs"


def format_indices(result: SensitivityResult) -> pd.DataFrame:
    """Return a row of text for each result in `result`: each parameter's total index, starred where it is relevant."""
    text = result.pivot_column().map("{:.2f}".format, na_action="ignore").fillna("")
    marks = result.pivot_column("relevant").map(lambda is_relevant: "*" if is_relevant else "")
    names = [key.partition(".")[2] for key in result.space]  # without `game.` or `evolution.`
    text = (text + marks).set_axis(names if len(set(names)) == len(names) else list(result.space), axis="columns")
    return text.rename_axis("result (* p < 0.05)").reset_index()


def render_sensitivity(result: SensitivityResult) -> str:
    """Return the total indices of `result` as HTML."""
    return render_tables(
        result, f"{describe_study(result)}: total Sobol indices", [format_indices(result)], result.notes
    )


def report_sensitivity(directory: Path, result: SensitivityResult) -> None:
    """Write report.html and its figures for `result` to `directory`."""
    page, height = Page(directory, describe_study(result), result.notes), _get_panel_height(result)
    caption = (
        "Total Sobol indices: the share of a result's variance that involves a parameter, when all vary uniformly over "
        "their ranges. Noise takes a share too, and an interaction counts for both its parameters. A number is shown "
        "where the parameter has an effect at the 5% level; grey results have no estimate."
    )
    if len(result.space) > _MAX_PARAMETERS:
        caption += f" These are the {_MAX_PARAMETERS} parameters with the largest indices; results.csv has all."
    with page.add_figure("results", "Every result", caption, row_height=height + 0.9) as [axes]:
        _draw_results(axes, result)
        _set_margins(axes, 1.4)
    caption = f"The same for the mean of {result.metric} in each window of steps, the transient included."
    with page.add_figure("over_time", f"{result.metric} over time", caption, row_height=height) as [axes]:
        _draw_windows(axes, result)
        _set_margins(axes, 0.5)
    page.add_table("Total indices", format_indices(result))
    rows = [
        {"result": name, "parameter": parameter, **format_estimates(row, row["fit"])}
        for (name, parameter), (_, row) in zip(result.table.index, result.table.iterrows(), strict=True)
    ]
    caption = "The standard deviation of a result that a parameter causes. Each result's p-values are corrected apart."
    page.add_table("Relevance in each result's units", pd.DataFrame(rows), caption, is_collapsed=True)
    page.add_table("Ranges", format_config(result.space), is_collapsed=True)
    page.write_html(result.config)


def plot_sensitivity(result: SensitivityResult) -> Figure:
    """Return a figure of the two heat maps of `result`."""
    return _create_figure(result, _draw_results, _draw_windows)


def write_sensitivity_curves(writer: TensorBoardWriter, result: SensitivityResult) -> None:
    """Write to `writer` the heat maps of `result` as images, and its total indices as scalars."""
    for tag, draw_panel in (("results", _draw_results), ("over_time", _draw_windows)):
        writer.write_image(f"sensitivity/{tag}", _create_figure(result, draw_panel).encode_image("png"))
    tags = [f"total_index/{name}/{parameter}" for name, parameter in result.table.index]
    writer.write_scalars(0, {tag: [value] for tag, value in zip(tags, result.table["total_index"], strict=True)})
    for first_step, row in result.pivot_column(over_time=True).iterrows():
        writer.write_scalars(
            int(str(first_step)), {f"over_time/{result.metric}/{key}": [value] for key, value in row.items()}
        )


def _create_figure(result: SensitivityResult, *draw_panels: Callable[[Axes, SensitivityResult], None]) -> StyledFigure:
    size = FIGURE_WIDTH_INCHES, (_get_panel_height(result) + 0.6) * len(draw_panels)
    with use_report_style():
        figure = StyledFigure(figsize=size, layout="constrained")
        for axes, draw_panel in zip(figure.subplots(len(draw_panels), squeeze=False)[:, 0], draw_panels, strict=True):
            draw_panel(axes, result)
    return figure


def _get_panel_height(result: SensitivityResult) -> float:
    return 1.0 + 0.32 * min(len(result.space), _MAX_PARAMETERS)


def _set_margins(axes: Axes, bottom_inches: float) -> None:
    height = axes.figure.bbox.height / axes.figure.dpi
    axes.set_position((0.22, bottom_inches / height, 0.69, 1 - (bottom_inches + 0.1) / height))


def _draw_results(axes: Axes, result: SensitivityResult) -> None:
    names = result.pivot_column().index
    _draw_heat_map(axes, result, np.arange(len(names) + 1) - 0.5, over_time=False)
    axes.set_xticks(range(len(names)), map(truncate_label, names), rotation=40, ha="right", rotation_mode="anchor")


def _draw_windows(axes: Axes, result: SensitivityResult) -> None:
    edges = np.append(result.pivot_column(over_time=True).index, result.over_time["last_step"].max() + 1)
    _draw_heat_map(axes, result, edges, over_time=True)
    axes.xaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
    axes.set(xlabel=f"step of {truncate_label(result.metric, 60)}")


def _draw_heat_map(axes: Axes, result: SensitivityResult, edges: np.ndarray, *, over_time: bool) -> None:
    """Draw the total indices with one row for each parameter, and a column between each two of `edges`."""
    indices, is_relevant = (result.pivot_column(name, over_time=over_time) for name in ("total_index", "relevant"))
    largest = indices.max().fillna(0).nlargest(_MAX_PARAMETERS).index
    names = [name for name in indices if name in largest]
    values, colors = indices[names].to_numpy().T, colormaps["Blues"].with_extremes(bad="0.88")
    mesh = axes.pcolormesh(edges, np.arange(len(names) + 1) - 0.5, values, cmap=colors, vmin=0, vmax=1)
    is_labeled = is_relevant[names].to_numpy().T & (len(indices) <= _MAX_LABELED_COLUMNS)
    for row, column in np.argwhere(is_labeled).tolist():
        value = values[row, column]
        text, color = f"{value:.2f}" if value >= _MIN_LABELED_INDEX else "<.01", "white" if value > 0.6 else "black"
        axes.text(edges[column : column + 2].mean(), row, text, ha="center", va="center", fontsize=7, color=color)
    axes.set_yticks(range(len(names)), [truncate_label(str(name), 32) for name in names])
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)
    axes.figure.colorbar(mesh, axes.inset_axes((1.02, 0, 0.02, 1)), label="total index")
