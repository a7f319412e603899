import ast
import json
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import briki
from samples import demo_card, refusal

ROOT = Path(__file__).parents[1]
FOLDERS = ("analysis", "condor", "models", "processors", "simulation")


def python(code, folder):
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_every_package_is_listed():
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    found = {path.parent.relative_to(ROOT) for folder in FOLDERS for path in (ROOT / folder).rglob("__init__.py")}
    assert sorted(listed) == sorted(["briki", *(".".join(("briki", *path.parts)) for path in found)])


@pytest.mark.parametrize("name", briki.__all__)
def test_public_names_are_documented(name):
    assert getattr(briki, name).__doc__


def test_the_built_in_searches_use_only_the_public_interface():
    for path in (ROOT / "analysis/searches").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("briki"):
                assert (node.module, [alias.name for alias in node.names]) == ("briki", ["processors"])
            if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "p":
                assert node.attr in briki.processors.__all__


def test_help_imports_nothing_heavy(tmp_path):
    loaded = python("import sys, briki.analysis.cli; print(*sys.modules)", tmp_path).split()
    assert not {"numpy", "pydantic", "awkward"} & set(loaded)


def test_selecting_and_scoring_load_neither_torch_nor_matplotlib(demo_run, tmp_path):
    code = f"import sys, briki; card = {str(demo_run[0])!r}; "
    code += "briki.select(card, 'o'); briki.score(card, 'o'); print(*sys.modules)"
    assert not {"torch", "matplotlib"} & set(python(code, tmp_path).split())


def test_a_script_needs_no_main_guard_to_use_workers(demo_run, tmp_path):
    (tmp_path / "script.py").write_text(
        f"import briki\nprint('once')\nbriki.select({str(demo_run[0])!r}, 'o', workers=2)\n"
    )
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout) == (0, "once\n")
    assert "Traceback" not in done.stderr


def test_the_demo_runs_without_torch_and_explains_what_training_needs(tmp_path, capsys, monkeypatch):
    for name in ("torch", "onnx"):
        monkeypatch.setitem(sys.modules, name, None)
    outcome = briki.demo(tmp_path)
    assert outcome.limits[0].auc > 0.8
    assert {"cutflow.json", "histograms.root", "limits.json", "report.html"} <= {p.name for p in tmp_path.iterdir()}
    assert json.loads((tmp_path / "manifest.json").read_text())["formats"] == {
        "results": 1,
        "stores": 1,
        "networks": 1,
    }
    assert "'train' extra" in refusal(capsys, "demo", "--train", "-o", tmp_path)

    (tmp_path / "demo.yaml").write_text("# my edit")
    assert "will not be overwritten" in refusal(capsys, "demo", "-o", tmp_path)


def test_the_resonance_demo_beats_the_mass_alone(tmp_path):
    network, mass = briki.demo(tmp_path, search="ttbar-resonance").limits
    assert (network.network, mass.network) == ("pretrained", "m_tt alone")
    assert network.auc > mass.auc + 0.05
    assert network.binned.limit_fb < mass.binned.limit_fb
    with pytest.raises(briki.BrikiError, match=r"ttbar: has no demo.*ttbar-resonance"):
        briki.demo(tmp_path, search="ttbar")


@pytest.mark.parametrize(("search", "auc"), [("doubly-charged", 0.75), ("ttbar-resonance", 0.6)])
def test_the_demo_trains(search, auc, tmp_path):
    assert briki.demo(tmp_path, search=search, train=True).limits[0].auc > auc
    assert {path.name.partition("~")[0].removesuffix(".onnx") for path in (tmp_path / "networks").iterdir()} == {
        "retrained"
    }


def test_the_pretrained_network_scores_other_files_at_once(tmp_path):
    card = demo_card(tmp_path, objects={}, networks={"pretrained": None}, limits={"methods": "counting"})
    assert briki.run(card, tmp_path / "out").limits[0].auc > 0.85
    assert np.isfinite(
        briki.load_events(tmp_path / "out", "same-sign", "four-tops").scores("pretrained_mass-400")
    ).all()


def test_a_users_file_called_pretrained_is_not_taken_for_unseen(tmp_path):
    (plan,) = briki.load_card(demo_card(tmp_path, networks={"pretrained": {"file": "mine.onnx"}})).networks.values()
    assert (plan.settings.unseen, plan.settings.condition) == (False, None)
