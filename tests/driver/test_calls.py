"""Python calls with an output directory: resuming, changed definitions and the progress bar."""

import io
import sys
import types

import pytest

import neuroevo
from neuroevo import ConfigError, Minority, NeuroevoError
from support.helpers import assert_same_results, read_files

SEARCH = {"iterations": 4, "repeats": 1, "method": {"pool": 8, "selected": 4, "replaced": 2}}
CELL = """
import numpy, pandas, torch, types, neuroevo
MODEL, EMPTY, OPTIONS = torch.nn.PReLU(init=0.25), torch.nn.LazyLinear(1), types.SimpleNamespace(gain=3)
SCALE, OFFSETS, TABLE, played = 1.0, {"level": numpy.zeros(2000)}, pandas.DataFrame({"a": ["x", "y"]}), []

def draw_level(step, power=1):
    assert MODEL and EMPTY and OPTIONS
    return SCALE * step.uniform("level") ** power + float(OFFSETS["level"][1000]) + len(TABLE)

class Noise(neuroevo.Game):
    def start(self, step):
        return {}

    def play(self, state, step):
        played.append(step.index)
        return {"level": draw_level(step)}
"""

pytestmark = pytest.mark.usefixtures("no_reports")


def run_cell(source, **options):
    """Define the game as a new notebook kernel would, and run it in `out`."""
    namespace = {"__name__": "notebook"}
    exec(compile(source, "<cell>", "exec"), namespace)
    return neuroevo.simulate(namespace["Noise"](), steps=3, directory="out", **options), namespace["played"]


def test_call_resumes_interrupted_command(run_cli, interrupt_cli):
    arguments = ["game=minority", "game.agents=5", "steps=300", "replicates=2"]
    run_cli(*arguments, "hydra.run.dir=reference")
    interrupt_cli(arguments)
    result = neuroevo.simulate(Minority(agents=5), steps=300, replicates=2, directory="out")
    assert_same_results("out", "reference")
    assert result.steps.equals(neuroevo.load("reference").steps)
    with pytest.raises(NeuroevoError, match=r"game\.agents \(was 5, now 7\)"):
        neuroevo.simulate(Minority(agents=7), steps=300, replicates=2, directory="out")


def test_interrupted_calibration_evaluates_each_setting_once():
    batches = []

    def objective(settings, seeds):
        batches.append(len(seeds))
        if len(batches) == 3:
            raise KeyboardInterrupt
        return -(settings["x"] - 0.3).abs()

    with pytest.raises(KeyboardInterrupt):
        neuroevo.calibrate(objective, {"x": (0, 1)}, directory="out", checkpoint_every=0, **SEARCH)
    resumed = neuroevo.calibrate(objective, {"x": (0, 1)}, directory="out", **SEARCH)
    assert batches == [8, 2, 2, 2, 2, 2]
    assert resumed.evaluations.equals(neuroevo.calibrate(objective, {"x": (0, 1)}, **SEARCH).evaluations)
    with pytest.raises(NeuroevoError, match="a change of function objective"):
        neuroevo.calibrate(lambda settings, _: settings["x"], {"x": (0, 1)}, directory="out", **SEARCH)


def test_unchanged_cell_loads_stored_results():
    first, played = run_cell(CELL)
    second, replayed = run_cell(f"# a comment\n{CELL}\nUNRELATED = 1")
    assert (played, replayed) == ([0, 1, 2], [])
    assert second.steps.equals(first.steps)


@pytest.mark.parametrize(
    ("old", "new", "label"),
    [
        ("= 1.0,", "= 2.0,", "variable SCALE"),
        ("numpy.zeros(2000)", "numpy.eye(1, 2000, 1000)[0]", "variable OFFSETS"),
        ('"y"', '"z"', "variable TABLE"),
        ("init=0.25", "init=0.5", "variable MODEL"),
        ("gain=3", "gain=4", "variable OPTIONS"),
        ("power=1", "power=2", "variable draw_level.power"),
        ("SCALE * step", "SCALE + step", "function draw_level"),
        ('"level": draw_level(step)', '"level": -draw_level(step)', "function Noise.play"),
    ],
)
def test_changed_cell_is_refused_by_name(old, new, label):
    run_cell(CELL)
    before = read_files("out")
    with pytest.raises(NeuroevoError, match=rf"a change of {label}\. "):
        run_cell(CELL.replace(old, new))
    assert read_files("out") == before
    assert run_cell(CELL.replace(old, new), accept_changes=True)[1] == []


@pytest.mark.parametrize("options", [{"checkpoint_every": 5}, {"accept_changes": True}, {"directory": ""}])
def test_directory_options_are_checked(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        neuroevo.simulate("minority", steps=2, **options)


@pytest.mark.parametrize(
    ("is_terminal", "delay", "progress", "is_shown"),
    [(True, 0, True, True), (False, 0, True, False), (True, 60, True, False), (True, 0, False, False)],
)
def test_bar_appears_only_in_terminal_after_delay(is_terminal, delay, progress, is_shown, monkeypatch):
    stream = io.StringIO()
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr("neuroevo.driver.progress._DELAY_SECONDS", delay)
    neuroevo.simulate(Minority(agents=3), steps=200, replicates=1, progress=progress)
    assert ("Minority: " in stream.getvalue()) == bool(stream.getvalue()) == is_shown


def test_nested_call_shows_one_bar_in_notebook(monkeypatch):
    updates = []
    handle = types.SimpleNamespace(update=lambda data, raw: updates.append(data["text/plain"]))
    module = types.SimpleNamespace(
        get_ipython=lambda: types.SimpleNamespace(kernel=True),
        display=types.SimpleNamespace(display=lambda *_, **__: handle),
    )
    monkeypatch.setitem(sys.modules, "IPython", module)
    for name in ("_DELAY_SECONDS", "_REFRESH_SECONDS"):
        monkeypatch.setattr(f"neuroevo.driver.progress.{name}", 0)

    def objective(settings, seeds):
        neuroevo.simulate(Minority(agents=3), steps=2, replicates=1)
        return settings["x"]

    neuroevo.calibrate(objective, {"x": (0, 1)}, **SEARCH)
    percentages = [f"Calibration: {count / 16:.0%}" for count in (0, *range(8, 17, 2))]
    assert [text.partition(",")[0] for text in updates] == [*percentages, ""]
