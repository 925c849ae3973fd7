"""Runs a job in its output directory, with checkpoints, TensorBoard curves and a report."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from neuroevo.core.result import Result
from neuroevo.driver.kinds import WRITERS
from neuroevo.reporting.curves import FinalCurves
from neuroevo.reporting.tensorboard import TensorBoardWriter
from neuroevo.runtime.job import Job
from neuroevo.runtime.simulation import NonFiniteError
from neuroevo.storage.context import RunContext
from neuroevo.storage.directory import log_to_directory
from neuroevo.storage.files import write_tables
from neuroevo.storage.lifecycle import open_run


def execute_in_directory[R: Result](
    job: Job[R],
    directory: Path,
    config: Mapping[str, Any],
    context: RunContext,
    *,
    checkpoint_every: float,
    track_progress: Callable[[Iterator[float]], Generator[float]],
    write_report: Callable[[Path, Result], None] | None,
) -> R | None:
    """Run or resume `job` in `directory`.

    Args:
        job: A simulation, a calibration or another job whose kind is in `WRITERS`.
        directory: The output directory.
        config: The full config, which the manifest stores.
        context: The rest of the run's identity.
        checkpoint_every: The minimum seconds between checkpoints. 0 saves at every progress update.
        track_progress: Displays the completed fractions, and yields each of them.
        write_report: Writes the report of a result to a directory. None leaves the report out.

    Returns:
        The job's result, or None if `directory` already holds it.
    """
    with open_run(directory, job.describe_run() | {"config": config}, context) as run:
        if run.has_results():
            return None
        writers = WRITERS[run.manifest["kind"]]
        try:
            with run.resume_job(job, checkpoint_every) as fractions, log_to_directory(directory):
                writer = TensorBoardWriter(directory, config, context.text_keys)
                create_curves = writers.create_live_curves
                curves = create_curves(writer, job) if create_curves else FinalCurves(writer, writers.write_curves)
                with closing(track_progress(fractions)) as progress:
                    for _ in progress:
                        curves.write_progress()
        except NonFiniteError as error:
            if error.result:
                run.update_manifest(layout=error.result.layout)
                error.result.attach_manifest(run.manifest | {"is_finished": False})
                write_tables(directory, {"steps": error.result.steps})
                curves.write_progress(force=True)
                if write_report:
                    write_report(directory, error.result)
            raise
        result = job.compute_result()
        result.attach_manifest(run.manifest | {"seconds": time.monotonic() - run.start_time})
        curves.write_result(result)
        saved_result = writers.save_tables(directory, result)
        if write_report:
            write_report(directory, result)
        run.write_summary(saved_result)
        return result
