"""`simulate`: reproducibility, device agreement and rejection of invalid configs."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import neuroevo
from neuroevo import ConfigError, ContractError, Economy, ElFarol, NeuroevoError, simulate
from neuroevo.games.key_usage import find_unused_keys
from support.games import GAMES
from support.helpers import assert_same_mean
from support.valid_values import VALID_VALUES, list_value_keys


@pytest.mark.slow
@pytest.mark.parametrize("game", GAMES)
def test_replicates_are_independent_of_replicate_and_worker_count(game):
    expected = simulate(game, steps=40, replicates=8, workers=2).steps
    for replicates, workers in ((8, 1), (3, 3), (1, 1), (1, 2)):
        actual = simulate(game, steps=40, replicates=replicates, workers=workers).steps
        pd.testing.assert_frame_equal(actual, expected[: len(actual)], check_exact=True)
    other_seed = simulate(game, steps=40, replicates=8, seed=1).steps
    assert (
        len({run.tobytes() for table in (expected, other_seed) for run in table.iloc[:, 2].to_numpy().reshape(8, -1)})
        == 16
    )


def test_default_dtype_does_not_change_results():
    expected = [simulate(game, steps=3, replicates=1).steps for game in GAMES]
    torch.set_default_dtype(torch.float64)
    try:
        assert all(
            simulate(game, steps=3, replicates=1).steps.equals(table)
            for game, table in zip(GAMES, expected, strict=True)
        )
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.cuda
@pytest.mark.parametrize("game", GAMES)
def test_cuda_matches_cpu(game):
    cpu, cuda, cuda_rerun = (
        simulate(game, steps=100, replicates=32, device=device) for device in ("cpu", "cuda", "cuda")
    )
    pd.testing.assert_frame_equal(cuda.steps, cuda_rerun.steps, check_exact=True)
    is_first_step = cpu.steps["step"] == 0  # rounding makes later steps diverge
    np.testing.assert_allclose(cuda.steps[is_first_step].mean(), cpu.steps[is_first_step].mean(), rtol=0.01, atol=0.01)
    assert_same_mean(cuda.results.iloc[:, 0], cpu.results.iloc[:, 0])


def test_subclass_overrides_production_and_adds_metric():
    class ConstantProduction(Economy):
        def production(self, capital, productivity, step):
            return step.zeros(self.agents) + 2

        def play(self, state, step):
            return super().play(state, step) | {"gas": state["gas"][:, 0]}

    result = simulate(
        ConstantProduction(agents=10, vulnerability=0, evolution={"imitation_rate": 0, "innovation_rate": 0}), steps=5
    )
    steps = result.steps
    np.testing.assert_allclose(steps["welfare"], 2 * steps["consumption_share"], rtol=1e-5)
    np.testing.assert_allclose(steps["gas"], 2 * steps["fossil_share"] * (1 - 0.98 ** (51 + steps["step"])), rtol=1e-4)
    assert "gas_mean" in result.results


def test_run_within_transient_has_note():
    result = simulate(GAMES[1], steps=1, replicates=1)
    assert "transient" in repr(result)
    assert "nan" not in repr(result).lower()


# The fields that the manual lists as depending on another key.
CONDITIONAL_FIELDS = {"horizon", "hidden", "activation", "inputs", "threshold", "retention", "start", "ceiling"}
CONDITIONAL_FIELDS |= {"innovation_rank", "imitation_rank", "neighbors"}
EDGE_VALUES = [
    0,
    1,
    2,
    3,
    0.5,
    -1,
    1e-30,
    1e-300,
    1e30,
    30,
    float("nan"),
    float("inf"),
    "x",
    "0,6",
    None,
    True,
    [],
    [1, 2],
    {"a": 1},
]


@pytest.mark.slow
@settings(max_examples=400)
@given(st.data(), st.booleans())
def test_random_config_gives_finite_results_or_config_error(data, is_valid):
    """A valid value may be refused only for being unused, and then by its key."""
    game = data.draw(st.sampled_from(GAMES[1:])).changed({"agents": data.draw(st.sampled_from([1, 3, 5]))})
    values = {
        key: VALID_VALUES[name] if is_valid else EDGE_VALUES
        for key, _, name in list_value_keys(game)
        if name != "groups" or not is_valid
    }
    if is_valid and game.to_dict().get("predictor", {}).get("hidden") == [17, 5]:
        values["predictor.depth"] = [1, 2]  # it must agree with the listed layers
    keys = data.draw(st.lists(st.sampled_from(list(values)), min_size=1, max_size=2, unique=True))
    changes = {key: data.draw(st.sampled_from(values[key])) for key in keys}
    steps = data.draw(st.sampled_from([1, 4]))
    try:
        result = simulate(game.changed(changes), steps=steps, replicates=2)
    except NeuroevoError as error:
        assert "\n" not in str(error)
        assert not isinstance(error, ContractError)
        if is_valid:
            assert isinstance(error, ConfigError)
            assert error.key in [entry.key for entry in find_unused_keys(game.changed(changes), steps)]
            assert error.key.rpartition(".")[2] in CONDITIONAL_FIELDS or error.key == "evolution.network.connectivity"
    else:
        assert np.isfinite(result.steps.to_numpy()).all()
        for name, column in result.results.items():
            assert np.isfinite(column).all() or (not is_valid and any(name in note for note in result.layout["notes"]))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"capacity": [0.5, 0.6]}, "capacity lists 2 values"),
        ({"capacity": {"steps": [0, 5], "values": [0.5, 6]}}, "holds 6.0, but must be a number from 0 to 1"),
        ({"capacity": {"steps": [3], "values": [0.5]}}, r"capacity.steps=\[3\]: must start at 0"),
        ({"groups": {"a": {"agents": 30}}}, "must share out all 100 agents"),
        (
            {"groups": {"a": {"predictor": {"hiden": 3}}}},
            "groups.a.predictor.hiden=3: unknown key. Did you mean hidden",
        ),
        ({"predictor": neuroevo.RulePool()}, "Use evolution=static"),
    ],
)
def test_config_error_names_cause(fields, message):
    with pytest.raises(ConfigError, match=message):
        ElFarol(**fields)
