"""What a game's calibration optimizes. The base class is one result of the game."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from torch import Tensor

from neuroevo.calibration.calibration import Calibration, Settings
from neuroevo.calibration.options import GameCalibrationOptions
from neuroevo.calibration.results import CalibrationResult
from neuroevo.config.errors import ConfigError
from neuroevo.experiments.objective import GameObjective, Measurement

Outputs = Float[Tensor, "rows outputs"]
"""What a criterion keeps of each evaluation of a setting. A failed run gives NaN."""
History = Float[Tensor, "searches settings repeats outputs"]


class Criterion:
    """The result `options.metric`, which must be one of `result_names`, of runs of `steps` steps."""

    def __init__(self, options: GameCalibrationOptions, result_names: Sequence[str], steps: int) -> None:
        if options.metric not in result_names:
            problem = " is missing" if options.metric is None else f"={options.metric}"
            raise ConfigError("metric", f"{problem}: must be one of {', '.join(result_names)}")
        self.options, self.name, self.steps = options, str(options.metric), steps
        self.measurement = self.check_measurement = Measurement.from_result(self.name)
        """What is kept of a run of the search, and of a run of the final check."""
        self.history_size = 0
        """The number of outputs of an evaluation that the checkpoint keeps for `analyze_history`."""
        self.run_count = 1
        """The number of runs in one evaluation."""
        self.input_digests: dict[str, str] = {}
        """The keys of the run's config that identify the criterion's data."""
        self.notes: list[str] = []

    def evaluate_settings(self, objective: GameObjective, settings: Settings, seeds: Int[Tensor, " rows"]) -> Outputs:
        """Return the outputs of `objective` for each row of `settings` and `seeds`."""
        return objective(settings, seeds).view(len(seeds), -1)

    def compute_performance(
        self, outputs: Float[Tensor, "settings repeats outputs"]
    ) -> Float[Tensor, "settings repeats"]:
        """Return the value that the search optimizes, for each evaluation in `outputs`."""
        return outputs[..., 0]

    def analyze_history(
        self, result: CalibrationResult, calibration: Calibration, history: History, objective: GameObjective
    ) -> None:
        """Add to `result` the findings from `history`, the outputs of `objective` in all of `calibration`."""

    def analyze_check(
        self,
        result: CalibrationResult,
        outputs: Mapping[str, Outputs],
        objective: GameObjective,
        seeds: Int[Tensor, " rows"],
    ) -> None:
        """Add to `result` the findings from the `outputs` of the check's lines, which ran `objective` on `seeds`."""


def repeat_setting(setting: Mapping[str, Any], count: int) -> Settings:
    """Return `count` rows that all have the values of `setting`."""
    return {key: np.fromiter([value] * count, object) for key, value in setting.items()}
