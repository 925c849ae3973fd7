"""Upgrades of stored files to the current format. They apply on reading; the file on disk is not modified.

To change a stored structure, raise `FORMAT` and add one function per file type to `_MIGRATIONS`. A new config key needs
no migration if its default gives the previous results. A changed default goes into `find_original_defaults`.
"""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from neuroevo.config.base import TARGET
from neuroevo.config.errors import NeuroevoError
from neuroevo.config.keys import flatten_dict

FORMAT = 2
Document = dict[str, Any]


def migrate_document(document: object, path: Path) -> Document:
    """Return the content `document` of the file at `path` in the current format, or raise NeuroevoError."""
    stored_format = document.get("format") if isinstance(document, dict) else None
    if not isinstance(document, dict) or stored_format not in range(1, FORMAT + 1):
        raise NeuroevoError(f"{path} has format {stored_format}; this version of neuroevo reads 1 to {FORMAT}.")
    for source_format in range(int(document["format"]), FORMAT):
        if migrate := _MIGRATIONS[source_format].get(path.name):
            try:
                document = migrate(document, path.parent)
            except KeyError as error:
                raise NeuroevoError(f"{path} is damaged: the key {error} is missing.") from error
    return document | {"format": FORMAT}


def find_original_defaults(config: Mapping[str, Any], created_format: int) -> dict[str, Any]:
    """Return the dotted keys and values that give the full `config` the defaults that `created_format` had."""
    defaults: dict[str, Any] = {}
    if created_format > 1:
        return defaults
    for prefix, section in _walk_sections(config):
        target = section.get(TARGET)
        is_group_evolution = prefix.startswith("game.groups.") and target != config.get("evolution", {}).get(TARGET)
        has_bound = {"sigma", "bound", "generations"} <= section.keys() or (
            is_group_evolution and target in ("neuroevo.PlusSelection", "neuroevo.SelfAdaptive")
        )
        if has_bound and section.get("bound") is None:
            defaults[f"{prefix}bound"] = 1.0
        if (has_bound or {"connectivity", "noise"} <= section.keys()) and section.get("noise") != "fresh":
            defaults[f"{prefix}table_bits"] = 18
        if target == "neuroevo.Graph":
            defaults |= {f"{prefix}node_order": "insertion", f"{prefix}weight": None}
    return defaults


def hash_config_values(config: Mapping[str, Any]) -> dict[str, str]:
    """Return a digest for each dotted key of `config`, so that a change is detected without storing a secret."""
    values = flatten_dict(config)
    return {key: hashlib.sha256(json.dumps([key, values[key]]).encode()).hexdigest()[:16] for key in values}


def _walk_sections(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, dict[str, Any]]]:
    for key, value in config.items():
        if isinstance(value, dict) and key != "calibration":
            yield f"{prefix}{key}.", value
            yield from _walk_sections(value, f"{prefix}{key}.")


def _migrate_config_1(config: Document) -> Document:
    config = {key: value for key, value in config.items() if key != "app"}
    sections = dict(_walk_sections(config))
    for key, value in find_original_defaults(config, 1).items():
        prefix, _, name = key.rpartition(".")
        sections[f"{prefix}."][name] = value
    return config


def _migrate_manifest_1(manifest: Document, directory: Path) -> Document:
    """Format 1 has no identity and no versions, and stores the whole config of an app under the CRE sweeper."""
    manifest |= {"created_format": 1, "identity": None, "sources": None, "notes": []}
    manifest["versions"] = [{"neuroevo": "0.1.0"}]
    if manifest["kind"] != "sweep":
        if "app" in manifest["config"]:
            manifest["app_digests"] = hash_config_values({"app": manifest["config"]["app"]})
        manifest["config"] = _migrate_config_1(manifest["config"])
    return manifest


def _migrate_summary_1(summary: Document, directory: Path) -> Document:
    """Format 1 has no checksums, so each table gets the number of rows that the config implies."""
    config = summary["config"]
    if summary["kind"] == "simulation":
        steps, agents_path = config["replicates"] * config["steps"], directory / "agents.csv"
        has_agent_metrics = not agents_path.exists() or agents_path.read_bytes() != b"replicate,agent\n"
        agents = config["game"]["agents"] * has_agent_metrics
        row_counts = {"steps.csv": steps, "agents.csv": config["replicates"] * agents}
        row_counts |= {"panel.csv": steps * agents} if config["panel"] and agents else {}
        row_counts |= {"predictors.pt": 0} if config["save_predictors"] else {}
    else:
        searches, method = config["calibration"]["searches"], config["calibration"]["method"]
        iterations, parameters = searches * (summary["last_iteration"] + 1), len(summary["space"])
        row_counts = {
            "evaluations.csv": searches * (method["pool"] + summary["last_iteration"] * method["replaced"]),
            "iterations.csv": iterations,
            "curves.csv": iterations * parameters,
            "effects.csv": parameters,
        }
    files = {name: {"min_rows": count} for name, count in row_counts.items()}
    return summary | {"config": _migrate_config_1(config), "files": files, "version_history": [summary["versions"]]}


def _migrate_checkpoint_1(checkpoint: Document, directory: Path) -> Document:
    """Format 1 has no identity, and is saved only at the end of a block of steps."""
    for chunk in checkpoint["job"].get("chunks", []):
        chunk["open_block"] = {}
    return checkpoint | {"identity": None}


_MIGRATIONS: dict[int, dict[str, Callable[[Document, Path], Document]]] = {
    1: {"run.json": _migrate_manifest_1, "summary.json": _migrate_summary_1, "checkpoint.pt": _migrate_checkpoint_1}
}
"""By source format and file name, the upgrade to the next format."""
