"""Runs a job in its output directory, with the terminal's messages and progress."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from neuroevo.cli.terminal import print_message, track_progress
from neuroevo.core.result import Result
from neuroevo.driver.execution import execute_in_directory
from neuroevo.driver.kinds import write_report
from neuroevo.runtime.job import Job
from neuroevo.storage.context import RunContext
from neuroevo.storage.sweep import load


def execute_job[R: Result](
    job: Job[R],
    directory: Path,
    config: Mapping[str, Any],
    context: RunContext,
    label: str,
    *,
    checkpoint_every: float = 0,
    with_bar: bool = False,
    with_report: bool = True,
) -> R:
    """Return the result of `job`: run or resumed in `directory`, or loaded if it has finished there.

    Args:
        config, context, checkpoint_every: See `execute_in_directory`.
        label: The line that announces the job.
        with_bar: Show a progress bar if the output is a terminal.
        with_report: Write report.html.
    """
    result = execute_in_directory(
        job,
        directory,
        config,
        context,
        checkpoint_every=checkpoint_every,
        track_progress=functools.partial(track_progress, label=label, with_bar=with_bar),
        write_report=write_report if with_report else None,
    )
    if result is None:
        print_message(f"Already finished, so these are the stored results. {label}")
        return cast("R", load(directory))
    return result
