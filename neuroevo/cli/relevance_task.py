"""task=relevance: estimates the relevance of parameters from a table of evaluations."""

import time
from pathlib import Path
from typing import Any

from neuroevo.calibration.tables.analysis import analyze_table
from neuroevo.calibration.tables.options import RelevanceOptions
from neuroevo.cli.config import pop_section
from neuroevo.cli.terminal import print_interactions, print_message, print_output_paths, print_table
from neuroevo.config.base import TARGET
from neuroevo.config.errors import ConfigError, prefix_error_key
from neuroevo.config.keys import flatten_dict
from neuroevo.driver.export import export_result
from neuroevo.reporting.tables import describe_fit, format_relevance
from neuroevo.runtime.options import CommandOptions
from neuroevo.storage.directory import log_to_directory
from neuroevo.storage.trials import build_relevance_config, read_trials

_EXECUTION_OPTIONS = ("device", "workers", "checkpoint_every", "accept_changes")


def run_relevance_task(data: dict[str, Any], output_directory: Path) -> None:
    """Analyze the table that `data` names, write the results to `output_directory` and print them.

    `data` is the resolved Hydra config without `task`.
    """
    data, start_time = dict(data), time.monotonic()
    source, overrides = data.pop("source", None), pop_section(data, "relevance")
    if source is None:
        raise ConfigError("source", " is missing: name a CSV file, or the directory of a sweep or a calibration")
    _reject_unused_keys(data)
    with prefix_error_key("relevance"):
        options = RelevanceOptions(**overrides)
    try:
        trials = read_trials(str(source), options, decimal_key="relevance.decimal")
    except ConfigError as error:
        raise ConfigError("relevance.decimal" if error.key == "decimal" else error.key, error.problem) from None
    with prefix_error_key("relevance"):
        config = build_relevance_config(str(source), trials, options)
        result = analyze_table(trials, options, config)
    result.manifest["seconds"] = time.monotonic() - start_time
    export_result(result, output_directory)
    with log_to_directory(output_directory):
        print_message(f"Relevance for {result.target}, from {result.row_count} rows of {source}.")
        print_table(format_relevance(result))
        print_interactions(result.interactions)
        print_message("", describe_fit(result.fit), *result.notes)
        print_output_paths(output_directory)


def _reject_unused_keys(data: dict[str, Any]) -> None:
    defaults = CommandOptions().to_dict() | {f"game.{TARGET}": "neuroevo.ElFarol"}
    for key, value in flatten_dict(data).items():
        if key not in _EXECUTION_OPTIONS and value != defaults.get(key):
            raise ConfigError(key.removesuffix(f".{TARGET}"), f"={value}: has no effect with task=relevance")
