"""More replicates or steps on a stored simulation compute only what is new, and equal a fresh run."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import neuroevo
from neuroevo import Economy, ElFarol, Minority, NeuroevoError, Schedule, run_sweep, simulate
from neuroevo.runtime.step_executors import EagerExecutor
from support.helpers import assert_same_results, read_files

MINORITY = ["game=minority", "game.agents=5", "game.memory=2"]
GAMES = {
    "elfarol": ElFarol(
        agents=7, transient=5, predictor={"hidden": 3}, capacity=Schedule(steps=(0, 14), values=(0.6, 0.3))
    ),
    "economy": Economy(agents=9, warmup=2),
    "minority": Minority(agents=5, memory=2),
}

pytestmark = pytest.mark.usefixtures("no_reports")


class Annealed(neuroevo.Game):
    def start(self, step):
        return {"level": step.zeros()}

    def play(self, state, step):
        state["level"] = state["level"] + step.uniform("level") / step.select_agents(range(1), "a").total
        return {"level": state["level"]}


@pytest.fixture
def played(monkeypatch):
    """The number of rows of every step that has been played."""
    row_counts, play_step = [], EagerExecutor.play_step

    def count_step(executor, index):
        row_counts.append(executor.step.rows)
        return play_step(executor, index)

    monkeypatch.setattr(EagerExecutor, "play_step", count_step)
    return row_counts


def assert_equal_tables(actual, expected):
    for name in ("steps", "results", "agents", "panel"):
        if getattr(expected, name) is None:
            assert getattr(actual, name) is None
        else:
            pd.testing.assert_frame_equal(getattr(actual, name), getattr(expected, name), check_exact=True)
    assert actual.layout == expected.layout


@pytest.mark.parametrize(("name", "options"), [("elfarol", {}), ("economy", {"panel": True}), ("minority", {})])
def test_growth_computes_only_new_steps_and_matches_fresh_run(name, options, played):
    for replicates, steps in [(2, 12), (3, 12), (3, 17), (5, 40)]:
        grown = simulate(GAMES[name], steps=steps, replicates=replicates, directory="out", **options)
        assert sum(played) == replicates * steps
    assert_equal_tables(grown, simulate(GAMES[name], steps=40, replicates=5, **options))
    assert sorted(path.name for path in Path("out/states").iterdir()) == [
        f"replicates_{first}_{last}_steps_40.pt" for first, last in [(0, 1), (2, 2), (3, 4)]
    ]


@settings(max_examples=6)
@given(
    sizes=st.lists(st.tuples(st.integers(0, 2), st.integers(0, 9)), min_size=2, max_size=3),
    transient=st.sampled_from([None, 0, 6]),
)
def test_any_sequence_of_sizes_matches_fresh_run(sizes, transient):
    shutil.rmtree("out", ignore_errors=True)
    game, replicates, steps = Minority(agents=3, memory=1, transient=transient), 1, 1
    for added_replicates, added_steps in sizes:
        replicates, steps = replicates + added_replicates, steps + added_steps
        grown = simulate(game, steps=steps, replicates=replicates, save_predictors=True, directory="out")
    fresh = simulate(game, steps=steps, replicates=replicates, save_predictors=True)
    for name in ("steps", "results", "agents"):
        assert getattr(grown, name).equals(getattr(fresh, name))
    assert torch.equal(grown.predictors[0]["weights"], fresh.predictors[0]["weights"])


@pytest.mark.slow
@pytest.mark.parametrize(
    "final_size", [["steps=330", "replicates=3"], ["steps=150", "replicates=2"], ["steps=400", "replicates=4"]]
)
def test_interrupted_growth_continues_to_any_size(final_size, run_cli, interrupt_cli, capsys):
    run_cli(*MINORITY, *final_size, "hydra.run.dir=reference")
    run_cli(*MINORITY, "steps=120", "replicates=2", "hydra.run.dir=out")
    interrupt_cli([*MINORITY, "steps=330", "replicates=3", "workers=1"], 0.4)
    assert "Unfinished: 0 of 3" in repr(neuroevo.load("out"))
    capsys.readouterr()
    run_cli(*MINORITY, *final_size, "hydra.run.dir=out")
    assert "Resuming at" in capsys.readouterr().out
    assert_same_results("out", "reference")


def test_smaller_size_is_refused_and_interrupted_growth_can_be_withdrawn(run_cli, interrupt_cli):
    run_cli(*MINORITY, "steps=20", "replicates=2", "hydra.run.dir=out")
    before, steps = read_files("out"), neuroevo.load("out").steps
    with pytest.raises(NeuroevoError, match=r"larger simulation: replicates \(was 2, now 1\)"):
        run_cli(*MINORITY, "steps=30", "replicates=1", "hydra.run.dir=out")
    assert read_files("out") == before
    interrupt_cli([*MINORITY, "steps=300", "replicates=2"], 0.3)
    run_cli(*MINORITY, "steps=20", "replicates=2", "hydra.run.dir=out")
    assert neuroevo.load("out").steps.equals(steps)


def test_unfinished_run_is_not_shortened(run_cli, interrupt_cli):
    interrupt_cli([*MINORITY, "steps=300"], 0.3)
    with pytest.raises(NeuroevoError, match=r"steps \(was 300, now 30\)"):
        run_cli(*MINORITY, "steps=30", "hydra.run.dir=out")


@pytest.mark.parametrize(("game", "options"), [(Annealed(), {}), (GAMES["economy"], {"keep_state": False})])
def test_run_without_usable_state_reuses_replicates_but_repeats_steps(game, options, played):
    for replicates, steps, expected_count in [(2, 4, 8), (3, 4, 4), (3, 6, 18)]:
        played.clear()
        grown = simulate(game, steps=steps, replicates=replicates, directory="out", **options)
        assert sum(played) == expected_count
    assert_equal_tables(grown, simulate(game, steps=6, replicates=3))


def test_moving_transient_without_panel_repeats_steps(played, monkeypatch):
    monkeypatch.setattr("neuroevo.runtime.growth._MAX_PANEL_ELEMENTS", 0)
    for steps, expected_count in [(10, 10), (20, 10), (24, 24)]:
        played.clear()
        grown = simulate(GAMES["minority"], steps=steps, replicates=1, directory="out")
        assert sum(played) == expected_count
        assert_equal_tables(grown, simulate(GAMES["minority"], steps=steps, replicates=1))


def test_state_of_other_run_is_refused():
    for seed in (0, 1):
        simulate(GAMES["minority"], steps=4, seed=seed, directory=f"seed_{seed}")
    shutil.copytree("seed_1/states", "seed_0/states", dirs_exist_ok=True)
    with pytest.raises(NeuroevoError, match=r"steps_4\.pt belongs to another run"):
        simulate(GAMES["minority"], steps=8, directory="seed_0")


@pytest.mark.slow
def test_format_1_run_grows(run_cli):
    shutil.copytree(Path(__file__).parents[1] / "format_1/minority", "minority")
    arguments = Path("minority/command.txt").read_text().split()
    for directory in ("reference", "minority/finished", "minority/interrupted"):
        run_cli(*arguments, "steps=120", "replicates=3", f"hydra.run.dir={directory}")
        assert neuroevo.load(directory).steps.equals(neuroevo.load("reference").steps)


@pytest.mark.slow
def test_sweep_grows_in_values_replicates_and_steps(run_cli, played):
    arguments = ["-m", *MINORITY[:2], "hydra.sweep.dir=out"]
    run_cli(*arguments, "game.memory=1,2", "steps=6", "replicates=2")
    run_cli(*arguments, "game.memory=1,3,2", "steps=8", "replicates=3")
    assert sum(played) == 3 * 8 * 3
    fresh = run_sweep(Minority(agents=5), {"memory": [1, 3, 2]}, steps=8, replicates=3)
    assert neuroevo.load("out").results.equals(fresh.results)
    before = read_files("out")
    for size, message in [("steps=7", r"steps \(was 8, now 7\)"), ("steps=null", r"steps \(was 8, now None\)")]:
        with pytest.raises(NeuroevoError, match=message):
            run_cli(*arguments, "game.memory=1,3,2", size, "replicates=3")
    assert read_files("out") == before


def test_job_that_has_not_grown_counts_as_unfinished(monkeypatch):
    run_sweep(GAMES["minority"], {"memory": [1, 2]}, steps=4, directory="out")
    monkeypatch.setattr("neuroevo.driver.sweep.run_simulation", lambda *_: None)
    with pytest.warns(RuntimeWarning, match="2 of 2 jobs did not finish"):
        assert run_sweep(GAMES["minority"], {"memory": [1, 2]}, steps=8, directory="out").results.empty


def test_saving_into_own_directory_loses_no_work(played, interrupt_cli):
    result = simulate(GAMES["minority"], steps=4, replicates=1, directory="out")
    result.save("out")
    longer = simulate(GAMES["minority"], steps=6, replicates=1, directory="out")
    assert sum(played) == 6
    interrupt_cli([*MINORITY, "steps=300", "replicates=1"], 0.3)
    with pytest.raises(NeuroevoError, match="holds another run"):
        longer.save("out")


def test_growth_keeps_stored_executor_with_note(monkeypatch):
    simulate(GAMES["minority"], steps=12, replicates=1, directory="out")
    monkeypatch.setattr("neuroevo.runtime.executor_choice._MIN_COMPILED_SECONDS", 0)
    monkeypatch.setattr("neuroevo.runtime.executor_choice.find_compiler", lambda: "c++")
    grown = simulate(GAMES["minority"], steps=14, replicates=2, directory="out")
    assert grown.manifest["executor"] == "eager"
    assert "keeps the eager executor" in grown.layout["notes"][0]
    assert grown.steps.equals(simulate(GAMES["minority"], steps=14, replicates=2, compile=False).steps)
