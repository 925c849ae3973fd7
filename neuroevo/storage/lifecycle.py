"""The lifecycle of every run in an output directory: check, lock, start, checkpoint and finish."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from neuroevo.config.errors import NeuroevoError
from neuroevo.runtime.job import Job
from neuroevo.runtime.signals import allow_signals, defer_signals
from neuroevo.runtime.simulation import Simulation
from neuroevo.storage.checkpoints import load_checkpoint, save_tensors
from neuroevo.storage.context import RunContext
from neuroevo.storage.continuation import check_manifest, merge_history
from neuroevo.storage.directory import (
    CHECKPOINT_FILE,
    MANIFEST_FILE,
    SUMMARY_FILE,
    Manifest,
    is_finished,
    lock_run_directory,
)
from neuroevo.storage.files import read_json, write_json
from neuroevo.storage.final_states import FinalStateFiles
from neuroevo.storage.identity import diff_sources
from neuroevo.storage.sources import VARIABLE_PREFIX, is_output_file, rehash_files
from neuroevo.storage.summary import SavedResult, is_complete, write_summary


class StoredRun:
    """A run whose output `directory` is locked. `manifest` includes the stored history. See `open_run`."""

    def __init__(self, directory: Path, manifest: Manifest, context: RunContext) -> None:
        self.directory, self.manifest, self._context = directory, manifest, context
        self.start_time = self._save_time = time.monotonic()
        """The monotonic time at which the run would have started without its interruptions."""
        self._final_states = FinalStateFiles(directory, manifest, self._update_sources)
        self._final_chunks: list[tuple[range, int]] | None = None

    def has_results(self) -> bool:
        """Return whether the directory holds intact results for `manifest`."""
        if not is_complete(self.directory, self.manifest):
            return False
        if not is_finished(self.directory):  # the command cancels an interrupted extension
            self.update_manifest()
        return True

    def update_manifest(self, **changes: Any) -> None:
        """Write the manifest with `changes`. The first call marks the directory as this run's."""
        self.manifest |= changes
        write_json(self.directory / MANIFEST_FILE, self.manifest)

    @contextmanager
    def resume_job(self, job: Job[Any], checkpoint_every: float) -> Iterator[Iterator[float]]:
        """Load the checkpoint into `job`, and yield an iterator that runs it and gives the completed fraction.

        The job is saved every `checkpoint_every` seconds, on a signal, after an error and at its end.
        """
        self._restore_job(job)
        job.notes += self.manifest["notes"]
        self.update_manifest(**job.describe_run())

        def iterate_progress(fractions: Iterator[float]) -> Iterator[float]:
            yield next(fractions)
            for fraction in fractions:
                if time.monotonic() - self._save_time >= checkpoint_every:
                    self._save_checkpoint(job)
                with allow_signals():  # delivers the pending signals
                    pass
                yield fraction
            self._save_checkpoint(job)

        with defer_signals(lambda: self._save_checkpoint(job)), closing(job.iterate_progress()) as fractions:
            try:
                yield iterate_progress(fractions)
            except Exception:
                with suppress(Exception):  # the first error is the one to report
                    if job.get_progress():  # without a checkpoint, corrected code may start over
                        self._save_checkpoint(job)
                raise

    def write_summary(self, result: SavedResult) -> None:
        """Mark the run as finished with `result`. What it needs to grow is kept: a checkpoint or final states."""
        write_summary(self.directory, self.manifest, time.monotonic() - self.start_time, result)
        if self.manifest["kind"] != "calibration":
            (self.directory / CHECKPOINT_FILE).unlink(missing_ok=True)
        if self._final_chunks is not None:
            self._final_states.remove_chunks(self._final_chunks)

    def _restore_job(self, job: Job[Any]) -> None:
        checkpoint, summary_path = load_checkpoint(self.directory, self.manifest), self.directory / SUMMARY_FILE
        if checkpoint:
            self.start_time -= checkpoint["seconds"]
        elif summary_path.is_file():
            self.start_time -= read_json(summary_path)["seconds"]
        else:  # the sources of a run without saved work are not checked
            self._final_states.remove_chunks()
        if isinstance(job, Simulation):
            job.final_states = self._final_states
            job.load_state_dict(checkpoint["job"] if checkpoint else {"chunks": []})
            self._final_chunks = [(rows, job.steps) for rows in job.chunk_rows.values()]
        elif checkpoint:
            job.load_state_dict(checkpoint["job"])

    def _save_checkpoint(self, job: Job[Any]) -> None:
        if (state := job.state_dict()) is not None:
            self._update_sources()
            if (description := job.describe_run()).get("executor") != self.manifest.get("executor"):
                self.update_manifest(**description)  # the job has fallen back to a slower executor
            header = {"identity": self.manifest["identity"], "seconds": time.monotonic() - self.start_time}
            save_tensors(self.directory / CHECKPOINT_FILE, header | {"job": state})
            self._save_time = time.monotonic()

    def _update_sources(self) -> None:
        """Record the input files read so far. Raises NeuroevoError if one has changed during the run."""
        sources = self.manifest["sources"]
        if self._context.app_digests is None:
            current = self._context.hash_sources()
            sources = current | sources
            outputs = set(filter(is_output_file, sources))
            outputs |= {label for label in sources.keys() - current.keys() if label.startswith(VARIABLE_PREFIX)}
        else:  # another app's file accesses are not tracked, so a file that changes while it runs counts as its output
            outputs = set(diff_sources(sources, {}))
        sources = {label: digest for label, digest in sources.items() if label not in outputs}
        if changes := diff_sources(sources, {}):
            raise NeuroevoError(
                f"The {', '.join(changes)} changed during the run, so the work since the last checkpoint is discarded. "
                "Restore it and run the command again, or add accept_changes=true if the change affects no result."
            )
        if sources != self.manifest["sources"]:
            self.update_manifest(sources=sources)


def check_run(directory: Path, description: Manifest, context: RunContext) -> Manifest:
    """Return the manifest of a run without its history, or raise NeuroevoError. See `open_run` for the arguments."""
    sources = context.hash_sources()
    manifest = {**description, "sources": sources | rehash_files(sources), "created_format": context.created_format}
    if context.app_digests is not None:
        manifest["app_digests"] = context.app_digests
    check_manifest(directory, manifest, context)
    return manifest


@contextmanager
def open_run(directory: Path, description: Manifest, context: RunContext) -> Iterator[StoredRun]:
    """Lock `directory` for a run, and yield it. A refusal raises NeuroevoError and leaves every file unchanged.

    `description` has the manifest's keys for the kind of run, and `context` the rest of its identity.
    """
    manifest = check_run(directory, description, context)
    with lock_run_directory(directory):
        stored = check_manifest(directory, manifest, context)  # another process may have run before the lock
        yield StoredRun(directory, manifest | merge_history(stored, manifest), context)
