"""The CPU and memory limits that Linux control groups (v1 and v2) put on this process, as containers and Slurm do."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

MEMBERSHIP_FILE = Path("/proc/self/cgroup")
MOUNT_DIRECTORY = Path("/sys/fs/cgroup")
# The limit, the usage, and the prefix of the keys in memory.stat that include descendants, for v2 and v1.
_MEMORY_FILES = (("memory.max", "memory.current", ""), ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"))


def iterate_core_limits() -> Iterator[int]:
    """Yield the CPU quota, rounded up to whole cores, of each enclosing cgroup that has one."""
    for directory in _iterate_directories("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):  # without a quota, v2 contains "max" and v1 contains -1
                quota, period = (int(value) for name in names for value in (directory / name).read_text().split())
                if quota > 0 and period > 0:
                    yield math.ceil(quota / period)


def iterate_available_memory() -> Iterator[int]:
    """Yield the limit minus the usage, in bytes, of each enclosing cgroup that has a memory limit.

    The page cache of files does not count as usage, because the kernel reclaims it.
    """
    for directory in _iterate_directories("memory"):
        for limit_name, usage_name, prefix in _MEMORY_FILES:
            with suppress(OSError, ValueError):
                limit = int((directory / limit_name).read_text())
                yield max(0, limit - _read_usage(directory, usage_name, prefix))


def _read_usage(directory: Path, usage_name: str, prefix: str) -> int:
    usage = 0
    with suppress(OSError, ValueError):
        usage = int((directory / usage_name).read_text())
        statistics = dict(line.split() for line in (directory / "memory.stat").read_text().splitlines())
        # These lists exclude tmpfs and shared memory, which cannot be reclaimed without swap.
        for name in ("inactive_file", "active_file"):
            usage -= int(statistics.get(prefix + name, statistics.get(name, 0)))
    return max(0, usage)


def _iterate_directories(controller: str) -> Iterator[Path]:
    """Yield the directories of this process's cgroup for `controller` and of its ancestors, whose limits apply too."""
    try:
        lines = MEMBERSHIP_FILE.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for mount_name in {controllers, controller} if controllers else {""}:
            for directory in (group, *group.parents):
                yield MOUNT_DIRECTORY / mount_name / directory
