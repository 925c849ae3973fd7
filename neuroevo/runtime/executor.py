"""Concurrent execution of chunks, each on one thread."""

from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import torch

from neuroevo.core.threads import shared_threads, use_single_thread
from neuroevo.runtime.chunk import SLOW_SLICE_SECONDS, Chunk
from neuroevo.runtime.metrics import RecordedMetrics

_POLL_SECONDS = 0.25


class ChunkExecutor:
    """Runs at most `worker_count` chunks at a time, which bounds the memory."""

    def __init__(self, worker_count: int) -> None:
        self._worker_count = worker_count
        self._running: dict[Future[None], Chunk] = {}

    def iterate_slices(self, chunks: Sequence[Chunk]) -> Generator[list[Chunk]]:
        """Run `chunks` to their end. After each slice, or `_POLL_SECONDS`, yield those that have just finished."""

        def initialize_thread() -> None:
            torch.set_num_threads(1)
            # Saturated sigmoids pass through denormal numbers, which take four times as long. The flag is per thread.
            torch.set_flush_denormal(True)
            # Once glibc has freed a block this large it reuses smaller ones, instead of faulting in pages at each step.
            torch.empty(2**25 - 2**16, dtype=torch.uint8)
            if chunks[0].device.type == "cuda":
                torch.cuda.set_device(chunks[0].device)
            if len(chunks) == 1 and chunks[0].device.type == "cpu":
                shared_threads.set((thread_pool, self._worker_count))

        queue = deque(chunk for chunk in chunks if not chunk.is_finished)
        thread_pool = ThreadPoolExecutor(self._worker_count, initializer=initialize_thread)
        try:
            with use_single_thread():
                while queue or self._running:
                    while queue and len(self._running) < self._worker_count:
                        chunk = queue.popleft()
                        self._running[thread_pool.submit(chunk.run_slice)] = chunk
                    finished_chunks = []
                    for future in wait(self._running, _POLL_SECONDS, FIRST_COMPLETED).done:
                        chunk = self._running.pop(future)
                        future.result()
                        if chunk.is_finished:
                            finished_chunks.append(chunk)
                        else:
                            queue.appendleft(chunk)
                    yield finished_chunks
        finally:
            thread_pool.shutdown(wait=not self._running)  # an interruption must not wait for a long step

    def discard_running_slices(self) -> None:
        """Wait for the slices that an error in another chunk has left running, and ignore their outcome."""
        wait(self._running)
        self._running.clear()

    def wait_until_idle(self) -> list[Chunk]:
        """Wait briefly for the running slices, and return the chunks that are still inside one."""
        wait([future for future, chunk in self._running.items() if not chunk.snapshot], SLOW_SLICE_SECONDS + 0.5)
        return [chunk for future, chunk in self._running.items() if not future.done()]


def run_chunk(chunk: Chunk) -> RecordedMetrics:
    """Run `chunk` to its end on one thread, and return its metrics and results."""
    deque(ChunkExecutor(1).iterate_slices([chunk]), maxlen=0)
    return chunk.metrics.data
