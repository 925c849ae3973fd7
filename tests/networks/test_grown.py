"""The statistics of Holme-Kim networks."""

import networkx
import numpy as np
import pytest

from neuroevo import Grown


@pytest.mark.parametrize(("degree", "clustering"), [(2, 0), (4, 0.6), (7.3, None), (12, 0.33), (30, 0.33)])
def test_grown_network_degree_and_clustering(degree, clustering):
    graphs = [networkx.Graph(dict(enumerate(Grown(connectivity=degree).build_peers(200, seed)))) for seed in range(5)]
    assert all(networkx.is_connected(graph) and not networkx.number_of_selfloops(graph) for graph in graphs)
    assert np.mean([graph.number_of_edges() / 100 for graph in graphs]) == pytest.approx(degree, rel=0.05)
    # In a purely random graph the variance of the degrees is at most their mean.
    assert all(np.var(list(dict(graph.degree).values())) > 1.5 * degree for graph in graphs)
    if clustering is not None:
        assert np.mean([networkx.average_clustering(graph) for graph in graphs]) == pytest.approx(clustering, abs=0.05)
