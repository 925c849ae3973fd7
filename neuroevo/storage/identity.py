"""The identity of a run: digests and differences of its config and sources."""

import hashlib
import json
import re
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Any

from neuroevo.config.keys import flatten_dict
from neuroevo.storage.sources import Sources, rehash_files

ConfigData = Mapping[str, Any]
JobEntry = dict[str, Any]
"""A job in a sweep's manifest: its `folder`, `swept` values and `config`, and the `overrides` of a command."""
_IGNORED_KEYS = ("workers", "checkpoint_every", "accept_changes", "keep_state")  # they change no result
_ORDERED_SECTIONS = ("game.groups.", "calibration.space.", "sensitivity.space.")  # stored by position


def list_size_keys(config: ConfigData) -> tuple[str, ...]:
    """Return the dotted keys in which the run of `config` may grow. `check_size` checks them."""
    return ("steps", "replicates") if config.get("task") == "simulate" else ("calibration.iterations",)


def get_size(config: ConfigData) -> dict[str, float]:
    """Return the values of the `list_size_keys` that `config` sets to a number."""
    values = {key: flatten_dict(config).get(key) for key in list_size_keys(config)}
    return {key: value for key, value in values.items() if isinstance(value, int | float)}


def has_job_size(config: ConfigData, job: JobEntry) -> bool:
    """Return whether the full `config` of a run has the size that `job`, its entry in a sweep, asks for."""
    return get_size(job["config"]).items() <= get_size(config).items()


def compute_identity(configs: Sequence[ConfigData], sources: Sources) -> str:
    """Return the digest of the jobs' `configs` and `sources` that ties a checkpoint to its run."""
    values = [[item for item in flatten_dict(config).items() if item[0] not in _IGNORED_KEYS] for config in configs]
    return hashlib.sha256(json.dumps([values, sorted(sources.items())], default=str).encode()).hexdigest()


def diff_configs(stored: Sequence[ConfigData], current: Sequence[ConfigData], defaults: ConfigData) -> list[str]:
    """Describe each key that forbids continuing the `stored` jobs as the `current` ones.

    A dotted key that `stored` lacks was added by a later version, and counts as having its value in `defaults`.
    """
    before, after = [flatten_dict(config) for config in stored], [flatten_dict(config) for config in current]
    differences, ignored_keys = [], (*_IGNORED_KEYS, *list_size_keys(current[0]))
    for key in dict.fromkeys(key for config in (*before, *after) for key in config):
        old = [config.get(key, defaults.get(key, "unset")) for config in before]
        new = [config.get(key, defaults.get(key, "unset")) for config in after]
        is_equal = old == new if len(old) == len(new) else _join_distinct(old) == _join_distinct(new)
        if not (is_equal or key in ignored_keys):
            differences.append(f"{key} (was {_join_distinct(old)}, now {_join_distinct(new)})")
    for section in _ORDERED_SECTIONS:
        old_order, new_order = _list_section_names(before[0], section), _list_section_names(after[0], section)
        if not differences and old_order != new_order:
            differences.append(f"the order of {section.rstrip('.')} (was {old_order}, now {new_order})")
    if not differences and len(stored) != len(current):
        differences.append(f"the number of jobs (was {len(stored)}, now {len(current)})")
    return differences


def match_jobs(stored: Sequence[JobEntry], current: Sequence[JobEntry], defaults: ConfigData) -> list[int] | None:
    """Return each `stored` job's index in `current`, or None if one is missing. Absent keys have `defaults`."""
    swept_keys = {key for job in (*stored[:1], *current[:1]) for key in job["swept"]}

    def describe_job(job: JobEntry) -> str:
        config, ignored_keys = (
            flatten_dict(job["config"]),
            {*_IGNORED_KEYS, *list_size_keys(job["config"])} - swept_keys,
        )
        values = {key: value for key, value in config.items() if key not in defaults or value != defaults[key]}
        items = sorted((key, _normalize_number(value)) for key, value in values.items() if key not in ignored_keys)
        return json.dumps([items, [_list_section_names(config, section) for section in _ORDERED_SECTIONS]])

    indices: defaultdict[str, deque[int]] = defaultdict(deque)
    for index, job in enumerate(current if stored else ()):
        indices[describe_job(job)].append(index)
    try:
        return [indices[describe_job(job)].popleft() for job in stored]
    except IndexError:
        return None


def diff_sources(stored: Sources, current: Sources) -> list[str]:
    """Return the labels of `stored` whose digest differs in `current`, or on disk for a file."""
    current = current | rehash_files(stored)
    return [label for label, digest in stored.items() if current.get(label, digest) != digest]


def _normalize_number(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_normalize_number, value))
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _list_section_names(flat_config: ConfigData, section: str) -> str:
    """Return the names of the groups or of the searched keys, in order."""
    keys = [key.removeprefix(section) for key in flat_config if key.startswith(section)]
    suffix = r"\.(low|high|log|integer|step|choices)$" if "space" in section else r"\..*"
    return " ".join(dict.fromkeys(re.sub(suffix, "", key) for key in keys))


def _join_distinct(values: list[Any]) -> str:
    return ",".join(dict.fromkeys(map(str, values)))
