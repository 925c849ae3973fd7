"""Core and memory limits from cgroup files in the kernel's documented layout, and device selection."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from neuroevo import ConfigError
from neuroevo.runtime import cgroups, resources

CPU = torch.device("cpu")
V2 = "0::/slurm/job/step"
V1 = "4:memory:/slurm/job/step\n3:cpu,cpuacct:/slurm/job/step\n2:pids:/other"


@pytest.fixture
def write_cgroup(working_directory, monkeypatch):
    monkeypatch.setattr(cgroups, "MEMBERSHIP_FILE", working_directory / "membership")
    monkeypatch.setattr(cgroups, "MOUNT_DIRECTORY", working_directory)
    monkeypatch.setattr("joblib.cpu_count", lambda: 64)

    def write_files(membership, files):
        for name, content in {"membership": membership, **files}.items():
            (working_directory / name).parent.mkdir(parents=True, exist_ok=True)
            (working_directory / name).write_text(f"{content}\n")

    return write_files


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        (V2, {"slurm/job/cpu.max": "250000 100000", "slurm/job/step/cpu.max": "max 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        (V2, {"slurm/cpu.max": "max 100000"}, 64),
        (V1, {"cpu,cpuacct/slurm/cpu.cfs_quota_us": 200000, "cpu,cpuacct/slurm/cpu.cfs_period_us": 50000}, 4),
        (V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_cores_follow_cpu_quota(membership, files, expected, write_cgroup):
    write_cgroup(membership, files)
    assert resources.count_available_cores() == expected


@pytest.mark.parametrize("version", [1, 2])
@given(sizes=st.lists(st.integers(0, 10**6), min_size=5, max_size=5))
def test_available_memory_is_free_memory_plus_page_cache(version, sizes, write_cgroup):
    free, anonymous, shared, active, inactive = sizes
    usage = anonymous + shared + active + inactive
    if version == 2:
        statistics = (
            f"file {shared + active + inactive}\nshmem {shared}\nactive_file {active}\ninactive_file {inactive}"
        )
        files = {"memory.max": usage + free, "memory.current": usage, "memory.stat": statistics}
        write_cgroup(V2, {f"slurm/job/{name}": text for name, text in {**files, "step/memory.max": "max"}.items()})
    else:
        statistics = f"active_file 0\ninactive_file 0\ntotal_active_file {active}\ntotal_inactive_file {inactive}"
        files = {"memory.limit_in_bytes": usage + free, "memory.usage_in_bytes": usage, "memory.stat": statistics}
        write_cgroup(V1, {f"memory/slurm/job/{name}": text for name, text in files.items()})
    assert resources.get_available_bytes(CPU) == free + active + inactive


@pytest.mark.parametrize("variable", [resources.GPU_REQUESTED_VARIABLE, "SLURM_JOB_GPUS"])
def test_auto_device_is_refused_without_requested_gpu(variable, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert resources.resolve_device("auto") == CPU
    monkeypatch.setenv(variable, "0")
    with pytest.raises(ConfigError, match="requested a GPU"):
        resources.resolve_device("auto")
    assert resources.resolve_device("cpu") == CPU
