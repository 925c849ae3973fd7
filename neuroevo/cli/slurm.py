"""Queries and commands to Slurm that submitit lacks."""

import re
import subprocess
import time
from collections.abc import Collection, Mapping
from typing import Any

from submitit.slurm.slurm import SlurmInfoWatcher

_DEFAULT_MAX_ARRAY_SIZE = 1001
_FINAL_STATES = ("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "TIMEOUT")
# How long a state must persist before a job without a result counts as dead. A shared file system can delay the
# result, and a requeued job passes through these states.
_CONFIRMATION_SECONDS = {**dict.fromkeys(_FINAL_STATES, 15.0), "PREEMPTED": 300.0}


def query_max_array_size() -> int:
    """Return the largest number of jobs that the cluster accepts in one array, or Slurm's default if it is unknown."""
    configuration = _run_command(["scontrol", "show", "config"]) or ""
    limits = re.findall(r"\b(?:MaxArraySize|max_array_tasks)\s*=\s*(\d+)", configuration)
    return max(1, min(map(int, limits), default=_DEFAULT_MAX_ARRAY_SIZE))


def has_gpu_request(parameters: Mapping[str, Any]) -> bool:
    """Return whether the `hydra.launcher` settings in `parameters` request a GPU."""
    options = {**parameters, **(parameters.get("additional_parameters") or {})}
    return any(
        (name.startswith("gpus") and value not in (None, 0, "0")) or (name == "gres" and "gpu" in str(value))
        for name, value in options.items()
    )


def cancel_jobs(job_ids: Collection[str]) -> bool:
    """Cancel the arrays and single jobs that `job_ids` belong to. Return whether scancel succeeded."""
    return _run_command(["scancel", *get_array_ids(job_ids)]) is not None


def get_array_ids(job_ids: Collection[str]) -> list[str]:
    """Return the distinct ids of the arrays and single jobs that `job_ids` belong to."""
    return list(dict.fromkeys(job_id.partition("_")[0] for job_id in job_ids))


class SlurmMonitor:
    """Detects ended jobs with sacct. submitit's own check takes a suspended job for an ended one."""

    def __init__(self) -> None:
        self._start_time = self._next_query_time = time.monotonic()
        self._end_times: dict[str, float] = {}

    def find_ended_jobs(self, job_ids: Collection[str]) -> dict[str, str]:
        """Return the state of each of `job_ids` that has ended permanently. Calls between two queries return none."""
        now = time.monotonic()
        if now < self._next_query_time or not job_ids:
            return {}
        self._next_query_time = now + min(60, max(2, (now - self._start_time) / 10))
        selection = [argument for array_id in get_array_ids(job_ids) for argument in ("-j", array_id)]
        output = _run_command(["sacct", "-o", "JobID,State,NodeList", "--parsable2", *selection])
        records = SlurmInfoWatcher().read_info(output or "")
        ended = {}
        for job_id in job_ids:
            state = records.get(job_id, {}).get("State", "").partition(" ")[0].rstrip("+")
            if state not in _CONFIRMATION_SECONDS:
                self._end_times.pop(job_id, None)
            elif now - self._end_times.setdefault(job_id, now) >= _CONFIRMATION_SECONDS[state]:
                ended[job_id] = state
        return ended


def _run_command(command: list[str]) -> str | None:
    """Return the standard output of `command`, or None if it fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout
    except OSError, subprocess.SubprocessError:
        return None
