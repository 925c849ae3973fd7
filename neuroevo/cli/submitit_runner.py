"""Submission, supervision and cancellation of a sweep's jobs under the Slurm and local launchers of submitit.

Hydra's own `launch` submits a single array, stops at the first dead job and cancels nothing.
"""

import itertools
import os
import pickle
import signal
import sys
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import submitit
from hydra_plugins.hydra_submitit_launcher.config import BaseQueueConf  # type: ignore[import-untyped]
from submitit.core.utils import FailedJobError, FailedSubmissionError

from neuroevo.cli import slurm
from neuroevo.cli.hydra_adapter.launchers import (
    create_submitit_function,
    get_submitit_parameters,
)
from neuroevo.cli.job_requests import JobOutcome, JobRequest, OutcomeCallback
from neuroevo.cli.shutdown import wait_until_saved
from neuroevo.cli.workers import SubmititTask
from neuroevo.config.errors import Interrupted, NeuroevoError
from neuroevo.runtime.processes import (
    kill_processes,
    list_descendants,
    send_signal,
)
from neuroevo.runtime.resources import GPU_REQUESTED_VARIABLE
from neuroevo.runtime.signals import (
    block_sigint,
    handle_signals,
)

_POLL_SECONDS = 0.05


class SubmititRunner:
    """Runs jobs with the settings of Hydra's submitit `launcher`, on the `cluster` "slurm" or "local"."""

    def __init__(self, launcher: Any, cluster: str) -> None:
        self._cluster = cluster
        self._parameters = get_submitit_parameters(launcher)
        self._payload = cloudpickle.dumps(create_submitit_function(launcher))
        self._token = uuid.uuid4().hex
        self._active_jobs: dict[int, submitit.Job[Any]] = {}
        self._signals: list[int] = []
        self._monitor = slurm.SlurmMonitor()

    def run_jobs(
        self, requests: Sequence[JobRequest], first_number: int, local_job_limit: int, on_outcome: OutcomeCallback
    ) -> None:
        """Run `requests`, numbered from `first_number`, and pass each outcome to `on_outcome` when it is known.

        At most `local_job_limit` local jobs run at a time. A signal or an exception cancels the unfinished jobs.
        """
        batches = deque(self._split_requests(requests))
        limit = local_job_limit if self._cluster == "local" else len(requests)
        is_queue_full = False
        # The handler only records the signal, so that no job is submitted without being registered for cancellation.
        with handle_signals(lambda number, _: self._signals.append(number)):
            try:
                while (batches or self._active_jobs) and not self._signals:
                    if batches and len(self._active_jobs) < (1 if is_queue_full else limit):
                        is_queue_full = not self._submit_batch(requests, batches[0], first_number)
                        if not is_queue_full:
                            batches.popleft()
                        continue
                    for index, outcome in self._collect_outcomes():
                        del self._active_jobs[index]
                        on_outcome(index, outcome)
                    self._wait_for_next_poll()
            finally:
                self._cancel_jobs(requests)
        if self._signals:
            raise Interrupted(self._signals[0])

    def _split_requests(self, requests: Sequence[JobRequest]) -> Iterator[tuple[int, ...]]:
        """Yield the indices of each submission. The jobs of one array share their resources."""
        batch_size = slurm.query_max_array_size() if self._cluster == "slurm" else 1
        for gpu_count in sorted({request.gpu_count for request in requests}):
            indices = [index for index, request in enumerate(requests) if request.gpu_count == gpu_count]
            yield from itertools.batched(indices, batch_size, strict=False)

    def _submit_batch(self, requests: Sequence[JobRequest], indices: Sequence[int], first_number: int) -> bool:
        """Return False if Slurm rejects the batch while earlier ones are queued, as under a limit on submitted jobs."""
        parameters, environment = dict(self._parameters), {}
        if requests[indices[0]].gpu_count and not slurm.has_gpu_request(parameters):
            parameters["gpus_per_node"] = requests[indices[0]].gpu_count
        if slurm.has_gpu_request(parameters):
            environment[GPU_REQUESTED_VARIABLE] = "1"
            if self._cluster == "local" and (visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
                # submitit would expose the machine's first GPUs, which may belong to another user.
                devices = visible_devices.split(",")[: parameters["gpus_per_node"]]
                environment["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
        if (parallelism := parameters.get("array_parallelism", len(requests))) < len(requests):
            parameters["array_parallelism"] = max(1, parallelism * len(indices) // len(requests))  # a limit per array
        tasks = [
            SubmititTask(self._payload, requests[index].overrides, first_number + index, environment, self._token)
            for index in indices
        ]
        try:
            with block_sigint():  # Ctrl-C must reach neither sbatch nor a local job's controller
                jobs = self._create_executor(parameters).submit_array(tasks)
                self._active_jobs.update(zip(indices, jobs, strict=True))
        except (FailedJobError, FailedSubmissionError, RuntimeError, ValueError, NameError) as error:
            if self._active_jobs:
                return False
            raise NeuroevoError(f"The jobs could not be submitted: {' '.join(str(error).split())[:500]}") from error
        return True

    def _create_executor(self, parameters: dict[str, Any]) -> submitit.AutoExecutor:
        directory = parameters.pop("submitit_folder")
        options = {
            name if name in BaseQueueConf.__dataclass_fields__ else f"{self._cluster}_{name}": value
            for name, value in parameters.items()
        }
        timeout_key = f"{self._cluster}_max_num_timeout"
        constructor_options = {timeout_key: options.pop(timeout_key)} if timeout_key in options else {}
        executor = submitit.AutoExecutor(directory, self._cluster, **constructor_options)
        executor.update_parameters(**options)
        return executor

    def _collect_outcomes(self) -> Iterator[tuple[int, JobOutcome]]:
        # The states are read before the results, because a job writes its result before it ends.
        if self._cluster == "slurm":
            ended_states = self._monitor.find_ended_jobs([job.job_id for job in self._active_jobs.values()])
        else:
            ended_states = {job.job_id: "exited" for job in self._active_jobs.values() if job.done()}
        for index, job in list(self._active_jobs.items()):
            paths = job.task(0).paths
            try:
                status, result = pickle.loads(paths.result_pickle.read_bytes())
            except OSError, EOFError:
                status, result = "missing", None
            except Exception as error:  # the return value's class cannot be loaded here
                yield index, JobOutcome.from_exception(error)
                continue
            if status == "success" and isinstance(result, tuple) and result[0] == self._token:
                yield index, result[1]
            elif job.job_id in ended_states:
                cause = f"job {job.job_id} ended without a result ({ended_states[job.job_id]}); see {paths.stderr}"
                yield index, JobOutcome(error=f"The job's process died: {cause}", has_died=True)

    def _wait_for_next_poll(self) -> None:
        """Sleep a millisecond for each active job and at least `_POLL_SECONDS`, or until a signal arrives."""
        deadline = time.monotonic() + max(len(self._active_jobs) / 1000, _POLL_SECONDS)
        while self._active_jobs and not self._signals and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)

    def _cancel_jobs(self, requests: Sequence[JobRequest]) -> None:
        jobs, self._active_jobs = list(self._active_jobs.values()), {}
        job_ids = [job.job_id for job in jobs]
        if self._cluster == "slurm":
            if jobs and not slurm.cancel_jobs(job_ids):
                print(f"Cancellation failed. Run: scancel {' '.join(slurm.get_array_ids(job_ids))}", file=sys.stderr)
        elif controller_pids := [int(job.job_id) for job in jobs if not job.done()]:
            # submitit's own cancellation kills a job one second after its SIGINT, whether or not it has saved.
            send_signal(list_descendants(controller_pids), signal.SIGINT)
            wait_until_saved(requests, lambda: all(job.done() for job in jobs))
            kill_processes([int(job.job_id) for job in jobs if not job.done()])
