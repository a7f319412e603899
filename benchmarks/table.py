"""The table of docs/benchmarks.md, or some parts of it.

    python benchmarks/table.py WORK [PART...]

It simulates its inputs and builds its yardsticks in WORK, where they are kept and take 7 GB. That needs micromamba,
and the part `remote` needs `xrootd`. Copies of the inputs go to $TMPDIR, which should be in memory and hold 6 GB,
or 18 GB for `scale`.
"""

import sys
from importlib import import_module
from pathlib import Path

from inputs import Inputs

PARTS = {
    "selection": "selection.rows",
    "odd-files": "selection.odd_rows",
    "remote": "remote.rows",
    "scoring": "scoring.rows",
    "training": "training.rows",
    "limits": "limits.rows",
    "start-up": "stages.start_up",
    "growth": "stages.growth",
    "scale": "scale.rows",
}

if __name__ == "__main__":
    if not sys.argv[1:] or not set(sys.argv[2:]) <= set(PARTS):
        sys.exit(f"{__doc__}\nThe parts are {', '.join(PARTS)}.")
    print("| work | beside | target | measured |\n|---|---|---|---|")
    for part in sys.argv[2:] or PARTS:
        module, function = PARTS[part].split(".")
        for row in getattr(import_module(module), function)(Inputs(Path(sys.argv[1]))):
            print("|", " | ".join(row), "|", flush=True)
