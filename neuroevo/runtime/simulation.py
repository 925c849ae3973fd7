"""The resumable job that runs the replicates of one game."""

from collections.abc import Generator, Iterable, Mapping
from contextlib import closing
from typing import Any, NoReturn

import numpy as np

from neuroevo.compilation.errors import CompileError
from neuroevo.config.errors import ConfigError, NeuroevoError
from neuroevo.core.rng import derive_replicate_keys
from neuroevo.games.base import Game
from neuroevo.games.key_usage import find_unused_keys
from neuroevo.runtime.chunk import Chunk
from neuroevo.runtime.executor import ChunkExecutor
from neuroevo.runtime.executor_choice import FORMAT_1_CHOICE
from neuroevo.runtime.growth import (
    MAX_AUTO_STATE_BYTES,
    ChunkStart,
    FinalStates,
    count_tensor_bytes,
    find_stored_executor,
    iterate_chunk_starts,
    needs_panel,
)
from neuroevo.runtime.metrics import RecordedMetrics, check_same_metrics, get_first_measured_step, get_transient_notes
from neuroevo.runtime.options import CommandOptions, RunOptions
from neuroevo.runtime.plan import THREADS, estimate_simulation_bytes, plan_execution
from neuroevo.runtime.resources import resolve_device
from neuroevo.runtime.results import SimulationLayout, SimulationResult
from neuroevo.runtime.step_executors import RECORDED_STEP


class NonFiniteError(NeuroevoError):
    """A metric became NaN or infinite. `result` holds the steps completed before the run stopped."""

    def __init__(self, message: str, result: SimulationResult | None = None) -> None:
        super().__init__(message)
        self.result = result


class Simulation:
    """The replicates of `game` under `options`, as a resumable job.

    With `is_checkpointed`, a state that cannot be saved is refused at the start, and slow steps keep a snapshot.
    """

    def __init__(self, game: Game, options: RunOptions, *, is_checkpointed: bool = False) -> None:
        self.game, self.options, self._is_checkpointed = game, options, is_checkpointed
        self.steps = steps = options.steps or game.default_steps
        self.device = resolve_device(options.device)
        if options.save_predictors and not game.get_predictors():
            raise ConfigError("save_predictors", f"=true: the agents of {type(game).__name__} have no predictors")
        result_bytes = estimate_simulation_bytes(game, steps, options)
        plan = plan_execution(game, options.replicates, steps, options, result_bytes, THREADS)
        self._executor = ChunkExecutor(plan.worker_count)
        self.executor_choice = plan.executor_choice
        self._plan = plan
        self.final_states: FinalStates | None = None
        """Where finished chunks are stored, and where `load_state_dict` looks for those of a smaller run."""
        self._create_chunks(map(ChunkStart, plan.chunk_rows))
        self._checked_steps: dict[Chunk, int] = {}
        self.notes = [
            *get_transient_notes(game, steps),
            *game.get_notes(),
            *(unused.message for unused in find_unused_keys(game, steps)),
        ]

    def describe_run(self) -> dict[str, Any]:
        """Return the keys of the manifest that are specific to a simulation."""
        return {
            "kind": "simulation",
            "device": self.device.type,
            "executor": self.executor_choice.name,
            "layout": self._build_layout(),
        }

    def _build_layout(self) -> SimulationLayout:
        game, network = self.game, self.game.get_network()
        [first_key] = derive_replicate_keys(self.options.seed, [0])
        return SimulationLayout(
            title=type(game).__name__,
            steps=self.steps,
            replicates=self.options.replicates,
            first_measured=get_first_measured_step(game, self.steps),
            groups={name: len(agents) for name, agents in game.get_group_ranges().items()},
            charts=[[chart.title, list(chart.metrics), list(chart.references)] for chart in game.charts],
            meanings=dict(game.meanings),
            notes=self.notes + self.executor_choice.notes,
            agent_labels=game.get_agent_labels(),
            network=None if network is None else network.describe_drawing(game.agents, first_key),
        )

    def iterate_progress(self) -> Generator[float]:
        """Run the remaining steps, and yield the completed fraction at the start and between slices.

        Raises NonFiniteError soon after a metric becomes NaN or infinite.
        """
        self._check_finite_metrics()
        yield self.get_progress()
        while not all(chunk.is_finished for chunk in self.chunks):
            try:
                with closing(self._executor.iterate_slices(self.chunks)) as slices:
                    for finished_chunks in slices:
                        self._check_finite_metrics()
                        self._store_chunks(finished_chunks)
                        yield self.get_progress()
            except CompileError as error:
                if _has_replayed_steps(chunk.metrics.data for chunk in self.chunks):
                    self.executor_choice.commit_choice()
                self.executor_choice.fall_back(error)
                self._executor.discard_running_slices()
                self._create_chunks(map(ChunkStart, self.chunk_rows.values()))

    def get_progress(self) -> float:
        """Return the completed fraction of all replicates' steps."""
        row_steps = sum(chunk.metrics.completed_steps * len(chunk.keys) for chunk in self.chunks)
        return row_steps / (self.steps * self.options.replicates)

    def compute_result(self) -> SimulationResult:
        """Return the tables of the finished simulation."""
        result = SimulationResult.from_records([chunk.metrics.data for chunk in self.chunks], self._build_layout())
        result.live_predictors = self.game.get_predictors()
        return result

    def state_dict(self) -> dict[str, Any] | None:
        """Return the state of all chunks, or None if a running or failed one has no snapshot."""
        running = self._executor.wait_until_idle()
        states = [
            chunk.snapshot if chunk in running or not chunk.is_consistent else chunk.state_dict()
            for chunk in self.chunks
        ]
        if not all(states):
            return None
        self._check_metric_names()
        return {"chunks": states, "executor": self.executor_choice.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from `state` and `final_states`, which may be those of a run with fewer steps or replicates.

        Their executor and their split into chunks are kept, even if this version, GPU or size would choose others.
        """
        choice, fresh_name = self.executor_choice, self.executor_choice.name
        checkpoint = [chunk | {"executor": state.get("executor", FORMAT_1_CHOICE)} for chunk in state["chunks"]]
        if stored := find_stored_executor(checkpoint, self.final_states, fresh_name, self.steps):
            choice.load_state_dict(stored)
            if sum(chunk["record"]["rows"] for chunk in state["chunks"]) != self.options.replicates:
                choice.row_count = self._plan.max_rows  # for the added chunks, as in a fresh run
            if choice.name != fresh_name and not choice.notes:
                self.notes.append(
                    f"The run keeps the {choice.name} executor that it started with. A new run of this size would use "
                    f"the {fresh_name} one, whose numbers differ by rounding."
                )
        starts = iterate_chunk_starts(
            self.game, self.steps, self._plan.chunk_rows, checkpoint, self.final_states, choice.name
        )
        self._create_chunks(starts)

    def _create_chunks(self, starts: Iterable[ChunkStart]) -> None:
        self.chunks: list[Chunk] = []
        self.chunk_rows: dict[Chunk, range] = {}
        for rows, state, read_game_state in starts:
            wants_panel = self.final_states is not None and needs_panel(self.game, len(rows), self.steps)
            # A panel is useful only if it covers every step.
            with_panel = self.options.panel or (wants_panel and (state is None or bool(state["record"]["panel"])))
            chunk = Chunk(
                self.game,
                derive_replicate_keys(self.options.seed, rows),
                self.steps,
                self.device,
                self.options.model_copy(update={"panel": with_panel}),
                executor=self.executor_choice.name,
                padded_rows=state.get("padded_rows", 0) if state else self.executor_choice.padded_rows,
                is_checkpointed=self._is_checkpointed,
            )
            if state:
                is_panel_kept = self.options.panel or (with_panel and not state["record"]["results"])
                record = state["record"] | ({} if is_panel_kept else {"panel": {}})
                chunk.load_state_dict(state | {"record": record}, read_game_state)
            self.chunks.append(chunk)
            self.chunk_rows[chunk] = rows

    def _store_chunks(self, finished_chunks: Iterable[Chunk]) -> None:
        """Write `finished_chunks` to `final_states`, and free what only a longer run needs."""
        for chunk in finished_chunks:
            rows, game_state, chunk.final_state = self.chunk_rows[chunk], chunk.final_state, None
            if self.final_states:
                keep_state = self.options.keep_state if isinstance(self.options, CommandOptions) else False
                total_bytes = count_tensor_bytes(game_state) * self.options.replicates / len(rows)
                is_kept = total_bytes <= MAX_AUTO_STATE_BYTES if keep_state == "auto" else keep_state
                entries = {"state": game_state if is_kept else None, "executor": self.executor_choice.state_dict()}
                self.final_states.save_chunk(rows, self.steps, chunk.state_dict() | entries)
            if not self.options.panel:
                chunk.metrics.data["panel"] = {}

    def _check_metric_names(self) -> None:
        names = [set(chunk.metrics.data["series"]) for chunk in self.chunks if chunk.metrics.completed_steps]
        for chunk_names in names[1:]:
            check_same_metrics(names[0], chunk_names)

    def _check_finite_metrics(self) -> None:
        for index, chunk in enumerate(self.chunks):
            start, stop = self._checked_steps.get(chunk, 0), chunk.metrics.completed_steps
            if start < stop:
                if not start:
                    self._check_metric_names()
                self._checked_steps[chunk], series = stop, chunk.metrics.data["series"]
                is_finite = np.isfinite(np.stack([values.numpy()[:, start:stop] for values in series.values()]))
                if not is_finite.all():
                    step, row, metric = np.argwhere(~is_finite.T)[0].tolist()
                    replicate = row + sum(len(previous.keys) for previous in self.chunks[:index])
                    self._raise_non_finite(list(series)[metric], start + step, replicate)

    def _raise_non_finite(self, metric: str, step: int, replicate: int) -> NoReturn:
        message = (
            f"{metric} is not finite at step {step} of replicate {replicate}: the model overflows or is undefined "
            "there. The run stopped, and the steps so far are kept."
        )
        running, layout = self._executor.wait_until_idle(), self._build_layout()
        records = [chunk.metrics.data | ({"results": {}} if chunk in running else {}) for chunk in self.chunks]
        result = SimulationResult.from_records(records, {**layout, "notes": [*layout["notes"], message]})
        raise NonFiniteError(message, result)


def _has_replayed_steps(records: Iterable[RecordedMetrics]) -> bool:
    """Return whether any of the chunks' `records` is past the first step, which every executor runs eagerly."""
    return any(record["done"] > RECORDED_STEP for record in records)
