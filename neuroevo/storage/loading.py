"""Loads the result of a single run, whatever its kind."""

from collections.abc import Callable
from pathlib import Path

from neuroevo.core.result import Result
from neuroevo.storage.calibration import load_calibration
from neuroevo.storage.comparison import load_comparison
from neuroevo.storage.directory import SUMMARY_FILE, is_finished, read_manifest
from neuroevo.storage.files import read_json
from neuroevo.storage.relevance import load_relevance
from neuroevo.storage.sensitivity import load_sensitivity
from neuroevo.storage.simulation import load_simulation

_LOADERS: dict[str, Callable[[Path], Result]] = {
    "simulation": load_simulation,
    "calibration": load_calibration,
    "relevance": load_relevance,
    "comparison": load_comparison,
    "sensitivity": load_sensitivity,
}


def load_run(directory: Path) -> Result:
    """Return the result in `directory`, with the config and versions that are stored there."""
    manifest = read_manifest(directory)
    result = _LOADERS[manifest["kind"]](directory)
    if not is_finished(directory):
        return result.attach_manifest(manifest | {"is_finished": False})
    summary = read_json(directory / SUMMARY_FILE)
    return result.attach_manifest(manifest | {"versions": summary["version_history"], "seconds": summary["seconds"]})
