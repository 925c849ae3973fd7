"""The checked space of a calibration or a sensitivity study of a game."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from neuroevo.calibration.space import Space
from neuroevo.config.errors import prefix_error_key
from neuroevo.experiments.game_space import build_game_space, list_corner_games
from neuroevo.experiments.key_usage import check_fixed_keys, check_searched_keys
from neuroevo.games.base import Game


class StudySpace(NamedTuple):
    """What `prepare_space` returns."""

    space: Space
    largest_game: Game
    """The corner of the space that needs the most memory."""
    notes: list[str]


def prepare_space(
    game: Game, section: str, specs: Mapping[str, Any], steps: int, *, strict: bool, environments: Space | None = None
) -> StudySpace:
    """Return the space in `specs`, the key `section`.space, or by default that of `game`, for runs of `steps` steps.

    With `strict`, a searched or fixed key that has no effect anywhere in the space and the `environments` raises a
    ConfigError; without it, the key gets a note.
    """
    environments = environments or {}
    with prefix_error_key(section):
        space = build_game_space(game, specs, section, environments.keys())
        space, notes = check_searched_keys(game, space, environments, steps, is_default=not specs, strict=strict)
        largest_game = max(list_corner_games(game, space | environments), key=lambda corner: corner.stored(steps))
    notes += check_fixed_keys(game, space | environments, steps, strict=strict) + game.get_notes()
    return StudySpace(space, largest_game, notes)
