"""The job that searches a game's parameters and checks the result on new seeds."""

import math
from collections.abc import Mapping
from contextlib import closing
from functools import partial
from typing import Any

import pandas as pd
import torch

from neuroevo.calibration.calibration import Calibration, Settings
from neuroevo.calibration.options import CalibrationOptions, GameCalibrationOptions
from neuroevo.calibration.results import CalibrationResult
from neuroevo.config.errors import NeuroevoError, prefix_error_key
from neuroevo.experiments.calibration_job import CalibrationJob
from neuroevo.experiments.criterion import Criterion, Outputs, repeat_setting
from neuroevo.experiments.environments import EnvironmentCriterion, build_environment_space, parse_environments
from neuroevo.experiments.fitting import FittingCriterion
from neuroevo.experiments.game_space import build_size_search
from neuroevo.experiments.objective import GameObjective, probe_game
from neuroevo.experiments.row_isolation import check_row_isolation
from neuroevo.experiments.search_seed import derive_search_seed
from neuroevo.experiments.study_space import prepare_space
from neuroevo.games.base import Game
from neuroevo.runtime.metrics import get_transient_notes
from neuroevo.runtime.options import RunOptions
from neuroevo.runtime.plan import PROCESSES, estimate_history_bytes, plan_execution
from neuroevo.runtime.resources import resolve_device
from neuroevo.runtime.results import compute_interval


class GameCalibration(CalibrationJob):
    """A calibration of `game` with the run `options` and the `calibration.*` keys in `overrides`.

    With `strict`, a searched or fixed key that has no effect anywhere in the space raises a ConfigError; without it,
    the key is listed in `notes`. `search_seed` replaces the seed derived from the game and `options.seed`.
    """

    def __init__(
        self,
        game: Game,
        options: RunOptions,
        overrides: Mapping[str, Any],
        *,
        strict: bool = True,
        search_seed: int | None = None,
    ) -> None:
        self.game, self.device = game, resolve_device(options.device)
        self._criterion = criterion = _build_criterion(game, options, overrides)
        self.steps, search_options = criterion.steps, criterion.options
        self.input_digests = criterion.input_digests
        environments = build_environment_space(search_options.environments)
        space, largest_game, notes = prepare_space(
            game, "calibration", search_options.space, self.steps, strict=strict, environments=environments
        )
        with prefix_error_key("calibration"):
            seed = derive_search_seed(game, options.seed) if search_seed is None else search_seed
            arguments = {name: getattr(search_options, name) for name in CalibrationOptions.model_fields}
            calibration = Calibration(space, seed=seed, **arguments)
        if (patience := search_options.patience) and 2 * patience >= search_options.iterations:
            reason = f"an early stop needs more than {2 * patience} iterations, not {search_options.iterations}"
            notes.append(f"calibration.patience={patience} has no effect: {reason}.")
        self.options = search_options.model_copy(update={"space": {key: space[key].to_dict() for key in space}})
        searches, repeats, batch_size = self.options.searches, self.options.repeats, self.options.method.replaced
        self.run_count = searches * calibration.budget * repeats * criterion.run_count
        """The number of runs of the whole search."""
        value_count = repeats * (1 + criterion.history_size)
        history_bytes = estimate_history_bytes(searches * calibration.budget, len(space), value_count)
        row_count = searches * repeats * batch_size * criterion.run_count
        options = options.model_copy(update={"steps": self.steps})
        plan = plan_execution(
            largest_game,
            row_count,
            self.steps,
            options,
            history_bytes,
            PROCESSES,
            total_runs=self.run_count,
            varied_keys=space | environments,
            size_search=build_size_search(game, space | environments, self.steps),
        )
        check_row_isolation(game, space | environments)
        self._executor_choice = plan.executor_choice
        self._objective, self._check_objective = (
            GameObjective(game, item, options, plan.worker_count, self._executor_choice, calibration.record_error)
            for item in (criterion.measurement, criterion.check_measurement)
        )
        self._history = [torch.empty(searches, 0, repeats, criterion.history_size, dtype=torch.float64)]
        # The first pool runs in small batches too, for an early time estimate and frequent checkpoints.
        objective = partial(criterion.evaluate_settings, self._objective)
        super().__init__(calibration, objective, criterion.name, self.device.type, batch_size)
        self.notes += criterion.notes + (get_transient_notes(game, self.steps) if self.options.observed is None else [])
        self.notes += notes

    def describe_run(self) -> dict[str, Any]:
        """Return the keys of the manifest that are specific to a game's calibration."""
        return super().describe_run() | {"executor": self._executor_choice.name}

    def record_outputs(self, outputs: Outputs) -> None:
        """Tell the search the performance in the criterion's `outputs`, and keep those that it analyzes."""
        outputs = outputs.unflatten(0, (-1, self.options.searches, self.options.repeats))
        self.calibration.tell(self._criterion.compute_performance(outputs.flatten(0, 1)).flatten())
        self._history.append(outputs.transpose(0, 1)[..., : self._criterion.history_size])

    def state_dict(self) -> dict[str, Any] | None:
        """Return the search's history, with the `outputs` that the criterion analyzes if there are any."""
        if (state := super().state_dict()) is None:
            return None
        state["executor"] = self._executor_choice.state_dict()
        return state | {"outputs": torch.cat(self._history, 1)} if self._criterion.history_size else state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from `state`. Raises NeuroevoError if the criterion no longer gives its performances."""
        super().load_state_dict(state)
        if self.calibration.evaluated_count:
            self._executor_choice.load_state_dict(state.get("executor"))
        if self._criterion.history_size:
            outputs, runs = state["outputs"], state["runs"].flatten(0, 1)
            if outputs.shape[3] != self._criterion.history_size or not torch.allclose(
                self._criterion.compute_performance(outputs.flatten(0, 1)), runs, 1e-9, 0, equal_nan=True
            ):
                raise NeuroevoError("The observed moments have changed since the run started. Use a new directory.")
            self._history = [outputs[:, : self.calibration.evaluated_count]]

    def compute_result(self) -> CalibrationResult:
        """Return the analysis, with the check of the recommended setting on fresh seeds. It stops the workers."""
        with closing(self._objective.pool):
            result = super().compute_result()
            result.findings["notes"] += self._executor_choice.notes
            self._criterion.analyze_history(result, self.calibration, torch.cat(self._history, 1), self._objective)
        if self.options.check_runs:
            with closing(self._check_objective.pool):
                self._evaluate_on_new_seeds(result)
        return result

    def _evaluate_on_new_seeds(self, result: CalibrationResult) -> None:
        """Add to `result` the performance of its recommended setting, of its distribution and of uniform draws."""
        search, count, criterion = self.calibration.search, self.options.check_runs, self._criterion
        uniform = search.draw_uniform("check", 2, len(search.dimensions), count)
        samples = search.marginals.compute_quantiles(uniform[:, 0])
        run_indices = torch.arange(count)
        candidates: dict[str, Settings] = {
            "recommended": repeat_setting(result.recommended, count),
            "calibrated": self.calibration.compute_settings(samples[run_indices % len(samples), :, run_indices].T),
            "random": self.calibration.compute_settings(uniform[0, 1]),
        }
        # The search counts its runs upwards from 0, so these seeds are new.
        seeds, outputs, check = self.calibration.derive_seeds(-1 - run_indices), {}, result.findings["check"]
        for name, settings in candidates.items():
            outputs[name] = criterion.evaluate_settings(self._check_objective, settings, seeds)
            values = pd.Series(criterion.compute_performance(outputs[name][None])[0].numpy())
            finite = values[values.abs() < math.inf]
            mean = float(finite.mean()) if len(finite) else None
            check[name] = {"mean": mean, "ci95": compute_interval(finite), "runs": count, "failed": count - len(finite)}
        criterion.analyze_check(result, outputs, self._check_objective, seeds)


def _build_criterion(game: Game, options: RunOptions, overrides: Mapping[str, Any]) -> Criterion:
    with prefix_error_key("calibration"):
        search_options = GameCalibrationOptions.from_overrides(game.calibration, overrides)
        environments = parse_environments(game, search_options.environments)
    record = probe_game(game, options)
    with prefix_error_key("calibration"):
        if search_options.observed is not None:
            return FittingCriterion(game, search_options, list(record["series"]), options.steps)
        criterion_class = EnvironmentCriterion if environments else Criterion
        search_options = search_options.model_copy(update={"environments": environments})
        return criterion_class(search_options, list(record["results"]), options.steps or game.default_steps)
