"""The fit, the interactions and the order of levels in reports and terminal tables."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from matplotlib.figure import Figure

import neuroevo
from neuroevo.reporting.calibration import report_calibration
from neuroevo.reporting.effects import add_interactions, draw_effects
from neuroevo.reporting.page import Page
from neuroevo.reporting.tables import format_parameters

STORED_CALIBRATION = Path(__file__).parents[1] / "format_1/cre_sweeper/finished"


@pytest.mark.parametrize("values", [["10", "2", "50"], [2, 10, 50], ["inf", "2", "10"]])
def test_ordered_levels_are_drawn_in_numeric_order(values):
    numbers = [float(value) for value in values]
    effects = pd.DataFrame({"parameter": "width", "value": values, "effect": [1 / x for x in numbers], "error": 0.1})
    axes = Figure().add_subplot()
    draw_effects([axes], ["width"], effects, {"width": neuroevo.Choice(*numbers).to_dict()})
    assert [float(label.get_text()) for label in axes.get_xticklabels()] == sorted(numbers)
    assert list(axes.lines[0].get_ydata()) == [1 / x for x in sorted(numbers)]


def test_interactions_appear_as_table_and_symmetric_heat_map(monkeypatch):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    table = pd.DataFrame({"relevance": [1.0, 0.5, 0.9]}, index=["a", "b", "c"])
    interactions = pd.DataFrame([("a", "b", 0.125), ("a", "c", 0.75)], columns=["first", "second", "strength"])
    page = Page(Path(), "Title")
    add_interactions(page, table, interactions, "loss")
    page.write_html()
    assert figures[0].axes[0].images[0].get_array().tolist() == [
        [None, 0.125, 0.75],
        [0.125, None, None],
        [0.75, None, None],
    ]
    html = Path("report.html").read_text()
    assert html.index("<td>a</td><td>c</td><td>0.75</td>") < html.index("<td>a</td><td>b</td><td>0.125</td>")


def test_stored_calibration_without_fit_or_interactions_is_reported():
    directory = Path(shutil.copytree(STORED_CALIBRATION, "stored"))
    result = neuroevo.load(directory)
    report_calibration(directory, result)
    assert "fit is not available" in (directory / "report.html").read_text()
    assert "model R^2" not in format_parameters(result)
    with_fit = SimpleNamespace(table=result.table, findings={**result.findings, "fit": 0.876})
    assert set(format_parameters(with_fit)["model R^2"]) == {"0.88"}


def test_probabilities_of_ordered_levels_are_listed_in_numeric_order():
    result = neuroevo.load(STORED_CALIBRATION)
    result.table.at["size", "probabilities"] = {"112": 0.5, "16": 0.2, "32": 0.3}
    result.table.loc["size", ["q25", "q75"]] = float("nan")
    assert format_parameters(result).set_index("parameter").loc["size", "quartiles"] == "16 20%, 32 30%, 112 50%"
