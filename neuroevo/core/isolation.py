"""Failure isolation: a failed batch is retried in parts, so that one item's error does not count against the others."""

from collections.abc import Callable, Iterable, Sequence


def isolate_failures[T, E](
    batches: Iterable[Sequence[T]],
    run_batches: Callable[[list[Sequence[T]]], Iterable[E | None]],
    split_batch: Callable[[Sequence[T]], Sequence[Sequence[T]]],
) -> list[tuple[Sequence[T], E]]:
    """Run `batches`, and rerun each failed one in parts until it cannot be split.

    Args:
        batches: The groups of items that run together.
        run_batches: Runs a list of batches, stores their results, and returns an error or None for each.
        split_batch: Returns the parts of a failed batch that remain to run, or the batch alone if it is indivisible.

    Returns:
        Each indivisible batch that failed, with its error.
    """
    pending, failures = list(batches), []
    while pending:
        retries: list[Sequence[T]] = []
        for batch, error in zip(pending, run_batches(pending), strict=True):
            if error is not None:
                parts = split_batch(batch)
                if len(parts) == 1 and len(parts[0]) == len(batch):
                    failures.append((batch, error))
                else:
                    retries += parts
        pending = retries
    return failures
