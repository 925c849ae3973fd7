"""Signals and ends processes: descendants, orphaned workers and this process. It must not import torch."""

import atexit
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NoReturn

import psutil

from neuroevo.runtime.signals import install_handler

SHUTDOWN_TIMEOUT_SECONDS = 20
"""The longest time that a signalled job gets to write its checkpoint."""
_EXIT_HANDLER_TIMEOUT_SECONDS = 0.5


def start_parent_watchdog(parent_pid: int) -> None:
    """Make this worker exit once the process `parent_pid` has: first by SIGTERM, and after a timeout by force."""

    def watch_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(SHUTDOWN_TIMEOUT_SECONDS)
        os._exit(1)

    threading.Thread(target=watch_parent, daemon=True).start()


def list_descendants(pids: Iterable[int]) -> list[int]:
    """Return the ids of the descendants of those of the processes `pids` that still exist."""
    descendants = []
    for pid in pids:
        with suppress(psutil.Error):
            descendants += [child.pid for child in psutil.Process(pid).children(recursive=True)]
    return descendants


def list_workers() -> list[int]:
    """Return the ids of the live processes that this one has started through multiprocessing."""
    return [child.pid for child in multiprocessing.active_children() if child.pid]


def send_signal(pids: Iterable[int], number: int) -> None:
    """Send the signal `number` to those of the processes `pids` that still exist."""
    for pid in pids:
        with suppress(OSError):
            os.kill(pid, number)


def kill_processes(pids: list[int]) -> None:
    """Kill the child processes `pids` and their descendants."""
    send_signal([*pids, *list_descendants(pids)], getattr(signal, "SIGKILL", signal.SIGTERM))  # Windows lacks SIGKILL


def exit_process(exit_code: int) -> NoReturn:
    """Kill the worker processes, flush the output and exit with `exit_code`, without waiting for other threads."""
    install_handler(signal.SIG_IGN)
    kill_processes(list_workers())
    # The exit handlers flush logs and release semaphores and temporary files, but one of them may join a thread.
    cleanup = threading.Thread(target=atexit._run_exitfuncs, daemon=True)
    cleanup.start()
    cleanup.join(_EXIT_HANDLER_TIMEOUT_SECONDS)
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(exit_code)
