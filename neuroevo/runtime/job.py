"""The interface that simulations and calibrations share. The caller owns the loop over a job's progress."""

from collections import deque
from collections.abc import Generator, Mapping
from typing import Any, Protocol


class Job[R](Protocol):
    """A resumable computation with a result of type R."""

    notes: list[str]
    """Notes to include in the result."""

    def describe_run(self) -> dict[str, Any]:
        """Return the job's keys of the manifest: `kind`, `device`, and the data to load an unfinished run."""

    def iterate_progress(self) -> Generator[float]:
        """Do the remaining work, and yield the completed fraction at the start and wherever the state can be saved."""

    def get_progress(self) -> float:
        """Return the completed fraction of the work."""

    def compute_result(self) -> R:
        """Return the result, once `iterate_progress` is exhausted. The state does not change."""

    def state_dict(self) -> dict[str, Any] | None:
        """Return the state, or None if there is nothing consistent to save at this moment."""

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from `state`, which `state_dict` returned."""


def run_job[R](job: Job[R]) -> R:
    """Run `job` to its end without saving it, and return its result."""
    deque(job.iterate_progress(), maxlen=0)
    return job.compute_result()
