"""Runs a sweep's jobs inside joblib and submitit worker processes, which import this module before torch."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import submitit

from neuroevo.cli.job_requests import JobOutcome
from neuroevo.config.errors import Interrupted
from neuroevo.runtime.processes import exit_process, start_parent_watchdog
from neuroevo.runtime.signals import (
    convert_handler_exit,
    get_exit_code,
    install_handler,
    install_interruption_retry,
    unblock_sigint,
)


class JobRequeued(SystemExit):
    """submitit has put the job back in the queue. The process must exit with this code, and the job has not failed."""


@dataclass
class _WorkerState:
    parent_pid: int | None = None
    is_job_running: bool = False
    stop_signal: int | None = None


_state = _WorkerState()


def initialize_joblib_worker(parent_pid: int) -> None:
    """Make this worker of the process `parent_pid` survive stop signals.

    joblib kills every worker as soon as one dies, which would prevent the others from saving.
    """
    _state.parent_pid = parent_pid
    start_parent_watchdog(parent_pid)
    install_interruption_retry()
    install_handler(_handle_stop_signal)


@contextmanager
def allow_job_interruption() -> Iterator[None]:
    """Return a context in which a stop signal interrupts a joblib worker. No job starts after such a signal."""
    if _state.stop_signal:
        raise Interrupted(_state.stop_signal)
    _state.is_job_running = True
    try:
        yield
    finally:
        _state.is_job_running = False
        _exit_if_orphaned()


def _handle_stop_signal(number: int, frame: FrameType | None) -> None:
    _state.stop_signal = number
    if not _state.is_job_running:
        _exit_if_orphaned()
    elif not isinstance(sys.exception(), KeyboardInterrupt):  # a second signal must not interrupt the cleanup
        raise Interrupted(number)


def _exit_if_orphaned() -> None:
    if _state.parent_pid not in (None, os.getppid()):
        exit_process(1)


@dataclass
class SubmititTask:
    """One job as submitit pickles it.

    `payload` is the pickled function of `overrides` and the job `number`. `environment` is added to os.environ before
    it is loaded. `token` identifies the result, because a local job's id is a process id, which can repeat.
    """

    payload: bytes
    overrides: list[str]
    number: int
    environment: dict[str, str]
    token: str

    def __call__(self) -> tuple[str, JobOutcome]:
        """Run the job, and return `token` and the outcome. After a requeue or SIGINT the process exits instead."""
        os.environ.update(self.environment)
        convert_handler_exit(signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"], JobRequeued)
        install_interruption_retry()
        try:
            unblock_sigint()
            job = cloudpickle.loads(self.payload)(self.overrides, self.number)
        except JobRequeued as system_exit:
            exit_process(system_exit.code if isinstance(system_exit.code, int) else 1)
        except KeyboardInterrupt as interruption:
            exit_process(get_exit_code(interruption))
        except Exception as error:
            sys.excepthook(type(error), error, error.__traceback__)
            return self.token, JobOutcome.from_exception(error)
        return self.token, JobOutcome.from_job_return(job)

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        """Return the submission that submitit requeues: the same job, which resumes from its output directory."""
        return submitit.helpers.DelayedSubmission(self)


@dataclass
class GuardedTask:
    """An application's `task_function`, in which sys.exit fails one job instead of ending the sweep."""

    task_function: Callable[[Any], Any]

    def __call__(self, config: Any) -> Any:
        """Return the result of `task_function` for `config`."""
        try:
            with allow_job_interruption():
                return self.task_function(config)
        except JobRequeued:
            raise
        except SystemExit as system_exit:
            raise RuntimeError(f"the app exited with {system_exit.code!r}") from system_exit
