"""The ways to run a game's `play`: eagerly, or by replaying its recorded operations, compiled or as a CUDA graph."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from neuroevo.compilation.errors import IneligibleStepError
from neuroevo.compilation.graph import GraphFunction
from neuroevo.compilation.state_tree import replace_tensors
from neuroevo.compilation.trace import Trace, trace_step
from neuroevo.core.batching import CPU_BATCH_ELEMENTS
from neuroevo.core.step import Step
from neuroevo.games.base import Game, Metrics, State
from neuroevo.games.vector_metrics import expand_metrics
from neuroevo.runtime.metrics import PackedMetrics, check_metric_shapes, pack_metrics

ExecutorName = Literal["eager", "compiled", "cuda_graph"]

RECORDED_STEP = 1  # step 0 runs first, since it may still change the structure of the state


def is_sharded(game: Game, device: torch.device) -> bool:
    """Return whether one row of `game` is too large to be compiled for `device` as a whole."""
    return device.type == "cpu" and game.work() > 2 * CPU_BATCH_ELEMENTS


class EagerExecutor:
    """Runs the steps of `game` on `state`, in the context `step`, by calling `play`."""

    warmup_steps = 0
    """The number of first steps that must run, also before a checkpoint is loaded into `state`."""

    def __init__(self, game: Game, state: State, step: Step) -> None:
        self.game, self.state, self.step = game, state, step

    def run_step(self, index: int) -> Metrics | PackedMetrics:
        """Run the step `index`, and return its metrics, which are valid until the next step."""
        return self.play_step(index)

    def update_state(self) -> None:
        """Make `state` reflect the steps that have run."""

    def play_step(self, index: int) -> Metrics:
        """Return the metrics of `play` at the step `index`."""
        self.step.rng.set_step(index)
        metrics: Metrics = expand_metrics(self.game.play(self.state, self.step))
        return metrics

    def record_step(self, index: int, first_metrics: Metrics) -> tuple[PackedMetrics, Trace]:
        """Play the step `index`, and return its metrics, shaped like `first_metrics`, and its trace."""

        def run_step() -> PackedMetrics:
            metrics = self.play_step(index)
            check_metric_shapes(first_metrics, metrics)
            return pack_metrics(metrics)

        metrics, trace = trace_step(run_step, self.state, with_regions=is_sharded(self.game, self.step.device))
        if isinstance(trace, str):
            raise IneligibleStepError(f"its step {trace}")
        return metrics, trace


class ReplayExecutor(EagerExecutor):
    """Plays the first steps, records one, and from then on calls what `build_function` makes of that trace."""

    warmup_steps = RECORDED_STEP + 1

    def __init__(self, game: Game, state: State, step: Step, build_function: Callable[[Trace], GraphFunction]) -> None:
        super().__init__(game, state, step)
        self._build_function = build_function
        self._inputs: list[Tensor] = []
        self._outputs: list[Tensor] = []

    def run_step(self, index: int) -> Metrics | PackedMetrics:
        """Run the step `index`, and return its metrics, which are valid until the next step."""
        if index < RECORDED_STEP:
            self._first_metrics = self.play_step(index)
            return self._first_metrics
        if index == RECORDED_STEP:
            metrics, self._trace = self.record_step(index, self._first_metrics)
            self._function = self._build_function(self._trace)
            self._feedback = self._trace.list_feedback()
            return metrics
        if not self._trace.is_valid_at(index):
            self.update_state()
            self._inputs, self._outputs = [], []
            return self.play_step(index)
        inputs = self._inputs = self._inputs or self._trace.collect_inputs(self.state, index)
        for position, build_input in self._trace.schedules.items():
            inputs[position] = build_input(index)
        outputs = self._outputs = self._function(inputs)
        for output_position, input_position in self._feedback:
            inputs[input_position] = outputs[output_position]
        return outputs[-1]

    def update_state(self) -> None:
        """Put the tensors that the replayed steps have changed into `state`."""
        if self._outputs:
            replace_tensors(self.state, self._trace.collect_changes(self._inputs, self._outputs))
