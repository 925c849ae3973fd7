"""Checks that a command may continue the run in an output directory, and merges that run's history."""

from pathlib import Path
from typing import Any, NoReturn

from neuroevo.config.errors import NeuroevoError
from neuroevo.core.result import get_versions
from neuroevo.storage.context import RunContext
from neuroevo.storage.directory import (
    CHECKPOINT_FILE,
    ERROR_FILE,
    MANIFEST_FILE,
    SUMMARY_FILE,
    Manifest,
    find_manifest,
    read_manifest,
)
from neuroevo.storage.files import read_json
from neuroevo.storage.identity import (
    ConfigData,
    JobEntry,
    compute_identity,
    diff_configs,
    diff_sources,
    get_size,
    list_size_keys,
    match_jobs,
)
from neuroevo.storage.sources import Sources, rehash_files

_OUTPUT_FILES = (SUMMARY_FILE, CHECKPOINT_FILE, "steps.csv", "evaluations.csv", "sweep.csv", "report.html")


def check_size(directory: Path, config: ConfigData) -> None:
    """Raise NeuroevoError if `config` asks for fewer steps, replicates or iterations than `directory` holds.

    The size of the finished results counts, so a mistaken extension can be withdrawn.
    """
    if (directory / SUMMARY_FILE).is_file():
        stored = read_json(directory / SUMMARY_FILE)
    elif config.get("task") == "simulate" and _has_saved_work(directory):  # a shorter calibration keeps its history
        stored = read_manifest(directory)
    else:
        return
    stored_size = get_size(stored["config"])
    for key, value in get_size(config).items():
        if value < stored_size.get(key, value):
            _raise_conflict(directory, f"larger {stored['kind']}: {key} (was {stored_size[key]}, now {value})")


def check_manifest(directory: Path, manifest: Manifest, context: RunContext) -> Manifest | None:
    """Raise NeuroevoError unless `manifest` may run in `directory`. Return the stored manifest that it continues.

    `context` has the defaults of keys that the stored config lacks, and whether changed sources are accepted.
    """
    if (stored := find_manifest(directory)) is None:
        if existing := [name for name in _OUTPUT_FILES if (directory / name).exists()]:
            _raise_conflict(directory, f"{existing[0]} that is not from a run")
        return None
    if stored["kind"] != manifest["kind"]:
        _raise_conflict(directory, f"{stored['kind']}, not a {manifest['kind']}")
    job_directories = [directory / job["folder"] for job in stored.get("jobs", [])]
    if job_directories and all(map(_is_rejected_job, job_directories)):
        return None  # a sweep with a typo may be corrected in place
    _check_config(directory, stored, manifest, context.defaults)
    if not any(map(_has_saved_work, job_directories or [directory])):
        return stored | {"identity": None, "sources": {}}  # no results exist that changed code could be mixed with
    if stored["sources"] is not None:
        stored["sources"] = _collect_input_files(job_directories) | stored["sources"]
    if not context.accept_changes and (changes := diff_sources(stored["sources"] or {}, manifest["sources"])):
        key = "hydra.sweeper.accept_changes" if "app_digests" in manifest else "accept_changes"
        advice = f", or add {key}=true if the change affects no result"
        _raise_conflict(directory, f"{stored['kind']} from before a change of {', '.join(changes)}", advice)
    return stored


def merge_history(stored: Manifest | None, manifest: Manifest) -> Manifest:
    """Return the keys of `manifest` that accumulate over a run's invocations, given the `stored` manifest if any."""
    identity, versions = compute_identity(_list_configs(manifest), manifest["sources"]), get_versions()
    if stored is None:
        return {"identity": identity, "versions": [versions], "notes": []}
    notes, history = list(stored["notes"]), list(stored["versions"])
    if changes := diff_sources(stored["sources"] or {}, manifest["sources"]):
        notes.append(f"Continued with accept_changes after a change of {', '.join(changes)}.")
    if stored["sources"] is None and manifest["sources"]:
        labels = ", ".join(manifest["sources"])
        notes.append(f"The run predates source digests, so a change of {labels} is not ruled out.")
    if history[-1] != versions:
        updates = [f"{name} {old} to {new}" for name, old in history[-1].items() if old != (new := versions.get(name))]
        description = ", ".join(updates) or "not recorded"
        notes.append(f"Continued under other versions ({description}), whose numbers may differ.")
        history.append(versions)
    sources = manifest["sources"]
    if stored["identity"]:  # a file that has appeared since the launch is an output, unless the run is seen reading it
        code = {label: digest for label, digest in sources.items() if not label.startswith("file ")}
        sources = stored["sources"] | rehash_files(changes) | code
    return {
        "created_format": stored["created_format"],
        "identity": stored["identity"] or identity,
        "sources": sources,
        "versions": history,
        "notes": notes,
    }


def _list_configs(manifest: Manifest) -> list[dict[str, Any]]:
    return [job["config"] for job in manifest["jobs"]] if manifest["kind"] == "sweep" else [manifest["config"]]


def _check_config(directory: Path, stored: Manifest, manifest: Manifest, defaults: ConfigData) -> None:
    is_sweep = stored["kind"] == "sweep"
    if is_sweep and (indices := match_jobs(stored["jobs"], manifest["jobs"], defaults)) is not None:
        for job, index in zip(stored["jobs"], indices, strict=True):
            _check_job_size(directory, job, manifest["jobs"][index]["config"])
        return
    differences = diff_configs(_list_configs(stored), _list_configs(manifest), defaults)
    if is_sweep:
        changes = "; ".join(differences or ["the swept values"])
        _raise_conflict(
            directory, f"sweep with another config: {changes}", ", or keep every stored job and only add others"
        )
    if stored.get("device") != manifest.get("device"):
        differences.append(f"the device (was {stored['device']}, now {manifest['device']})")
    app_changes = stored.get("app_digests", {}).items() ^ manifest.get("app_digests", {}).items()
    if differences := differences + sorted({key for key, _ in app_changes}):
        _raise_conflict(directory, f"{stored['kind']} with another config: {'; '.join(differences)}")
    check_size(directory, manifest["config"])


def _check_job_size(directory: Path, stored: JobEntry, config: ConfigData) -> None:
    """A sweep's config is unresolved, so a size that was a number cannot be compared with the game's default."""
    for key in list_size_keys(config) if config["task"] == "simulate" else ():
        if key not in get_size(config) and (old := stored["config"].get(key)) != (new := config.get(key)):
            _raise_conflict(directory, f"sweep with another config: {key} (was {old}, now {new})", ", or set a number")
    check_size(directory / stored["folder"], config)


def _collect_input_files(job_directories: list[Path]) -> Sources:
    """Return the stored digests of the files that a sweep's jobs have read, which only their manifests list."""
    job_sources = [(find_manifest(directory) or {}).get("sources") or {} for directory in job_directories]
    return {label: sources[label] for sources in reversed(job_sources) for label in rehash_files(sources)}


def _is_rejected_job(directory: Path) -> bool:
    return (directory / ERROR_FILE).exists() and not (directory / MANIFEST_FILE).exists()


def _has_saved_work(directory: Path) -> bool:
    return (directory / CHECKPOINT_FILE).exists() or (directory / SUMMARY_FILE).exists()


def _raise_conflict(directory: Path, content: str, advice: str = "") -> NoReturn:
    raise NeuroevoError(f"{directory} holds a {content}. Choose another directory{advice}.")
