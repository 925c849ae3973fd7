"""The summary of a run: summary.json is written last, marks the run as finished and has its tables' checksums."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from neuroevo.config.errors import NeuroevoError
from neuroevo.storage.directory import SUMMARY_FILE, Manifest, is_finished
from neuroevo.storage.files import read_json, write_json
from neuroevo.storage.sources import hash_content


class SavedResult(NamedTuple):
    """What the summary records of a result whose tables are written."""

    values: Mapping[str, Any]
    """The summary's keys that are specific to the kind of run."""
    file_names: Iterable[str]


def write_summary(directory: Path, manifest: Manifest, seconds: float, result: SavedResult) -> None:
    """Write the summary of the run that `manifest` describes, which took `seconds` and gave `result`."""
    summary: dict[str, Any] = {
        name: manifest[name] for name in ("kind", "config", "device", "executor") if name in manifest
    }
    summary |= {"versions": manifest["versions"][-1], "version_history": manifest["versions"]}
    files = {name: {"sha256": hash_content((directory / name).read_bytes())} for name in result.file_names}
    write_json(directory / SUMMARY_FILE, {**summary, "seconds": round(seconds, 3), "files": files, **result.values})


def _find_damaged_files(directory: Path, summary: Mapping[str, Any]) -> list[str]:
    """Return the names of the files in `directory` that are missing or differ from what `summary` records."""
    return [name for name, expected in summary["files"].items() if not _is_intact(directory / name, expected)]


def read_verified_summary(directory: Path) -> dict[str, Any]:
    """Return the summary of `directory`. Raise NeuroevoError if a file that it lists is missing or damaged."""
    summary = read_json(directory / SUMMARY_FILE)
    if damaged := _find_damaged_files(directory, summary):
        path = directory / damaged[0]
        raise NeuroevoError(f"{path} is missing, truncated or modified. Rerun the run's command to rewrite it.")
    return summary


def is_complete(directory: Path, manifest: Manifest | None = None) -> bool:
    """Return whether `is_finished(directory, manifest)` and the run's tables are intact."""
    return is_finished(directory, manifest) and not _find_damaged_files(directory, read_json(directory / SUMMARY_FILE))


def _is_intact(path: Path, expected: Mapping[str, Any]) -> bool:
    if not path.is_file():
        return False
    content = path.read_bytes()
    if "sha256" in expected:
        return bool(hash_content(content) == expected["sha256"])
    return path.suffix != ".csv" or (content.endswith(b"\n") and content.count(b"\n") > expected["min_rows"])
