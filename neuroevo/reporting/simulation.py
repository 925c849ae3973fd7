"""Writes the HTML report of a simulation, and draws the figure of its `plot` method."""

import math
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neuroevo.config.errors import NeuroevoError
from neuroevo.games.vector_metrics import group_components
from neuroevo.reporting.figures import create_figure, draw_curve
from neuroevo.reporting.network import add_network_figure
from neuroevo.reporting.page import Page, add_legend
from neuroevo.reporting.tables import describe_simulation, format_results
from neuroevo.runtime.results import SimulationResult
from neuroevo.storage.directory import read_manifest

_MAX_LEGEND_ENTRIES = 6  # more components of a vector metric would not fit in one line


def report_simulation(directory: Path, result: SimulationResult) -> None:
    """Write report.html and figures/*.png for `result` to the simulation's `directory`."""
    layout = result.layout
    page = Page(directory, describe_simulation(result), layout["notes"])
    if len(result.results):
        caption = f"Taken within each run from step {layout['first_measured']} on, then averaged over the replicates."
        page.add_table("Results", format_results(result, result.headline), caption)
    if len(result.steps):
        _add_step_curves(page, result)
    add_network_figure(page, result)
    _add_agent_histograms(page, result)
    if len(result.results):
        page.add_table("All results", format_results(result, list(result.results.columns)), is_collapsed=True)
    page.write_html(read_manifest(directory)["config"])


def plot_simulation(result: SimulationResult) -> Figure:
    """Return a figure of the game's charts in `result`, or of each metric if it has none: means with their bands."""
    steps = result.steps
    if not len(steps):
        raise NeuroevoError("There is nothing to plot: the run has not saved any step yet.")
    charts = [[_select_columns(steps, names) for names in chart[1:]] for chart in result.layout["charts"]]
    charts = [chart for chart in charts if chart[0]]
    charts = charts or [[names, []] for names in group_components(steps.columns[2:]).values()]
    with create_figure(len(charts)) as (figure, panels):
        for axes, (metrics, references) in zip(panels, charts, strict=True):
            _draw_metrics(axes, steps, metrics, references)
        band = ", mean and 10th to 90th percentile" if steps["replicate"].nunique() > 1 else ""
        figure.suptitle(describe_simulation(result) + band)
    return figure


def _add_step_curves(page: Page, result: SimulationResult) -> None:
    steps, groups = result.steps, result.layout["groups"]
    has_band = steps["replicate"].nunique() > 1
    caption = "One real run on the left. On the right the mean over replicates, within their 10th to 90th percentile."
    caption = caption if has_band else ""
    plotted_names = {"replicate", "step"}
    for title, metrics, references in result.layout["charts"]:
        metrics, references = _select_columns(steps, metrics), _select_columns(steps, references)
        plotted_names |= {*metrics, *references}
        if metrics:
            with page.add_figure(metrics[0], title, caption, panel_count=1 + has_band) as panels:
                _draw_metrics(panels[0], steps[steps["replicate"] == steps["replicate"].iloc[0]], metrics, references)
                if has_band:
                    _draw_metrics(panels[1], steps, metrics, references)
                    panels[0].sharey(panels[1])
                    panels[1].autoscale()
    by_group = {name: [f"{name}_{group}" for group in groups] for name in _list_agent_metrics(result) if groups}
    plotted_names |= {name for names in by_group.values() for name in names}
    remaining = [name for name in steps.columns if name not in plotted_names and name not in by_group]
    others = [*group_components(remaining).values(), *by_group.values()]
    if others:
        caption = "The mean over replicates, within their 10th to 90th percentile." if has_band else ""
        title, column_count = "Other metrics" if result.layout["charts"] else "Metrics", 2 if groups else 3
        with page.add_figure("metrics", title, caption, panel_count=len(others), column_count=column_count) as panels:
            for axes, names in zip(panels, others, strict=True):
                _draw_metrics(axes, steps, names, [])


def _select_columns(steps: pd.DataFrame, names: Sequence[str]) -> list[str]:
    """Return the columns of `steps` for the metrics `names`: a metric's own, or a vector's components."""
    vectors = group_components(steps.columns)
    return [column for name in names for column in ([name] if name in steps else vectors.get(name, []))]


def _draw_metrics(axes: Axes, steps: pd.DataFrame, metrics: Sequence[str], references: Sequence[str]) -> None:
    """Draw on `axes` the mean of each of `metrics` in `steps` with its percentile band, and `references` dashed."""
    by_step, lines = steps.groupby("step"), []
    for name in metrics:
        has_band = len(steps) > by_step.ngroups
        band = (by_step[name].quantile(0.1), by_step[name].quantile(0.9)) if has_band else None
        lines.append(draw_curve(axes, by_step[name].mean(), band))
    lines += [draw_curve(axes, by_step[name].mean(), linestyle="--", color="0.25", linewidth=1) for name in references]
    axes.set_xlabel("step")
    if len(lines) > _MAX_LEGEND_ENTRIES and len(group_components(metrics)) == 1:
        axes.set_title(f"{metrics[0]} to {metrics[-1]}", loc="left")
    elif not references and len(group_components(metrics)) == 1:  # a vector's full names would overlap the next panel
        add_legend(axes, lines, [metrics[0], *(name.rpartition("_")[2] for name in metrics[1:])])
    else:
        add_legend(axes, lines, [*metrics, *references])


def _add_agent_histograms(page: Page, result: SimulationResult) -> None:
    agents, names = result.agents, _list_agent_metrics(result)
    if not names or not len(agents):
        return
    groups = dict(list(agents.groupby("group", sort=False))) if "group" in agents else {"": agents}
    caption = "Each agent's own mean after the transient, over all replicates."
    with page.add_figure("agents", "How agents differ", caption, panel_count=len(names)) as panels:
        for axes, name in zip(panels, names, strict=True):
            finite = agents[name][agents[name].abs() < math.inf]
            low, high = (finite.min(), finite.max()) if len(finite) else (0, 1)
            margin = max(1e-3 * abs(high), 1e-9)
            patches = [
                axes.hist(group[name], 30, range=(low - margin, high + margin), histtype="stepfilled", alpha=0.6)[2]
                for group in groups.values()
            ]
            axes.set(xlabel=name, ylabel="agents")
            if len(groups) > 1:
                add_legend(axes, [patch[0] for patch in patches], list(map(str, groups)))  # type: ignore[index]


def _list_agent_metrics(result: SimulationResult) -> list[str]:
    return [name for name in result.agents.columns if name not in ("replicate", "agent", "group", "agent_label")]
