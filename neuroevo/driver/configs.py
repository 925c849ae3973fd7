"""The full config that a run stores, which is the same for a command and for a Python call."""

from typing import Any

from neuroevo.config.base import serialize_value
from neuroevo.experiments.game_calibration import GameCalibration
from neuroevo.experiments.sensitivity_study import SensitivityStudy
from neuroevo.games.base import TOP_LEVEL_FIELDS, Game, get_config_key
from neuroevo.runtime.options import CommandOptions


def serialize_game(game: Game) -> dict[str, Any]:
    """Return the config sections of `game`, as the command line spells them."""
    fields = game.to_dict()
    sections = {name: fields.pop(name) for name in TOP_LEVEL_FIELDS if name in fields}
    return {"game": fields, **sections}


def collect_defaults(game: Game | None = None) -> dict[str, Any]:
    """Return the default of each dotted config key of the run options and of `game`."""
    defaults = CommandOptions().to_dict()
    for key, owner, name in game.iter_fields() if game else ():
        field = type(owner).model_fields[name]
        defaults[get_config_key(key)] = serialize_value(field.get_default(call_default_factory=True))
    return defaults


def build_simulation_config(game: Game, options: CommandOptions) -> dict[str, Any]:
    """Return the config of a simulation of `game` under `options`."""
    values = options.to_dict() | {"steps": options.steps or game.default_steps}
    del values["accept_changes"], values["keep_state"]
    return {"task": "simulate", **serialize_game(game), **values}


def build_calibration_config(job: GameCalibration, options: CommandOptions) -> dict[str, Any]:
    """Return the config of the calibration `job` under `options`."""
    return _build_study_config("calibrate", job, options) | {"calibration": job.options.to_dict()} | job.input_digests


def build_sensitivity_config(job: SensitivityStudy, options: CommandOptions) -> dict[str, Any]:
    """Return the config of the sensitivity study `job` under `options`."""
    return _build_study_config("sensitivity", job, options) | {"sensitivity": job.options.to_dict()}


def _build_study_config(task: str, job: GameCalibration | SensitivityStudy, options: CommandOptions) -> dict[str, Any]:
    run_options = {
        name: getattr(options, name) for name in ("seed", "device", "workers", "compile", "checkpoint_every")
    }
    return {"task": task, **serialize_game(job.game), "steps": job.steps, **run_options}
