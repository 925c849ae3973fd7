"""Converts a composed Hydra config to validated objects."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from omegaconf import DictConfig, OmegaConf

from neuroevo.cli.hydra_adapter.application import CONFIG_DIRECTORY, RESERVED_OPTIONS
from neuroevo.config.base import TARGET, build_config
from neuroevo.config.errors import ConfigError
from neuroevo.games.base import TOP_LEVEL_FIELDS, Game, get_config_key

TASKS = ("simulate", "calibrate", "report", "show", "relevance", "sensitivity")


def resolve_config(config: DictConfig) -> dict[str, Any]:
    """Return `config` without Hydra's own settings, resolved. Raises ConfigError for an unknown task."""
    if "experiment" in config:  # the default package of an experiment file
        raise ConfigError(
            "experiment", ": its YAML file must have the header `# @package _global_` above the first key"
        )
    data = {str(key): _resolve_value(config[key]) for key in config if key != "hydra"}
    if data.get("task") not in TASKS:
        raise ConfigError("task", f"={data.get('task')}: must be one of {', '.join(TASKS)}")
    if data["task"] == "report":
        data.setdefault("source", None)
    for name in ("relevance", "sensitivity"):
        if data["task"] != name and (section := data.pop(name, None)):
            key = f"{name}.{next(iter(section))}" if isinstance(section, Mapping) else name
            raise ConfigError(key, f": has no effect without task={name}")
    return data


def _resolve_value(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True, throw_on_missing=True) if OmegaConf.is_config(value) else value


def pop_section(data: dict[str, Any], name: str) -> dict[str, Any]:
    """Remove the section `name` from `data` and return it, or an empty dict if it is absent."""
    value = data.pop(name, None)
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise ConfigError(name, f"={value}: must be a group of keys")
    return dict(value)


def pop_game(data: dict[str, Any]) -> Game:
    """Remove the game's sections from `data`, and return the game that they configure."""
    fields = pop_section(data, "game")
    for name in TOP_LEVEL_FIELDS:
        if section := pop_section(data, name):
            # A game's own YAML file may define these sections under `game`.
            nested_section = pop_section(fields, name)
            is_same_class = section.get(TARGET, nested_section.get(TARGET)) == nested_section.get(TARGET)
            fields[name] = nested_section | section if is_same_class else section
    try:
        return build_config(fields, Game)  # type: ignore[type-abstract]
    except ConfigError as error:
        raise ConfigError(get_config_key(error.key), error.problem) from None


def extend_import_path(hydra: DictConfig) -> None:
    """Append the working directory and the user's config directories in `hydra` to sys.path, for `_target_`."""
    directories = [hydra.runtime.cwd, *(str(directory) for directory in _list_user_config_directories(hydra))]
    sys.path += [directory for directory in directories if directory not in sys.path]


def reject_shadowed_options(hydra: DictConfig) -> None:
    """Raise ConfigError if an option chosen in `hydra` is both a user's file and a reserved built-in one.

    Hydra would silently load the built-in file.
    """
    for directory in _list_user_config_directories(hydra):
        for key, option in hydra.runtime.choices.items():
            group = key.partition("@")[0]
            user_path, is_reserved = directory / group / f"{option}.yaml", option in RESERVED_OPTIONS.get(group, ())
            if is_reserved and user_path.is_file() and not directory.samefile(CONFIG_DIRECTORY):
                raise ConfigError(key, f"={option}: {user_path} has the name of a built-in option. Rename it")


def reject_unused_directory(hydra: DictConfig, used_key: str, unused_key: str) -> None:
    """Raise ConfigError if the overrides in `hydra` set the directory key `unused_key` but not `used_key`.

    Hydra would ignore the override, and the command would restart in a new directory instead of resuming.
    """
    overrides: Any = OmegaConf.to_container(hydra.overrides.hydra)  # unresolved: one may name the job's number
    override_keys = {override.partition("=")[0].lstrip("+") for override in overrides}
    if unused_key in override_keys and used_key not in override_keys:
        mode = "a sweep" if "sweep" in used_key else "a single run"
        raise ConfigError(unused_key, f": this command is {mode}, whose directory is named by {used_key}")


def _list_user_config_directories(hydra: DictConfig) -> list[Path]:
    sources = hydra.runtime.config_sources
    return [Path(source.path) for source in sources if source.schema == "file" and source.provider != "main"]
