"""Draws a run's lattice or network, coloured by per-agent metrics at the first and the last step."""

from collections.abc import Callable

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from numpy.typing import NDArray

from neuroevo.networks.base import NetworkDrawing
from neuroevo.reporting.page import Page
from neuroevo.runtime.results import SimulationResult

Values = NDArray[np.float32]
_MAX_METRICS = 3
_MARKER_AREA, _MAX_MARKER_AREA = 6000, 120  # in square points: of all nodes together, and of one


def add_network_figure(page: Page, result: SimulationResult) -> None:
    """Append to `page` the network of `result` with its snapshots, if it has both."""
    snapshots, drawing = result.snapshots, result.layout.get("network")
    if snapshots is None or not drawing:
        return
    names, by_step = list(snapshots.columns[2 : 2 + _MAX_METRICS]), dict(list(snapshots.groupby("step")))
    draw_values, count = _create_painter(drawing), len(by_step)
    title, caption = "The lattice" if "grid" in drawing else "The network", "The first replicate, early and late."
    sizes = {"panel_count": count * len(names), "column_count": count}
    with page.add_figure("network", title, caption, **sizes, row_height=4.2) as panels:
        for index, name in enumerate(names):
            finite = snapshots[name][np.isfinite(snapshots[name])]
            scale = Normalize(finite.min(), finite.max()) if len(finite) else Normalize(0, 1)
            row = panels[index * count : (index + 1) * count]
            for axes, (step, table) in zip(row, by_step.items(), strict=True):
                colors = draw_values(axes, table[name].to_numpy(), scale)
                axes.set_title(f"{name} at step {step!s}")
                axes.set_axis_off()
            row[0].figure.colorbar(colors, ax=row, shrink=0.8)


def _create_painter(drawing: NetworkDrawing) -> Callable[[Axes, Values, Normalize], ScalarMappable]:
    """Return a function that draws on axes one value for each agent of `drawing`, on a colour scale."""
    if "grid" in drawing:
        return lambda axes, values, scale: axes.imshow(values.reshape(drawing["grid"]), norm=scale)
    import networkx  # slow to import, and needed only here

    graph = networkx.Graph({agent: list(map(int, peers.split())) for agent, peers in enumerate(drawing["peers"])})
    layout = networkx.spring_layout(graph, seed=0)
    positions = np.array([layout[agent] for agent in range(len(graph))])
    # One line with a NaN after each edge: the PDF and SVG backends run Python code for each path.
    edge_points = np.full((len(graph.edges), 3, 2), np.nan)
    edge_points[:, :2] = positions[np.array(graph.edges, dtype=int).reshape(-1, 2)]

    def draw_nodes(axes: Axes, values: Values, scale: Normalize) -> ScalarMappable:
        axes.plot(*edge_points.reshape(-1, 2).T, color="0.8", linewidth=0.4, zorder=0)
        area = min(_MAX_MARKER_AREA, _MARKER_AREA / len(values))
        return axes.scatter(positions[:, 0], positions[:, 1], s=area, c=values, norm=scale, linewidths=0)

    return draw_nodes
