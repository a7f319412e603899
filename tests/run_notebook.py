"""Run a notebook in a real kernel, in the working folder, and print the kinds of output that it showed.

python run_notebook.py NAME [CODE]     CODE replaces the first code cell
"""

import sys
from pathlib import Path

import nbclient
import nbformat

FOLDER = Path(__file__).parents[1] / "notebooks"

if __name__ == "__main__":
    notebook = nbformat.read(FOLDER / f"{sys.argv[1]}.ipynb", 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    cells[0].source = sys.argv[2] if sys.argv[2:] else cells[0].source
    nbclient.execute(notebook, timeout=300)
    nbformat.write(notebook, "executed.ipynb")
    shown = [output.get("data", {}) for cell in cells for output in cell.outputs]
    pages = "".join(data.get("text/html", "") for data in shown)
    print("tables" * ("<table" in pages), "plots" * ("<img" in pages or any("image/png" in data for data in shown)))  # noqa: T201
