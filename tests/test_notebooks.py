import subprocess
import sys

import pytest

import run_notebook

# The one for coffea-casa runs in tests/clusters.
NAMES = sorted({path.stem for path in run_notebook.FOLDER.glob("*.ipynb")} - {"coffea-casa"})


@pytest.mark.parametrize("name", NAMES)
def test_a_notebook_runs_and_shows_tables_and_plots(name, tmp_path):
    done = subprocess.run([sys.executable, run_notebook.__file__, name], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split()[-2:] == ["tables", "plots"], done.stderr  # after FastJet's banner
