"""The job that runs a game on a space-filling design, and estimates each parameter's relevance for each result."""

import math
from collections.abc import Generator, Mapping
from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from neuroevo.calibration.sensitivity import (
    SensitivityOptions,
    SensitivityResult,
    build_estimate_table,
    describe_estimates,
    draw_design,
    estimate_target,
)
from neuroevo.config.errors import ConfigError, NeuroevoError, prefix_error_key
from neuroevo.core.rng import derive_key
from neuroevo.experiments.game_space import build_size_search
from neuroevo.experiments.objective import GameObjective, Measurement, probe_game
from neuroevo.experiments.row_isolation import check_row_isolation
from neuroevo.experiments.study_space import prepare_space
from neuroevo.games.base import Game
from neuroevo.runtime.fork_pool import ForkPool
from neuroevo.runtime.metrics import RecordedMetrics, get_transient_notes
from neuroevo.runtime.options import RunOptions
from neuroevo.runtime.plan import PROCESSES, estimate_history_bytes, plan_execution
from neuroevo.runtime.resources import resolve_device
from neuroevo.runtime.signals import allow_signals

_BATCH_RUNS = {"cpu": 64, "cuda": 512}
_RUNS_PER_TARGET = 16  # in the progress, the analysis of one target counts as this many runs


class SensitivityStudy:
    """A sensitivity study of `game` with the run `options` and the `sensitivity.*` keys in `overrides`.

    Its targets are the game's results, then the means of one metric in windows of steps. With `strict`, a key that has
    no effect anywhere in the space raises a ConfigError; without it, the key is listed in `notes`.
    """

    def __init__(self, game: Game, options: RunOptions, overrides: Mapping[str, Any], *, strict: bool = True) -> None:
        self.game, self.device = game, resolve_device(options.device)
        self.steps = options.steps or game.default_steps
        with prefix_error_key("sensitivity"):
            study = SensitivityOptions(**overrides)
        self._space, largest_game, notes = prepare_space(game, "sensitivity", study.space, self.steps, strict=strict)
        self.notes = get_transient_notes(game, self.steps) + notes
        self._result_names, self._metric = _select_targets(game, study, probe_game(game, options))
        window_count = min(study.windows, self.steps)
        self._windows = list(pairwise(self.steps * index // window_count for index in range(window_count + 1)))
        space = {key: dimension.to_dict() for key, dimension in self._space.items()}
        self.options = study.model_copy(update={"space": space, "metric": self._metric})
        self.run_count, self._target_count = study.points * study.repeats, len(self._result_names) + window_count
        history_bytes = estimate_history_bytes(
            study.points, len(space), study.repeats * (self._target_count + len(space))
        )
        self._batch_size = _BATCH_RUNS[self.device.type]
        plan = plan_execution(
            largest_game,
            self._batch_size,
            self.steps,
            options,
            history_bytes,
            PROCESSES,
            total_runs=self.run_count,
            varied_keys=self._space,
            size_search=build_size_search(game, self._space, self.steps),
        )
        check_row_isolation(game, self._space)
        self._worker_count = plan.worker_count
        measurement = Measurement(self._measure_targets, (self._target_count,))
        self._executor_choice = choice = plan.executor_choice
        self._objective = GameObjective(game, measurement, options, plan.worker_count, choice, self._record_error)
        self._first_seed = derive_key("sensitivity", options.seed) % 2**48
        self._units = draw_design(study.points, len(space), self._first_seed)
        self._outputs = torch.full((self.run_count, self._target_count), math.nan, dtype=torch.float64)
        self._completed_runs, self._first_error = 0, ""
        self._estimates: list[Tensor] = []

    def describe_run(self) -> dict[str, Any]:
        """Return the keys of the manifest that are specific to a sensitivity study."""
        return {"kind": "sensitivity", "device": self.device.type, "executor": self._executor_choice.name}

    def iterate_progress(self) -> Generator[float]:
        """Run the remaining points, then analyze the remaining targets, and yield the completed fraction in between."""
        yield self.get_progress()
        with closing(self._objective.pool):
            while self._completed_runs < self.run_count:
                runs = torch.arange(self._completed_runs, min(self._completed_runs + self._batch_size, self.run_count))
                with allow_signals():
                    outputs = self._objective(self._get_settings(runs), self._first_seed + runs)
                if not self._completed_runs and not outputs.isfinite().any():
                    cause = self._first_error or "each returned NaN or infinity"
                    raise NeuroevoError(f"All of the first {len(runs)} runs failed: {cause}")
                self._outputs[runs], self._completed_runs = outputs, self._completed_runs + len(runs)
                yield self.get_progress()
        targets = self._outputs.T.unflatten(1, (-1, self.options.repeats)).numpy()
        with closing(ForkPool(partial(estimate_target, self._space, self._units), self._worker_count)) as pool:
            while len(self._estimates) < self._target_count:
                with allow_signals():
                    estimates = pool.map(
                        [(values.copy(),) for values in targets[len(self._estimates) :][: self._worker_count]]
                    )
                self._estimates += map(torch.tensor, estimates)
                yield self.get_progress()

    def get_progress(self) -> float:
        """Return the completed fraction of the runs and of the analysis."""
        completed = self._completed_runs + _RUNS_PER_TARGET * len(self._estimates)
        return completed / (self.run_count + _RUNS_PER_TARGET * self._target_count)

    def compute_result(self) -> SensitivityResult:
        """Return the tables of the finished study."""
        estimates, count, runs = torch.stack(self._estimates), len(self._result_names), torch.arange(self.run_count)
        table = build_estimate_table(estimates[:count], pd.Index(self._result_names, name="result"), self._space)
        starts, stops = np.array(self._windows).T
        over_time = build_estimate_table(estimates[count:], pd.Index(starts, name="first_step"), self._space)
        over_time.insert(0, "last_step", np.repeat(stops - 1, len(self._space)))
        columns = {"point": runs // self.options.repeats, "seed": self._first_seed + runs} | self._get_settings(runs)
        for name, values in zip(self._result_names, self._outputs.T, strict=False):
            columns[f"results/{name}" if name in columns else name] = values
        evaluations = pd.DataFrame({name: np.asarray(values) for name, values in columns.items()})
        notes = (
            describe_estimates(estimates, self._result_names, self._metric) + self.notes + self._executor_choice.notes
        )
        if self._first_error:
            failed_count = int(self._outputs.isnan().all(1).sum())
            notes.insert(0, f"{failed_count} of {self.run_count} runs failed. The first error was {self._first_error}")
        return SensitivityResult(table, over_time, evaluations, self._metric, self.options.space, notes)

    def state_dict(self) -> dict[str, Any] | None:
        """Return the design, the outputs of the completed runs and the estimates of the analyzed targets."""
        outputs = self._outputs[: self._completed_runs].clone()
        state = {"units": self._units, "outputs": outputs, "estimates": self._estimates, "error": self._first_error}
        return state | {"executor": self._executor_choice.state_dict()}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from `state`, which `state_dict` returned."""
        if state["outputs"].shape[1] != self._target_count:
            raise NeuroevoError("The game has gained or lost results since the study started. Use a new directory.")
        self._units, self._estimates, self._first_error = state["units"], list(state["estimates"]), state["error"]
        self._completed_runs = len(state["outputs"])
        self._outputs[: self._completed_runs] = state["outputs"]
        if self._completed_runs:
            self._executor_choice.load_state_dict(state["executor"])

    def _get_settings(self, runs: Tensor) -> dict[str, Any]:
        units = self._units[runs // self.options.repeats].T
        return {key: dimension.values(row) for (key, dimension), row in zip(self._space.items(), units, strict=True)}

    def _measure_targets(self, record: RecordedMetrics) -> Float[Tensor, "rows targets"]:
        series = record["series"][self._metric].double()
        means = [series[:, start:stop].mean(1) for start, stop in self._windows]
        return torch.stack([*(record["results"][name] for name in self._result_names), *means], 1)

    def _record_error(self, message: str) -> None:
        self._first_error = self._first_error or message


def _select_targets(game: Game, study: SensitivityOptions, record: RecordedMetrics) -> tuple[list[str], str]:
    """Return the result names and the metric that `study` selects among those in the `record` of `game`."""
    results, metrics = list(record["results"]), list(record["series"])
    names = results if study.results is None else list(dict.fromkeys(study.results))
    if not names or set(names) - set(results):
        raise ConfigError("sensitivity.results", f"={names}: must list one or more of {', '.join(results)}")
    charted = [name for chart in game.charts for name in chart.metrics if name in metrics]
    metric = (charted + metrics)[0] if study.metric is None else study.metric
    if metric not in metrics:
        raise ConfigError("sensitivity.metric", f"={metric}: must be one of {', '.join(metrics)}")
    return names, metric
