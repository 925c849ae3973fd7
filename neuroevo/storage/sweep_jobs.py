"""The jobs of a sweep in its output directory: their subdirectories, and which of them still have to run."""

import logging
import re
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from neuroevo.config.errors import NeuroevoError
from neuroevo.storage.context import RunContext
from neuroevo.storage.directory import ERROR_FILE, find_manifest, is_locked, log_to_directory, read_manifest
from neuroevo.storage.files import write_text
from neuroevo.storage.identity import JobEntry, get_size, has_job_size, match_jobs
from neuroevo.storage.lifecycle import open_run
from neuroevo.storage.summary import is_complete

MAX_JOB_COUNT = 100_000


def check_job_count(job_count: int) -> None:
    """Raise NeuroevoError unless a sweep may have `job_count` jobs."""
    if not 0 < job_count <= MAX_JOB_COUNT:
        raise NeuroevoError(f"A sweep must have from 1 to {MAX_JOB_COUNT} jobs.")


def format_job_name(number: int, values: Mapping[str, Any]) -> str:
    """Return the subdirectory of the job `number` with the swept `values`. TensorBoard names its run after it."""
    label = "_".join([str(number), *(f"{key}-{value}" for key, value in values.items())])
    return re.sub(r"[^\w.-]+", "_", label, flags=re.ASCII)[:150]


@contextmanager
def open_sweep(
    directory: Path, jobs: Sequence[JobEntry], context: RunContext, check_job: Callable[[int], None] | None = None
) -> Iterator[list[int]]:
    """Lock `directory` for the sweep of `jobs` under `context`, and yield the indices of those that have to run.

    The `folder` of each job is updated in place: one that the stored sweep has keeps its subdirectory.
    `check_job` then gets each index, and may refuse the sweep before any file is written.
    """
    with open_run(directory, {"kind": "sweep", "jobs": jobs}, context) as run:
        stored_jobs = (find_manifest(directory) or {}).get("jobs", [])
        _assign_subdirectories(jobs, stored_jobs, context)
        for index in range(len(jobs)):
            if check_job:
                check_job(index)
        pending = [index for index, job in enumerate(jobs) if not is_job_complete(directory, job)]
        if pending or _describe_jobs(jobs) != _describe_jobs(stored_jobs):
            run.update_manifest()
        yield pending


def is_job_complete(sweep_directory: Path, job: JobEntry) -> bool:
    """Return whether `job` has results in `sweep_directory`. A calibration of default length is left to its job."""
    directory = sweep_directory / str(job["folder"])
    if (directory / ERROR_FILE).exists() or not is_complete(directory):
        return False
    is_size_known = job["config"]["task"] == "simulate" or get_size(job["config"])
    return bool(is_size_known) and has_job_size(read_manifest(directory)["config"], job)


def record_job_error(directory: Path, error: BaseException) -> str:
    """Mark the job in `directory` as failed with `error`, unless another process runs it. Return a line to print."""
    is_expected = isinstance(error, NeuroevoError)
    message = str(error) if is_expected else f"{type(error).__name__}: {error}"
    if is_locked(directory):
        return message
    line = f"{directory.name} failed: {message}"
    with suppress(NeuroevoError, OSError):
        directory.mkdir(parents=True, exist_ok=True)
        write_text(directory / ERROR_FILE, message)
        with log_to_directory(directory):
            details = "" if is_expected else "".join(traceback.format_exception(error))
            logging.getLogger("neuroevo").error("%s\n%s", line, details)
    return line


def _assign_subdirectories(jobs: Sequence[JobEntry], stored_jobs: Sequence[JobEntry], context: RunContext) -> None:
    indices = match_jobs(stored_jobs, jobs, context.defaults) or []
    kept = {index: stored["folder"] for index, stored in zip(indices, stored_jobs, strict=False)}
    used_names = set(kept.values())
    for index, job in enumerate(jobs):
        while index not in kept and job["folder"] in used_names:
            job["folder"] += f"_{index}"
        job["folder"] = kept.get(index, job["folder"])
        used_names.add(job["folder"])


def _describe_jobs(jobs: Sequence[JobEntry]) -> list[tuple[Any, ...]]:
    return [(job["folder"], job["swept"], get_size(job["config"])) for job in jobs]
