"""Failure isolation: a failed batch is retried in parts."""

from hypothesis import given
from hypothesis import strategies as st

from neuroevo.core.isolation import isolate_failures


def split_batch(batch):
    return [batch[: len(batch) // 2], batch[len(batch) // 2 :]] if len(batch) > 1 else [batch]


@given(st.sets(st.integers(0, 11)), st.integers(1, 12))
def test_only_faulty_items_fail_and_others_complete_once(faulty, batch_size):
    completed = []

    def run_batches(batches):
        for batch in batches:
            errors = [f"error {item}" for item in batch if item in faulty]
            completed.extend([] if errors else batch)
            yield errors[0] if errors else None

    batches = [list(range(12))[start : start + batch_size] for start in range(0, 12, batch_size)]
    failures = isolate_failures(batches, run_batches, split_batch)
    assert sorted(failures) == [([item], f"error {item}") for item in sorted(faulty)]
    assert sorted(completed) == sorted(set(range(12)) - faulty)


def test_single_remaining_part_is_retried_before_failure():
    calls = []

    def run_batches(batches):
        calls.append(batches)
        return [0] * len(batches)  # a falsy error is still an error

    assert isolate_failures([[1, 2]], run_batches, lambda batch: [batch[-1:]]) == [([2], 0)]
    assert calls == [[[1, 2]], [[2]]]


def test_failed_batch_without_remaining_parts_is_dropped():
    assert isolate_failures([[1, 2]], lambda batches: ["error"], lambda batch: []) == []
