"""The order and text of a graph's node labels, independent of insertion order and of the process."""

import re
from numbers import Real
from typing import Any

from neuroevo.config.base import serialize_value

_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def compute_sort_key(label: object) -> tuple[int, Any, str]:
    """Return a key that sorts any `label`s: numbers and numeric text by value, then other text, then tuples."""
    if isinstance(label, Real):
        return 0, label, ""
    if isinstance(label, str) and _NUMBER.fullmatch(label):
        return 0, float(label) if "." in label else int(label), label
    if isinstance(label, tuple):
        return 2, [compute_sort_key(item) for item in label], ""
    return 1, format_label(label), type(label).__name__


def format_label(label: object) -> str:
    """Return `label` as text that holds no memory address and does not depend on the hash seed."""
    if isinstance(label, frozenset):
        return "{" + ", ".join(map(format_label, sorted(label, key=compute_sort_key))) + "}"
    return str(label if isinstance(label, tuple) else serialize_value(label))
