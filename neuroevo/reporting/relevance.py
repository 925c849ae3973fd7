"""Writes the HTML report of a relevance estimate, and draws the figure of its `plot` method."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neuroevo.calibration.tables.results import RelevanceResult
from neuroevo.reporting.effects import (
    add_effects,
    add_interactions,
    draw_effects,
    select_plotted_parameters,
    truncate_label,
)
from neuroevo.reporting.figures import FIGURE_WIDTH_INCHES, StyledFigure, use_report_style
from neuroevo.reporting.page import Page
from neuroevo.reporting.tables import describe_fit, format_relevance


def report_relevance(directory: Path, result: RelevanceResult) -> None:
    """Write report.html and figures/*.png for `result` to `directory`."""
    page = Page(directory, f"Relevance for {result.target}", result.notes)
    caption = (
        f"From {result.row_count} rows. Relevance is the standard deviation of {result.target} that a parameter "
        f"causes, interactions included, when all vary uniformly over the ranges shown. {describe_fit(result.fit)}"
    )
    page.add_table("Parameters", format_relevance(result), caption)
    names = select_plotted_parameters(result.table)
    with page.add_figure("relevance", "Relevance", "With 95% intervals.", row_height=0.9 + 0.26 * len(names)) as [axes]:
        _draw_relevance(axes, result.table.loc[names], result.target)
        box = axes.get_position()
        axes.set_position((0.22, box.y0, box.x1 - 0.22, box.height))
    add_effects(page, result.table, result.effects, result.space, result.target)
    add_interactions(page, result.table, result.interactions, result.target)
    page.write_html(result.config)


def plot_relevance(result: RelevanceResult) -> Figure:
    """Return a figure of the relevances of `result` above its main effects."""
    return plot_effects(result.table, result.effects, result.space, result.target)[0]


def plot_effects(
    table: pd.DataFrame, effects: pd.DataFrame, space: Mapping[str, Any], target: str, extra_panels: int = 0
) -> tuple[Figure, list[Axes]]:
    """Return a figure of the relevances for `target` in `table` above the main `effects` over `space`.

    The second value holds `extra_panels` empty axes beside the relevances.
    """
    names = select_plotted_parameters(table)
    column_count = min(3, len(names))
    heights = [max(0.9 + 0.26 * len(names), 2.0 * bool(extra_panels)), 2.3 * math.ceil(len(names) / column_count)]
    with use_report_style():
        figure = StyledFigure(figsize=(FIGURE_WIDTH_INCHES, sum(heights)), layout="constrained")
        halves = figure.add_gridspec(2, 1, height_ratios=heights)
        top, bottom = figure.add_subfigure(halves[0]), figure.add_subfigure(halves[1])
        relevance_axes, *extra_axes = top.subplots(1, 1 + extra_panels, squeeze=False).ravel()
        _draw_relevance(relevance_axes, table.loc[names], target)
        grid = bottom.add_gridspec(math.ceil(len(names) / column_count), column_count)
        draw_effects([bottom.add_subplot(grid[index]) for index in range(len(names))], names, effects, space)
    return figure, extra_axes


def _draw_relevance(axes: Axes, table: pd.DataFrame, target: str) -> None:
    table = table.sort_values("relevance", kind="stable")
    positions = range(len(table))
    axes.barh(positions, table["relevance"], height=0.6, alpha=0.6)
    axes.hlines(positions, table["relevance_low"], table["relevance_high"], color="black", linewidth=1)
    axes.set_yticks(positions, [truncate_label(name) for name in table.index])
    axes.set(xlabel=f"standard deviation of {truncate_label(target, 60)}", xlim=(0, None))
