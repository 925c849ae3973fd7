"""Writes the HTML report of a calibration."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from neuroevo.calibration.results import CalibrationResult
from neuroevo.reporting.criteria import add_criterion_sections
from neuroevo.reporting.effects import add_effects, add_interactions, set_log_scale
from neuroevo.reporting.page import Page
from neuroevo.reporting.tables import describe_fit, format_check, format_config, format_parameters
from neuroevo.storage.directory import read_manifest


def report_calibration(directory: Path, result: CalibrationResult) -> None:
    """Write report.html and figures/*.png for `result` to the calibration's `directory`."""
    findings, metric = result.findings, result.findings["metric"]
    page = Page(directory, f"Calibration: {findings['direction']} {metric}", findings["notes"])
    add_criterion_sections(page, result)
    caption = (
        "Bits and quartiles are the paper's, averaged over the last 11 iterations. Relevance is the standard deviation "
        f"of {metric} that a parameter causes over the ranges; p is corrected for the number of tests. "
        + describe_fit(findings.get("fit"))
    )
    page.add_table("Parameters", format_parameters(result), caption)
    page.add_table("Recommended setting", format_config(findings["recommended"]))
    if findings["check"]:
        page.add_table("Check", format_check(result))

    means, best_iteration = result.iterations.groupby("iteration").mean(), findings["best_tradeoff"]
    caption = f"The dot marks iteration {best_iteration}, the best trade of performance against complexity."
    title = "Performance and complexity (the paper's Figure 3)"
    with page.add_figure("progress", title, caption, panel_count=3) as panels:
        curves = means.assign(iteration=means.index)
        labels = {"iteration": "iteration", "performance": metric, "complexity": "complexity (bits)"}
        pairs = (("iteration", "performance"), ("iteration", "complexity"), ("complexity", "performance"))
        for axes, (x_name, y_name) in zip(panels, pairs, strict=True):
            axes.plot(curves[x_name], curves[y_name], "-" if x_name == "iteration" else ".", markersize=4)
            axes.plot(curves[x_name][best_iteration], curves[y_name][best_iteration], "o", color="C3")
            axes.set(xlabel=labels[x_name], ylabel=labels[y_name])

    title = "Where the search went (the paper's Figure 2)"
    add_percentiles(page, title, result.curves, findings["space"])
    caption = "In grey, two standard deviations of the bits that white noise gives."
    search_count = result.curves["search"].nunique()
    with page.add_figure("bits", "Bits", caption, panel_count=len(result.table)) as panels:
        for axes, (name, curves) in zip(panels, result.curves.groupby("parameter", sort=False), strict=True):
            mean = curves.groupby("iteration")[["bits", "noise_std"]].mean()
            band = 2 * mean["noise_std"] / search_count**0.5
            axes.fill_between(mean.index, -band, band, color="0.85", linewidth=0)
            axes.plot(mean["bits"])
            axes.set(title=name, xlabel="iteration", ylabel="bits")
            axes.sharey(panels[0])

    add_effects(page, result.table, result.effects, findings["space"], metric)
    add_interactions(page, result.table, result.interactions, metric)
    page.write_html(read_manifest(directory)["config"])


def add_percentiles(page: Page, title: str, curves: pd.DataFrame, space: Mapping[str, Any]) -> None:
    """Add to `page`, under `title`, the percentiles in `curves` of each numeric range in `space`, by iteration."""
    ranges = {key: dimension for key, dimension in space.items() if "choices" not in dimension}
    if not ranges:
        return
    caption = (
        "The calibration's quartiles (solid), and the 10th and 90th percentiles of the selected settings (dashed)."
    )
    with page.add_figure("percentiles", title, caption, panel_count=len(ranges)) as panels:
        for axes, (key, dimension) in zip(panels, ranges.items(), strict=True):
            mean = curves[curves["parameter"] == key].groupby("iteration")[["p10", "q25", "q75", "p90"]].mean()
            axes.fill_between(mean.index, mean["q25"], mean["q75"], alpha=0.15, linewidth=0)
            axes.plot(mean[["q25", "q75"]], color="C0")
            axes.plot(mean[["p10", "p90"]], "--", color="C0", linewidth=0.8)
            if dimension["log"]:
                set_log_scale(axes, "y")
            axes.set(title=key, xlabel="iteration", ylim=(dimension["low"], dimension["high"]))
