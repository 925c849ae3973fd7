"""Immutable, validated config classes, and their conversion to and from nested dictionaries.

Each default and bound is declared once, on a field, and applies to both the command line and Python.
"""

import difflib
import math
import pkgutil
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from neuroevo.config.errors import ConfigError, prefix_error_key
from neuroevo.config.keys import is_subkey
from neuroevo.config.subclass_checks import check_subclass

TARGET = "_target_"


class InactiveKey(NamedTuple):
    """A key that cannot affect the results, given the other values of a config."""

    key: str
    """The dotted path from the config that reports it."""
    owner: "Config"
    """The config that has the field."""
    reason: str
    is_error: bool
    """True if the config's structure rules the key out; false if only a number, such as a rate or `steps`, does."""

    @property
    def field_name(self) -> str:
        """The name of the field in `owner`."""
        return self.key.rpartition(".")[2]

    @property
    def is_section(self) -> bool:
        """Whether the key holds a group of keys. Then only the choice of its class is inactive."""
        value = getattr(self.owner, self.field_name)
        return isinstance(value, Config) and not value.is_parameter_value

    def add_prefix(self, prefix: str) -> "InactiveKey":
        """Return a copy whose key is nested under `prefix`."""
        return self._replace(key=f"{prefix}.{self.key}")


class Config(BaseModel):
    """The base class of games, predictors, evolutions and options. An invalid field value raises a ConfigError.

    A field whose default is a Config also accepts a mapping: changes to that default, or a `_target_` that names
    another class.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    search: ClassVar[Mapping[str, Any]] = {}
    """The fields that a calibration searches by default, with their ranges, as in `{"memory": (2, 24)}`."""
    is_parameter_value: ClassVar[bool] = False
    """Whether an instance is the value of one numeric parameter, as a schedule is, rather than a group of keys."""

    def __init__(self, /, **values: Any) -> None:
        fields = type(self).model_fields
        for name, value in values.items():
            if name not in fields:
                raise ConfigError(name, f"={_format_value(value)}: {_describe_unknown_key(name, type(self))}")
            if isinstance(value, Mapping) and isinstance(default := fields[name].default, Config):
                with prefix_error_key(name):
                    values[name] = default.merge_changes(value)
        try:
            super().__init__(**values)
        except ValidationError as error:
            # Of the alternatives of a union, the one with the longest error location is the most specific.
            raise _convert_validation_error(max(error.errors(), key=lambda details: len(details["loc"]))) from None

    def merge_changes(self, changes: Mapping[str, Any]) -> "Config":
        """Return a copy with the nested `changes`, or a new config if their `_target_` names another class."""
        changes = {str(name): value for name, value in changes.items()}
        config_class = import_config_class(changes.pop(TARGET), Config) if TARGET in changes else type(self)
        if config_class is not type(self):
            return config_class(**changes)
        values = {name: getattr(self, name) for name in self.model_fields_set}
        for name, value in changes.items():
            with prefix_error_key(name):
                values[name] = _merge_values(values.get(name), value)
        return config_class(**values)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """Return a validated copy with `changes` under dotted keys, such as `{"predictor.hidden": 10}`."""
        copy = self.merge_changes(unflatten_dict(changes))
        if not isinstance(copy, type(self)):
            raise ConfigError(TARGET, f": must stay a {type(self).__name__}")
        return copy

    def get_search_space(self) -> Mapping[str, Any]:
        """Return the default calibration range of each searched field: `search`, unless overridden."""
        return self.search

    def find_inactive_keys(self, steps: int) -> Iterator[InactiveKey]:
        """Yield the keys at any depth that cannot affect a run of `steps` steps, including those at their defaults."""
        for name, value in self:
            if isinstance(value, Config):
                yield from (entry.add_prefix(name) for entry in value.find_inactive_keys(steps))

    def declare_inactive(self, keys: Sequence[str], reason: str, *, is_error: bool = False) -> Iterator[InactiveKey]:
        """Yield an InactiveKey with `reason` and `is_error` for each of the dotted `keys` and each key under them."""
        for key, owner, _ in self.iter_fields():
            if (owner is self or not owner.is_parameter_value) and any(is_subkey(key, parent) for parent in keys):
                yield InactiveKey(key, owner, reason, is_error)

    def get_seed_fields(self) -> dict[str, Any]:
        """Return the field values that a calibration's seed hashes. Overrides keep seeds stable across versions."""
        return dict(self)

    def to_dict(self) -> dict[str, Any]:
        """Return every field as JSON-compatible data."""
        return {name: serialize_value(value) for name, value in self}

    def iter_fields(self, prefix: str = "") -> Iterator[tuple[str, "Config", str]]:
        """Yield (`prefix` + dotted key, owning config, field name) for every field at any depth, children first."""
        for name, value in self:
            if isinstance(value, Config):
                yield from value.iter_fields(f"{prefix}{name}.")
            yield f"{prefix}{name}", self, name


class PolymorphicConfig(Config):
    """A config with interchangeable subclasses, such as a predictor. Its dictionary form names its class."""

    def __new__(cls, /, *args: Any, **values: Any) -> Self:
        check_subclass(cls)
        return super().__new__(cls)

    def to_dict(self) -> dict[str, Any]:
        """Return the class's import path under `_target_`, and every field as JSON-compatible data."""
        return {TARGET: get_import_path(type(self)), **super().to_dict()}


def import_object(path: object) -> Any:
    """Return the object at the dotted import `path`, or raise a ValueError."""
    try:
        return pkgutil.resolve_name(str(path))
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot be imported ({error})") from error


def get_import_path(target: Any) -> str:
    """Return the import path of `target`. Built-in classes get their public name, which does not name their module."""
    if is_builtin(target):
        return f"neuroevo.{target.__qualname__}"
    return f"{target.__module__}.{getattr(target, '__qualname__', type(target).__qualname__)}"


def import_config_class[C: Config](path: object, base: type[C]) -> type[C]:
    """Return the class at the import `path`. Raise a ConfigError unless it is a subclass of `base`."""
    try:
        config_class = import_object(path)
    except ValueError as error:
        raise ConfigError(TARGET, f"={path}: {error}") from error
    if not (isinstance(config_class, type) and issubclass(config_class, base)):
        raise ConfigError(TARGET, f"={path}: must be a subclass of neuroevo.{base.__name__}")
    return config_class


def build_config[C: Config](config: Mapping[str, Any], base: type[C]) -> C:
    """Return an instance of the subclass of `base` that `config["_target_"]` names, with the other keys as fields."""
    values = {str(name): value for name, value in config.items()}
    if TARGET not in values:
        raise ConfigError(TARGET, f" is missing: it must name a subclass of neuroevo.{base.__name__}")
    return import_config_class(values.pop(TARGET), base)(**values)


def serialize_value(value: Any) -> Any:
    """Return `value` as JSON-compatible data. Classes and functions become import paths, other objects text."""
    if isinstance(value, Config):
        return value.to_dict()
    if isinstance(value, Mapping):
        return {str(key): serialize_value(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [serialize_value(item) for item in value]
    if value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
        return value
    # Memory addresses are removed because they differ between processes.
    return get_import_path(value) if hasattr(value, "__qualname__") else re.sub(r" at 0x\w+", "", str(value))


def unflatten_dict(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Return the mapping `flat`, whose keys are dotted, as nested dictionaries. The inverse of `flatten_dict`."""
    tree: dict[str, Any] = {}
    children: dict[str, dict[str, Any]] = {}
    for key, value in flat.items():
        name, dot, rest = key.partition(".")
        tree[name] = tree.get(name) if dot else value
        if dot:
            children.setdefault(name, {})[rest] = value
    for name, changes in children.items():
        # A key may be given both as a whole and by its nested keys. The nested keys apply last.
        with prefix_error_key(name):
            if not isinstance(tree[name], Config | Mapping | None):
                raise ConfigError("", f"={_format_value(tree[name])}: has no key {next(iter(changes))}")
            tree[name] = _merge_values(tree[name], unflatten_dict(changes))
    return tree


def is_builtin(target: object) -> bool:
    """Return whether neuroevo defines the class or function `target`."""
    return target.__module__.startswith("neuroevo.")


def _merge_values(old: Any, new: Any) -> Any:
    if isinstance(new, Mapping) and isinstance(old, Config):
        return old.merge_changes(new)
    if isinstance(new, Mapping) and isinstance(old, Mapping):
        return {**old, **{key: _merge_values(old.get(key), value) for key, value in new.items()}}
    return new


def _describe_unknown_key(name: str, config_class: type[Config]) -> str:
    field_names = list(config_class.model_fields)
    matches = difflib.get_close_matches(name, field_names, n=1)
    suggestion = f" Did you mean {matches[0]}?" if matches else ""
    return f"unknown key.{suggestion} The keys of {config_class.__name__} are {', '.join(field_names)}."


def _format_value(value: object) -> str:
    return type(value).__name__ if isinstance(value, Config) else reprlib.repr(value)


def _convert_validation_error(error: ErrorDetails) -> ConfigError:
    key = ".".join(str(component) for component in error["loc"] if isinstance(component, str) and "[" not in component)
    cause = error.get("ctx", {}).get("error")
    if isinstance(cause, ConfigError):
        return cause.add_prefix(key)
    if error["type"] == "missing":
        return ConfigError(key, " is missing")
    constraint = str(cause) if cause else error["msg"].replace("Input should", "must")
    if isinstance(error["input"], str) and re.fullmatch(r"-?\d+,\d+", error["input"]):
        constraint += "; write decimals with a point, not a comma"
    if type(error["input"]).__module__.startswith("networkx."):
        constraint += "; wrap a networkx graph as neuroevo.Graph(source=graph)"
    value = f"={_format_value(error['input'])}" if key else ""
    return ConfigError(key, f"{value}: {constraint}", error["type"])
