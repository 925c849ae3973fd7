"""The information that a stored run takes from the command that started it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from neuroevo.storage.migrations import FORMAT
from neuroevo.storage.sources import Sources


@dataclass(frozen=True)
class RunContext:
    """The inputs of a run's identity besides its config."""

    defaults: Mapping[str, Any] = field(default_factory=dict)
    """The default of each dotted config key, for keys that a stored config lacks."""
    hash_sources: Callable[[], Sources] = dict
    """Returns the current digests of the user's modules, input files and objects."""
    accept_changes: bool = False
    """Continue although the sources differ from the stored ones."""
    created_format: int = FORMAT
    """The format under which the run, or else its sweep, was started."""
    app_digests: Mapping[str, str] | None = None
    """Under the CRE sweeper, a digest of each value of the app's config."""
    text_keys: Collection[str] = ()
    """The keys whose type differs between the jobs of a sweep, which TensorBoard therefore gets as text."""
