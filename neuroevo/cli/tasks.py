"""Dispatches a Hydra job to its task, and implements the tasks simulate, calibrate, sensitivity, report and show."""

import copy
from collections.abc import Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from omegaconf import DictConfig

from neuroevo.calibration.options import GameCalibrationOptions
from neuroevo.calibration.sensitivity import SensitivityOptions
from neuroevo.cli.config import (
    extend_import_path,
    pop_game,
    pop_section,
    reject_shadowed_options,
    resolve_config,
)
from neuroevo.cli.continuation import (
    check_sweep_sources,
    find_sweep_manifest,
    restore_original_defaults,
)
from neuroevo.cli.relevance_task import run_relevance_task
from neuroevo.cli.runner import execute_job
from neuroevo.cli.terminal import (
    format_override_value,
    print_calibration,
    print_message,
    print_output_paths,
    print_table,
)
from neuroevo.config.base import Config, serialize_value
from neuroevo.config.errors import ConfigError, prefix_error_key
from neuroevo.core.result import Result
from neuroevo.driver.configs import (
    build_calibration_config,
    build_sensitivity_config,
    build_simulation_config,
    collect_defaults,
)
from neuroevo.driver.kinds import write_report
from neuroevo.experiments.game_calibration import GameCalibration
from neuroevo.experiments.sensitivity_study import SensitivityStudy
from neuroevo.games.base import TOP_LEVEL_FIELDS, Game, get_config_key
from neuroevo.games.key_usage import check_key_usage
from neuroevo.reporting.sensitivity import format_indices
from neuroevo.reporting.tables import format_results
from neuroevo.runtime.job import Job
from neuroevo.runtime.options import DEFAULTS, CommandOptions
from neuroevo.runtime.simulation import Simulation
from neuroevo.storage.context import RunContext
from neuroevo.storage.directory import Manifest, find_manifest
from neuroevo.storage.migrations import FORMAT
from neuroevo.storage.sources import hash_objects, hash_sources
from neuroevo.storage.sweep import load

_NON_GAME_KEYS = ("task", "calibration", "sensitivity", "checkpoint_every", "accept_changes")


@dataclass(frozen=True)
class _Task:
    """The validated config of one job that runs a game, and the output directory that it runs in."""

    game: Game
    options: CommandOptions
    calibration_overrides: dict[str, Any]
    sensitivity_overrides: dict[str, Any]
    directory: Path
    context: RunContext
    original_defaults: list[str]
    """The overrides that restore the defaults of the version that started the run."""
    notes: list[str]
    stored_manifest: Manifest | None
    is_single_run: bool

    @property
    def is_strict(self) -> bool:
        """Whether an unused key is an error. A sweep checks keys over all its jobs, and a started run must resume."""
        return self.is_single_run and self.stored_manifest is None

    def execute_job[R: Result](self, job: Job[R], config: dict[str, Any], label: str) -> R:
        """Return the result of `job`, whose full `config` is stored and whose `label` is printed."""
        job.notes += self.notes
        return execute_job(
            job,
            self.directory,
            config,
            self.context,
            label if self.is_single_run else f"{self.directory.name}: {label}",
            checkpoint_every=self.options.checkpoint_every,
            with_bar=self.is_single_run,
            with_report=self.is_single_run,
        )


def execute_task(config: DictConfig, hydra: DictConfig, output_directory: Path, *, is_single_run: bool) -> None:
    """Run the task that `config` selects.

    Args:
        config: The composed config of one Hydra job.
        hydra: Hydra's settings for that job.
        output_directory: The directory for the results.
        is_single_run: False for a job of a sweep, which prints no tables and writes no report.
    """
    extend_import_path(hydra)
    reject_shadowed_options(hydra)
    data = resolve_config(config)
    match task_name := data.pop("task"):
        case "report":
            _rebuild_report(data["source"])
        case "relevance":
            run_relevance_task(data, output_directory)
        case "show":
            calibration = pop_section(data, "calibration")
            _print_config_keys(pop_game(data), CommandOptions(**data), calibration)
        case _:
            task = _prepare_task(data, output_directory, is_single_run=is_single_run)
            runners = {"simulate": _run_simulation, "calibrate": _run_calibration, "sensitivity": _run_sensitivity}
            runners[task_name](task, hydra)


def _prepare_task(data: dict[str, Any], directory: Path, *, is_single_run: bool) -> _Task:
    calibration, sensitivity = pop_section(data, "calibration"), pop_section(data, "sensitivity")
    overrides = {name: copy.deepcopy(data.get(name) or {}) for name in ("game", *TOP_LEVEL_FIELDS)}
    hash_sources([overrides, calibration, sensitivity])  # tracks the files that the user's modules read on import
    game, original_defaults = pop_game(data), dict[str, Any]()
    options = CommandOptions(**data)
    stored_manifest, sweep = find_manifest(directory), None if is_single_run else find_sweep_manifest(directory)
    if origin := stored_manifest or sweep:
        game, original_defaults = restore_original_defaults(game, overrides, origin["created_format"])
    options = options.with_sweep([job["swept"] for job in sweep["jobs"]] if sweep else ())
    object_digests = hash_objects(game)
    context = RunContext(
        defaults=collect_defaults(game),
        hash_sources=lambda: hash_sources([overrides, game.to_dict(), calibration, sensitivity]) | object_digests,
        accept_changes=options.accept_changes,
        text_keys=sweep["text_keys"] if sweep else (),
        created_format=origin["created_format"] if origin else FORMAT,
    )
    if sweep:
        check_sweep_sources(sweep, context.hash_sources())
    kept = [f"{key}={format_override_value(value)}" for key, value in original_defaults.items()]
    notes = [f"The run keeps the defaults of the version that started it: {', '.join(kept)}."] if kept else []
    return _Task(
        game, options, calibration, sensitivity, directory, context, kept, notes, stored_manifest, is_single_run
    )


def _reject_calibration_keys(task: _Task, hydra: DictConfig) -> None:
    if unused := [line.lstrip("+") for line in hydra.overrides.task if line.lstrip("+").startswith("calibration")]:
        raise ConfigError(unused[0], ": has no effect without task=calibrate")
    if task.calibration_overrides:
        task.notes.append(f"calibration.{next(iter(task.calibration_overrides))} has no effect without task=calibrate.")


def _run_simulation(task: _Task, hydra: DictConfig) -> None:
    _reject_calibration_keys(task, hydra)
    simulation = Simulation(task.game, task.options, is_checkpointed=True)
    if task.is_strict:
        check_key_usage([task.game], [simulation.steps])
    label = f"{type(task.game).__name__}: {task.options.replicates} x {simulation.steps} steps on {simulation.device}."
    result = task.execute_job(simulation, build_simulation_config(task.game, task.options), label)
    if task.is_single_run:
        print_table(format_results(result, result.headline))
        print_message(*result.layout["notes"])
        print_output_paths(task.directory)


def _run_calibration(task: _Task, hydra: DictConfig) -> None:
    game, options, overrides = task.game, task.options, task.calibration_overrides
    fixed_overrides = _list_fixed_overrides(hydra)
    if hydra.runtime.choices.experiment:  # it may select task=calibrate, which the recommended command must undo
        fixed_overrides.append("task=simulate")
    _check_study_options(task, "calibrate", "calibration")
    search = (task.stored_manifest or {}).get("search", {})
    if search and task.context.created_format < FORMAT and not overrides.get("space"):
        overrides = overrides | {"space": search["space"]}  # the default space of the version that started the run
    job = GameCalibration(game, options, overrides, strict=task.is_strict, search_seed=search.get("seed"))
    search_options = job.options
    _reject_fixed_keys(hydra, search_options.space, "searched")
    _reject_fixed_keys(hydra, search_options.environments, "listed under calibration.environments")
    goal = f"{search_options.direction} {job.metric} over {', '.join(search_options.space)}"
    label = f"{type(game).__name__}: {goal}, in {job.run_count} runs on {job.device}."
    result = task.execute_job(job, build_calibration_config(job, options), label)
    if task.is_single_run:
        searched = tuple(f"{key}=" for key in search_options.space)
        print_calibration(
            result, fixed_overrides + [line for line in task.original_defaults if not line.startswith(searched)]
        )
        print_output_paths(task.directory)


def _run_sensitivity(task: _Task, hydra: DictConfig) -> None:
    _reject_calibration_keys(task, hydra)
    _check_study_options(task, "sensitivity", "sensitivity")
    job = SensitivityStudy(task.game, task.options, task.sensitivity_overrides, strict=task.is_strict)
    _reject_fixed_keys(hydra, job.options.space, "varied")
    keys = ", ".join(job.options.space)
    label = f"{type(task.game).__name__}: sensitivity to {keys}, in {job.run_count} runs on {job.device}."
    result = task.execute_job(job, build_sensitivity_config(job, task.options), label)
    print_message("\nTotal Sobol indices, the share of each result's variance that involves a parameter:")
    print_table(format_indices(result))
    print_message("", *result.notes)
    print_output_paths(task.directory)


def _check_study_options(task: _Task, task_name: str, section: str) -> None:
    """Reject or note the options of `task` that only a simulation uses. `section` has the study's own keys."""
    for name in ("panel", "save_predictors"):
        if getattr(task.options, name):
            raise ConfigError(name, f"=true: only a simulation keeps this, not task={task_name}")
    if (replicates := task.options.replicates) != DEFAULTS.replicates:
        task.notes.insert(0, f"replicates={replicates} has no effect: a setting gets {section}.repeats runs.")


def _list_fixed_overrides(hydra: DictConfig) -> list[str]:
    return [line for line in hydra.overrides.task if not line.lstrip("+").startswith(_NON_GAME_KEYS)]


def _reject_fixed_keys(hydra: DictConfig, keys: Collection[str], role: str) -> None:
    if conflicts := [line for line in _list_fixed_overrides(hydra) if line.lstrip("+").partition("=")[0] in keys]:
        raise ConfigError(conflicts[0], f": a key cannot be both fixed and {role}; leave out one of the two")


def _rebuild_report(source: object) -> None:
    if source is None:
        raise ConfigError("source", " is missing: name the directory of a run or a sweep")
    directory = Path(str(source)).expanduser().absolute()
    write_report(directory, load(directory))
    print_output_paths(directory)


def _print_config_keys(game: Game, options: CommandOptions, overrides: dict[str, Any]) -> None:
    rows = [(get_config_key(key), owner, name) for key, owner, name in game.iter_fields()]
    rows += list(options.changed({"steps": options.steps or game.default_steps}).iter_fields())
    with prefix_error_key("calibration"):
        calibration = GameCalibrationOptions.from_overrides(game.calibration, overrides)
    # A game without a default metric or space cannot be calibrated unless the overrides set them.
    with nullcontext() if overrides.keys() & {"metric", "space", "environments", "observed"} else suppress(ConfigError):
        calibration = GameCalibration(game, options, overrides).options
    rows += list(calibration.iter_fields("calibration.")) + list(SensitivityOptions().iter_fields("sensitivity."))
    table = []
    for key, owner, name in rows:
        if not isinstance(getattr(owner, name), Config):
            description = type(owner).model_fields[name].description or ""
            value = owner.to_dict().get(name, serialize_value(getattr(owner, name)))
            table.append((key, format_override_value(value)[:24], description.split("\n")[0]))
    print_table(pd.DataFrame(table, columns=["key", "value", "meaning"]))
