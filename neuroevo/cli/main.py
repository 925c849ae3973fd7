"""Entry point of the neuroevo command. It imports torch only to run a task, so that --help is fast."""

import functools
import gc
import re
import signal
import sys
from collections.abc import Callable

import yaml
from hydra.core.config_store import ConfigStore
from hydra.errors import ConfigCompositionException, HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from neuroevo.cli.hydra_adapter.application import CLASS_GROUPS, OPEN_GROUPS, run_application
from neuroevo.config.errors import NeuroevoError
from neuroevo.core.result import get_versions
from neuroevo.runtime.imports import import_without_collection
from neuroevo.runtime.options import CommandOptions
from neuroevo.runtime.processes import exit_process
from neuroevo.runtime.signals import get_exit_code, install_handler, install_interruption_retry, raise_interrupted


def main() -> None:
    """Run the command in sys.argv. The exit code is 2 after an error, and 128 plus the signal after an interruption."""
    install_handler(raise_interrupted, [signal.SIGTERM])
    install_interruption_retry()
    try:
        run_command(sys.argv[1:])
    except KeyboardInterrupt as interruption:
        exit_process(get_exit_code(interruption))
    except (NeuroevoError, HydraException, OmegaConfBaseException, yaml.YAMLError, OSError, UnicodeError) as error:
        print(f"Error: {_format_error(error)}", file=sys.stderr)
        sys.exit(2)


def run_command(arguments: list[str]) -> None:
    """Run the command line `arguments` in this process, and let errors propagate."""
    if "--version" in arguments:  # Hydra would print its own
        print(*(f"{name} {version}" for name, version in get_versions().items()), sep=", ")
        return
    _register_defaults()
    # argparse cannot take overrides on both sides of a flag.
    arguments = sorted(arguments, key=lambda argument: argument not in ("-m", "--multirun"))
    errors: list[NeuroevoError] = []

    def run_job(config: DictConfig) -> None:
        try:
            _import_task_function()(config)
        except NeuroevoError as error:
            errors.append(error)  # Hydra would print a line of its own

    run_application(run_job, arguments)
    if errors:
        raise errors[0]


@functools.cache
def _import_task_function() -> Callable[[DictConfig], None]:
    """Return `run_task`. The imported objects are frozen, so that no later garbage collection scans them."""
    run_task: Callable[[DictConfig], None] = import_without_collection("neuroevo.cli.job").run_task
    gc.freeze()
    return run_task


def _register_defaults() -> None:
    """Store the default options in Hydra. `OPEN_GROUPS` accept any key, which their config classes validate."""
    defaults = OmegaConf.create(CommandOptions().to_dict())
    for group in OPEN_GROUPS:
        defaults[group] = {}
        OmegaConf.set_struct(defaults[group], False)
    ConfigStore.instance().store("options", defaults, provider="neuroevo")


def _format_error(error: Exception) -> str:
    """Return the message of `error` in one line, without Hydra's advice for programmers."""
    if isinstance(error, OverrideParseException):
        key, _, value = error.override.partition("=")
        advice = "Quote a value that has accents, commas, brackets or =, once for Hydra and once for the shell"
        argument = re.sub(r'[$`"\\]', r"\\\g<0>", f"{key}='{value or 'a value'}'")  # escaped for the shell
        return f'Cannot read {error.override}. {advice}: "{argument}"'
    if isinstance(error, MissingConfigException) and error.options:
        group, _, option = str(error.missing_cfg_file).rpartition("/")
        advice = f", and for a class write {group}._target_=MODULE.CLASS" if group in CLASS_GROUPS else ""
        return (
            f"{group}={option}: must be one of {', '.join(error.options)}. "
            f"For your own file DIR/{group}/{option}.yaml add --config-dir DIR{advice}."
        )
    cause = error.__cause__
    if isinstance(error, ConfigCompositionException) and isinstance(cause, ConfigAttributeError | ConfigKeyError):
        if cause.full_key == "hydra.sweeper.n_trials":
            return f"{cause.full_key}: unknown key. A calibration's length is set by calibration.iterations."
        if str(cause.full_key).startswith("hydra."):
            return f"{cause.full_key}: unknown key. `--cfg hydra` lists Hydra's keys."
        keys = ["task", "experiment", *(f"{name}.*" for name in OPEN_GROUPS), *CommandOptions.model_fields]
        return f"{cause.full_key}: unknown key. The keys are {', '.join(keys)}."
    message = str(error) or str(cause)
    return " ".join(re.split(r"\n\s*(?:See http|Config search path|To append|full_key)", message)[0].split())
