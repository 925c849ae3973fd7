"""Manifest, lock and log of an output directory."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from neuroevo.config.errors import NeuroevoError
from neuroevo.storage.files import read_json, report_write_errors
from neuroevo.storage.identity import diff_configs, get_size

MANIFEST_FILE = "run.json"
SUMMARY_FILE = "summary.json"
CHECKPOINT_FILE = "checkpoint.pt"
ERROR_FILE = "error.txt"
LOG_FILE = "run.log"
_LOCK_FILE = ".lock"
_REQUIRED_KEYS = {
    "simulation": ("config", "device", "layout"),
    "calibration": ("config", "device", "metric", "search"),
    "relevance": ("config",),
    "comparison": ("config", "plotted"),
    "sensitivity": ("config", "device"),
    "sweep": ("jobs",),
}

Manifest = dict[str, Any]
"""The content of run.json: `kind`, the keys in `_REQUIRED_KEYS`, `sources`, and the keys of `merge_history`."""


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest of `directory`. Raises NeuroevoError if it is missing or lacks a required key."""
    path = directory / MANIFEST_FILE
    if not path.is_file():
        raise NeuroevoError(f"{directory} is not the directory of a run or a sweep: it has no {MANIFEST_FILE}.")
    manifest = read_json(path)
    if (kind := str(manifest.get("kind"))) not in _REQUIRED_KEYS:
        raise NeuroevoError(f"{path} is damaged: the key 'kind' must be one of {', '.join(_REQUIRED_KEYS)}.")
    for key in (*_REQUIRED_KEYS[kind], "created_format", "identity", "sources", "versions", "notes"):
        if key not in manifest:
            raise NeuroevoError(f"{path} is damaged: the key {key!r} is missing.")
    return manifest


def find_manifest(directory: Path) -> Manifest | None:
    """Return the manifest of `directory`, or None if no run has started there."""
    return read_manifest(directory) if (directory / MANIFEST_FILE).is_file() else None


def is_finished(directory: Path, manifest: Manifest | None = None) -> bool:
    """Return whether `directory` has a summary for the config of `manifest`, by default the stored one.

    A run that is growing still holds the summary of its earlier size.
    """
    if not (directory / SUMMARY_FILE).is_file():
        return False
    summary_config = read_json(directory / SUMMARY_FILE).get("config", {})
    stored_config = read_manifest(directory)["config"]
    expected_config = manifest["config"] if manifest else stored_config
    return get_size(summary_config) == get_size(expected_config) and not diff_configs(
        [summary_config], [stored_config], {}
    )


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Return a context that creates and locks `directory`. Raises NeuroevoError if another process holds the lock."""
    path = directory / _LOCK_FILE
    with report_write_errors(path):
        directory.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(path, blocking=False).acquire()
        except Timeout:
            raise NeuroevoError(
                f"Another process is running in {directory}. Wait for it, or choose another directory. If none is, as "
                f"after a kill on a file system without flock, remove the lock file {path}."
            ) from None
    with lock:
        yield


def is_locked(directory: Path) -> bool:
    """Return whether a process holds the lock of `directory`."""
    if not (directory / _LOCK_FILE).exists():
        return False
    with suppress(Timeout), FileLock(directory / _LOCK_FILE, blocking=False):
        return False
    return True


@contextmanager
def log_to_directory(directory: Path) -> Iterator[None]:
    """Return a context in which the package's log is appended to the log file in `directory`."""
    with report_write_errors(directory / LOG_FILE):
        handler = _QuietFileHandler(directory / LOG_FILE, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logger = logging.getLogger("neuroevo")
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        with report_write_errors(directory / LOG_FILE):
            handler.close()


class _QuietFileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Ignore the error: the next result file reports a full disk once, not as a traceback for every line."""
