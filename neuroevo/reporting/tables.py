"""Formats results as tables of strings, for the terminal and the HTML reports."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from neuroevo.calibration.results import CalibrationResult
from neuroevo.calibration.space import as_dimension
from neuroevo.calibration.tables.results import RelevanceResult
from neuroevo.config.keys import flatten_dict
from neuroevo.runtime.results import SimulationResult
from neuroevo.storage.sweep import SweepResult

INTERACTION_CAVEAT = "A strength is not tested: one below the width of its parameters' intervals may be model error."
_MAX_LISTED_CHOICES = 6


def format_number(value: Any, digits: int = 4) -> str:
    """Return `value` as text: a float with `digits` significant digits, and None or NaN as ""."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return f"{value:.{digits}g}" if isinstance(value, float) else str(value)


def format_interval(low: Any, high: Any, digits: int = 4) -> str:
    """Return "LOW to HIGH" with `digits` significant digits, or "" if `low` is undefined. See `format_number`."""
    return f"{format_number(low, digits)} to {format_number(high, digits)}" if format_number(low) else ""


def describe_simulation(result: SimulationResult) -> str:
    """Return the title of `result`: its game and size."""
    return f"{result.layout['title']}: {result.layout['replicates']} x {result.layout['steps']} steps"


def describe_sweep(sweep: SweepResult) -> str:
    """Return the title of `sweep`, which names its swept keys."""
    return f"Sweep over {', '.join(sweep.swept_keys) or 'one job'}"


def format_results(result: SimulationResult, names: Sequence[str]) -> pd.DataFrame:
    """Return a row of text for each of the results `names` in `result`: mean, 95% interval and meaning."""
    meanings = result.layout["meanings"]
    rows = [
        (name, format_number(mean), format_interval(low, high), meanings.get(str(name), ""))
        for name, mean, low, high in result.summary.loc[list(names)].itertuples()
    ]
    return _build_table(rows, ["result", "mean", "95% interval", "meaning"])


def format_parameters(result: CalibrationResult) -> pd.DataFrame:
    """Return a row of text for each parameter of `result`, with the model's fit if that was stored."""
    rows = [
        {
            "parameter": name,
            "bits": f"{row['bits']:.2f}",
            "std": format_number(round(row["bits_std"], 2)),
            "quartiles": format_interval(row["q25"], row["q75"], 3)
            or _format_probabilities(row["probabilities"], result.findings["space"][str(name)]),
            **format_estimates(row, result.findings.get("fit")),
        }
        for name, row in result.table.iterrows()
    ]
    return _build_table(rows)


def format_relevance(result: RelevanceResult) -> pd.DataFrame:
    """Return a row of text for each parameter of `result`, most relevant first, with its range and the model's fit."""
    ranges = {name: _format_range(row) for name, row in result.ranges.iterrows()}
    rows = [
        {"parameter": name, **format_estimates(row, result.fit), "range": ranges[name]}
        for name, row in result.table.sort_values("relevance", ascending=False, kind="stable").iterrows()
    ]
    return _build_table(rows)


def format_interactions(interactions: pd.DataFrame, count: int = 10) -> pd.DataFrame:
    """Return a row of text for each of the `count` strongest pairs in `interactions` (first, second, strength)."""
    strongest = interactions.sort_values("strength", ascending=False, kind="stable").head(count)
    rows = [(row["first"], row["second"], format_number(row["strength"], 3)) for _, row in strongest.iterrows()]
    return pd.DataFrame(rows, columns=["parameter", "interacts with", "strength"])


def describe_fit(fit: float | None) -> str:
    """Return a sentence on the cross-validated R^2 `fit`, which is None or NaN where it was not computed."""
    if fit is None or math.isnan(fit):
        return "The model's cross-validated fit is not available."
    return f"The model's cross-validated R^2 is {fit:.3f}; the rest of the variance is noise or model error."


def format_check(result: CalibrationResult) -> pd.DataFrame:
    """Return a row of text for the recommended, calibrated and random settings that `result` ran on fresh seeds."""
    rows = []
    for name, check in result.findings["check"].items():
        label = "the recommended setting" if name == "recommended" else f"{name} settings"
        interval = format_interval(*(check["ci95"] or (None, None)))
        rows.append((label, format_number(check["mean"]), interval, check["failed"] or ""))
    return _build_table(rows, ["on fresh seeds", result.findings["metric"], "95% interval", "failed"])


def format_sweep(sweep: SweepResult, results: Sequence[str]) -> pd.DataFrame:
    """Return a row of text for each job of `sweep`: its swept values, its status and the columns `results`."""
    return _build_table(sweep.table[["job", *sweep.swept_keys, "status", *results]].map(format_number))


def format_differences(sweep: SweepResult, differences: pd.DataFrame) -> pd.DataFrame:
    """Return a row of text for each job in the paired `differences` of `sweep`, with its headline results."""
    rows: dict[int, dict[str, str]] = {}
    for row in differences.to_dict("records"):
        labels = {key: format_number(row[key]) for key in ("job", *sweep.swept_keys, "baseline")}
        cells, interval = rows.setdefault(row["job"], labels), format_interval(row["low"], row["high"], 3)
        if row["result"] in sweep.summaries[row["job"]]["headline"]:
            text = format_number(row["difference"], 3) + (f" ({interval})" if interval else "")
            cells[sweep.get_result_column(row["result"])] = text
    return pd.DataFrame(list(rows.values())).fillna("")


def format_config(config: Mapping[str, Any]) -> pd.DataFrame:
    """Return a row of text for each dotted key of `config`, with its value."""
    return pd.DataFrame([(key, str(value)) for key, value in flatten_dict(config).items()], columns=["key", "value"])


def format_estimates(row: pd.Series, fit: float | None) -> dict[str, str]:
    """Return as text the relevance columns in `row` of a result's table, and the model's `fit`."""
    is_tested = pd.notna(row["p_value"])
    return {
        "relevance": format_number(row["relevance"], 3),
        "95% interval": format_interval(row["relevance_low"], row["relevance_high"], 3),
        "p": ("<0.001" if row["p_value"] < 0.001 else f"{row['p_value']:.3f}") if is_tested else "",
        "relevant": ("yes" if row["relevant"] else "not shown") if is_tested else "",
        "model R^2": "" if fit is None or math.isnan(fit) else f"{fit:.2f}",
    }


def _format_range(row: pd.Series) -> str:
    if row["scale"] in ("linear", "log"):
        return format_interval(row["low"], row["high"]) + (" (log)" if row["scale"] == "log" else "")
    choices = row["choices"]
    if len(choices) <= _MAX_LISTED_CHOICES:
        return ", ".join(format_number(choice) or "None" for choice in choices)
    if row["scale"] == "levels":
        return f"{format_interval(row['low'], row['high'])} ({len(choices)} levels)"
    return f"{len(choices)} categories"


def _format_probabilities(probabilities: Mapping[str, float], config: Mapping[str, Any]) -> str:
    """Return the four likeliest options: in numeric order if the choice in `config` is ordered."""
    options = sorted(probabilities, key=lambda option: -probabilities[option])[:4]
    if as_dimension(config).ordered:
        options.sort(key=float)
    return ", ".join(f"{option} {probabilities[option]:.0%}" for option in options)


def _build_table(rows: Any, columns: list[str] | None = None) -> pd.DataFrame:
    """Return `rows` as a table, without the columns whose cells are all empty."""
    table = pd.DataFrame(rows, columns=columns)
    return table.loc[:, table.ne("").any()]
