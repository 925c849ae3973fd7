"""Writes the HTML report and the CSV tables of a sweep."""

import itertools
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neuroevo.config.base import TARGET
from neuroevo.config.errors import NeuroevoError
from neuroevo.config.keys import flatten_dict
from neuroevo.reporting.calibration import add_percentiles
from neuroevo.reporting.figures import create_figure
from neuroevo.reporting.page import Page, add_legend
from neuroevo.reporting.sweep_series import add_job_series, draw_job_series, read_job_series
from neuroevo.reporting.tables import (
    describe_sweep,
    format_differences,
    format_interval,
    format_number,
    format_sweep,
)
from neuroevo.runtime.results import compute_interval
from neuroevo.storage.files import write_csv
from neuroevo.storage.sweep import SweepResult

_MAX_LINE_COUNT = 6


def report_sweep(directory: Path, sweep: SweepResult) -> None:
    """Write the report, sweep.csv, and any differences.csv and parameters.csv for `sweep` to `directory`."""
    table, results = sweep.table, sweep.list_headline_columns()
    write_csv(directory / "sweep.csv", table)
    counts = table["status"].value_counts().drop("finished", errors="ignore")
    notes = [f"{count} of {len(table)} jobs: {status}." for status, count in counts.items()]
    page = Page(directory, describe_sweep(sweep), notes + sweep.notes)
    if len(failed := table[table["status"] == "failed"]):
        page.add_table("Failures", failed[["job", *sweep.swept_keys, "error"]])
    page.add_table("Jobs", format_sweep(sweep, results), is_collapsed=len(table) > 24)
    if len(differences := sweep.compare_jobs()):
        write_csv(directory / "differences.csv", differences)
        caption = "Each job minus its baseline, the first job with its seed, paired by replicate, with 95% intervals."
        page.add_table(
            "Paired differences", format_differences(sweep, differences), caption, is_collapsed=len(table) > 24
        )
    if len(table) > 1:
        add_job_series(page, sweep)
    if len(sweep.parameters):
        write_csv(directory / "parameters.csv", sweep.parameters)
        _add_calibrations(page, sweep)
    for result in results if sweep.swept_keys else []:
        if len(jobs := table[table[result].notna()]):
            _add_result_figure(page, jobs, result, sweep.swept_keys)
    page.write_html()


def plot_sweep(sweep: SweepResult) -> Figure:
    """Return a figure of the first two headline results of `sweep` by swept key, and its main metric over time."""
    table, keys = sweep.table, sweep.swept_keys or ["job"]
    results = [name for name in sweep.list_headline_columns() if table[name].notna().any()][:2]
    if not results:
        raise NeuroevoError("There is nothing to plot: no job of the sweep has a result.")
    series, pairs = read_job_series(sweep), list(itertools.product(results, keys))
    with create_figure(len(pairs) + 2 * bool(series.values)) as (figure, panels):
        if series.values:
            draw_job_series(panels.pop(0), panels.pop(0), sweep, series, next(iter(series.values)))
        for axes, (result, key) in zip(panels, pairs, strict=True):
            jobs = table[table[result].notna()]
            _draw_result_by_key(axes, jobs, result, key, [other for other in keys if other != key])
            axes.set_ylabel(result)
    return figure


def _add_result_figure(page: Page, jobs: pd.DataFrame, result: str, keys: Sequence[str]) -> None:
    caption = f"With 95% intervals: over replicates, or over jobs where more than {_MAX_LINE_COUNT} lines were pooled."
    with page.add_figure(result, result, caption, panel_count=len(keys) + (len(keys) == 2)) as panels:
        for axes, key in zip(panels, keys, strict=False):
            _draw_result_by_key(axes, jobs, result, key, [other for other in keys if other != key])
        if len(keys) == 2:
            grid = jobs.pivot_table(result, keys[0], keys[1], sort=False)
            grid = grid.loc[_sort_levels(grid.index), _sort_levels(grid.columns)]
            axes = panels[2]
            axes.figure.colorbar(axes.imshow(grid, origin="lower", aspect="auto"), ax=axes, pad=0.02, fraction=0.16)
            for axis, values in ((axes.xaxis, grid.columns), (axes.yaxis, grid.index)):
                stride = -(-len(values) // 8)
                axis.set_ticks(range(0, len(values), stride), list(map(format_number, values[::stride])))
                axis.set_label_text(str(values.name))


def _sort_levels(levels: pd.Index) -> pd.Index:
    return levels.sort_values() if pd.api.types.is_numeric_dtype(levels) else levels


def _draw_result_by_key(axes: Axes, jobs: pd.DataFrame, result: str, key: str, other_keys: list[str]) -> None:
    is_numeric = pd.api.types.is_numeric_dtype(jobs[key]) and not pd.api.types.is_bool_dtype(jobs[key])
    jobs = jobs.sort_values(key, kind="stable") if is_numeric else jobs.assign(**{key: jobs[key].map(str)})
    bounds = [f"{result}_low", f"{result}_high"]
    lines = dict(list(jobs.groupby(other_keys, sort=False, dropna=False))) if other_keys else {(): jobs}
    if len(lines) > _MAX_LINE_COUNT:
        pooled = [
            (level, values.mean(), *(compute_interval(values) or (None, None)))
            for level, values in jobs.groupby(key, sort=False)[result]
        ]
        lines = {(): pd.DataFrame(pooled, columns=[key, result, *bounds])}
    handles = []
    for line in lines.values():
        errors = line.reindex(columns=bounds).astype(float).sub(line[result], axis=0).abs().fillna(0).T
        style = "o-" if is_numeric else "o"
        handles.append(axes.errorbar(line[key], line[result], errors, fmt=style, markersize=4, capsize=2))
    axes.set(xlabel=key)
    if len(lines) > 1:
        labels = [", ".join(map(format_number, values)) for values in lines]
        axes.legend(handles, labels, title=", ".join(other_keys), fontsize=8, title_fontsize=8)


def _add_calibrations(page: Page, sweep: SweepResult) -> None:
    """Add to `page` the sections of each model: the jobs of `sweep` that search one space with the same classes."""
    summaries = sweep.get_summaries("calibration")
    models: dict[str, list[int]] = {}
    for job, summary in summaries.items():
        classes = [value for key, value in flatten_dict(summary["config"]).items() if key.endswith(TARGET)]
        model_key = repr([classes, *(summary[name] for name in ("space", "metric", "direction"))])
        models.setdefault(model_key, []).append(job)
    jobs_by_model = {
        f"Model {index}: {len(summaries[jobs[0]]['space'])} parameters": jobs
        for index, jobs in enumerate(models.values(), 1)
    }
    for name, jobs in jobs_by_model.items():
        parameters = sweep.parameters[sweep.parameters["job"].isin(jobs)]
        caption = f"Over jobs {', '.join(map(str, jobs))}."
        page.add_table(f"{name} (the paper's tables)", _format_parameter_means(parameters), caption)
        for key in sweep.swept_keys:
            if 1 < parameters[key].nunique() < len(jobs):
                bits = parameters.pivot_table("bits", "parameter", key, sort=False).map("{:.1f}".format)
                page.add_table(f"Its bits by {key}", bits.reset_index(), is_collapsed=True)
        curves = sweep.curves[sweep.curves["job"].isin(jobs)]
        add_percentiles(page, f"{name} (the paper's Figure 5)", curves, summaries[jobs[0]]["space"])
    title = "Performance against complexity (the paper's Figure 4)"
    with page.add_figure("tradeoff", title, "Each point is an iteration, averaged over the model's jobs.") as [axes]:
        lines = []
        for jobs in jobs_by_model.values():
            iterations = sweep.iterations[sweep.iterations["job"].isin(jobs)]
            mean = iterations.groupby("iteration")[["complexity", "performance"]].mean()
            lines += axes.plot(mean["complexity"], mean["performance"], ".-", linewidth=0.6, markersize=4)
        axes.set(xlabel="complexity (bits)", ylabel="performance")
        add_legend(axes, lines, list(jobs_by_model))


def _format_parameter_means(parameters: pd.DataFrame) -> pd.DataFrame:
    rows = [
        {
            "parameter": name,
            "bits": f"{group['bits'].mean():.1f}",
            "std": format_number(round(group["bits"].std(), 1)),
            "quartiles": format_interval(group["q25"].mean(), group["q75"].mean(), 2),
            "relevance": format_number(group["relevance"].mean(), 3),
            "relevant in": f"{group['relevant'].sum()} of {len(group)}",
        }
        for name, group in parameters.groupby("parameter", sort=False)
    ]
    return pd.DataFrame(rows)
