"""Threading: torch runs single-threaded, and independent parts of a step run on the runtime's idle threads."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import contextmanager
from contextvars import ContextVar

import torch

from neuroevo.core.batching import split_range
from neuroevo.core.tracing import active_tracer

shared_threads: ContextVar[tuple[Executor, int] | None] = ContextVar("shared_threads", default=None)
"""The executor and its thread count, set by the runtime in the threads of a chunk that has all cores to itself."""


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Return a context with one intra-op thread. Torch's pool stalls for milliseconds when another process is busy."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(thread_count)


def parallel_map[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `function(item)` for each of `items`, computed on `shared_threads` if they are set."""
    if tracer := active_tracer.get():
        return tracer.add_parallel_calls(function, items)
    if (threads := shared_threads.get()) is None:
        return list(map(function, items))

    @torch.inference_mode()
    def map_indices(indices: range) -> list[R]:
        return [function(items[index]) for index in indices]

    executor, thread_count = threads
    local_indices, *remote_indices = split_range(range(len(items)), -(-len(items) // thread_count))
    futures = [executor.submit(map_indices, indices) for indices in remote_indices]
    return map_indices(local_indices) + [result for future in futures for result in future.result()]
