"""The oligopoly against its equilibria and a NumPy version."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import neuroevo
from neuroevo import Oligopoly, SocialEvolution
from support.helpers import assert_same_mean
from support.numpy_games import run_oligopoly


@pytest.mark.slow
@pytest.mark.parametrize(("agents", "demand", "cost"), [(4, 1, 0.1), (12, 50, 20)])
@pytest.mark.parametrize("is_social", [False, True])
def test_private_learning_finds_nash_and_social_learning_walras(agents, demand, cost, is_social):
    changes, steps = ({"evolution": SocialEvolution()}, 1000) if is_social else ({}, 4000)
    game = Oligopoly(agents=agents, demand=demand, cost=cost, **changes)
    quantities = neuroevo.simulate(game, steps=steps, replicates=32, workers=1).results["quantity_mean"]
    assert quantities.mean() == pytest.approx((demand - cost) / (agents + (not is_social)), rel=0.01)
    assert_same_mean(quantities, run_oligopoly(0, 32, agents, steps, demand, cost, is_social))


@settings(max_examples=10)
@given(st.lists(st.floats(0, 1.5), min_size=2, max_size=5))
def test_equilibria_with_unequal_costs_match_best_replies(costs):
    quantities = np.zeros(len(costs))
    for _ in range(100):
        for firm, cost in enumerate(costs):
            quantities[firm] = max(0, (1 - cost - quantities.sum() + quantities[firm]) / 2)
    results = neuroevo.simulate(Oligopoly(agents=len(costs), cost=costs), steps=1, replicates=1).results.iloc[0]
    assert results["nash_quantity_mean"] == pytest.approx(quantities.mean(), abs=1e-5)
    assert results["walras_quantity_mean"] == pytest.approx(max(0, 1 - min(costs)) / len(costs), abs=1e-5)


def test_demand_shock_changes_price_but_not_unit_of_quantity():
    game = Oligopoly(demand={"steps": [0, 1], "values": [2, 3]}, evolution=neuroevo.Static(parents=1))
    result = neuroevo.simulate(game, steps=2, replicates=1, panel=True)
    quantity, profit = (result.panel[name].to_numpy().reshape(2, 4) for name in ("quantity", "profit"))
    price = np.array([2, 3]) - quantity.sum(1)
    assert quantity[0].tolist() == quantity[1].tolist()
    assert result.steps["price"].to_numpy() == pytest.approx(price, abs=1e-6)
    assert profit == pytest.approx(quantity * (price[:, None] - 0.1), abs=1e-6)
