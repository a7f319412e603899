"""A search that imports modules lying beside it."""

import pickle
import shutil
import subprocess
import sys

import pytest

import briki
from samples import TTBAR, write_card

FILES = {
    "mine.py": """
import awkward as ak
import lib.units
from briki import processors as p
from helpers import enough

class Mine(p.Search):
    regions = {"jets": p.Region(cuts={"jets": lambda s: enough(ak.num(s.jets) * lib.units.one())})}
""",
    "helpers.py": """
def enough(count):
    from signal import thresholds
    return count >= thresholds.JETS
""",
    "signal/__init__.py": "",
    "signal/thresholds.py": "from .base import *\nJETS = BASE + 1\n",
    "signal/base.py": "BASE = 3\n",
    "lib/units.py": "import numba\nONE = 1\n@numba.njit(cache=True)\ndef one():\n    return ONE\n",
    "plots.py": "raise SystemExit\n",
    "awkward/notes.txt": "a folder that only shares a library's name",
}


def card_in(folder, **edits):
    for name, text in FILES.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for old, new in edits.values():
            text = text.replace(old, new)
        (folder / name).write_text(text)
    samples = {"tt": {"files": TTBAR, "cross_section": "1 pb"}}
    return write_card(folder, search="mine.py:Mine", luminosity="1/fb", samples=samples)


def passing(card, output):
    return briki.select(card, output, workers=1)["jets"]["tt"][-1]["events"]


def with_jets(count):
    jets = briki.read_events(TTBAR).Jet
    return sum(len(event) >= count for event in jets.pt[(jets.pt > 25) & (abs(jets.eta) < 2.5)].tolist())


def test_an_edit_takes_effect_in_the_same_process(tmp_path):
    first = briki.load_card(card_in(tmp_path))
    second = briki.load_card(card_in(tmp_path, base=("BASE = 3", "BASE = 4")))
    assert [passing(card, tmp_path / "out") for card in (second, first)] == [with_jets(5), with_jets(4)]
    assert "helpers" not in sys.modules


def test_the_fingerprint_follows_only_what_is_imported(tmp_path):
    def fingerprint(folder, **edits):
        return briki.load_card(card_in(tmp_path / folder, **edits)).setup.code.fingerprint

    assert fingerprint("a") == fingerprint("moved") == fingerprint("a", plots=("SystemExit", "ValueError"))
    edits = [("BASE = 3", "BASE = 4"), ("ONE = 1", "ONE = 2"), (">=", ">"), ("s.jets", "s.taus"), ("", "")]
    assert len({fingerprint("a", edit=edit) for edit in edits}) == len(edits)


def test_a_mistake_on_a_worker_is_placed_too(tmp_path):
    card = card_in(tmp_path, edit=("thresholds.JETS", "thresholds.JEST"))
    with pytest.raises(briki.BrikiError, match=r"helpers.py, line 4 .*AttributeError"):
        briki.select(card, tmp_path / "out", workers=2, task_size=800)


def test_a_worker_needs_none_of_the_files(tmp_path):
    setup = pickle.dumps(briki.load_card(card_in(tmp_path / "home")).setup)
    shutil.rmtree(tmp_path / "home")
    worker = f"""
import pickle, sys, briki
from briki.processors.selection import SelectProcessor
(tally,) = SelectProcessor(pickle.load(sys.stdin.buffer), ["jets"]).process(briki.read_events({str(TTBAR)!r})).values()
print(tally.outputs["jets"].cutflow["jets"][0])
"""
    printed = subprocess.run([sys.executable, "-c", worker], input=setup, capture_output=True, check=True).stdout
    assert float(printed) == with_jets(4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("thresholds.JETS", "thresholds.JEST", r"helpers.py, line 4 \(from .*mine.py, line 8\): AttributeError"),
        ("BASE = 3", "BASE = = 3", r"base.py, line 1 \(from .*mine.py, line 8\): SyntaxError"),
        ("from helpers", "from helprs", r"mine.py, line 5: ModuleNotFoundError"),
        ("import lib.units", "import plots", r"plots.py, line 1 .*SystemExit"),
    ],
)
def test_a_mistake_is_placed_in_its_own_file(old, new, message, tmp_path):
    with pytest.raises(briki.BrikiError, match=message):
        passing(card_in(tmp_path, edit=(old, new)), tmp_path / "out")
