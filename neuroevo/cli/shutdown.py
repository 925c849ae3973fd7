"""Waits for the signalled jobs of an interrupted sweep to write their checkpoints."""

import time
from collections.abc import Callable, Sequence

from neuroevo.cli.job_requests import JobRequest
from neuroevo.runtime.processes import (
    SHUTDOWN_TIMEOUT_SECONDS,
)
from neuroevo.storage.directory import is_locked

_APPLICATION_TIMEOUT_SECONDS = 1.0
"""How long an interrupted sweep waits for jobs of another application, which hold no lock to show their progress."""


def wait_until_saved(requests: Sequence[JobRequest], have_exited: Callable[[], bool]) -> None:
    """Wait until the signalled jobs of `requests` have released their output directories, or `have_exited()`."""
    directories = [request.output_directory for request in requests if request.output_directory]
    deadline = time.monotonic() + (SHUTDOWN_TIMEOUT_SECONDS if directories else _APPLICATION_TIMEOUT_SECONDS)
    locked = [directory for directory in directories if is_locked(directory)]
    while (not directories or any(map(is_locked, locked))) and not have_exited() and time.monotonic() < deadline:
        time.sleep(0.02)
