"""The page, in a real browser too, its files, and results in a notebook."""

import csv
import html
import json
import os
import pickle
import re
import shutil
import subprocess

import numpy as np
import pytest
from scipy.stats import ks_2samp

import briki
from briki.analysis.report import selection
from briki.analysis.report.networks import agreement
from briki.analysis.store import Store
from samples import DEMO, demo_card, demo_samples

SHIPPED = {"cnn": {"file": str(DEMO / "cnn-kinematics.onnx")}}
AWKWARD = "=<script>$\\x$ & 5%_^{ [t t̄]-->"
PROBE = """<script>addEventListener("load", () => {
  for (const part of document.querySelectorAll("details")) part.open = true;
  const seen = {
    pictures: [...document.images].map(picture => picture.naturalWidth),
    overflow: document.documentElement.scrollWidth - innerWidth,
    scripts: document.scripts.length,
    anchors: [...document.querySelectorAll("nav a")].map(link => !!document.querySelector(link.hash)),
    headings: [...document.querySelectorAll("th")].map(cell => cell.innerText),
  };
  document.body.innerHTML = "<output></output>";
  document.querySelector("output").textContent = JSON.stringify(seen);
})</script>"""


def program(name):
    return shutil.which(name) or pytest.skip(f"needs {name}")


def rows(output, table):
    with (output / "report/tables" / f"{table}.csv").open(newline="", encoding="utf-8") as stream:
        return list(csv.DictReader(stream))


def links(output):
    return re.findall(r'href="(report/[^"]*)"', (output / "report.html").read_text())


@pytest.fixture(scope="module")
def awkward_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    background, signal = demo_samples().values()
    samples = {AWKWARD: background, "_s": signal | {"signal": {"<b>": "$\\y$"}}}
    return folder, briki.run(demo_card(folder, samples=samples, networks=SHIPPED), folder)


def test_the_page_alone_shows_in_a_browser(awkward_run, tmp_path):
    page = awkward_run[1].report.read_text()
    assert all(link.startswith(("data:", "#", "report/")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    (tmp_path / "page.html").write_text(page.replace("</body>", PROBE + "</body>"))
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path / 'profile'}"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0) + ["--window-size=500,900", "--dump-dom"]
    command = [program("chromium"), *flags, (tmp_path / "page.html").as_uri()]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300).stdout
    seen = json.loads(html.unescape(re.search("<output>(.*)</output>", shown)[1]))
    assert len(seen["pictures"]) == page.count("<figure>") > 10
    assert min(seen["pictures"]) > 300
    assert seen["overflow"] <= 0
    assert seen["scripts"] == 1  # the probe
    assert seen["anchors"] == [True] * 5
    assert AWKWARD in seen["headings"]


def test_every_figure_and_table_has_its_files(awkward_run):
    folder, outcome = awkward_run
    page, linked = outcome.report.read_text(), links(folder)
    written = {str(path.relative_to(folder)) for path in folder.glob("report/**/*.*")} - {"report/index.json"}
    assert sorted(linked) == sorted(written)
    for tag, suffix in (("<figure>", ".pdf"), ("<table", ".csv"), ("<table", ".tex")):
        assert sum(link.endswith(suffix) for link in linked) == page.count(tag)
    assert all(path.read_bytes().startswith(b"%PDF") for path in folder.glob("report/figures/*"))
    assert (folder / "report/card.yaml").read_text() == (folder / "card.yaml").read_text()


def test_csv_files_hold_unrounded_numbers_and_no_formula(awkward_run):
    folder, outcome = awkward_run
    stored = json.loads((folder / "cutflow.json").read_text())["same-sign"][AWKWARD]
    yields = rows(folder, "same-sign-yields")
    assert [(row["cut"], float(row[f"'{AWKWARD}"]), float(row[f"'{AWKWARD} error"])) for row in yields] == [
        (row["cut"], row["yield"], row["error"]) for row in stored
    ]
    ((row,), cls) = rows(folder, "limits-CLs"), outcome.limits[0].cls
    assert (float(row["limit [fb]"]), float(row["±2σ high"])) == (cls.limit_fb, cls.plus_2_fb)


def test_latex_sets_names_as_text(awkward_run, tmp_path):
    inputs = "\n\n".join(f"\\input{{{path}}}" for path in awkward_run[0].glob("report/tables/*.tex"))
    (tmp_path / "all.tex").write_text(f"\\documentclass{{article}}\n\\begin{{document}}\n{inputs}\n\\end{{document}}\n")
    command = [program("pdflatex"), "-halt-on-error", "-no-shell-escape", "all.tex"]
    done = subprocess.run(command, cwd=tmp_path, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    assert done.returncode == 0, done.stdout[-1000:]
    expected = r"=$<$script$>$\$\textbackslash{}x\$ \& 5\%\_\textasciicircum{}\{ [t \={t}]-{}-$>$"
    assert expected in (awkward_run[0] / "report/tables/same-sign-yields.tex").read_text()


def test_a_stack_holds_the_whole_yield_of_the_backgrounds(tmp_path):
    samples = demo_samples()
    del samples["spp-400"]["signal"]
    card = briki.load_card(demo_card(tmp_path, samples=samples))
    cutflow = briki.select(card, tmp_path)["same-sign"]
    briki.report(card, tmp_path)
    total = float(rows(tmp_path, "same-sign-yields")[-1]["all backgrounds"])
    assert total == pytest.approx(sum(sample[-1]["yield"] for sample in cutflow.values()))
    section = selection.distributions_section(card, Store.open(tmp_path / "events", "select"), "same-sign")
    for picture in section.parts[-1][1]["pictures"]:
        top, below, _ = (patch.get_data().values.sum() for patch in picture["figure"].axes[0].patches)
        assert below == pytest.approx(cutflow["spp-400"][-1]["yield"])
        assert top - below == pytest.approx(cutflow["four-tops"][-1]["yield"])


def test_a_new_report_removes_only_what_an_earlier_one_wrote(awkward_run, tmp_path):
    shutil.copytree(awkward_run[0] / "report", tmp_path / "report")
    (tmp_path / "report/tables/mine.tex").write_text("mine")
    briki.select(demo_card(tmp_path), tmp_path)
    page = briki.report(tmp_path / "card.yaml", tmp_path).read_text()
    assert "briki score" in page
    assert {str(path.relative_to(tmp_path)) for path in tmp_path.glob("report/*/*")} == {
        link for link in links(tmp_path) if link.count("/") == 2
    } | {"report/tables/mine.tex"}
    assert not list(tmp_path.glob("report/*/limits*"))

    (tmp_path / "report/index.json").unlink()
    with pytest.raises(briki.BrikiError, match="report: is in the way"):
        briki.report(tmp_path / "card.yaml", tmp_path)


def test_the_page_stays_small_with_many_files_and_shows_no_token(tmp_path):
    card = demo_card(tmp_path)
    briki.select(card, tmp_path)
    index = json.loads((tmp_path / "events/index.json").read_text())
    files = index["samples"]["four-tops"]["files"]
    files += [files[0] | {"name": f"root://host//store/{i}.root"} for i in range(10_000)]
    index["samples"]["four-tops"]["left_out"] = [{"file": f"bad{i}.root", "reason": "is cut off"} for i in range(5000)]
    (tmp_path / "events/index.json").write_text(json.dumps(index))
    card.write_text("# [https://me:secret@host/a.root?authz=secret,x]\n" + card.read_text() + "\n# a comment" * 100_000)
    page = briki.report(card, tmp_path).read_text()
    assert len(re.sub('src="[^"]*"', "", page)) < 60_000
    assert len(rows(tmp_path, "provenance-files")) == 10_002
    assert rows(tmp_path, "provenance-files-left-out")[-1] == {
        "sample": "four-tops",
        "file": "bad4999.root",
        "reason": "is cut off",
    }
    assert "Bad files were skipped (5,000" in page
    assert not any(b"secret" in path.read_bytes() for path in tmp_path.glob("report/**/*.*"))
    assert "secret" not in page


@pytest.mark.parametrize("shift", [0, 0.01, 0.02])
def test_training_against_test_agrees_with_scipy(shift):
    random = np.random.default_rng(1)
    scores = [np.round(random.normal(0.5 + moved, 0.1, size), 2) + 0.005 for moved, size in ((0, 3000), (shift, 900))]
    counts = [np.histogram(part, 100, (0, 1))[0] for part in scores]
    found = agreement(np.array([2 * counts[0], 4 * counts[0]]), np.array([counts[1], counts[1]]))
    assert found == pytest.approx(ks_2samp(*scores, method="asymp").pvalue, rel=0.15)


def test_results_show_in_a_notebook_and_are_plain_otherwise(awkward_run):
    _, outcome = awkward_run
    for result, words in ((outcome, "Expected limits"), (outcome.cutflow, "Mean images"), (outcome.report, "Seeds")):
        shown = result._repr_html_()
        assert all(part in shown for part in (words, "<table", "<img", "&lt;script&gt;"))
        assert not re.search("<html|<script|href=", shown)
    assert outcome.report.parent._repr_html_() is None
    copy = pickle.loads(pickle.dumps(outcome))
    assert (type(copy.cutflow), type(copy.limits), copy) == (dict, list, outcome)
