"""The devices, cores and memory that are available to this process."""

import os

import joblib
import psutil
import torch

from neuroevo.config.errors import ConfigError, NeuroevoError
from neuroevo.runtime.cgroups import iterate_available_memory, iterate_core_limits

GPU_REQUESTED_VARIABLE = "NEUROEVO_GPU_REQUESTED"
"""The environment variable that a sweep sets in the jobs for which its launcher requests a GPU."""


def resolve_device(name: str) -> torch.device:
    """Return the device for the `device` setting `name`. Raises ConfigError if a requested GPU is unavailable."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        if name == "cpu" and any(map(os.environ.get, (GPU_REQUESTED_VARIABLE, "SLURM_JOB_GPUS", "SLURM_STEP_GPUS"))):
            problem = "=auto: this job requested a GPU, but torch sees no CUDA device. Set device=cpu to use the CPU"
            raise ConfigError("device", problem)
    # torch.device wraps an index above 127 around, so the index is checked first.
    if name.startswith("cuda") and int(name.partition(":")[2] or 0) >= (device_count := torch.cuda.device_count()):
        raise ConfigError("device", f"={name}: torch sees {device_count} CUDA devices here. Use cpu or auto")
    # The current device is a setting of each thread, so the index is resolved here.
    return torch.device(f"cuda:{torch.cuda.current_device()}" if name == "cuda" else name)


def count_available_cores() -> int:
    """Return the number of cores that the CPU affinity and the cgroup quotas allow."""
    # joblib reads only the quota at the root of the cgroup mount, not that of a Slurm job or a systemd unit.
    return min([int(joblib.cpu_count()), *iterate_core_limits()])


def get_available_bytes(device: torch.device) -> int:
    """Return the bytes that this process can still allocate on `device`."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device)
    return min([psutil.virtual_memory().available, *iterate_available_memory()])


def check_memory(required_bytes: float, device: torch.device, advice: str) -> int:
    """Return the bytes left on `device` after `required_bytes`. If too few, raise NeuroevoError with `advice`."""
    available_bytes = get_available_bytes(device)
    if required_bytes > available_bytes:
        raise NeuroevoError(
            f"This job needs about {required_bytes / 1e9:,.1f} GB of {device.type} memory, "
            f"and {available_bytes / 1e9:,.1f} GB are available. {advice}"
        )
    return int(available_bytes - required_bytes)
