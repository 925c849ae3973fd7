"""A calibration against observed data: the distance between simulated and observed moments."""

import hashlib
import math
import os
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from neuroevo.calibration.calibration import Calibration
from neuroevo.calibration.fitting.identification import count_required_settings, identify_parameters
from neuroevo.calibration.fitting.moments import MomentFunction, ObservedMoments, compute_default_moments
from neuroevo.calibration.fitting.observed import ObservedData, read_observed
from neuroevo.calibration.options import DISTANCE, MAX_CHECK_RUNS, GameCalibrationOptions
from neuroevo.calibration.results import CalibrationResult
from neuroevo.config.base import import_object
from neuroevo.config.errors import ConfigError
from neuroevo.experiments.criterion import Criterion, History, Outputs, repeat_setting
from neuroevo.experiments.objective import GameObjective, Measurement
from neuroevo.games.base import Game
from neuroevo.runtime.metrics import RecordedMetrics


class FittingCriterion(Criterion):
    """The root mean square difference of the moments of a run of `game` from those of `options.observed`.

    The differences are in standard errors of the observed moments. `metrics` names the game's metrics. With `steps`
    None, a run is as long as the data needs.
    """

    def __init__(self, game: Game, options: GameCalibrationOptions, metrics: Sequence[str], steps: int | None) -> None:
        self._data = read_observed(options.observed, metrics, options.decimal)
        run_steps, self._compared_steps = _align_steps(game, self._data, steps)
        self._moments = ObservedMoments(_import_moment_function(options.moments), self._data.series)
        source = os.fspath(options.observed) if isinstance(options.observed, str | os.PathLike) else "DataFrame"
        super().__init__(options.model_copy(update={"observed": source}), [DISTANCE], run_steps)
        content = repr((self._data.steps, {name: values.tolist() for name, values in self._data.series.items()}))
        self.input_digests = {"observed_sha256": hashlib.sha256(content.encode()).hexdigest()}
        self.history_size = len(self._moments.names)
        self.measurement = Measurement(self._measure_moments, (self.history_size,))
        series_size = len(self._data.series) * self._data.length
        self.check_measurement = Measurement(self._measure_moments_and_series, (self.history_size + series_size,))
        first, last = self._compared_steps[0], self._compared_steps[-1]
        self.notes = [f"The observed {', '.join(self._data.series)} is compared with steps {first} to {last} of a run."]
        self.notes += self._data.notes + self._moments.notes

    def compute_performance(
        self, outputs: Float[Tensor, "settings repeats outputs"]
    ) -> Float[Tensor, "settings repeats"]:
        """Return the distance of each run's moments in `outputs` from the observed ones."""
        return self._moments.standardize_moments(outputs[..., : self.history_size]).square().mean(2).sqrt()

    def analyze_history(
        self, result: CalibrationResult, calibration: Calibration, history: History, objective: GameObjective
    ) -> None:
        """Add the estimates and their ranges to `result.table`, and make the estimates the recommended setting."""
        moments, series = self._moments, self._data.series
        result.moments = pd.DataFrame(
            {"moment": moments.names, "observed": moments.values.numpy(), "standard_error": moments.spreads.numpy()}
        )
        result.series = pd.DataFrame(
            {
                "metric": np.repeat(list(series), self._data.length),
                "step": np.tile(self._compared_steps, len(series)),
                "observed": torch.cat(list(series.values()), 1)[0].numpy(),
            }
        )
        units = calibration.state_dict()["units"].permute(2, 0, 1).flatten(0, 1)
        errors = moments.standardize_moments(history.transpose(0, 1).flatten(0, 1))
        count, required = int(errors.isfinite().flatten(1).all(1).sum()), count_required_settings(self.history_size)
        if count < required:
            result.findings["notes"].append(
                f"The parameters have no estimates and ranges: {self.history_size} moments need {required} settings "
                f"with a result, but there are {count}. Raise calibration.iterations."
            )
            return

        def simulate_errors(setting: Mapping[str, Any], count: int) -> Outputs:
            seeds = calibration.derive_seeds(-1 - MAX_CHECK_RUNS - torch.arange(count))  # below those of the check
            return moments.standardize_moments(objective(repeat_setting(setting, count), seeds))

        identification = identify_parameters(calibration.space, units, errors, simulate_errors)
        result.table = result.table.join(identification.table)
        result.findings["recommended"] = identification.setting
        result.findings["notes"] += identification.notes

    def analyze_check(
        self,
        result: CalibrationResult,
        outputs: Mapping[str, Outputs],
        objective: GameObjective,
        seeds: Int[Tensor, " rows"],
    ) -> None:
        """Add the recommended setting's moments and series on fresh seeds to `result.moments` and `.series`."""
        runs = outputs["recommended"]
        runs = runs[runs[:, : self.history_size].isfinite().all(1)]
        if not len(runs):
            return
        moments, series = pd.DataFrame(runs[:, : self.history_size].numpy()), runs[:, self.history_size :].numpy()
        result.moments = result.moments.assign(fitted=moments.mean(), fitted_std=moments.std())
        low, high = np.quantile(series, [0.05, 0.95], axis=0)
        result.series = result.series.assign(fitted_run=series[0], fitted_mean=series.mean(0), p05=low, p95=high)

    def _measure_moments(self, record: RecordedMetrics) -> Outputs:
        series = self._data.select_steps(record["series"], self._compared_steps)
        # A moment function omits NaN as a missing value, which would hide a run that has diverged.
        is_failed = torch.stack([~record["series"][name].isfinite().all(1) for name in series]).any(0)
        return self._moments.compute_moments(series).masked_fill(is_failed[:, None], math.nan)

    def _measure_moments_and_series(self, record: RecordedMetrics) -> Outputs:
        series = [record["series"][name][:, self._compared_steps].double() for name in self._data.series]
        return torch.cat([self._measure_moments(record), *series], 1)


def _import_moment_function(spec: object) -> MomentFunction:
    if spec is None:
        return compute_default_moments
    try:
        function = import_object(spec) if isinstance(spec, str) else spec
    except ValueError as error:
        raise ConfigError("moments", f"={spec}: {error}") from error
    if not callable(function):
        raise ConfigError("moments", f"={spec}: must be a function, or its import path such as my_module.my_moments")
    return cast("MomentFunction", function)


def _align_steps(game: Game, data: ObservedData, steps: int | None) -> tuple[int, range]:
    """Return the length of a run, and the steps that `data` describes: those that it names, or else the last ones."""
    required = data.steps[-1] + 1 if data.steps else data.length
    if steps is None:
        steps = required
        # The transient may grow with the run, as the Minority Game's does.
        while not data.steps and steps < (covered := required + game.count_transient_steps(steps)) <= 10**9:
            steps = covered
    if steps < required:
        raise ConfigError("observed", f" needs runs of at least {required} steps, but steps={steps}")
    return steps, data.steps or range(steps - data.length, steps)
