import gc
import importlib
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import HealthCheck, settings

from support.shapes import install_shape_checks

install_shape_checks("neuroevo")

from support.helpers import COMMAND  # noqa: E402 (imports neuroevo)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
torch.set_num_threads(1)  # the tests run two at a time


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True, scope="session")
def step_cache(tmp_path_factory):
    """The tests' processes share one new cache of compiled steps, and leave the user's alone."""
    directory = tmp_path_factory.getbasetemp()
    os.environ["NEUROEVO_CACHE_DIR"] = str(directory.parent if "PYTEST_XDIST_WORKER" in os.environ else directory)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Every test runs in an empty directory, so none writes to the clone or finds an earlier run."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    return tmp_path


@pytest.fixture
def run_cli(working_directory, monkeypatch):
    """The command line in this process, which spares each test torch's import."""
    from neuroevo.cli.main import run_command  # local, so that the CUDA tests need no Hydra

    monkeypatch.setattr("neuroevo.reporting.page.FIGURE_FORMATS", ("png",))  # the vector formats take longer

    yield lambda *arguments: run_command(list(arguments))
    gc.unfreeze()  # Hypothesis looks for objects that the command has frozen


@pytest.fixture
def on_progress(monkeypatch):
    """Call it with a function, which then receives each completed fraction of a command's job."""

    def install_callback(callback, patch=monkeypatch):
        def track_progress(fractions, *_, **__):
            for fraction in fractions:
                callback(fraction)
                yield fraction

        patch.setattr("neuroevo.cli.runner.track_progress", track_progress)

    return install_callback


@pytest.fixture
def interrupt_cli(run_cli, on_progress):
    """Runs a command into `out`, and raises KeyboardInterrupt once the fraction `progress` of the work is done."""

    def run_until(arguments, progress=0.4):
        def interrupt_job(fraction):
            if fraction >= progress:
                raise KeyboardInterrupt

        with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
            on_progress(interrupt_job, patch)
            run_cli(*arguments, "checkpoint_every=0", "hydra.run.dir=out")

    return run_until


@pytest.fixture
def write_module(working_directory, monkeypatch):
    """Writes `NAME.py` to the working directory and unloads the written modules, as a new process would start."""
    names = set()

    def unload_modules():
        for name in names:
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    def write_source(name, source):
        names.add(name)
        (working_directory / f"{name}.py").write_text(source)
        unload_modules()

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    sys.path.append(str(working_directory))
    yield write_source
    unload_modules()


@pytest.fixture
def run_shell(working_directory):
    """The installed command in a separate process."""
    return lambda *arguments: subprocess.run(
        [COMMAND, *arguments], capture_output=True, text=True, timeout=200, check=False
    )


@pytest.fixture
def no_reports(monkeypatch):
    """Skips the figures, which take longer than a small run."""
    from neuroevo.driver.kinds import VIEWS

    for kind, views in VIEWS.items():
        monkeypatch.setitem(VIEWS, kind, views._replace(write_report=lambda *_: None))
