"""The base class of the grid and CRE sweepers, which runs jobs through a Hydra launcher."""

import os
import re
import signal
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import FrameType
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, RangeSweep
from hydra.core.plugins import Plugins
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from neuroevo.cli.config import reject_unused_directory
from neuroevo.cli.hydra_adapter.launchers import (
    configure_joblib_launcher,
)
from neuroevo.cli.hydra_adapter.snapshots import create_snapshot_loader
from neuroevo.cli.job_requests import JobOutcome, JobRequest, OutcomeCallback
from neuroevo.cli.shutdown import wait_until_saved
from neuroevo.cli.submitit_runner import SubmititRunner
from neuroevo.cli.workers import initialize_joblib_worker
from neuroevo.config.errors import ConfigError, Interrupted
from neuroevo.runtime.processes import (
    list_workers,
    send_signal,
)
from neuroevo.runtime.resources import count_available_cores
from neuroevo.runtime.signals import (
    handle_signals,
    install_handler,
)

_SUBMITIT_CLUSTERS = {"SlurmLauncher": "slurm", "LocalLauncher": "local"}


class LaunchingSweeper:
    """The base of the sweepers. `params` is `hydra.sweeper.params`, a mapping of keys to override values."""

    def __init__(self, params: Mapping[str, Any] | None) -> None:
        self._params = params or {}

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        """Create the launcher of `config` for `task_function`, with a snapshot of `hydra_context`'s config files."""
        self.config, self.loader = config, create_snapshot_loader(hydra_context.config_loader)
        self.launcher = Plugins.instance().instantiate_launcher(
            hydra_context=HydraContext(self.loader, hydra_context.callbacks), task_function=task_function, config=config
        )
        self.launcher_name = config.hydra.launcher._target_.rpartition(".")[2]
        self.is_joblib = self.launcher_name == "JoblibLauncher"
        self.output_directory = Path(config.hydra.sweep.dir).absolute()

    def parse_overrides(self, arguments: Sequence[str]) -> list[Override]:
        """Return the overrides of `hydra.sweeper.params` and of the command line `arguments`, which take precedence."""
        reject_unused_directory(self.config.hydra, "hydra.sweep.dir", "hydra.run.dir")
        lines = [*(f"{key}={value}" for key, value in self._params.items()), *arguments]
        parsed = OverridesParser.create(config_loader=self.loader).parse_overrides(lines)
        overrides = list({override.get_key_element(): override for override in parsed}.values())
        for override in overrides:
            if isinstance(sweep := override.value(), RangeSweep) and sweep.step == 0:
                raise ConfigError(override.input_line or "", ": the step of a range must not be 0")
        return overrides

    def allocate_cores(self, job_count: int) -> tuple[int, int | None]:
        """Return how many of `job_count` local jobs may run at a time, and the cores of each (None for all)."""
        launcher, core_count = self.config.hydra.launcher, count_available_cores()
        if self.is_joblib:
            concurrency = max(1, launcher.n_jobs if launcher.n_jobs > 0 else core_count + 1 + launcher.n_jobs)
            return concurrency, max(1, core_count // min(concurrency, job_count))
        if self.launcher_name in _SUBMITIT_CLUSTERS:
            job_cores = launcher.cpus_per_task or 1
            return max(1, core_count // job_cores), job_cores
        return 1, None

    def run_jobs(
        self,
        requests: Sequence[JobRequest],
        first_number: int,
        on_outcome: OutcomeCallback,
        *,
        max_jobs: int | None = None,
    ) -> None:
        """Run `requests`, numbered from `first_number`, and pass each one's index and outcome to `on_outcome`.

        At most `max_jobs` local jobs run at a time. A dead submitit job is an outcome, but a dead joblib worker raises
        the launcher's exception. SIGINT and SIGTERM raise Interrupted once the running jobs have saved.
        """
        concurrency = self.allocate_cores(len(requests))[0]
        concurrency = min(concurrency, max_jobs or concurrency)
        self.output_directory.mkdir(parents=True, exist_ok=True)
        if cluster := _SUBMITIT_CLUSTERS.get(self.launcher_name):
            if "mode" in self.config.hydra.sweep:
                self.output_directory.chmod(int(str(self.config.hydra.sweep.mode), 8))
            SubmititRunner(self.launcher, cluster).run_jobs(requests, first_number, concurrency, on_outcome)
            return
        if self.is_joblib:
            configure_joblib_launcher(
                self.launcher, n_jobs=concurrency, initializer=initialize_joblib_worker, initargs=(os.getpid(),)
            )

        def stop_workers(number: int, frame: FrameType | None) -> None:
            """joblib kills its workers as soon as it is interrupted, so they must save first."""
            if self.is_joblib and (worker_pids := list_workers()):
                install_handler(signal.SIG_IGN)
                send_signal(worker_pids, signal.SIGTERM)
                wait_until_saved(requests, lambda: False)
            raise Interrupted(number)

        batch_size = 1 if max_jobs == 1 or self.launcher_name == "BasicLauncher" else len(requests)
        with handle_signals(stop_workers):
            for start in range(0, len(requests), batch_size):
                batch = [request.overrides for request in requests[start : start + batch_size]]
                for index, job in enumerate(self.launcher.launch(batch, initial_job_idx=first_number + start), start):
                    on_outcome(index, JobOutcome.from_job_return(job))


def count_required_gpus(device: object) -> int:
    """Return the number of GPUs that a job must see for the `device` setting to exist: N + 1 for cuda:N."""
    match = re.fullmatch(r"cuda(?::(\d+))?", str(device))
    return int(match[1] or 0) + 1 if match else 0
