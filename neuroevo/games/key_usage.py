"""Detection of config keys that are set but cannot affect the results."""

import operator
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from neuroevo.config.base import Config, InactiveKey, serialize_value
from neuroevo.config.errors import ConfigError
from neuroevo.config.keys import is_subkey
from neuroevo.config.user_code import REFLECTION_NAMES, find_referenced_names
from neuroevo.games.base import Game, get_config_key
from neuroevo.games.learning import LearningGame


class UnusedKey(NamedTuple):
    """A key that is set but has no effect."""

    key: str
    """The key as the command line spells it."""
    message: str
    """A sentence that starts with `key` and gives the reason."""
    is_error: bool
    """True if the key can never act in this configuration; false if it only cannot act in this run."""


def find_inactive_keys(game: Game, steps: int) -> list[InactiveKey]:
    """Return the keys of `game` that cannot affect a run of `steps` steps, including those at their defaults.

    Keys are spelled as on the command line. A key that a user's subclass refers to in its own code is left out.
    """
    declared = sorted(game.find_inactive_keys(steps), key=lambda entry: not entry.is_error)
    user_names = find_referenced_names(_list_code_roots(game)) if declared else set()
    entries: dict[str, InactiveKey] = {}
    for entry in declared:
        # A schedule's own keys are inactive whoever reads the schedule.
        if not entry.owner.is_parameter_value:
            if user_names.intersection(entry.key.split(".")):
                continue
            if user_names & REFLECTION_NAMES:
                entry = entry._replace(is_error=False, reason=f"{entry.reason} (unless your own code reads it)")
        entries.setdefault(key := get_config_key(entry.key), entry._replace(key=key))
    return list(entries.values())


def find_unused_keys(game: Game, steps: int) -> list[UnusedKey]:
    """Return the keys of `game` that differ from their defaults but cannot affect a run of `steps` steps."""
    entries = find_inactive_keys(game, steps)
    return [_describe_key(entry) for entry in entries if not has_default_value(game, entry.key, entry.owner)]


def check_key_usage(games: Sequence[Game], steps: Sequence[int]) -> None:
    """Raise a ConfigError for a key that is set in one of `games` and can never act in any of them.

    `steps` holds the run length of each game.
    """
    errors_by_game = [
        {entry.key: entry for entry in find_inactive_keys(game, step_count) if entry.is_error}
        for game, step_count in zip(games, steps, strict=True)
    ]
    for key in errors_by_game[0] if games else ():
        if all(key in errors for errors in errors_by_game):
            for game, errors in zip(games, errors_by_game, strict=True):
                if not has_default_value(game, key, errors[key].owner):
                    raise ConfigError(key, _describe_key(errors[key]).message.removeprefix(key))


def intersect_unused_keys(key_lists: Iterable[Sequence[UnusedKey]]) -> list[UnusedKey]:
    """Return the keys that occur in all `key_lists`, as errors only if they are errors in all of them.

    The iterable is consumed only until the intersection is empty.
    """
    by_severity = operator.attrgetter("is_error")
    mappings = ({entry.key: entry for entry in sorted(key_list, key=by_severity)} for key_list in key_lists)
    common = next(mappings, {})
    while common and (current := next(mappings, None)) is not None:
        common = {key: min(entry, current[key], key=by_severity) for key, entry in common.items() if key in current}
    return list(common.values())


def has_default_value(game: Game, key: str, owner: Config) -> bool:
    """Return whether `key`, a field of `owner` in `game` as the command line spells it, is at its default.

    Both the default of the owner's class and that which an enclosing config's default gives it count.
    For a key that holds a config, only the class is compared.
    """
    field_name = key.rpartition(".")[2]
    value, defaults = getattr(owner, field_name), [_get_default(owner, field_name)]
    for parent_key, parent_owner, name in game.iter_fields():
        if is_subkey(key, parent := get_config_key(parent_key)) and not owner.is_parameter_value:
            default = _get_default(parent_owner, name)
            for child in key.removeprefix(parent).split(".")[1:]:
                default = getattr(default, child, ...)
            defaults.append(default)
    if isinstance(value, Config) and not value.is_parameter_value:
        return any(type(value) is type(default) for default in defaults)
    return any(serialize_value(value) == serialize_value(default) for default in defaults)


def _list_code_roots(game: Game) -> Iterator[object]:
    """Yield the classes of all configs in `game`, and the functions in the fields of users' classes."""
    configs: list[Config] = [game]
    if isinstance(game, LearningGame):
        configs += [config for spec in game.get_group_specs() for config in (spec.predictor, spec.evolution)]
    for config in configs:
        yield type(config)
        for _, owner, name in config.iter_fields():
            if isinstance(value := getattr(owner, name), Config):
                yield type(value)
            elif callable(value) and not type(owner).__module__.startswith("neuroevo."):
                yield value


def _get_default(owner: Config, name: str) -> Any:
    return type(owner).model_fields[name].get_default(call_default_factory=True)


def _describe_key(entry: InactiveKey) -> UnusedKey:
    value = getattr(entry.owner, entry.field_name)
    value = type(value).__name__ if isinstance(value, Config) else value
    text = value if isinstance(value, str) else reprlib.repr(serialize_value(value))
    is_schedule_steps = entry.owner.is_parameter_value and entry.field_name == "steps"
    effect = "is not used in full" if is_schedule_steps else "has no effect"
    return UnusedKey(entry.key, f"{entry.key}={text} {effect}: {entry.reason}.", entry.is_error)
