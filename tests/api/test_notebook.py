from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tests.helpers import TINY, table

NOTEBOOK = Path(__file__).parents[2] / "examples/own_network.ipynb"


def test_the_notebook_trains_compares_and_plots(demo, tmp_path):
    book = nbformat.read(NOTEBOOK, as_version=4)
    cells = [cell for cell in book.cells if cell.cell_type == "code"]
    assert "from cervai" not in "".join(cell.source for cell in cells)
    cells[0].source += f"\nDATA, CONFIG = {str(demo)!r}, {str(TINY)!r}"
    cells[-1].source += "\nassert len(curve.auroc) == 2\nassert embeddings.shape == (len(rows), 48)"
    NotebookClient(book, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in cells for output in cell.outputs]
    assert sum("image/png" in output.get("data", ()) for output in outputs) == 2
    assert not [output.text for output in outputs if output.get("name") == "stdout"]
    differences = table(tmp_path / "runs/notebook/comparison/differences.csv")
    assert {*differences["first"], *differences["second"]} == {"default", "mine"}
    assert len(list((tmp_path / "runs/notebook/stages").glob("segment-*/stage.json"))) == 1
