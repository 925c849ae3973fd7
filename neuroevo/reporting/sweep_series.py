"""Overlays the time series of a sweep's simulations, beside their paired differences from the baseline job."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float64
from matplotlib.axes import Axes

from neuroevo.experiments.comparison import get_series, select_main_metrics, summarize_differences
from neuroevo.reporting.effects import truncate_label
from neuroevo.reporting.page import Page
from neuroevo.reporting.tables import format_number
from neuroevo.storage.directory import read_manifest
from neuroevo.storage.files import read_csv
from neuroevo.storage.summary import is_complete
from neuroevo.storage.sweep import SweepResult

_MAX_JOB_COUNT = 10  # the colors of Matplotlib's cycle
_MAX_POINT_COUNT = 125


class JobSeries(NamedTuple):
    """Metrics of some of a sweep's jobs, averaged over consecutive bins of `width` steps."""

    values: dict[str, dict[int, Float64[np.ndarray, "replicates bins"]]]
    """By metric and job. Steps after a job's last whole bin are left out."""
    jobs: list[int]
    width: int


def read_job_series(sweep: SweepResult) -> JobSeries:
    """Return the main metrics of evenly spaced finished simulations of `sweep`, reading one table at a time."""
    summaries = sweep.get_summaries("simulation")
    positions = np.linspace(0, len(summaries) - 1, min(len(summaries), _MAX_JOB_COUNT)).round().astype(int)
    jobs = [job for job in np.array(list(summaries))[positions].tolist() if is_complete(sweep.job_directories[job])]
    step_counts = {job: summaries[job]["config"]["steps"] for job in jobs}
    width = min(-(-max(step_counts.values()) // _MAX_POINT_COUNT), *step_counts.values()) if jobs else 1
    values: dict[str, dict[int, Float64[np.ndarray, "replicates bins"]]] = {}
    for job, step_count in step_counts.items():
        directory = sweep.job_directories[job]
        steps, charts = read_csv(directory / "steps.csv"), read_manifest(directory)["layout"]["charts"]
        for name in select_main_metrics(charts, list(steps.columns[2:])):
            series = get_series(steps, name, step_count)[:, : step_count // width * width]
            values.setdefault(name, {})[job] = series.reshape(len(series), -1, width).mean(2)
    return JobSeries(values, jobs, width)


def add_job_series(page: Page, sweep: SweepResult) -> None:
    """Add to `page` a figure for each main metric of the simulations of `sweep`."""
    series = read_job_series(sweep)
    caption = "Means over the replicates, and paired differences from the baseline with 95% intervals."
    if series.width > 1:
        caption += f" Each point averages {series.width} steps."
    if len(series.jobs) < len(sweep.jobs):
        caption += f" These are {len(series.jobs)} of the {len(sweep.jobs)} jobs."
    for name in series.values:
        with page.add_figure(f"{name}_by_step", f"{name} over time", caption, panel_count=2) as panels:
            draw_job_series(panels[0], panels[1], sweep, series, name)
            for axes, left in zip(panels, (0.08, 0.47), strict=True):
                box = axes.get_position()
                axes.set_position((left, box.y0, 0.32, box.height))


def draw_job_series(left: Axes, right: Axes, sweep: SweepResult, series: JobSeries, metric: str) -> None:
    """Draw the means of `metric` in the `series` of `sweep` on `left`, and the paired differences on `right`."""
    values, baselines, lines = series.values[metric], sweep.find_baselines(), []
    for job, job_values in values.items():
        color = f"C{series.jobs.index(job)}"
        steps = series.width * (np.arange(job_values.shape[1]) + 0.5) - 0.5
        style: dict[str, Any] = {"color": color, "linewidth": 0.9, "marker": "o" if len(steps) == 1 else ""}
        lines += left.plot(steps, job_values.mean(0), **style)
        if (baseline := baselines.get(job)) in values:
            pairs, bins = np.minimum(job_values.shape, values[baseline].shape)
            table = summarize_differences(job_values[:pairs, :bins] - values[baseline][:pairs, :bins])
            right.plot(steps[:bins], table["difference"], **style)
            right.fill_between(steps[:bins], table["low"], table["high"], color=color, alpha=0.15, linewidth=0)
    if not right.lines:
        right.text(0.5, 0.6, "none of these jobs has a baseline with its seed", ha="center", transform=right.transAxes)
    right.axhline(0, color="0.25", linewidth=0.6)
    left.set(xlabel="step", title=metric)
    right.set(xlabel="step", title="paired difference")
    labels = [f"{job}: {', '.join(map(format_number, sweep.jobs[job]['swept'].values()))}" for job in values]
    title = "\n".join(map(truncate_label, sweep.swept_keys[:3]))
    options: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1.02, 1.1), "fontsize": 8, "title_fontsize": 8}
    right.legend(lines, [truncate_label(label, 26) for label in labels], title=title, alignment="left", **options)
