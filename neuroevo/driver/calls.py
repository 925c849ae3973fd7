"""What the public functions share: a job runs in memory, or resumably in an output directory."""

import functools
import os
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, cast

from neuroevo.config.errors import ConfigError
from neuroevo.core.result import Result
from neuroevo.driver.configs import collect_defaults
from neuroevo.driver.progress import open_progress_bar
from neuroevo.games.base import Game
from neuroevo.runtime.job import Job
from neuroevo.runtime.options import CommandOptions, RunOptions
from neuroevo.runtime.simulation import NonFiniteError
from neuroevo.storage.context import RunContext
from neuroevo.storage.definitions import track_definitions
from neuroevo.storage.directory import find_manifest
from neuroevo.storage.loading import load_run
from neuroevo.storage.sources import hash_objects, hash_sources

DEFAULTS = CommandOptions()
PathLike = str | os.PathLike[str]


class Call:
    """A Python call that runs `model`, a game or an objective. Create it before the job, which may run the model.

    Args:
        options: Its `checkpoint_every` and `accept_changes` apply.
        directory: The output directory, or None to run in memory.
        progress: Show a progress bar in a terminal or a notebook. A function gets the completed fractions instead.
        inputs: Further arguments that may hold the user's functions, arrays or file paths.
        is_job: The run is a job of a sweep, which has checked its keys and writes one report for all.
    """

    def __init__(
        self,
        model: object,
        options: CommandOptions,
        directory: PathLike | None,
        *,
        progress: bool | Callable[[float], None],
        inputs: object = (),
        is_job: bool = False,
    ) -> None:
        if directory is None:
            check_in_memory_options(options)
        self.directory = None if directory is None else as_directory(directory)
        self.stored_manifest = find_manifest(self.directory) if self.directory else None
        self.is_strict = not (is_job or self.stored_manifest)
        """Whether an unused key is an error. A started run must stay resumable."""
        self._options, self._progress, self._is_job = options, progress, is_job
        game = model if isinstance(model, Game) else None
        config = [game.to_dict() if game else None, inputs]
        hash_files = functools.partial(hash_sources, config, tracks_files=directory is not None)
        hash_files()  # starts the tracking of the files that the user's modules read
        hash_definitions, object_digests = track_definitions(model, inputs), hash_objects(game) if game else {}
        self.context = RunContext(
            defaults=collect_defaults(game),
            hash_sources=lambda: hash_files() | object_digests | hash_definitions(),
            accept_changes=options.accept_changes,
        )

    def execute_job[R: Result](self, job: Job[R], config: Mapping[str, Any], label: str) -> R:
        """Return the result of `job`, which has the full `config`. `label` names it beside the progress bar."""
        with open_progress_bar(label, is_enabled=bool(self._progress)) as update_bar:
            return self._run_job(job, config, self._progress if callable(self._progress) else update_bar)

    def _run_job[R: Result](self, job: Job[R], config: Mapping[str, Any], on_progress: Callable[[float], None]) -> R:
        def track_progress(fractions: Iterator[float]) -> Generator[float]:
            for fraction in fractions:
                on_progress(fraction)
                yield fraction

        if self.directory:
            from neuroevo.driver.execution import execute_in_directory
            from neuroevo.driver.kinds import write_report

            result = execute_in_directory(
                job,
                self.directory,
                config,
                self.context,
                checkpoint_every=self._options.checkpoint_every,
                track_progress=track_progress,
                write_report=None if self._is_job else write_report,
            )
            return cast("R", load_run(self.directory)) if result is None else result
        start_time = time.monotonic()
        try:
            with closing(job.iterate_progress()) as fractions:
                deque(track_progress(fractions), maxlen=0)
        except NonFiniteError as error:
            if error.result:
                error.result.attach_manifest(job.describe_run() | {"config": config, "is_finished": False})
            raise
        result = job.compute_result()
        history = {"sources": self.context.hash_sources(), "seconds": time.monotonic() - start_time}
        return result.attach_manifest(job.describe_run() | {"config": config} | history)


def check_in_memory_options(options: CommandOptions) -> None:
    """Raise ConfigError if `options` sets a key that only a run in an output directory uses."""
    for name in CommandOptions.model_fields.keys() - RunOptions.model_fields.keys():
        if (value := getattr(options, name)) != getattr(DEFAULTS, name):
            raise ConfigError(name, f"={value}: has no effect without a directory")


def as_directory(directory: object) -> Path:
    """Return the argument `directory` as an absolute path. Raises ConfigError unless it is a non-empty path."""
    if not isinstance(directory, str | os.PathLike) or not os.fspath(directory):
        raise ConfigError("directory", f"={directory!r}: must be a path, or None to write nothing")
    return Path(directory).expanduser().absolute()
