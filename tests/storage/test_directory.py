"""The manifest and the lock of an output directory."""

import json
from pathlib import Path

import pytest

import neuroevo
from neuroevo import NeuroevoError

MINORITY = ["game=minority", "game.agents=5", "steps=300", "replicates=2", "panel=true"]

pytestmark = pytest.mark.usefixtures("no_reports")


@pytest.mark.parametrize("key", ["kind", "config", "layout"])
def test_manifest_without_required_key_is_named(key, run_cli):
    run_cli(*MINORITY, "hydra.run.dir=out")
    manifest = json.loads(Path("out/run.json").read_text())
    del manifest[key]
    Path("out/run.json").write_text(json.dumps(manifest))
    with pytest.raises(NeuroevoError, match=rf"run\.json is damaged: the key '{key}'"):
        neuroevo.load("out")


def test_later_format_is_refused():
    Path("run.json").write_text('{"format": 99}')
    with pytest.raises(NeuroevoError, match="has format 99"):
        neuroevo.load(".")


def test_stale_soft_lock_is_named(run_cli, monkeypatch):
    def raise_unsupported(*_):
        raise OSError(38, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", raise_unsupported)
    Path("out").mkdir()
    Path("out/.lock").write_text("4242\nother-node\n")
    with pytest.raises(NeuroevoError, match=r"remove the lock file .*out/\.lock"):
        run_cli(*MINORITY, "hydra.run.dir=out")
    Path("out/.lock").unlink()
    run_cli(*MINORITY, "hydra.run.dir=out")
    assert len(neuroevo.load("out").results) == 2
