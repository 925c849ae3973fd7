"""Reuse of a simulation's stored chunks in a run with more replicates or more steps."""

import bisect
import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.games.base import Game
from neuroevo.runtime.executor_choice import MIN_FAST_STEPS
from neuroevo.runtime.metrics import get_first_measured_step
from neuroevo.runtime.step_executors import RECORDED_STEP, ExecutorName

MAX_AUTO_STATE_BYTES = 1e9  # of all replicates, under keep_state=auto
_MAX_PANEL_ELEMENTS = 2**24  # of one metric in one chunk

ChunkState = dict[str, Any]
"""What `Chunk.state_dict` returns, with the "executor". Its "state" is None if stored elsewhere or not at all."""


class FinalStates(Protocol):
    """A store of the states in which chunks have finished."""

    def list_chunks(self) -> list[tuple[range, int]]:
        """Return the rows and the step count of each stored chunk."""

    def load_chunk(self, rows: range, steps: int) -> ChunkState:
        """Return the state of the chunk `rows` after a run of `steps` steps."""

    def save_chunk(self, rows: range, steps: int, state: ChunkState) -> None:
        """Store the `state` of the chunk `rows` after a run of `steps` steps."""


class ChunkStart(NamedTuple):
    """The point from which the chunk `rows` runs: `state`, or step 0 if that is None."""

    rows: range
    state: ChunkState | None = None
    read_game_state: Callable[[], Mapping[str, Any]] | None = None
    """Loads the game's state when the chunk starts, so that the states of waiting chunks take no memory."""


def needs_panel(game: Game, row_count: int, steps: int) -> bool:
    """Return whether a chunk of `row_count` rows and `steps` steps of `game` should keep a panel, to be extended.

    If a longer run has a longer transient, the agents' means must be taken again over other steps.
    """
    has_moving_transient = game.count_transient_steps(2 * steps) != game.count_transient_steps(steps)
    return has_moving_transient and row_count * steps * game.agents <= _MAX_PANEL_ELEMENTS


def count_tensor_bytes(value: object) -> int:
    """Return the size of the tensors in `value`, at any depth of dicts and lists."""
    if isinstance(value, Mapping | list | tuple):
        return sum(map(count_tensor_bytes, value.values() if isinstance(value, Mapping) else value))
    return value.nbytes if isinstance(value, Tensor) else 0


def find_stored_executor(
    checkpoint: Sequence[ChunkState], store: FinalStates | None, fresh_name: ExecutorName, steps: int
) -> Mapping[str, Any] | None:
    """Return the executor behind `checkpoint` or `store`, if a run of `steps` steps must keep it.

    A run that was too short for a fast executor does not bind a longer one, which would use `fresh_name`.
    """
    started = [state for state in checkpoint if state["record"]["done"] > RECORDED_STEP]
    if not started and store and (stored_chunks := store.list_chunks()):
        started = [store.load_chunk(*max(stored_chunks, key=lambda entry: entry[1]))]
    if not started:
        return None
    executor: Mapping[str, Any] = started[0]["executor"]
    is_short = min(steps, _count_planned_steps(started[0])) < MIN_FAST_STEPS
    return None if is_short and executor["name"] != fresh_name else executor


def iterate_chunk_starts(
    game: Game,
    steps: int,
    planned_rows: Sequence[range],
    checkpoint: Sequence[ChunkState],
    store: FinalStates | None,
    executor: ExecutorName,
) -> Iterator[ChunkStart]:
    """Yield the chunks of a run of `steps` steps of `game`, each at the latest stored point that it can continue from.

    Only steps that ran on `executor` are reused.
    The chunks of `checkpoint` and `store` keep their rows. The other rows are split as in `planned_rows`.
    """
    row_count = planned_rows[-1].stop
    # By first row: the completed steps, the rows, and the state unless it is in `store`.
    candidates: defaultdict[int, list[tuple[int, range, ChunkState | None]]] = defaultdict(list)
    bounds = itertools.accumulate((state["record"]["rows"] for state in checkpoint), initial=0)
    for (start, stop), state in zip(itertools.pairwise(bounds), checkpoint, strict=True):
        candidates[start].append((state["record"]["done"], range(start, stop), state))
    for rows, done in store.list_chunks() if store else ():
        candidates[rows.start].append((done, rows, None))
    stops = sorted({*candidates, *(rows.stop for rows in planned_rows)})

    def find_start(first_row: int) -> ChunkStart:
        usable = [entry for entry in candidates[first_row] if entry[1].stop <= row_count]
        for done, rows, state in sorted(usable, key=lambda entry: (-entry[0], -len(entry[1]))):
            if not 0 < done <= steps:
                continue
            if state and (resized := _resize_state(state, game, steps, executor)):
                return ChunkStart(rows, resized)
            if not state and store and (resized := _resize_state(store.load_chunk(rows, done), game, steps, executor)):
                read_state = functools.partial(_read_game_state, store, rows, done) if done < steps else None
                return ChunkStart(rows, resized | {"state": None}, read_state)
        return ChunkStart(usable[0][1] if usable else range(first_row, stops[bisect.bisect_right(stops, first_row)]))

    first_row = 0
    while first_row < row_count:
        yield (chunk_start := find_start(first_row))
        first_row = chunk_start.rows.stop


def _read_game_state(store: FinalStates, rows: range, steps: int) -> Any:
    return store.load_chunk(rows, steps)["state"]


def _count_planned_steps(state: ChunkState) -> int:
    return int(next(iter(state["record"]["series"].values())).shape[1])


def _resize_state(state: ChunkState, game: Game, steps: int, executor: ExecutorName) -> ChunkState | None:
    """Return `state` as `steps` steps of `game` on `executor` would have had it, or None if that is unknown."""
    record, stored_steps = state["record"], _count_planned_steps(state)
    if state["executor"]["name"] != executor:
        return None
    if stored_steps == steps and (record["results"] or state["state"] is not None):
        return state
    if state["state"] is None or state.get("depends_on_length", True) or record["done"] >= steps:
        return None
    sums, first_step = record["agent_sums"], get_first_measured_step(game, steps)
    if sums and first_step != get_first_measured_step(game, stored_steps):
        summed_steps = record["done"] - max(map(len, state["open_block"].values()), default=0)
        if first_step < summed_steps and not record["panel"]:
            return None
        panels = record["panel"].items()
        sums = {name: panel[:, first_step:summed_steps].sum(1, dtype=torch.float64) for name, panel in panels}
    tables = {
        key: {name: _resize_steps(values, steps) for name, values in record[key].items()} for key in ("series", "panel")
    }
    return state | {"record": record | tables | {"agent_sums": sums, "results": {}, "headline": [], "predictors": []}}


def _resize_steps(values: Float[Tensor, "rows stored *agents"], steps: int) -> Float[Tensor, "rows steps *agents"]:
    resized = values.new_zeros(len(values), steps, *values.shape[2:])
    resized[:, : values.shape[1]] = values[:, :steps]
    return resized
