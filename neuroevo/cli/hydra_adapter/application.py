"""Runs the neuroevo command under Hydra, with a config loader that validates files and overrides."""

import io
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import hydra._internal.hydra as hydra_application
import yaml
from hydra._internal.utils import get_args_parser
from hydra.core.object_type import ObjectType
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, ValueType
from hydra.plugins.config_source import ConfigResult, ConfigSource
from hydra.types import RunMode, TaskFunction
from omegaconf import DictConfig, OmegaConf

from neuroevo.cli.hydra_adapter.snapshots import SnapshotConfigLoader, SnapshotRepository, SnapshotSource
from neuroevo.cli.yaml_files import find_ambiguous_numbers, parse_package_header, read_config_text
from neuroevo.config.errors import ConfigError, NeuroevoError

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
CONFIG_DIRECTORY = next(
    path for path in (_PACKAGE_DIRECTORY / "conf", _PACKAGE_DIRECTORY.parent / "conf") if path.is_dir()
)
"""The built-in configs: inside the package in a wheel, and beside it in a clone."""
CLASS_GROUPS = ("game", "predictor", "evolution")
"""The config groups whose options name a class."""
OPEN_GROUPS = (*CLASS_GROUPS, "calibration", "relevance", "sensitivity")
"""The config sections that accept any key, because their classes validate the keys."""
RESERVED_OPTIONS = {
    "game": ("economy", "elfarol", "minority"),
    "predictor": ("linear", "mlp", "module", "rules", "table"),
    "evolution": ("imitation", "imitation_by_rank", "plus", "self_adaptive", "static"),
    "experiment": (
        "araujo_lamb", "arthur", "brain_relevance", "brain_size", "fogel", "minority", "nannen_eiben", "readings",
        "window_rules",
    ),
    "task": ("calibrate", "report", "show", "simulate"),
    "hydra/launcher": ("cores", "slurm"),
}  # fmt: skip
"""The options of version 0.1, whose names a user's file cannot have. A user's file replaces any later option."""


class _CommandSource(SnapshotSource):
    """Also accepts comments above the package header, and ignores empty sections, which would erase an option."""

    def _read_config(self, file_name: str) -> ConfigResult:
        if self.scheme() == "file":
            path = Path(self.path, file_name)
            stream = io.StringIO(read_config_text(path))
            stream.name = str(path)  # for the parser's error messages
            config = OmegaConf.load(stream)
            if not isinstance(config, DictConfig):
                raise NeuroevoError(f"{path} must contain a mapping of keys to values, not a list.")
            self.ambiguous_numbers += find_ambiguous_numbers(yaml.compose(stream.getvalue(), yaml.SafeLoader), path)
            header = {"package": parse_package_header(stream.getvalue())}
            result = ConfigResult(self.provider, self.full_path(), config, header)
        else:
            result = super()._read_config(file_name)
        if isinstance(result.config, DictConfig) and result.header["package"] == "_global_":
            for key, value in result.config.items_ex(resolve=False):
                if value is None and key in (*OPEN_GROUPS, "hydra", "defaults"):
                    del result.config[key]
        return result


class _CommandRepository(SnapshotRepository):
    """Prefers a user's option to a built-in one that is not reserved, so that a new built-in breaks no user's file."""

    def _find_object_source(self, config_path: str, object_type: ObjectType | None) -> ConfigSource | None:
        source = super()._find_object_source(config_path, object_type)
        group, _, option = config_path.removesuffix(".yaml").rpartition("/")
        is_built_in = source is not None and source.provider == "main" and object_type == ObjectType.CONFIG
        if is_built_in and group and option not in RESERVED_OPTIONS.get(group, ()):
            user_sources = (other for other in self.sources if other.provider not in ("hydra", "main", "schema"))
            return next((other for other in user_sources if other.is_config(config_path)), source)
        return source


class _CommandConfigLoader(SnapshotConfigLoader):
    """The loader of the neuroevo command, under which no file silently replaces a choice of the command line."""

    _source_class = _CommandSource
    _repository_class = _CommandRepository

    def load_configuration(
        self,
        config_name: str | None,
        overrides: list[str],
        run_mode: RunMode,
        from_shell: bool = True,
        validate_sweep_overrides: bool = True,
    ) -> DictConfig:
        parsed = OverridesParser.create().parse_overrides(overrides)
        for override in parsed:
            self._check_override(override, run_mode)
        config = super().load_configuration(config_name, overrides, run_mode, from_shell, validate_sweep_overrides)
        values = {item.key_or_group: item.value() for item in parsed if not item.is_delete()}
        chosen_groups = [name for name in ("task", *CLASS_GROUPS) if isinstance(values.get(name), str)]
        if chosen_groups:
            _, repository = self._parse_overrides_and_create_caching_repo(config_name, overrides)
            defaults = self.compute_defaults_list(config_name, overrides, run_mode).defaults
            for name in chosen_groups:
                entries = [entry for entry in defaults if str(entry.config_path).startswith(f"{name}/")]
                _apply_group_choice(config, name, self._compose_config_from_defaults_list(entries, repository), values)
        for name in CLASS_GROUPS[1:]:
            target, nested_key = OmegaConf.select(config, f"{name}._target_"), f"game.{name}._target_"
            if target and isinstance(values.get(nested_key), str) and values[nested_key] != target:
                raise ConfigError(nested_key, f"={values[nested_key]}: conflicts with {name}._target_={target}")
        return config

    def _check_override(self, override: Override, run_mode: RunMode) -> None:
        line = override.input_line or ""
        if override.is_sweep_override():
            if run_mode == RunMode.RUN and override.value_type == ValueType.SIMPLE_CHOICE_SWEEP:
                raise ConfigError(
                    line, " has a comma. Write decimals with a point, or add -m to sweep over the values."
                )
            return
        value = override.value()
        is_option = isinstance(value, str | list | dict) or (override.is_delete() and value is None)
        if not is_option and self.repository.group_exists(override.key_or_group):
            raise ConfigError(line, ": config groups take an option's name; see neuroevo --help.")


def _apply_group_choice(config: DictConfig, name: str, option: DictConfig, values: Mapping[str, Any]) -> None:
    """Make the `option` that the command line chose for the group `name` prevail in `config`, or raise ConfigError."""
    if name == "task":
        config.task = option.get("task", config.task)
        return
    key = f"{name}._target_"
    expected, actual = OmegaConf.select(option, key), OmegaConf.select(config, key)
    if expected is not None and actual != expected and key not in values:
        raise ConfigError(
            name,
            f"={values[name]}: selects {expected}, but another config file sets {key} to {actual}. "
            f"In that file, choose the class with `override /{name}: OPTION` under `defaults`",
        )


def run_application(task_function: TaskFunction, arguments: Sequence[str]) -> None:
    """Run `task_function` under Hydra with the command line `arguments`, and let every error propagate."""
    for argument in get_args_parser().parse_known_args(arguments)[1]:
        if argument.startswith("--"):
            key, _, value = argument.lstrip("-").partition("=")
            raise ConfigError(argument, f": unknown flag. Set a key without dashes, as in {key}={value or 'VALUE'}")
    with (
        _replace_item(vars(sys), "argv", [sys.argv[0], *arguments]),
        _replace_item(os.environ, "HYDRA_FULL_ERROR", "1"),
        _replace_item(vars(hydra_application), "ConfigLoaderImpl", _CommandConfigLoader),
    ):
        hydra.main(str(CONFIG_DIRECTORY), "config", version_base="1.3")(task_function)()


@contextmanager
def _replace_item(mapping: Any, key: str, value: Any) -> Iterator[None]:
    previous = mapping.get(key)
    mapping[key] = value
    try:
        yield
    finally:
        if previous is None:
            del mapping[key]
        else:
            mapping[key] = previous
