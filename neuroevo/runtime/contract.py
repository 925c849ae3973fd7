"""`check_game`: tests that a user's game is deterministic, batchable, resumable and able to run on a GPU."""

import io
import pickle

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.compilation.errors import IneligibleStepError
from neuroevo.config.errors import ContractError
from neuroevo.config.parameters import PER_ROW_ADVICE, PerRow, is_numeric
from neuroevo.core.rng import CounterRNG, derive_replicate_keys
from neuroevo.core.step import Step
from neuroevo.games.base import Game
from neuroevo.runtime.chunk import Chunk
from neuroevo.runtime.executor import run_chunk
from neuroevo.runtime.serialization import load_weights_only
from neuroevo.runtime.step_executors import EagerExecutor
from neuroevo.runtime.verification import record_probe

_STEPS = 6
_CPU = torch.device("cpu")
_Series = dict[str, Float[Tensor, "rows steps"]]


def check_game(game: Game | type[Game]) -> None:
    """Run a few steps of `game`, an instance or a class, and raise `ContractError` for the first rule that it breaks.

    The metrics must be finite, and the same in a repeated run, for a row on its own, after a checkpoint, and when a
    numeric parameter has one value for each row. If the game is valid but its step cannot be compiled, the reason is
    printed.
    """
    game_class = game if isinstance(game, type) else type(game)
    if not issubclass(game_class, Game):
        raise ContractError(f"{game_class.__name__} must be a subclass of neuroevo.Game")
    game = game() if isinstance(game, type) else game
    game.check_components()
    # A row count equal to the agent count would hide swapped axes.
    keys = derive_replicate_keys(0, range(3 if game.agents != 3 else 4))
    expected = _compute_series(game, keys)
    for name, values in expected.items():
        if not values.isfinite().all():
            raise ContractError(f"metric {name!r} is not finite")
    _check_series(expected, game, keys, "between two equal runs: draw random numbers from `step` alone")
    condition = "when a row runs on its own: rows must not mix, so reduce over the agents (dim 1) only"
    _check_series({name: values[-1:] for name, values in expected.items()}, game, keys[-1:], condition)
    _check_series(expected, game, keys, "after a checkpoint: keep all that changes in `state`", resume=True)
    for key, owner, name in game.iter_fields():
        if is_numeric(owner, name) and isinstance(value := getattr(owner, name), int | float):
            condition = f"when {key} has a value for each row: {PER_ROW_ADVICE}"
            _check_series(expected, game.changed({key: PerRow((value,) * len(keys))}), keys, condition)
    _check_device_independence(game, keys)
    try:
        with torch.inference_mode():
            record_probe(_start_run(game, keys, _CPU))
    except IneligibleStepError as error:
        print(f"{game_class.__name__} is valid, but cannot be compiled, because {error}.")


def _start_run(game: Game, keys: list[int], device: torch.device) -> EagerExecutor:
    step = Step(CounterRNG(keys, device), game.agents, _STEPS)
    return EagerExecutor(game, game.start(step), step)


def _compute_series(game: Game, keys: list[int], *, resume: bool = False) -> _Series:
    """Return the metrics of a run. With `resume`, its second half continues from a serialized checkpoint."""
    chunk = Chunk(game, keys, _STEPS, _CPU)
    if resume:
        first_half, file = Chunk(game, keys, _STEPS, _CPU, max_block_steps=_STEPS // 2), io.BytesIO()
        first_half.run_slice()
        torch.save(first_half.state_dict(), file)
        chunk.load_state_dict(load_weights_only(io.BytesIO(file.getvalue())))
    return run_chunk(chunk)["series"]


def _check_series(expected: _Series, game: Game, keys: list[int], condition: str, *, resume: bool = False) -> None:
    """Raise a ContractError that ends with `condition` unless a run of `game` gives the `expected` metrics."""
    try:
        actual = _compute_series(game, keys, resume=resume)
    except (RuntimeError, TypeError, ContractError, pickle.UnpicklingError) as error:
        raise ContractError(f"the game fails {condition}. The error was: {error}") from error
    for name, values in expected.items():
        if not torch.allclose(values, actual[name], rtol=1e-4, atol=1e-6):
            raise ContractError(f"metric {name!r} differs {condition}")


@torch.inference_mode()
def _check_device_independence(game: Game, keys: list[int]) -> None:
    """The meta device has shapes but no values, so it fails wherever a GPU would synchronize with the host."""
    try:
        executor = _start_run(game, keys, torch.device("meta"))
        for index in range(2):
            executor.play_step(index)
    except (RuntimeError, TypeError) as error:
        advice = "make tensors on step.device, and read no tensor's value in play (no .item(), no `if` on a tensor)"
        raise ContractError(f"the game cannot run on a GPU as it is: {advice}. The error was: {error}") from error
