"""Entry point of one Hydra job: runs the task, and reports or records its failure."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from neuroevo.cli.ambiguous_numbers import check_ambiguous_integers, find_override_literals
from neuroevo.cli.config import extend_import_path, reject_unused_directory, resolve_config
from neuroevo.cli.gpu_claims import claim_gpu
from neuroevo.cli.hydra_adapter.snapshots import create_snapshot_loader
from neuroevo.cli.tasks import execute_task
from neuroevo.cli.terminal import print_message, print_resume_hint
from neuroevo.cli.workers import JobRequeued, allow_job_interruption
from neuroevo.config.errors import NeuroevoError
from neuroevo.storage.sweep_jobs import record_job_error


def run_task(config: DictConfig) -> None:
    """Run the task of `config`. A single run raises its errors, and a job of a sweep records them in its directory."""
    hydra: Any = HydraConfig.get()
    output_directory = Path(hydra.runtime.output_dir)
    if hydra.mode == RunMode.MULTIRUN:
        with allow_job_interruption():
            _run_in_sweep(config, hydra, output_directory)
        return
    try:
        reject_unused_directory(hydra, "hydra.run.dir", "hydra.sweep.dir")
        extend_import_path(hydra)
        literals = create_snapshot_loader().get_ambiguous_numbers() + find_override_literals(hydra.overrides.task)
        check_ambiguous_integers(resolve_config(config), literals)
        with print_resume_hint(output_directory, "hydra.run.dir"):
            execute_task(config, hydra, output_directory, is_single_run=True)
    except torch.OutOfMemoryError as error:
        raise NeuroevoError("The GPU ran out of memory. Is another process using it?") from error
    except NeuroevoError:
        is_explicit_directory = any(override.startswith("hydra.run.dir=") for override in hydra.overrides.hydra)
        if not is_explicit_directory and output_directory != Path.cwd():
            with suppress(OSError):
                output_directory.rmdir()  # Hydra created it before the config was refused; fails unless it is empty
        raise


def _run_in_sweep(config: DictConfig, hydra: DictConfig, output_directory: Path) -> None:
    try:
        with claim_gpu(str(config.get("device")), Path(hydra.runtime.cwd, hydra.sweep.dir)):
            execute_task(config, hydra, output_directory, is_single_run=False)
    except JobRequeued:
        raise
    except (Exception, SystemExit) as error:
        print_message(record_job_error(output_directory, error))
