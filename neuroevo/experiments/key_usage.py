"""Detection of keys that have no effect anywhere in a search space."""

import random
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch

from neuroevo.calibration.space import Dimension, Space
from neuroevo.config.base import serialize_value
from neuroevo.config.errors import ConfigError
from neuroevo.config.keys import is_subkey
from neuroevo.experiments.game_space import list_corner_games
from neuroevo.experiments.objective import apply_setting
from neuroevo.games.base import Game, get_config_key
from neuroevo.games.key_usage import (
    UnusedKey,
    find_inactive_keys,
    find_unused_keys,
    has_default_value,
    intersect_unused_keys,
)

_RANDOM_PROBE_COUNT = 32


def _generate_probes(game: Game, space: Space) -> Iterator[Game]:
    """Yield valid games at random points of `space`, then at each endpoint or choice of each dimension."""
    generator = random.Random(0)

    def draw_value(dimension: Dimension) -> Any:
        return dimension.values(torch.tensor([generator.random()], dtype=torch.float64)).tolist()[0]

    for _ in range(_RANDOM_PROBE_COUNT):
        with suppress(ConfigError):
            yield apply_setting(game, {key: draw_value(dimension) for key, dimension in space.items()})
    yield from list_corner_games(game, space)


def check_searched_keys(
    game: Game, space: Space, environments: Space, steps: int, *, is_default: bool, strict: bool
) -> tuple[Space, list[str]]:
    """Return the space to search, and notes on the keys of `space` that have no effect in `steps` steps of `game`.

    With `is_default`, keys that can never have an effect are removed. Otherwise `strict` raises ConfigError for them,
    as it does for a key of `environments`.
    """

    def find_searched_keys(probe: Game) -> list[UnusedKey]:
        entries = [entry for entry in find_inactive_keys(probe, steps) if not entry.is_section]
        return [
            UnusedKey(key, f"{key} has no effect anywhere in the space: {entry.reason}.", entry.is_error)
            for key in space | environments
            for entry in entries
            if is_subkey(key, entry.key)
        ]

    unused = intersect_unused_keys(map(find_searched_keys, _generate_probes(game, space | environments)))
    errors = {entry.key: entry for entry in unused if entry.is_error}
    if strict and (key := next((key for key in environments if key in errors), None)):
        raise ConfigError(f"environments.{key}", errors[key].message.removeprefix(key))
    remaining = {key: dimension for key, dimension in space.items() if key not in errors}
    if is_default and remaining:
        return remaining, [
            entry.message + (" It is not searched." if entry.key in space and entry.is_error else "")
            for entry in unused
        ]
    if errors and strict:
        key, entry = next(iter(errors.items()))
        raise ConfigError(f"space.{key}", entry.message.removeprefix(key))
    return space, [entry.message for entry in unused]


def check_fixed_keys(game: Game, space: Space, steps: int, *, strict: bool) -> list[str]:
    """Return notes on the keys of `game` that are set outside `space` and have no effect in `steps` steps.

    With `strict`, a key that can never have an effect raises ConfigError.
    """
    unused = intersect_unused_keys(
        [entry for entry in find_unused_keys(probe, steps) if not any(is_subkey(entry.key, key) for key in space)]
        for probe in _generate_probes(game, space)
    )
    for entry in unused:
        if entry.is_error and strict:
            raise ConfigError(entry.key, entry.message.removeprefix(entry.key))
    replaced = [
        f"{get_config_key(key)}={serialize_value(getattr(owner, name))} has no effect: the search replaces it."
        for key, owner, name in game.iter_fields()
        if get_config_key(key) in space and not has_default_value(game, get_config_key(key), owner)
    ]
    return [entry.message for entry in unused] + replaced
