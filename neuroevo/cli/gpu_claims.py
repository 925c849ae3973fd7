"""Gives each of a sweep's concurrent jobs a GPU of its own."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import filelock
import torch


@contextmanager
def claim_gpu(device: str, sweep_directory: Path) -> Iterator[None]:
    """Return a context whose current GPU no other job of the sweep in `sweep_directory` has claimed, if there is one.

    It has no effect unless the job's `device` leaves the choice among several GPUs open.
    """
    has_choice = device in ("auto", "cuda") and torch.cuda.device_count() > 1
    with ExitStack() as stack:
        for index in range(torch.cuda.device_count() if has_choice else 0):
            with suppress(filelock.Timeout):
                stack.enter_context(filelock.FileLock(sweep_directory / f".gpu-{index}.lock", timeout=0))
                torch.cuda.set_device(index)
                break
        yield
