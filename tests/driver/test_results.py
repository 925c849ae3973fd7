"""Results in Python: their config and versions, `save` and `load`, figures and HTML."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd
import pytest
import torch

import neuroevo
from neuroevo import Calibration, Minority, NeuroevoError
from support.helpers import assert_same_results, read_files, read_scalars, read_summary

GAME = Minority(agents=5, memory=2)
SIMULATION = ["game=minority", "game.agents=5", "game.memory=2", "steps=12", "replicates=3", "seed=4", "panel=true"]
SEARCH = {"iterations": 2, "repeats": 1, "method": {"pool": 8, "selected": 4, "replaced": 2}}


@pytest.fixture
def result():
    return neuroevo.simulate(GAME, steps=12, replicates=3, seed=4, panel=True)


@pytest.mark.usefixtures("no_reports")
def test_saved_simulation_matches_command_line(result, run_cli, capsys):
    run_cli(*SIMULATION, "hydra.run.dir=reference")
    result.save("saved")
    assert_same_results("saved", "reference")
    assert result.config == read_summary("reference")["config"]
    loaded = neuroevo.load("saved")
    assert (loaded.config, loaded.seed, loaded.versions["torch"]) == (result.config, 4, torch.__version__.split("+")[0])
    for name in ("steps", "results", "panel", "agents"):
        pd.testing.assert_frame_equal(getattr(loaded, name), getattr(result, name))
    run_cli(*SIMULATION, "hydra.run.dir=saved")
    assert "Already finished" in capsys.readouterr().out


@pytest.mark.usefixtures("no_reports")
def test_saved_calibration_matches_command_line(run_cli):
    overrides = [f"calibration.{key}={value}".replace("'", "") for key, value in SEARCH.items()]
    run_cli("task=calibrate", *SIMULATION[:2], "steps=4", "workers=1", *overrides, "hydra.run.dir=reference")
    result = neuroevo.calibrate_game(Minority(agents=5), steps=4, workers=1, **SEARCH)
    result.save("saved")
    assert_same_results("saved", "reference")
    assert result.config == neuroevo.load("saved").config == read_summary("reference")["config"]
    pd.testing.assert_frame_equal(neuroevo.load("saved").evaluations, result.evaluations, check_exact=True)
    assert [axes.get_title() for axes in result.plot().axes[2:]] == list(result.table.index)
    assert "game.memory" in result._repr_html_()


@pytest.mark.usefixtures("no_reports")
def test_save_never_replaces_other_results():
    results = []
    for sign in (1, -1):
        calibration = Calibration({"x": (0, 1)}, seed=3, **SEARCH)
        calibration.tell(sign * calibration.ask()[0]["x"])
        results.append(calibration.result())
    results[0].save("out")
    results[0].save("out")
    before = read_files("out")
    with pytest.raises(NeuroevoError, match="holds another run"):
        results[1].save("out")
    assert read_files("out") == before
    assert neuroevo.load("out").seed == 3
    assert len(read_scalars("out")["calibration/complexity"]) == 1


def test_unfinished_result_is_not_saved(interrupt_cli):
    interrupt_cli([*SIMULATION, "steps=300"])
    with pytest.raises(NeuroevoError, match="unfinished run cannot be saved"):
        neuroevo.load("out").save("saved")
    assert not Path("saved").exists()


def test_figures_are_saved_as_png_pdf_and_svg(result):
    result.save("out")
    assert Path("out/figures/agents.png").read_bytes().startswith(b"\x89PNG")
    assert b"/FontFile2" in Path("out/figures/agents.pdf").read_bytes()  # an embedded TrueType font
    assert "payoff" in ElementTree.parse("out/figures/agents.svg").getroot().itertext()


def test_plot_shows_mean_over_replicates(result):
    figure = result.plot()
    expected = result.steps["excess"].to_numpy().reshape(3, 12).mean(0)
    assert figure.axes[0].lines[0].get_ydata() == pytest.approx(expected)
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_html_escapes_names():
    class Hostile(Minority):
        def results(self, series):
            return {"<script>$x$": series["excess"].mean(1)}

    result = neuroevo.simulate(Hostile(agents=3), steps=2, seed=9)
    cells = list(ElementTree.fromstring(result._repr_html_()).itertext())
    assert {"<script>$x$", f"{result.results.iloc[:, 0].mean():.4g}", "game.agents"} <= set(cells)
    assert any("seed 9" in cell for cell in cells)


@pytest.mark.slow
def test_simulation_in_memory_imports_no_optional_layer():
    code = "import sys, neuroevo; neuroevo.simulate('minority', steps=2); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"hydra", "matplotlib", "tensorboard", "rich", "IPython"} & set(modules)
    assert not list(Path().iterdir())


@pytest.mark.slow
def test_relevance_of_table_does_not_import_scipy_stats():
    code = """
import sys, neuroevo, numpy, pandas
table = pandas.DataFrame(numpy.random.default_rng(0).random((60, 3)), columns=["a", "b", "y"])
neuroevo.estimate_relevance(table, target="y", sampling="random")
print(*sys.modules)
"""
    assert "scipy.stats" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
