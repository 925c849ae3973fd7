"""The seed of a game's calibration."""

from collections.abc import Mapping
from typing import Any

from neuroevo.config.base import Config, serialize_value
from neuroevo.core.rng import derive_key
from neuroevo.games.base import Game


def derive_search_seed(game: Game, seed: int) -> int:
    """Return the seed of a calibration of `game`, derived from `seed` and the game's config.

    Each config gets a different seed, because shared draws would correlate the searches of a sweep. Only values that
    differ from their defaults count, so that a key added in a later version changes no seed.
    """
    non_defaults = []
    for key, owner, name in game.iter_fields():
        if name in (fields := owner.get_seed_fields()):
            default = type(owner).model_fields[name].get_default(call_default_factory=True)
            default = owner.model_copy(update={name: default}).get_seed_fields()[name]
            if (value := _serialize_for_seed(fields[name])) != _serialize_for_seed(default):
                non_defaults.append((key, type(fields[name]).__name__ if isinstance(fields[name], Config) else value))
    return derive_key(seed, non_defaults)


def _serialize_for_seed(value: Any) -> Any:
    """Return `serialize_value(value)`, with each config's fields as its `get_seed_fields` returns them."""
    if isinstance(value, Config):
        fields = value.get_seed_fields()
        return {
            name: _serialize_for_seed(fields[name]) if name in fields else item
            for name, item in value.to_dict().items()
            if name in fields or name not in type(value).model_fields
        }
    if isinstance(value, Mapping):
        return {str(key): _serialize_for_seed(item) for key, item in value.items()}
    return [_serialize_for_seed(item) for item in value] if isinstance(value, list | tuple) else serialize_value(value)
