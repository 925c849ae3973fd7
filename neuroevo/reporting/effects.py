"""Figures and sections that the reports of calibrations and relevance estimates share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import LogFormatter, LogLocator

from neuroevo.calibration.space import Choice, as_dimension
from neuroevo.reporting.page import Page
from neuroevo.reporting.tables import INTERACTION_CAVEAT, format_interactions

_MAX_PLOTTED_PARAMETERS = 24
_MAX_HEAT_MAP_PARAMETERS = 12
_MAX_TICKS = 12


def truncate_label(label: str, length: int = 28) -> str:
    """Return `label` with its middle replaced by an ellipsis if it exceeds `length` characters."""
    half = (length - 1) // 2
    return label if len(label) <= length else f"{label[:half]}\N{HORIZONTAL ELLIPSIS}{label[-half:]}"


def select_plotted_parameters(table: pd.DataFrame) -> list[str]:
    """Return the names of the most relevant parameters of `table`, in its order."""
    strongest = set(table["relevance"].sort_values(ascending=False, kind="stable").index[:_MAX_PLOTTED_PARAMETERS])
    return [name for name in table.index if name in strongest]


def add_effects(
    page: Page, table: pd.DataFrame, effects: pd.DataFrame, space: Mapping[str, Mapping[str, Any]], target: str
) -> None:
    """Add to `page` the main effect on `target` of the parameters in `table`, whose configs are in `space`."""
    names = select_plotted_parameters(table)
    caption = f"The change in {target} along each parameter, averaged over the others' ranges, with a 95% band."
    if len(names) < len(table):
        caption += f" These are the {len(names)} most relevant parameters; effects.csv has all."
    with page.add_figure("effects", "Effects", caption, panel_count=len(names)) as panels:
        draw_effects(panels, names, effects, space)


def draw_effects(
    panels: Sequence[Axes], names: Sequence[str], effects: pd.DataFrame, space: Mapping[str, Mapping[str, Any]]
) -> None:
    """Draw the rows of `effects` for each of `names` on its panel, with a shared vertical axis."""
    for axes, name in zip(panels, names, strict=True):
        _draw_effect(axes, effects[effects["parameter"] == name], space[name])
        axes.set(title=truncate_label(name, 40))
        axes.sharey(panels[0])


def add_interactions(page: Page, table: pd.DataFrame, interactions: pd.DataFrame, target: str) -> None:
    """Add to `page` a table and a heat map of `interactions` (first, second, strength), if there are any."""
    if interactions.empty:
        return
    caption = (
        f"The standard deviation of {target} that a pair causes beyond the sum of its two separate effects. "
        f"{INTERACTION_CAVEAT}"
    )
    page.add_table("Strongest interactions", format_interactions(interactions), caption)
    ranked = interactions.sort_values("strength", ascending=False, kind="stable")
    strongest = list(dict.fromkeys(ranked[["first", "second"]].to_numpy().ravel()))[:_MAX_HEAT_MAP_PARAMETERS]
    names = [name for name in table.index if name in strongest]
    caption = "The color scale ends at the largest relevance. Grey pairs were not estimated."
    size = 2.2 + 0.33 * len(names)
    with page.add_figure("interactions", "Interaction heat map", caption, row_height=size) as [axes]:
        _draw_heat_map(axes, names, interactions, float(table["relevance"].max()))


def set_log_scale(axes: Axes, axis_name: Literal["x", "y"]) -> None:
    """Make the axis `axis_name` of `axes` logarithmic, with plain labels, because the page disables mathtext."""
    axes.set(**{f"{axis_name}scale": "log"})
    axis = axes.xaxis if axis_name == "x" else axes.yaxis
    if axis_name == "x":
        axis.set_major_locator(LogLocator(numticks=5))  # labels such as 0.0001 are wide
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(LogFormatter(minor_thresholds=(1, 0.4)))


def _draw_effect(axes: Axes, effect: pd.DataFrame, config: Mapping[str, Any]) -> None:
    mean, margin = effect["effect"].to_numpy(), 1.96 * effect["error"].to_numpy()
    dimension = as_dimension(config)
    if not isinstance(dimension, Choice):
        values = effect["value"].to_numpy(float)
        axes.fill_between(values, mean - margin, mean + margin, alpha=0.2, linewidth=0)
        axes.plot(values, mean, ".-" if dimension.discrete and len(values) <= 20 else "-")
        if dimension.log:
            set_log_scale(axes, "x")
        return
    labels = dimension.labels
    if dimension.ordered:  # stored rows may be in the order of the options, which is not numeric
        values = effect["value"].to_numpy(float)
        order = values.argsort()
        mean, margin, labels = mean[order], margin[order], [f"{value:.6g}" for value in values[order]]
    axes.errorbar(range(len(mean)), mean, margin, fmt="o-" if dimension.ordered else "o", markersize=4)
    stride = math.ceil(len(labels) / _MAX_TICKS) if dimension.ordered else 1
    ticks = [truncate_label(label, 12) for label in labels[::stride]]
    is_crowded = len(ticks) * (max(map(len, ticks)) + 1) > 36
    style: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor", "fontsize": 7}
    axes.set_xticks(range(0, len(labels), stride), ticks, **(style if is_crowded else {}))
    axes.set_xlim(-0.5, len(labels) - 0.5)


def _draw_heat_map(axes: Axes, names: list[str], interactions: pd.DataFrame, largest_relevance: float) -> None:
    strengths = np.full((len(names), len(names)), math.nan)
    for first, second, strength in interactions[["first", "second", "strength"]].to_numpy():
        if first in names and second in names:
            row, column = names.index(first), names.index(second)
            strengths[row, column] = strengths[column, row] = strength
    limit = float(np.nanmax([largest_relevance, *strengths.ravel()])) or 1.0
    image = axes.imshow(strengths, colormaps["Blues"].with_extremes(bad="0.88"), vmin=0, vmax=limit, aspect="auto")
    for (row, column), strength in np.ndenumerate(strengths):
        if strength >= limit / 20:
            color = "white" if strength > 0.6 * limit else "black"
            axes.text(column, row, f"{strength:.2g}", ha="center", va="center", fontsize=7, color=color)
    labels = [truncate_label(name) for name in names]
    axes.set_xticks(range(len(names)), labels, rotation=30, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), labels)
    axes.spines[:].set_visible(False)
    height = axes.figure.bbox.height / axes.figure.dpi
    width = min(0.62, 0.16 + 0.05 * len(names))
    axes.set_position((0.22, 1.15 / height, width, 1 - 1.3 / height))
    axes.figure.colorbar(image, axes.inset_axes((1.03, 0, 0.015 / width, 1)), label="strength")
