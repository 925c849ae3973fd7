"""The snapshots of a game on a network, their figure, and the figures of vector metrics."""

import numpy as np
import pandas as pd
import pytest

import neuroevo
from neuroevo.reporting.network import add_network_figure
from neuroevo.reporting.page import Page
from support.games import create_spatial_dilemma
from support.helpers import create_step


@pytest.mark.parametrize("network", [neuroevo.Lattice(width=5), neuroevo.Grown()])
def test_figure_shows_first_replicate_early_and_late(network, tmp_path, monkeypatch):
    game = create_spatial_dilemma(agents=20, transient=0, network=network, **{"evolution.imitation_rate": 0.02})
    result = neuroevo.simulate(game, steps=103, replicates=2, panel=True)
    expected = result.panel.query("replicate == 0 and step in (0, 102)").drop(columns="replicate")
    pd.testing.assert_frame_equal(result.snapshots, expected.reset_index(drop=True))

    figures = []
    monkeypatch.setattr(
        "neuroevo.reporting.figures.StyledFigure.encode_image", lambda *call: figures.append(call) or b""
    )
    add_network_figure(Page(tmp_path, ""), result)
    panels = {axes.get_title(): axes for axes in figures[0][0].axes}
    for step, table in expected.groupby("step"):
        axes = panels[f"payoff at step {step}"]
        assert [*axes.collections, *axes.images][-1].get_array().flatten().tolist() == table["payoff"].tolist()
    if isinstance(network, neuroevo.Grown):
        [edges], [nodes] = axes.lines, axes.collections
        agents = {tuple(position): agent for agent, position in enumerate(nodes.get_offsets().tolist())}
        segments = edges.get_xydata().reshape(-1, 3, 2)
        assert np.isnan(segments[:, 2]).all()
        drawn = {frozenset(agents[tuple(end)] for end in segment[:2].tolist()) for segment in segments}
        peers = next(network.iter_peers(create_step(agents=20)))
        assert drawn == {frozenset((agent, peer)) for agent in range(20) for peer in peers[agent]}


def test_chart_of_vector_metric_draws_every_component():
    class Bars(neuroevo.Game):
        charts = (neuroevo.Chart("Guests", ["guests"]),)

        def start(self, step):
            return {}

        def play(self, state, step):
            return {"guests": [step.zeros() + 1, step.zeros() + 5], "other": step.zeros()}

    [axes] = neuroevo.simulate(Bars(), steps=2, replicates=1).plot().axes
    assert [line.get_ydata().tolist() for line in axes.lines] == [[1, 1], [5, 5]]
