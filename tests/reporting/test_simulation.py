import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from neuroevo.reporting import simulation as simulation_report


def test_long_curve_is_drawn_with_bounded_points_and_same_extremes():
    steps = pd.DataFrame({"step": np.arange(200_000), "x": np.random.default_rng(0).standard_cauchy(200_000)})
    axes = Figure().add_subplot()
    simulation_report._draw_metrics(axes, steps, ["x"], [])
    drawn = axes.lines[0].get_ydata()
    assert len(drawn) <= 2400
    assert (drawn.min(), drawn.max()) == (steps["x"].min(), steps["x"].max())
