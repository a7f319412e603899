"""The examples in the docs run."""

import json
import re
import shutil
from pathlib import Path

import jsonschema
import pytest
import typer
import yaml

import briki
from briki.analysis.cli import app
from briki.analysis.demo import DATA as PACKAGED
from briki.analysis.schema import schema_for
from briki.analysis.searches import BUILT_IN
from briki.processors.loading import SearchCode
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
        ("docs/networks.md", 3, "doubly-charged"),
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
    jsonschema.validate(yaml.safe_load((tmp_path / "card.yaml").read_text()), briki.schema(tmp_path / "card.yaml"))


@pytest.mark.filterwarnings("ignore:Skipping")
def test_python_examples_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    for code in (
        *blocks("docs/card.md", "python"),
        blocks("docs/searches.md", "python")[1],
        *blocks("docs/clusters.md", "python"),
    ):
        exec(code, {})
    assert "3, 50, 50)" in capsys.readouterr().out


def test_the_example_search_gives_a_limit(tmp_path):
    (tmp_path / "dijets.py").write_text(blocks("docs/searches.md", "python")[0])
    samples = {"tt": {"files": TTBAR, "cross_section": "1 pb"}}
    samples["s"] = {"files": shutil.copy(DEMO / "spp-400.root", tmp_path), "cross_section": "1 fb", "signal": {"m": 1}}
    outcome = briki.run(write_card(tmp_path, search="dijets.py:Dijets", luminosity="1/fb", samples=samples), tmp_path)
    assert outcome.limits[0].auc > 0.6
    assert outcome.limits[0].cls.limit_fb > 0


def test_the_tutorial_from_top_to_bottom(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(
        PACKAGED / "doubly-charged", "demo/samples"
    )  # all that it needs of the demo, which has its own tests
    limits, figures, names = [], set(), {}
    for language, text in re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL):
        if file := re.match(r"# ([\w.]+)(, in place of its last line)?\n", text):
            kept = Path(file[1]).read_text().splitlines(True)[:-1]
            Path(file[1]).write_text("".join(kept) * bool(file[2]) + text)
        elif language == "python":
            exec(text, names)
        else:
            for words in (line.split()[1:] for line in text.splitlines() if not line.startswith("briki demo")):
                app(words, standalone_mode=False)
                if words[0] == "run":
                    limits.append(json.loads(Path("results/limits.json").read_text())["results"][0])
                    figures |= {path.stem for path in Path("results/report/figures").iterdir()}
    first, tuned, trained = limits
    assert tuned["cls"]["limit_fb"] < first["cls"]["limit_fb"] < 5.05
    assert trained["auc"] > 0.7
    assert len(names["events"]) > 100
    assert {"networks-dense-training-against-test", "networks-dense-importance"} <= figures
    assert any(name.startswith("same-sign-n-1-") for name in figures)


def test_every_key_command_and_option_is_in_the_manual():
    pages = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    code = " ".join(re.findall("(?s)```.*?```|`[^`]+`", pages))
    schemas = [schema_for(SearchCode(*search).load()) for search in BUILT_IN.values()]
    keys = {key for top in schemas for block in (top, *top["$defs"].values()) for key in block.get("properties", ())}
    commands = typer.main.get_command(app).commands
    options = {option for command in commands.values() for p in command.params for option in p.opts if "--" in option}
    assert len(keys) > 80
    assert [key for key in sorted(keys) if not re.search(rf"\b{key}\b", code)] == []
    reference = (ROOT / "docs/card.md").read_text()
    assert [word for word in (*(f"`briki {name}" for name in commands), *options) if word not in reference] == []


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")):
        for file, anchor in re.findall(r"]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else []
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in anchors, f"{page.name} links to {file}#{anchor}"
