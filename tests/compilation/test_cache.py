"""The cache of compiled steps, with a stand-in for the compiler."""

import os
import threading
import time
import zipfile

import pytest
import torch

from neuroevo.compilation import cache
from neuroevo.compilation.errors import CompileError
from neuroevo.compilation.trace import trace_step


def record_graph(function=torch.sin, size=3):
    state = {"x": torch.ones(size)}
    return trace_step(lambda: function(state["x"]), state, with_regions=False)[1].graph


@pytest.fixture
def compiled_paths(monkeypatch, tmp_path):
    paths = []

    def write_package(graph, path):
        paths.append(path)
        time.sleep(0.05)
        with zipfile.ZipFile(path.with_suffix(".tmp"), "w") as archive:
            archive.writestr("digest", graph.digest)
        path.with_suffix(".tmp").replace(path)

    monkeypatch.setenv(cache.CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(cache, "find_compiler", lambda: "true")
    monkeypatch.setattr(cache, "_compile_package", write_package)
    monkeypatch.setattr(cache, "load_function", lambda directory, graph: (directory / "digest").read_text())
    yield paths
    cache._describe_toolchain.cache_clear()


def test_each_graph_is_compiled_once(compiled_paths):
    graphs = [record_graph(), record_graph(size=4), record_graph(lambda x: x * 2), record_graph(lambda x: x * 2.5)]
    for graph in 2 * graphs:
        assert cache.load_compiled_step(graph) == graph.digest
    assert len(set(compiled_paths)) == len(compiled_paths) == 4


def test_another_cpu_or_torch_gets_its_own_entry(compiled_paths, monkeypatch):
    cache.load_compiled_step(record_graph())
    for owner, name, value in ((cache, "_describe_cpu", lambda: ["flags: sse2"]), (torch, "__version__", "9")):
        monkeypatch.setattr(owner, name, value)
        cache._describe_toolchain.cache_clear()
        cache.load_compiled_step(record_graph())
    assert len(set(compiled_paths)) == 3


def test_concurrent_jobs_compile_once(compiled_paths):
    threads = [threading.Thread(target=cache.load_compiled_step, args=(record_graph(),)) for _ in range(3)]
    for action in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            action(thread)
    assert len(compiled_paths) == 1


@pytest.mark.parametrize("damage", [lambda data: data[:40], lambda data: data[:40] + b"x" + data[41:]])
def test_damaged_entry_is_recompiled(damage, compiled_paths):
    graph = record_graph()
    cache.load_compiled_step(graph)
    compiled_paths[0].write_bytes(damage(compiled_paths[0].read_bytes()))
    assert cache.load_compiled_step(graph) == graph.digest
    assert len(compiled_paths) == 2


def test_unwritable_cache_directory_is_replaced(compiled_paths, tmp_path):
    (tmp_path / "cache").write_text("a file")
    assert cache.load_compiled_step(record_graph())
    assert tmp_path not in compiled_paths[0].parents


def test_least_recently_used_entries_are_evicted(tmp_path):
    for age, name in enumerate(["new.pt2", "recent.pt2", "old.pt2", "notes.txt"]):
        (tmp_path / name).write_bytes(bytes(100))
        os.utime(tmp_path / name, (1000 - age, 1000 - age))
    cache.evict_entries(tmp_path, 250)
    assert {path.name for path in tmp_path.iterdir()} == {"new.pt2", "recent.pt2", "notes.txt"}


@pytest.mark.slow
def test_compiler_failure_is_reported_and_leaves_no_entry(monkeypatch, tmp_path):
    monkeypatch.setenv(cache.CACHE_VARIABLE, str(tmp_path))
    monkeypatch.setenv("CXX", "false")
    with pytest.raises(CompileError, match="the compiler failed"):
        cache.load_compiled_step(record_graph())
    assert not list(tmp_path.rglob("*.pt2"))
