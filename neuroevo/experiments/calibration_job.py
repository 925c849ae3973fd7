"""A calibration of any objective as a resumable job."""

from collections.abc import Generator, Mapping
from typing import Any

from neuroevo.calibration.calibration import Calibration, Objective
from neuroevo.calibration.results import CalibrationResult
from neuroevo.runtime.signals import allow_signals


class CalibrationJob:
    """Runs `calibration` on `objective`, which returns the result named `metric` and runs on the device `device_type`.

    A batch has at most `batch_size` settings of each search, or with None a whole iteration.
    """

    def __init__(
        self, calibration: Calibration, objective: Objective, metric: str, device_type: str, batch_size: int | None
    ) -> None:
        self.calibration, self.objective, self.metric = calibration, objective, metric
        self._device_type, self._batch_size = device_type, batch_size
        self._is_truncated = False
        self.notes: list[str] = []

    def describe_run(self) -> dict[str, Any]:
        """Return the keys of the manifest that are specific to a calibration."""
        search = self.calibration.describe_search()
        return {"kind": "calibration", "device": self._device_type, "metric": self.metric, "search": search}

    def iterate_progress(self) -> Generator[float]:
        """Evaluate the remaining settings, and yield the completed fraction at the start and after each batch."""
        calibration = self.calibration
        yield self.get_progress()
        while not calibration.finished:
            settings, seeds = calibration.ask(self._batch_size)
            with allow_signals():
                outputs = self.objective(settings, seeds)
            self.record_outputs(outputs)
            yield self.get_progress()

    def record_outputs(self, outputs: Any) -> None:
        """Tell the search the objective's `outputs` for the last batch."""
        self.calibration.tell(outputs)

    def get_progress(self) -> float:
        """Return the evaluated fraction of the budget."""
        return self.calibration.evaluated_count / self.calibration.budget

    def compute_result(self) -> CalibrationResult:
        """Return the analysis of the evaluated settings."""
        result = self.calibration.result()
        result.findings["metric"] = self.metric
        result.findings["notes"] += self.notes
        return result

    def state_dict(self) -> dict[str, Any] | None:
        """Return the history, or None if it would replace a longer one or has only failures, which a rerun retries."""
        state = self.calibration.state_dict()
        has_only_failures = self.calibration.evaluated_count and not state["runs"].isfinite().any()
        return None if self._is_truncated or has_only_failures else state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue from the history in `state`."""
        self._is_truncated = state["runs"].shape[1] > self.calibration.budget
        load_history(self.calibration, state)


def load_history(calibration: Calibration, state: Mapping[str, Any]) -> None:
    """Load into `calibration` as much of the history in `state` as its budget allows."""
    budget = calibration.budget
    calibration.load_state_dict({**state, "units": state["units"][..., :budget], "runs": state["runs"][:, :budget]})
