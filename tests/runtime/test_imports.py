"""An import without garbage collection restores the collector's settings."""

import gc
import weakref
from pathlib import Path

import pytest

from neuroevo.runtime.imports import import_without_collection


class Node:
    def __init__(self):
        self.cycle = self


@pytest.fixture(autouse=True)
def restore_collector(monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    gc.unfreeze()  # an earlier test may have run the command, which freezes its imports
    yield
    gc.unfreeze()
    gc.enable()


@pytest.mark.parametrize("is_enabled", [True, False])
def test_collector_is_off_only_during_import(is_enabled):
    Path("collector_state.py").write_text("import gc\nraise ValueError(gc.isenabled())")
    (gc.enable if is_enabled else gc.disable)()
    with pytest.raises(ValueError, match="False"):
        import_without_collection("collector_state")
    assert gc.isenabled() == is_enabled


@pytest.mark.parametrize("is_frozen", [True, False])
def test_only_unfrozen_reference_cycle_is_collected(is_frozen):
    node = Node()
    reference = weakref.ref(node)
    if is_frozen:
        gc.freeze()
    assert import_without_collection("weakref") is weakref
    del node
    gc.collect()
    assert (reference() is not None) == is_frozen
