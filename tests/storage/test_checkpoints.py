"""A damaged checkpoint is reported without running its code, and a failed write keeps the previous one."""

import pickle
import resource
from pathlib import Path

import pytest
import torch

from neuroevo import NeuroevoError
from support.helpers import assert_same_results, read_files

MINORITY = ["game=minority", "steps=450", "replicates=2", "save_predictors=true"]


class Payload:
    def __reduce__(self):
        return Path.touch, (Path("ran"),)


@pytest.mark.parametrize("damage", ["truncated", "flipped", "empty", "pickle", "code"])
def test_damaged_checkpoint_is_reported_and_kept(damage, run_cli, interrupt_cli):
    interrupt_cli(MINORITY)
    path = Path("out/checkpoint.pt")
    data = path.read_bytes()
    half = len(data) // 2
    flipped = data[:half] + bytes([data[half] ^ 1]) + data[half + 1 :]
    path.write_bytes({"truncated": data[:half], "flipped": flipped, "pickle": pickle.dumps(Payload())}.get(damage, b""))
    if damage == "code":
        torch.save(Payload(), path)
    before = read_files("out")
    with pytest.raises(NeuroevoError, match=r"checkpoint\.pt is truncated or damaged"):
        run_cli(*MINORITY, "hydra.run.dir=out")
    assert read_files("out") == before
    assert not Path("ran").exists()


def test_full_disk_preserves_checkpoint(run_cli, interrupt_cli):
    run_cli(*MINORITY, "hydra.run.dir=reference")
    interrupt_cli(MINORITY)
    saved, limits = Path("out/checkpoint.pt").read_bytes(), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(saved) // 2, limits[1]))
    try:
        with pytest.raises(NeuroevoError, match=r"Cannot write .*\.pt: File too large"):
            run_cli(*MINORITY, "hydra.run.dir=out")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert Path("out/checkpoint.pt").read_bytes() == saved
    run_cli(*MINORITY, "hydra.run.dir=out")
    assert_same_results("out", "reference")
