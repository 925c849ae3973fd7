"""Executes the example notebook in a Jupyter kernel, at a small size."""

from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import neuroevo

NOTEBOOK = Path(__file__).parents[2] / "docs/examples/el_farol.ipynb"
SMALL_SIZE = """
from neuroevo.driver.kinds import VIEWS
steps, replicates, points, windows = 60, 2, 16, 1
search = {"iterations": 1, "method": {"pool": 44, "selected": 30}, "check_runs": 2, "workers": 1}
VIEWS |= {kind: views._replace(write_report=lambda *_: None) for kind, views in VIEWS.items()}
neuroevo.ElFarol = lambda create=neuroevo.ElFarol, **fields: create(**fields | {"agents": 10})
"""
EDITED_GAME = """
class Drift(neuroevo.Game):
    def start(self, step):
        return {}

    def play(self, state, step):
        return {"level": step.uniform("level") + OFFSET}

neuroevo.simulate(Drift(), steps=2, directory="drift")
"""


@pytest.mark.slow
def test_notebook_runs_and_displays_results():
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    [parameters] = [cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ())]
    parameters.source = SMALL_SIZE
    displaying = [cell for cell in notebook.cells[3:] if cell.cell_type == "code"]
    edits = [nbformat.v4.new_code_cell(EDITED_GAME.replace("OFFSET", offset)) for offset in "001"]
    edits[-1].metadata["tags"] = ["raises-exception"]
    notebook.cells += edits
    NotebookClient(notebook, timeout=600).execute()

    for cell in displaying:
        assert {"text/html", "image/png"} & cell.outputs[-1]["data"].keys(), cell.source
        assert not [output for output in cell.outputs if output.get("name") == "stderr"], cell.source
    assert "a change of function Drift.play" in edits[-1].outputs[-1]["evalue"]
    difference = neuroevo.load("runs/el_farol/shock").response.loc["capacity", "difference"]
    assert difference.tolist() == [0] * 30 + [-2] * 30
