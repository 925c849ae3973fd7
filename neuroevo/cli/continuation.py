"""Reads the defaults and source digests that a job inherits from the stored run or sweep that it continues."""

import functools
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from neuroevo.config.errors import ConfigError, NeuroevoError
from neuroevo.config.keys import flatten_dict
from neuroevo.driver.configs import serialize_game
from neuroevo.games.base import Game, get_config_key
from neuroevo.storage.directory import MANIFEST_FILE, Manifest, read_manifest
from neuroevo.storage.identity import diff_sources
from neuroevo.storage.migrations import find_original_defaults
from neuroevo.storage.sources import Sources


def find_sweep_manifest(job_directory: Path) -> Manifest | None:
    """Return the manifest of the sweep that contains `job_directory`, with the added key `text_keys`, or None."""
    for directory in job_directory.parents:
        if (path := directory / MANIFEST_FILE).is_file():
            return _read_sweep_manifest(directory, path.stat().st_mtime_ns)
    return None


def restore_original_defaults(
    game: Game, overrides: Mapping[str, Any], created_format: int
) -> tuple[Game, dict[str, Any]]:
    """Return `game` with the defaults of `created_format` for the keys not in `overrides`, and those defaults."""
    explicit_keys = {get_config_key(key.removeprefix("game.")) for key in flatten_dict(overrides)}
    defaults = find_original_defaults(serialize_game(game), created_format)
    if changes := {key: value for key, value in defaults.items() if key not in explicit_keys}:
        with suppress(ConfigError):  # the comparison with the stored config names the cause
            return game.changed(changes), changes
    return game, {}


def check_sweep_sources(sweep: Manifest, sources: Sources) -> None:
    """Raise NeuroevoError if a job's `sources` are not those with which its `sweep` was launched."""
    recorded = {label: digest for label, digest in (sweep["sources"] or {}).items() if label in sources}
    if changes := diff_sources(recorded, sources):
        raise NeuroevoError(
            f"The {', '.join(changes)} changed after the sweep was launched. Restore it and run the command again, "
            "or add accept_changes=true if the change affects no result."
        )


@functools.lru_cache(maxsize=1)
def _read_sweep_manifest(directory: Path, modification_time: int) -> Manifest | None:
    manifest = read_manifest(directory)
    if manifest["kind"] != "sweep":
        return None
    types = {
        (key, float if type(value) is int else type(value))
        for job in manifest["jobs"]
        for key, value in job["swept"].items()
    }
    keys = [key for key, _ in types]
    return manifest | {"text_keys": {key for key in keys if keys.count(key) > 1}}
