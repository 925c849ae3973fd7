"""A tuple of tensors is recorded as one metric for each component."""

import pytest
import torch

import neuroevo
from neuroevo.games.vector_metrics import expand_metrics, group_components


class Counters(neuroevo.Game):
    agents: neuroevo.Count = 3  # as many as the components, which must not be mistaken for agents

    def start(self, step):
        return {}

    def play(self, state, step):
        counts = step.zeros(1) + torch.arange(3, device=step.device) * step.clock
        return {"count": counts.unbind(1), "offer": [counts, 2 * counts]}


def test_vector_metric_gives_one_column_for_each_component():
    neuroevo.check_game(Counters)
    result = neuroevo.simulate(Counters(), steps=5, replicates=2)
    assert result.steps["count_2"].tolist() == [0, 2, 4, 6, 8] * 2
    assert result.results["count_1_mean"].tolist() == [2, 2]
    assert list(result.agents.columns) == ["replicate", "agent", "offer_0", "offer_1"]
    assert result.agents["offer_1"].tolist() == [0, 4, 8] * 2


def test_component_name_conflict_is_rejected():
    with pytest.raises(neuroevo.ContractError, match="'count_0' is also that of a vector"):
        expand_metrics({"count_0": torch.zeros(1), "count": [torch.zeros(1)]})


def test_components_are_grouped_by_vector():
    expected = {"count": ["count_0", "count_1"], "top_10": ["top_10"], "price": ["price"]}
    assert group_components(["count_0", "top_10", "count_1", "price"]) == expected
