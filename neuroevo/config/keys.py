"""Comparison of dotted config keys, and flattening of nested mappings to such keys."""

from collections.abc import Mapping
from typing import Any


def is_subkey(key: str, parent: str) -> bool:
    """Return whether the dotted `key` equals `parent` or is nested under it."""
    return key == parent or key.startswith(f"{parent}.")


def flatten_dict(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the nested mapping `config` as one dictionary with dotted keys, each starting with `prefix`."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten_dict(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {f"{prefix}{key}": value}
    return flat
