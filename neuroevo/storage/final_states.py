"""The directory `states`: a file for each finished chunk of a simulation, from which the run can grow."""

import re
from collections.abc import Callable, Collection
from pathlib import Path

from neuroevo.runtime.growth import ChunkState
from neuroevo.storage.checkpoints import load_run_file, save_tensors
from neuroevo.storage.directory import Manifest
from neuroevo.storage.files import report_write_errors

_FILE_NAME = re.compile(r"replicates_(\d+)_(\d+)_steps_(\d+)\.pt")


class FinalStateFiles:
    """The final states of the run with `manifest` in `run_directory`. `check_sources` is called before each write."""

    def __init__(self, run_directory: Path, manifest: Manifest, check_sources: Callable[[], None]) -> None:
        self._directory, self._manifest, self._check_sources = run_directory / "states", manifest, check_sources

    def list_chunks(self) -> list[tuple[range, int]]:
        """Return the rows and the step count of each stored chunk."""
        matches = (_FILE_NAME.fullmatch(path.name) for path in sorted(self._directory.glob("*.pt")))
        return [(range(int(match[1]), int(match[2]) + 1), int(match[3])) for match in matches if match]

    def load_chunk(self, rows: range, steps: int) -> ChunkState:
        """Return the state of the chunk `rows` after a run of `steps` steps."""
        state: ChunkState = load_run_file(self._get_path(rows, steps), self._manifest)["chunk"]
        return state

    def save_chunk(self, rows: range, steps: int, state: ChunkState) -> None:
        """Store the `state` of the chunk `rows` after a run of `steps` steps."""
        self._check_sources()
        with report_write_errors(self._directory):
            self._directory.mkdir(exist_ok=True)
        save_tensors(self._get_path(rows, steps), {"identity": self._manifest["identity"], "chunk": state})

    def remove_chunks(self, kept: Collection[tuple[range, int]] = ()) -> None:
        """Delete the file of each chunk whose rows and step count are not in `kept`."""
        for rows, steps in set(self.list_chunks()).difference(kept):
            self._get_path(rows, steps).unlink()

    def _get_path(self, rows: range, steps: int) -> Path:
        return self._directory / f"replicates_{rows[0]}_{rows[-1]}_steps_{steps}.pt"
