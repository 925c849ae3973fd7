"""One calibration across environments: the mean or the worst case of a result over variants of a game."""

import dataclasses
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from neuroevo.calibration.analysis import estimate_search_relevance
from neuroevo.calibration.calibration import Calibration, Settings
from neuroevo.calibration.options import GameCalibrationOptions
from neuroevo.calibration.recommendation import convert_units
from neuroevo.calibration.results import CalibrationResult
from neuroevo.calibration.space import Choice, Space, is_number
from neuroevo.config.base import Config, serialize_value
from neuroevo.config.errors import ConfigError
from neuroevo.config.keys import flatten_dict
from neuroevo.experiments.criterion import Criterion, History, Outputs, repeat_setting
from neuroevo.experiments.objective import GameObjective, apply_setting
from neuroevo.games.base import Game, get_config_key
from neuroevo.runtime.results import compute_interval

_MAX_ENVIRONMENTS = 256
_SEED_STRIDE = 2**31  # a calibration's seeds are below it
_DOMINANT_SHARE = 0.95
_BEST_COUNT = 6


def parse_environments(game: Game, specs: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Return the values of each config key in the nested or dotted `specs`, in the order of the sorted keys.

    Raises ConfigError unless `game` accepts every combination, and the combinations are distinct.
    """
    environments = {}
    for name, values in flatten_dict(specs).items():
        key = get_config_key(name.removeprefix("game."))
        values = values.tolist() if hasattr(values, "tolist") else values
        if not isinstance(values, list | tuple) or len(values) < 2:
            raise ConfigError(f"environments.{key}", f"={values}: must list two or more values, as in [A,B]")
        if key in environments:
            raise ConfigError(f"environments.{key}", " is given twice")
        environments[key] = list(values)
    environments = dict(sorted(environments.items()))
    if (count := math.prod(map(len, environments.values()))) > _MAX_ENVIRONMENTS:
        raise ConfigError("environments", f" has {count} combinations, above the limit of {_MAX_ENVIRONMENTS}")
    labels: dict[str, str] = {}
    for label, environment in list_environments(environments):
        try:
            config = repr(apply_setting(game, environment).to_dict())
        except ConfigError as error:
            raise ConfigError(
                "environments", f" includes {label}, but {get_config_key(error.key)}{error.problem}"
            ) from None
        if config in labels or label in labels.values():
            raise ConfigError(
                "environments", f" has the same environment twice: {labels.get(config, label)}, and {label}"
            )
        labels[config] = label
    return environments


def list_environments(environments: Mapping[str, Sequence[Any]]) -> list[tuple[str, dict[str, Any]]]:
    """Return a label and the setting of each combination of the values in `environments`."""
    settings = [dict(zip(environments, values, strict=True)) for values in itertools.product(*environments.values())]
    return [(", ".join(f"{key}={_describe_value(item[key])}" for key in item), item) for item in settings]


def _describe_value(value: Any) -> str:
    if not isinstance(value, Config):
        return str(serialize_value(value))
    fields = (f"{name}={_describe_value(item)}" for name, item in value if name in value.model_fields_set)
    return f"{type(value).__name__}({', '.join(fields)})"


def build_environment_space(environments: Mapping[str, Sequence[Any]]) -> Space:
    """Return a choice for each key of `environments`."""
    return {key: Choice(*values) for key, values in environments.items()}


class EnvironmentCriterion(Criterion):
    """The `options.aggregate` of a result over `options.environments`. An evaluation is one run in each of them."""

    def __init__(self, options: GameCalibrationOptions, result_names: Sequence[str], steps: int) -> None:
        super().__init__(options, result_names, steps)
        self._environments = dict(list_environments(options.environments))
        self.history_size = self.run_count = len(self._environments)
        self._sign = 1 if options.direction == "maximize" else -1
        self._candidates: list[list[dict[str, Any]]] = []
        """For each environment, the settings that may be its own best."""
        aggregate = "mean over" if options.aggregate == "mean" else "worst case of"
        self.notes.append(f"A setting's {self.name} is the {aggregate} {self.run_count} environments.")

    def evaluate_settings(self, objective: GameObjective, settings: Settings, seeds: Int[Tensor, " rows"]) -> Outputs:
        """Return the result of each row of `settings` and `seeds` in each environment, from one batch."""
        return self._run_environments(objective, [settings] * self.run_count, seeds)

    def compute_performance(
        self, outputs: Float[Tensor, "settings repeats outputs"]
    ) -> Float[Tensor, "settings repeats"]:
        """Return the mean over the environments, or the runs of the environment whose mean over repeats is worst."""
        if self.options.aggregate == "mean":
            return outputs.mean(2)
        # The worst of each repeat would count noise as a loss.
        worst = outputs.take_along_dim(self._find_worst(outputs)[:, None, None], 2)[..., 0]
        return worst.masked_fill(outputs.isnan().any(2), math.nan)

    def analyze_history(
        self, result: CalibrationResult, calibration: Calibration, history: History, objective: GameObjective
    ) -> None:
        """Add each environment's results to `result.evaluations`, and its relevances to `result.environments`."""
        sizes, rows, self._candidates = [entry.runs.shape[1] for entry in calibration.trace], [], []
        units = calibration.state_dict()["units"].transpose(0, 1).flatten(1)
        for label, runs in zip(self._environments, history.unbind(3), strict=True):
            parts = zip(calibration.trace, runs.split(sizes, 1), strict=True)
            trace = [dataclasses.replace(entry, runs=part) for entry, part in parts]
            table, _, optimum = estimate_search_relevance(calibration.space, trace, self._sign)
            means = runs.mean(2).flatten()
            best = (self._sign * means).nan_to_num(-math.inf).argsort(descending=True, stable=True)[:_BEST_COUNT]
            settings = pd.DataFrame(
                {key: values.tolist() for key, values in calibration.compute_settings(units[:, best]).items()},
                dtype=object,
            )
            evaluated: list[Any] = settings.to_dict("records")
            self._candidates.append([result.recommended, convert_units(calibration.space, optimum), *evaluated])
            result.evaluations[f"performance/{label}"] = means.numpy()
            rows.append({"environment": label} | table["relevance"].add_prefix("relevance/").to_dict())
        result.environments = pd.DataFrame(rows)
        shares = self._find_worst(history.flatten(0, 1)).bincount() / history[..., 0, 0].numel()
        if self.options.aggregate == "worst" and shares.max() >= _DOMINANT_SHARE:
            result.findings["notes"].append(
                f"{list(self._environments)[shares.argmax()]} was the worst environment of {shares.max():.0%} of the "
                "settings, so the search has in effect calibrated it alone."
            )

    def analyze_check(
        self,
        result: CalibrationResult,
        outputs: Mapping[str, Outputs],
        objective: GameObjective,
        seeds: Int[Tensor, " rows"],
    ) -> None:
        """Add to `result.environments` each environment's own best, and the losses against it, paired by seed."""
        settings = self._select_own_best(objective, seeds[: math.ceil(len(seeds) / 4)] + _SEED_STRIDE * self.run_count)
        own_best = self._run_environments(objective, [repeat_setting(best, len(seeds)) for best in settings], seeds)
        losses = self._sign * (own_best - outputs["recommended"])
        bounds = [compute_interval(pd.Series(loss.numpy()).dropna()) or (math.nan, math.nan) for loss in losses.T]
        columns = {
            "recommended": outputs["recommended"].nanmean(0),
            "own_best": own_best.nanmean(0),
            "loss": losses.nanmean(0),
            **dict(zip(("loss_low", "loss_high"), losses.new_tensor(bounds).T, strict=True)),
            "random_loss": self._sign * (own_best - outputs["random"]).nanmean(0),
        }
        for position, (name, values) in enumerate(columns.items(), 1):
            result.environments.insert(position, name, values.numpy())
        for key in result.recommended:
            options = [setting[key] for setting in settings]
            result.environments[f"own_best/{key}"] = (
                options if all(map(is_number, options)) else list(map(str, options))
            )
        if failed_count := int(losses.isnan().sum()):
            result.findings["notes"].append(f"The environments' losses omit {failed_count} pairs with a failed run.")

    def _select_own_best(self, objective: GameObjective, seeds: Int[Tensor, " rows"]) -> list[dict[str, Any]]:
        """Return each environment's best candidate on `seeds`, which the check does not use, so it stays unbiased."""
        batches = [
            {key: np.fromiter((item[key] for item in candidates), object).repeat(len(seeds)) for key in candidates[0]}
            for candidates in self._candidates
        ]
        outputs = self._run_environments(objective, batches, seeds.repeat(len(self._candidates[0])))
        means = (self._sign * outputs).unflatten(0, (-1, len(seeds))).mean(1).nan_to_num(-math.inf)
        return [candidates[index] for candidates, index in zip(self._candidates, means.argmax(0), strict=True)]

    def _find_worst(self, outputs: Float[Tensor, "settings repeats outputs"]) -> Int[Tensor, " settings"]:
        return (self._sign * outputs).nanmean(1).nan_to_num(-math.inf).argmin(1)

    def _run_environments(
        self, objective: GameObjective, settings: Sequence[Settings], seeds: Int[Tensor, " rows"]
    ) -> Outputs:
        """Return the results of `settings[i]` in environment i, whose seeds are its own. Infinity becomes NaN."""
        environments = zip(settings, self._environments.values(), strict=True)
        parts = [part | repeat_setting(environment, len(seeds)) for part, environment in environments]
        batch = {key: np.concatenate([np.asarray(part[key]) for part in parts]) for key in parts[0]}
        values = objective(batch, (seeds + _SEED_STRIDE * torch.arange(len(parts))[:, None]).flatten())
        return values.view(len(parts), -1).T.nan_to_num(math.nan, math.nan, math.nan)
