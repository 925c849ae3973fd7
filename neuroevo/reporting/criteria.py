"""The tables, figures and TensorBoard curves of a calibration against observed data or across environments."""

import math
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neuroevo.calibration.results import CalibrationResult
from neuroevo.reporting.effects import truncate_label
from neuroevo.reporting.figures import create_figure
from neuroevo.reporting.page import Page, add_legend
from neuroevo.reporting.tables import format_interval, format_number
from neuroevo.reporting.tensorboard import TensorBoardWriter

_MAX_PLOTTED_SERIES = 6
_MAX_PLOTTED_ROWS = 42


class TextTable(NamedTuple):
    """The arguments of `Page.add_table`."""

    title: str
    table: pd.DataFrame
    caption: str


def format_criterion_tables(result: CalibrationResult) -> list[TextTable]:
    """Return the estimates and moments of a fit, the environments' tables, or nothing for any other `result`."""
    tables = []
    if "identified" in result.table:
        caption = (
            "A value is in the 95% range if some setting of the other parameters fits the data about as well as the "
            "best. A parameter is identified if that rules out half of the searched range, and no others offset it."
        )
        tables.append(TextTable("Estimates", _format_fit(result), caption))
    if len(result.moments):
        caption = "The standard errors weight the distance. Fitted is the recommended setting, on fresh seeds."
        names = {"standard_error": "standard error", "fitted_std": "its spread over runs"}
        tables.append(TextTable("Moments", result.moments.map(format_number).rename(columns=names), caption))
    if "loss" in result.environments:
        caption = (
            f"The {result.findings['metric']} on fresh seeds. A loss is the shortfall from the environment's own best "
            "setting. That is the best that this search has found for it, so calibrating it alone may do better."
        )
        tables.append(TextTable("Environments", _format_losses(result.environments), caption))
        tables.append(TextTable("Each environment's own best", _select_parameters(result, "own_best/"), ""))
    return tables


def add_criterion_sections(page: Page, result: CalibrationResult) -> None:
    """Add to `page` the tables and figures of the observed data or of the environments of `result`."""
    for table in format_criterion_tables(result):
        page.add_table(*table)
    if len(result.moments):
        metrics = _list_plotted_metrics(result)
        caption = "Beside one run of the recommended setting, and the 5th to 95th percentile of its runs."
        with page.add_figure(
            "observed", "Observed and fitted", caption, panel_count=len(metrics), column_count=1
        ) as panels:
            for axes, metric in zip(panels, metrics, strict=True):
                _draw_series(axes, result.series, metric)
    if "fitted" in result.moments:
        caption = "The observed moments, in standard deviations of the fitted runs. The band holds 95% of those runs."
        height = 0.9 + 0.24 * min(len(result.moments), _MAX_PLOTTED_ROWS)
        with page.add_figure("moments", "Observed minus fitted", caption, row_height=height) as [axes]:
            _draw_moments(axes, result.moments)
            widen_left_margin(axes)
    if len(result.environments):
        page.add_table("Relevance in each environment", _select_parameters(result, "relevance/"))
    if "loss" in result.environments:
        height = 1.1 + 0.3 * min(len(result.environments), _MAX_PLOTTED_ROWS)
        with page.add_figure("losses", "Loss in each environment", "With 95% intervals.", row_height=height) as [axes]:
            draw_losses(axes, result)
            widen_left_margin(axes)


def plot_fit(result: CalibrationResult) -> Figure:
    """Return a figure of the observed series and moments of `result` beside the fitted ones."""
    metrics, has_check = _list_plotted_metrics(result), "fitted" in result.moments
    with create_figure(len(metrics) + has_check, 1) as (figure, panels):
        for axes, metric in zip(panels, metrics, strict=False):
            _draw_series(axes, result.series, metric)
        if has_check:
            _draw_moments(panels[-1], result.moments)
    return figure


def draw_losses(axes: Axes, result: CalibrationResult) -> None:
    """Draw on `axes` the loss of the recommended and of random settings in the environments of `result`."""
    table = _select_largest(result.environments, result.environments["loss"])
    positions = np.arange(len(table))
    bars = [
        axes.barh(positions - 0.2, table["loss"], 0.4),
        axes.barh(positions + 0.2, table["random_loss"], 0.4, color="0.8"),
    ]
    axes.hlines(positions - 0.2, table["loss_low"], table["loss_high"], color="black", linewidth=1)
    axes.set_yticks(positions, [truncate_label(label, 44) for label in table["environment"]])
    axes.set(xlabel=f"loss in {truncate_label(result.findings['metric'])}", ylim=(len(table) - 0.5, -0.5))
    add_legend(axes, bars, ["recommended", "random settings"])


def widen_left_margin(axes: Axes) -> None:
    """Make room for long tick labels to the left of `axes`, the only panel of a report's figure."""
    box = axes.get_position()
    axes.set_position((0.3, box.y0, box.x1 - 0.3, box.height))


def write_criterion_curves(writer: TensorBoardWriter, result: CalibrationResult) -> None:
    """Write to `writer` the series and estimates of a fit, or the performance and loss in each environment."""
    last_iteration = result.findings["last_iteration"]
    for metric, series in result.series.groupby("metric", sort=False) if len(result.series) else ():
        steps = range(series["step"].min(), series["step"].max() + 1)
        table = series.drop(columns="metric").set_index("step").reindex(steps)
        writer.write_scalars(steps.start, {f"fit/{metric}/{name}": values for name, values in table.items()})
    for column in result.table.columns.intersection(["estimate", "estimate_low", "estimate_high", "identified"]):
        writer.write_scalars(
            last_iteration, {f"{column}/{key}": [float(value)] for key, value in result.table[column].items()}
        )
    for _, row in result.environments.iterrows():
        label = row["environment"]
        means = result.evaluations.groupby("iteration")[f"performance/{label}"].mean()
        writer.write_scalars(0, {f"environments/{label}/performance": means})
        writer.write_scalars(last_iteration, {f"environments/{label}/loss": [row.get("loss", np.nan)]})


def _format_fit(result: CalibrationResult) -> pd.DataFrame:
    rows = []
    for name, row in result.table.iterrows():
        low, high = row["estimate_low"], row["estimate_high"]
        digits = max(4, 2 + math.ceil(math.log10(max(-low, high) / (high - low)))) if low < high else 10
        plausible = ", ".join(row["plausible"]) if row["plausible"] else format_interval(low, high, digits)
        estimate = format_number(result.recommended[str(name)], digits) or "None"
        rows.append((name, estimate, plausible, "yes" if row["identified"] else "no"))
    return pd.DataFrame(rows, columns=["parameter", "estimate", "95% range", "identified"])


def _format_losses(environments: pd.DataFrame) -> pd.DataFrame:
    table = environments[["environment", "recommended", "own_best", "loss", "random_loss"]].map(format_number)
    bounds = zip(environments["loss_low"], environments["loss_high"], strict=True)
    table.insert(
        4, "95% interval", [format_interval(low, high, 3) if low or high else "(the same)" for low, high in bounds]
    )
    return table.rename(columns={"own_best": "own best", "random_loss": "loss of random settings"})


def _select_parameters(result: CalibrationResult, prefix: str) -> pd.DataFrame:
    """Return as text the environments' columns that start with `prefix`, transposed if that gives fewer columns."""
    table = result.environments.set_index("environment")[[prefix + name for name in result.table.index]]
    table = table.map(format_number).set_axis(result.table.index, axis="columns")
    return (table.T if len(table) <= len(table.columns) else table).rename_axis(columns=None).reset_index()


def _list_plotted_metrics(result: CalibrationResult) -> list[str]:
    return list(result.series["metric"].unique())[:_MAX_PLOTTED_SERIES]


def _select_largest(table: pd.DataFrame, sizes: pd.Series) -> pd.DataFrame:
    return table[sizes.rank(ascending=False, method="first", na_option="bottom") <= _MAX_PLOTTED_ROWS]


def _draw_series(axes: Axes, series: pd.DataFrame, metric: str) -> None:
    table = series[series["metric"] == metric].set_index("step")
    lines = {"observed": axes.plot(table["observed"], ".-", color="black", linewidth=0.8, markersize=2, zorder=3)[0]}
    if "fitted_run" in table:
        axes.fill_between(table.index, table["p05"], table["p95"], alpha=0.2, linewidth=0)
        lines["fitted"] = axes.plot(table["fitted_run"], linewidth=0.8)[0]
    axes.set(xlabel="step", ylabel=truncate_label(metric))
    add_legend(axes, list(lines.values()), list(lines))


def _draw_moments(axes: Axes, moments: pd.DataFrame) -> None:
    spreads = moments["fitted_std"].where(
        moments["fitted_std"] > 0.02 * moments["standard_error"], moments["standard_error"]
    )
    table = moments.assign(score=(moments["observed"] - moments["fitted"]) / spreads)
    table = _select_largest(table, table["score"].abs())
    axes.axvspan(-1.96, 1.96, color="C0", alpha=0.2, linewidth=0)
    axes.axvline(0, linewidth=0.8)
    axes.plot(table["score"], range(len(table)), "o", color="black", markersize=4)
    axes.set_yticks(range(len(table)), [truncate_label(name, 44) for name in table["moment"]])
    axes.set(xlabel="observed minus fitted, in standard deviations", ylim=(len(table) - 0.5, -0.5))
