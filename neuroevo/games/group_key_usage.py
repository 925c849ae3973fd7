"""Attribution of inactive predictor and evolution keys to the config that sets them: a group or the game."""

from collections.abc import Iterator, Mapping
from typing import Any

from neuroevo.config.base import TARGET, Config, InactiveKey, import_config_class
from neuroevo.config.keys import is_subkey
from neuroevo.games.groups import Group


def attribute_inactive_keys(
    game: Config, groups: Mapping[str, Group], section: str, by_group: Mapping[str, list[InactiveKey]]
) -> Iterator[InactiveKey]:
    """Yield the inactive keys of `section` ("predictor" or "evolution") of `game` and of each of its `groups`.

    `by_group` holds the inactive keys of each group's effective config. A key of the game is inactive if it is
    inactive in every group that inherits it.
    """
    config: Config = getattr(game, section)
    overrides = {name: getattr(groups.get(name) or Group(), section) for name in by_group}
    inherited = {name: _get_inherited_fields(override, config) for name, override in overrides.items()}
    if all(isinstance(override, Config) or TARGET in override for override in overrides.values()):
        yield InactiveKey(section, game, f"every group sets its own {section}", is_error=True)
    for field in type(config).model_fields:
        key, inheriting = f"{section}.{field}", [name for name in by_group if field in inherited[name]]
        if not inheriting:
            yield from game.declare_inactive([key], "every group sets its own", is_error=True)
            continue
        for entry in by_group[inheriting[0]]:
            matches = [[other for other in by_group[name] if other.key == entry.key] for name in inheriting]
            if is_subkey(entry.key, key) and all(matches):
                yield entry._replace(is_error=all(any(other.is_error for other in match) for match in matches))
    for name, entries in by_group.items():
        for entry in entries:
            if is_subkey(entry.key, section) and entry.key.split(".")[1] not in inherited[name]:
                yield entry.add_prefix(f"groups.{name}")


def _get_inherited_fields(override: Config | Mapping[str, Any], config: Config) -> set[str]:
    """Return the fields of the game's `config` that a group with this `override` inherits, wholly or in part."""
    if isinstance(override, Config):
        return set()
    if TARGET in override and import_config_class(override[TARGET], Config) is not type(config):
        return set()
    return {name for name, value in config if name not in override or _is_partial_change(override[name], value)}


def _is_partial_change(change: object, value: object) -> bool:
    return isinstance(change, Mapping) and isinstance(value, Config) and bool(value.model_fields_set - change.keys())
