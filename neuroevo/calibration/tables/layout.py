"""Recognition of the tables that Optuna, scikit-learn and neuroevo write, and lookup of columns by name."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

import pandas as pd

from neuroevo.calibration.space import Space
from neuroevo.calibration.tables.options import Direction
from neuroevo.config.errors import ConfigError, NeuroevoError


@dataclass
class TrialTable:
    """A table with one row per evaluation, and what its source tells about it."""

    frame: pd.DataFrame
    candidates: list[str] | None = None
    """The parameter columns, if the source declares them."""
    prefix: str = ""
    """The prefix of parameter columns, which the results omit."""
    default_target: str | None = None
    target_aliases: list[str] = field(default_factory=list)
    """Columns with the same values as `default_target`."""
    direction: Direction | None = None
    """The direction of `default_target`."""
    space: Space = field(default_factory=dict)
    status_column: str | None = None
    block_columns: list[str] = field(default_factory=list)
    """Among rows that agree in these columns, the parameters were drawn independently."""
    shares_draws: bool = False
    """Whether different settings were evaluated with common random numbers."""

    def find_column(self, name: str, key: str) -> str:
        """Return the column that `name` means, with or without `prefix`. `key` is the option for error messages."""
        columns = list(self.frame.columns)
        for spelling in (name, self.prefix + name):
            if spelling in columns:
                return spelling
        spellings = {normalize_name(name), normalize_name(self.prefix + name)}
        matches = [column for column in columns if normalize_name(column) in spellings]
        if len(matches) == 1:
            return matches[0]
        if matches:
            raise ConfigError(key, f"={name}: ambiguous, because it matches the columns {format_names(matches)}")
        suggestion = "".join(f" Did you mean {match}?" for match in difflib.get_close_matches(name, columns, n=1))
        raise ConfigError(key, f"={name}: no such column.{suggestion} The columns are {format_names(columns)}.")


def detect_layout(frame: pd.DataFrame) -> TrialTable:
    """Return `frame` with text column names, and with the roles of its columns if its producer is recognized."""
    names = ["_".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name) for name in frame.columns]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise NeuroevoError(f"The table has the column {duplicates[0]!r} twice. Rename one.")
    frame = frame.set_axis(names, axis="columns")
    by_key = {name.lower(): name for name in names}
    keys = [name.lower() for name in names]

    def select_prefixed(prefix: str) -> list[str]:
        return [name for name in names if normalize_name(name).startswith(prefix)]

    objectives = [name for name in names if re.fullmatch(r"values?(_.+)?", name, re.IGNORECASE)]
    if (parameters := select_prefixed("params_")) and (objectives or {"number", "state"} <= by_key.keys()):
        target = objectives[0] if len(objectives) == 1 else None
        return TrialTable(frame, parameters, parameters[0][:7], target, status_column=by_key.get("state"))
    if (parameters := select_prefixed("param_")) and select_prefixed("mean_test_"):
        return TrialTable(frame, parameters, parameters[0][:6], by_key.get("mean_test_score"))
    if {"job", "status", "folder"} <= by_key.keys() and keys.index("job") < keys.index("status"):
        swept = names[keys.index("job") + 1 : keys.index("status")]
        return TrialTable(frame, swept, status_column=by_key["status"], shares_draws=True)
    if names[:2] == ["search", "iteration"] and names[-2:] == ["performance", "failed"]:
        return TrialTable(frame, names[2:-2], default_target="performance", block_columns=names[:2])
    return TrialTable(frame)


def format_names(names: Iterable[object], limit: int = 20) -> str:
    """Return the first `limit` of `names`, separated by commas, and the count of the rest."""
    texts = list(map(str, names))
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit} more" if len(texts) > limit else "")


def normalize_name(name: str) -> str:
    """Return `name` in lower case, with underscores for spaces and hyphens."""
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())
