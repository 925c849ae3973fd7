"""The HTML fragments with which a notebook displays results."""

import html
from collections.abc import Sequence

import pandas as pd

from neuroevo.calibration.results import CalibrationResult
from neuroevo.calibration.tables.results import RelevanceResult
from neuroevo.core.result import Result
from neuroevo.reporting import tables
from neuroevo.reporting.criteria import format_criterion_tables
from neuroevo.runtime.results import SimulationResult
from neuroevo.storage.sweep import SweepResult

_MAX_ROWS = 60


def render_tables(result: Result, title: str, text_tables: Sequence[pd.DataFrame], notes: Sequence[str]) -> str:
    """Return `title`, the non-empty `text_tables` and `notes` as HTML, above the collapsed config of `result`."""
    seed = "" if result.seed is None else f"seed {result.seed}, "
    versions = ", ".join(f"{name} {version}" for name, version in result.versions.items())
    elements = [
        f"<p><strong>{html.escape(title)}</strong></p>",
        *(_render_table(table, _MAX_ROWS) for table in text_tables if len(table)),
        *(f"<p><em>{html.escape(note)}</em></p>" for note in notes),
        f"<details><summary>Config ({html.escape(seed + versions)})</summary>",
        f"{_render_table(tables.format_config(result.config), None)}</details>",
    ]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(elements)}</div>'  # a $ in a name stays text


def render_simulation(result: SimulationResult) -> str:
    """Return the headline results of `result` as HTML."""
    text_tables = [tables.format_results(result, result.headline)] if len(result.results) else []
    return render_tables(result, tables.describe_simulation(result), text_tables, result.layout["notes"])


def render_calibration(result: CalibrationResult) -> str:
    """Return the parameters, the recommended setting and its check in `result` as HTML."""
    findings = result.findings
    recommended = tables.format_config(result.recommended).rename(columns={"value": "recommended"})
    text_tables = [entry.table for entry in format_criterion_tables(result)]
    text_tables += [tables.format_parameters(result), recommended, tables.format_check(result)]
    title = f"Calibration: {findings['direction']} {findings['metric']}"
    return render_tables(result, title, text_tables, findings["notes"])


def render_relevance(result: RelevanceResult) -> str:
    """Return the relevances and the strongest interactions in `result` as HTML."""
    text_tables = [tables.format_relevance(result), tables.format_interactions(result.interactions, 5)]
    title = f"Relevance for {result.target}, from {result.row_count} rows"
    return render_tables(result, title, text_tables, result.notes)


def render_sweep(sweep: SweepResult) -> str:
    """Return the jobs of `sweep` with their headline results as HTML."""
    jobs = tables.format_sweep(sweep, sweep.list_headline_columns())
    return render_tables(
        sweep, tables.describe_sweep(sweep), [jobs], [*filter(None, [sweep.describe_failures()]), *sweep.notes]
    )


def _render_table(table: pd.DataFrame, max_rows: int | None) -> str:
    with pd.option_context("display.max_colwidth", None):
        return table.to_html(index=False, border=0, max_rows=max_rows)
