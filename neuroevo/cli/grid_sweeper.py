"""The default sweeper: runs a resumable grid of jobs, then writes its table and report."""

import functools
import itertools
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from hydra.core.override_parser.types import Override

from neuroevo.cli.ambiguous_numbers import check_ambiguous_integers, find_override_literals
from neuroevo.cli.config import extend_import_path, resolve_config
from neuroevo.cli.hydra_adapter.sweeps import compose_grid, has_default_subdirectory
from neuroevo.cli.job_requests import JobOutcome, JobRequest
from neuroevo.cli.launching import LaunchingSweeper, count_required_gpus
from neuroevo.cli.slurm import has_gpu_request
from neuroevo.cli.sweep_key_usage import check_sweep_key_usage
from neuroevo.cli.terminal import (
    format_override_value,
    print_message,
    print_output_paths,
    print_resume_hint,
    print_table,
)
from neuroevo.config.base import serialize_value
from neuroevo.config.errors import ConfigError, NeuroevoError
from neuroevo.core.isolation import isolate_failures
from neuroevo.driver.configs import collect_defaults
from neuroevo.driver.kinds import write_report
from neuroevo.reporting.tables import format_sweep
from neuroevo.storage.context import RunContext
from neuroevo.storage.directory import (
    ERROR_FILE,
    MANIFEST_FILE,
    is_locked,
)
from neuroevo.storage.files import write_text
from neuroevo.storage.identity import JobEntry
from neuroevo.storage.sources import hash_sources
from neuroevo.storage.sweep import SweepResult
from neuroevo.storage.sweep_jobs import MAX_JOB_COUNT, check_job_count, format_job_name, is_job_complete, open_sweep

_PROGRESS_INTERVAL_SECONDS = 3


class GridSweeper(LaunchingSweeper):
    """Runs every combination of the swept values. `params` is `hydra.sweeper.params`."""

    def sweep(self, arguments: list[str]) -> None:
        """Run the unfinished jobs of the overrides `arguments`. Raises NeuroevoError at the end if any has failed."""
        jobs = list(self._plan_jobs(self.parse_overrides(arguments)))
        if len({job["folder"] for job in jobs}) < len(jobs):
            raise ConfigError("hydra.sweep.subdir", ": must differ from job to job")
        if not (self.output_directory / MANIFEST_FILE).exists():  # a stored sweep must stay resumable
            check_sweep_key_usage([job["config"] for job in jobs])
        directory = self.output_directory
        hash_job_sources = functools.partial(hash_sources, [job["config"] for job in jobs])
        context = RunContext(collect_defaults(), hash_job_sources, self._accept_changes)
        with (
            open_sweep(directory, jobs, context) as pending,
            print_resume_hint(directory, "hydra.sweep.dir"),
        ):
            if pending:
                print_message(f"{len(jobs)} jobs in {directory}, {len(pending)} of them still to run.")
            else:
                print_message(f"Already finished, so these are the stored results. {len(jobs)} jobs in {directory}.")
            self._run_pending_jobs([jobs[index] for index in pending])
            sweep = SweepResult(directory)
            write_report(directory, sweep)
        print_table(format_sweep(sweep, sweep.list_headline_columns()[:3]).head(40))
        print_message(*sweep.notes)
        print_output_paths(directory)
        if failure := sweep.describe_failures():
            raise NeuroevoError(failure)

    def _plan_jobs(self, overrides: list[Override]) -> Iterator[JobEntry]:
        value_counts = {index: _count_values(item) for index, item in enumerate(overrides) if item.is_sweep_override()}
        job_count = math.prod(value_counts.values())
        check_job_count(job_count)
        extend_import_path(self.config.hydra)
        literals = find_override_literals(override.input_line or "" for override in overrides)
        progress_time = time.monotonic()
        for number, (job_overrides, config) in enumerate(compose_grid(self.loader, self.config, overrides)):
            swept = [job_overrides[index] for index in value_counts]
            values = {item.get_key_element().lstrip("+"): _format_cell(item.value()) for item in swept}
            is_default = has_default_subdirectory(config)
            subdirectory = format_job_name(number, values) if is_default else str(config.hydra.sweep.subdir)
            data = resolve_config(config)
            self._accept_changes = data.pop("accept_changes", False) is True
            if data["task"] not in ("simulate", "calibrate"):
                raise ConfigError("task", f"={data['task']}: cannot be swept, whether by -m or by an experiment")
            check_ambiguous_integers(data, literals + self.loader.get_ambiguous_numbers())
            lines = [override.input_line for override in job_overrides]
            yield {"folder": subdirectory, "swept": values, "overrides": lines, "config": serialize_value(data)}
            if time.monotonic() - progress_time > _PROGRESS_INTERVAL_SECONDS:
                progress_time = time.monotonic()
                print_message(f"Planned {number + 1} of {job_count} jobs.")

    def _get_directory(self, job: JobEntry) -> Path:
        return self.output_directory / str(job["folder"])

    def _run_pending_jobs(self, jobs: list[JobEntry]) -> None:
        is_cpu_only = self.launcher_name == "SlurmLauncher" and not has_gpu_request(self.config.hydra.launcher)
        if is_cpu_only and any(job["config"].get("device") == "auto" for job in jobs):
            print_message("device=auto requests no GPU from Slurm. Set device=cuda to request one for each job.")
        launch_batches = functools.partial(map, self._launch_jobs)
        for (job,), failure in isolate_failures([jobs] if jobs else [], launch_batches, self._split_jobs):
            self._record_failure(job, f"The job's process died: {failure}")

    def _split_jobs(self, jobs: Sequence[JobEntry]) -> list[list[JobEntry]]:
        """Return the batches to retry after a dead worker has terminated joblib's pool: each started job separately."""
        jobs = [job for job in jobs if self.is_joblib and not self._has_ended(job)]
        started_jobs = [job for job in jobs if self._get_directory(job).exists()] or jobs
        waiting_jobs = [job for job in jobs if job not in started_jobs]
        return [[job] for job in started_jobs] + ([waiting_jobs] if waiting_jobs else [])

    def _has_ended(self, job: JobEntry) -> bool:
        return is_job_complete(self.output_directory, job) or (self._get_directory(job) / ERROR_FILE).exists()

    def _record_failure(self, job: JobEntry, message: str) -> None:
        """Write `message` to the error file of `job`, unless the job has ended or another process runs it."""
        directory = self._get_directory(job)
        if not self._has_ended(job) and not is_locked(directory):
            directory.mkdir(parents=True, exist_ok=True)
            write_text(directory / ERROR_FILE, message)
            print_message(f"{job['folder']} failed: {message}")

    def _launch_jobs(self, jobs: Sequence[JobEntry]) -> str | None:
        """Return the message of the launcher's own failure, if it had one."""
        worker_count = self.allocate_cores(len(jobs))[1]
        has_local_gpu = self.launcher_name != "SlurmLauncher" and torch.cuda.is_available()
        requests = []
        for job in jobs:
            overrides = [*job["overrides"], f"hydra.sweep.subdir={format_override_value(job['folder'])}"]
            if worker_count and job["config"]["workers"] is None:
                overrides.append(f"workers={worker_count}")
            device = job["config"]["device"]
            gpu_count = count_required_gpus("cuda" if device == "auto" and has_local_gpu else device)
            requests.append(JobRequest(overrides, gpu_count, self._get_directory(job)))
            (self._get_directory(job) / ERROR_FILE).unlink(missing_ok=True)

        def record_outcome(index: int, outcome: JobOutcome) -> None:
            if outcome.error is not None:
                self._record_failure(jobs[index], outcome.error)

        max_jobs = None
        if has_local_gpu and any(request.gpu_count for request in requests):
            # A job sizes its chunks for a whole GPU. joblib's jobs each claim a free one, unless they name theirs.
            is_spread = self.is_joblib and all(":" not in job["config"]["device"] for job in jobs)
            max_jobs = torch.cuda.device_count() if is_spread else 1
        try:
            self.run_jobs(requests, 0, record_outcome, max_jobs=max_jobs)
        except NeuroevoError:
            raise
        except Exception as error:
            failure = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
            print_message(f"The launcher failed: {failure}")
            return failure
        return None


def _count_values(sweep: Override) -> int:
    if sweep.is_interval_sweep():
        raise ConfigError(sweep.input_line or "", ": a grid needs a list of values; task=calibrate searches a range")
    return len(list(itertools.islice(sweep.sweep_iterator(), MAX_JOB_COUNT + 1)))


def _format_cell(value: Any) -> Any:
    """Return the swept `value` as a scalar for the sweep's table."""
    return format_override_value(value) if value is None or isinstance(value, list | dict) else serialize_value(value)
