"""The examples in the docs run."""

import json
import re
import shutil
from pathlib import Path

import pytest
import yaml

import briki
from samples import DEMO, TTBAR, write_card

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(
    ("page", "number", "search"),
    [
        ("README.md", 0, None),
        ("docs/card.md", 0, None),
        ("docs/networks.md", 0, "doubly-charged"),
        ("docs/networks.md", 1, "ttbar-resonance"),
        ("docs/statistics.md", 0, "doubly-charged"),
    ],
)
def test_cards_are_valid(page, number, search, tmp_path):
    samples = {name: {"files": name, "cross_section": "1 fb"} for name in ("four-tops", "spp-300", "mixed-300")}
    for name in ("spp-300", "mixed-300"):
        samples[name]["signal"] = {"mass": 300}
    rest = yaml.safe_dump({"search": search, "luminosity": "1 /fb", "samples": samples}) if search else ""
    (tmp_path / "card.yaml").write_text(rest + blocks(page, "yaml")[number])
    briki.load_card(tmp_path / "card.yaml").require_networks()


@pytest.mark.filterwarnings("ignore:Skipping")
def test_python_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    cells = json.loads((ROOT / "notebooks/demo.ipynb").read_text())["cells"]
    notebook = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    for code in (*blocks("docs/card.md", "python"), blocks("docs/searches.md", "python")[1], notebook):
        exec(code, {})
    assert "3, 50, 50)" in capsys.readouterr().out


def test_the_example_search_gives_a_limit(tmp_path):
    (tmp_path / "dijets.py").write_text(blocks("docs/searches.md", "python")[0])
    samples = {"tt": {"files": TTBAR, "cross_section": "1 pb"}}
    samples["s"] = {"files": shutil.copy(DEMO / "spp-400.root", tmp_path), "cross_section": "1 fb", "signal": {"m": 1}}
    outcome = briki.run(write_card(tmp_path, search="dijets.py:Dijets", luminosity="1/fb", samples=samples), tmp_path)
    assert outcome.limits[0].auc > 0.6
    assert outcome.limits[0].cls.limit_fb > 0


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for target in re.findall(r"]\(([^)#:]+)[)#]", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
