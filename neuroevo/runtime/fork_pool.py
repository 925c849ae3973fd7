"""Worker processes that are forked for one job, and so run exactly the code and globals that the caller has."""

import multiprocessing
import os
import signal
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.connection import wait
from typing import Any

import torch

from neuroevo.config.errors import NeuroevoError
from neuroevo.runtime.signals import CHECKPOINT_SIGNALS, install_handler

_worker_function: Callable[..., Any]


class ForkPool[T]:
    """Calls `function` in up to `worker_count` processes. Where fork is unsafe, which is off Linux, it uses threads.

    `function` is inherited, not pickled. A worker that imported the user's module again would miss a reload or a
    changed global.
    """

    def __init__(self, function: Callable[..., T], worker_count: int) -> None:
        self._function, self._worker_count = function, worker_count
        self._executor: ProcessPoolExecutor | None = None
        self._terminate: Callable[[], object] = lambda: None

    def map(self, arguments: Sequence[tuple[Any, ...]]) -> list[T]:
        """Return `function(*item)` for each item of `arguments`, in order."""
        if self._worker_count == 1 or not arguments or multiprocessing.current_process().daemon:
            return [self._function(*item) for item in arguments]
        if sys.platform != "linux":
            with ThreadPoolExecutor(self._worker_count) as threads:
                return list(threads.map(lambda item: self._function(*item), arguments))
        try:
            return list(self._get_executor().map(_call_worker_function, arguments))
        except BaseException as error:
            self.close()
            if isinstance(error, BrokenExecutor):
                message = "A worker process was killed, most often for lack of memory. Try fewer workers."
                raise NeuroevoError(message) from error
            raise

    def close(self) -> None:
        """Kill the workers. The next `map` forks new ones."""
        self._terminate()
        self._executor = None

    def _get_executor(self) -> ProcessPoolExecutor:
        if self._executor is None:
            context = multiprocessing.get_context("fork")
            self._executor = ProcessPoolExecutor(self._worker_count, context, _initialize_worker, (self._function,))
            self._terminate = weakref.finalize(self, _kill_workers, self._executor, os.getpid())
            with warnings.catch_warnings():
                # The caller's other threads are idle or draw the progress bar, and workers use none of their locks.
                warnings.filterwarnings("ignore", ".*fork.*", DeprecationWarning)
                self._executor.submit(int).result()  # forks all workers
        return self._executor


def _kill_workers(executor: ProcessPoolExecutor, owner_pid: int) -> None:
    if os.getpid() == owner_pid:
        for process in list((executor._processes or {}).values()):  # `kill_workers` needs Python 3.14
            process.kill()
        executor.shutdown(cancel_futures=True)


def _initialize_worker(function: Callable[..., Any]) -> None:
    global _worker_function
    _worker_function = function
    torch.set_num_threads(1)  # the parent's OpenMP threads do not exist here
    sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__  # a progress bar's proxies take a lock
    install_handler(signal.SIG_IGN, CHECKPOINT_SIGNALS)  # the parent saves, then kills its workers
    if parent := multiprocessing.parent_process():
        threading.Thread(target=_exit_with_parent, args=(parent.sentinel,), daemon=True).start()


def _exit_with_parent(sentinel: int) -> None:
    wait([sentinel])
    os._exit(1)


def _call_worker_function(arguments: tuple[Any, ...]) -> Any:
    return _worker_function(*arguments)
