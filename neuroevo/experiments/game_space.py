"""The search space of a game's calibration."""

import difflib
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

from neuroevo.calibration.space import Choice, Dimension, Range, Space, as_space
from neuroevo.config.errors import ConfigError
from neuroevo.experiments.objective import apply_setting
from neuroevo.games.base import Game, get_config_key
from neuroevo.runtime.executor_choice import list_shapeless_keys
from neuroevo.runtime.size_search import SizeSearch


def build_game_space(
    game: Game, overrides: Mapping[str, Any], section: str, environment_keys: Collection[str]
) -> Space:
    """Return the space in `overrides`, or if that is empty the default space of `game` without its fixed keys.

    `section` holds the key `space` in the config. The `environment_keys` count as fixed.
    """
    fields = {get_config_key(key): (owner, name) for key, owner, name in game.iter_fields()}
    specs = _flatten_specs(overrides) or {
        key: owner.get_search_space()[name]
        for key, (owner, name) in fields.items()
        if name in owner.get_search_space() and name not in owner.model_fields_set and key not in environment_keys
    }
    if not specs:
        raise ConfigError("space", f" is empty: name a key to search, as in '{section}.space.game.KEY=[LOW,HIGH]'")
    for key in specs:
        if key in environment_keys:
            raise ConfigError(f"space.{key}", ": a key cannot be both searched and listed under environments")
        if key not in fields and not key.startswith("game."):
            matches = difflib.get_close_matches(key, fields, n=1)
            suggestion = f" Did you mean {matches[0]}?" if matches else ""
            raise ConfigError(f"space.{key}", f": {type(game).__name__} has no such key.{suggestion}")
    return as_space(specs, [key for key, spec in specs.items() if _is_integer_key(game, key, spec)])


def _is_integer_key(game: Game, key: str, spec: Any) -> bool:
    """Return whether `game` rejects a fraction for `key`. Validation also covers the keys of its groups."""
    with suppress(ConfigError):
        dimension = as_space({key: spec})[key]
        if isinstance(dimension, Range):
            try:
                apply_setting(game, {key: dimension.low + min(0.5, (dimension.high - dimension.low) / 2)})
            except ConfigError as error:
                return error.error_type.startswith("int_")
    return False


def _flatten_specs(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    specs: dict[str, Any] = {}
    for key, value in tree.items():
        is_branch = isinstance(value, Mapping) and not value.keys() & {"low", "high", "choices"}
        specs |= _flatten_specs(value, f"{prefix}{key}.") if is_branch else {f"{prefix}{key}": value}
    return specs


def list_endpoints(dimension: Dimension) -> list[Any]:
    """Return the two ends of the range `dimension`, or all options of a choice."""
    if isinstance(dimension, Choice):
        return list(dimension.options)
    return [int(endpoint) if dimension.integer else endpoint for endpoint in (dimension.low, dimension.high)]


def list_corner_games(game: Game, space: Space) -> list[Game]:
    """Return `game` at each endpoint or choice of each dimension of `space`, and at all upper endpoints if valid.

    Raises ConfigError if the game rejects an endpoint.
    """
    corners = []
    for key, dimension in space.items():
        for endpoint in list_endpoints(dimension):
            try:
                corners.append(apply_setting(game, {key: endpoint}))
            except ConfigError as error:
                problem = f" reaches {endpoint}, but {get_config_key(error.key)}{error.problem}"
                raise ConfigError(f"space.{key}", problem) from None
    with suppress(ConfigError):
        corners.append(apply_setting(game, {key: list_endpoints(dimension)[-1] for key, dimension in space.items()}))
    return corners


def build_size_search(game: Game, space: Space, steps: int) -> SizeSearch | None:
    """Return the sizes that `space` varies in runs of `game` of `steps` steps.

    Returns None if there are none, or if `space` also varies something other than numeric parameters.
    """
    endpoints, shapeless_keys = {key: list_endpoints(item) for key, item in space.items()}, list_shapeless_keys(game)
    sizes = {key: values for key, values in endpoints.items() if key not in shapeless_keys}
    if not sizes or any(type(value) is not int for values in sizes.values() for value in values):
        return None
    ranges = {key: (min(values), max(values)) for key, values in sizes.items()}
    with suppress(ConfigError):
        return SizeSearch(apply_setting(game, {key: values[-1] for key, values in endpoints.items()}), ranges, steps)
    return None
