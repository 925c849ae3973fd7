"""The check that one setting of a study does not affect the other settings in its batch, through a user's code."""

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.space import Space
from neuroevo.config.base import is_builtin
from neuroevo.config.errors import ContractError
from neuroevo.config.parameters import PER_ROW_ADVICE, PerRow, is_numeric
from neuroevo.core.global_rng import seed_global_generators
from neuroevo.experiments.game_space import list_endpoints
from neuroevo.experiments.objective import apply_setting
from neuroevo.games.base import Game, get_config_key
from neuroevo.runtime.chunk import Chunk

_STEPS = 6
_ROW_COUNTS = (2, 3)  # an axis that the rows broadcast to by mistake cannot have both lengths


def check_row_isolation(game: Game, space: Space) -> None:
    """Raise a ContractError if `game` cannot run with a different value in each row for a numeric key of `space`."""
    fields = list(game.iter_fields())
    if all(is_builtin(type(owner)) for _, owner, _ in fields):
        return
    for key in (get_config_key(key) for key, owner, name in fields if is_numeric(owner, name)):
        values = list_endpoints(space[key]) if key in space else []
        if len(values) > 1 and all(isinstance(value, int | float | str) for value in values):
            _check_key(game, key, values[0], values[-1])


def _check_key(game: Game, key: str, first: float | str, second: float | str) -> None:
    try:
        for value in (first, second):
            _compute_first_row(apply_setting(game, {key: value}), max(_ROW_COUNTS))
    except Exception:  # the study reports a setting that fails in any batch
        return
    condition = f"when {key} has a value for each row, as it does in a batch of settings: {PER_ROW_ADVICE}"
    for row_count in _ROW_COUNTS:
        games = (apply_setting(game, {key: PerRow((first, *[other] * (row_count - 1)))}) for other in (first, second))
        try:
            expected, actual = (_compute_first_row(batch_game, row_count) for batch_game in games)
        except (RuntimeError, TypeError, IndexError, ContractError) as error:
            raise ContractError(f"the game fails {condition}. The error was: {error}") from error
        for name, values in expected.items():
            if not torch.allclose(values, actual[name], rtol=1e-4, atol=1e-6, equal_nan=True):
                raise ContractError(f"metric {name!r} of one row depends on the other rows {condition}")


def _compute_first_row(game: Game, row_count: int) -> dict[str, Float[Tensor, " steps"]]:
    """Return the metrics of the first of `row_count` rows in a short run of `game`."""
    chunk = Chunk(game, list(range(row_count)), _STEPS, torch.device("cpu"))
    # On this thread, because it holds the generators' lock, which a graph generator also takes.
    with seed_global_generators(0):
        while not chunk.is_finished:
            chunk.run_slice()
    return {name: values[0] for name, values in chunk.metrics.data["series"].items()}
