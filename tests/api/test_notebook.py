from pathlib import Path

import nbformat
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).resolve().parents[2] / "examples/from_a_dataframe.ipynb"


def test_the_notebook_goes_from_a_frame_to_a_verdict_and_shows_tables_and_plots(tmp_path):
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    _, findings, run, verdict, answers = (
        next(output.data for output in cell.outputs if output.output_type == "execute_result")
        for cell in notebook.cells
        if cell.cell_type == "code"
    )
    assert "<table" in findings["text/html"] and "courier" in findings["text/html"]
    assert "<table" in run["text/html"] and "<img" in run["text/html"]
    assert verdict["text/plain"].startswith("Helped: worst-group accuracy")
    assert answers["text/plain"].index("praise  ") < answers["text/plain"].index("complaint  ")
