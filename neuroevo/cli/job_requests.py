"""What a sweeper exchanges with a launcher: job requests and their outcomes. Workers import it before torch."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from neuroevo.cli.hydra_adapter.launchers import get_job_error


class JobOutcome(NamedTuple):
    """The return `value` of a job, or the `error` message if it raised an exception or its process `has_died`."""

    value: Any = None
    error: str | None = None
    has_died: bool = False

    @classmethod
    def from_exception(cls, error: BaseException) -> JobOutcome:
        """Return the outcome of a job that failed with `error`."""
        return cls(error=f"{type(error).__name__}: {error}")

    @classmethod
    def from_job_return(cls, job: Any) -> JobOutcome:
        """Return the outcome in Hydra's JobReturn `job`."""
        error = get_job_error(job)
        return cls(job.return_value) if error is None else cls.from_exception(error)


class JobRequest(NamedTuple):
    """A job to launch: its `overrides`, the GPUs that it needs (`gpu_count`) and the `output_directory` it locks."""

    overrides: list[str]
    gpu_count: int = 0
    output_directory: Path | None = None


OutcomeCallback = Callable[[int, JobOutcome], None]
"""Receives the index of a JobRequest and its outcome."""
