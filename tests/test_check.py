"""`briki check`, against uproot and against the run that it foretells."""

import numpy as np
import pytest
import uproot

import briki
from briki.analysis import check as module
from briki.analysis.check import check
from samples import DATA, DEMO, FOUR_TOPS, TTBAR, altered, copy_of, demo_card, demo_samples, one_sample_card


def table(findings, start):
    (found,) = (table for title, table in findings.tables.items() if title.startswith(start))
    return {row[0].removesuffix(" *"): dict(zip(found.headings, row, strict=True)) for row in found.rows}


def test_what_a_file_holds_is_what_uproot_reads():
    findings, tree = check(FOUR_TOPS), uproot.open(FOUR_TOPS)["Delphes"]
    pt, tags, flavour, isolation, weights = (
        np.concatenate(tree[name].array(library="np"))
        for name in ("Jet.PT", "Jet.BTag", "Jet.Flavor", "Muon.IsolationVar", "Event.Weight")
    )
    jets, muons = (table(findings, "Collections")[name] for name in ("Jet", "Muon"))
    assert jets["per event"].parts[""] == len(pt) / tree.num_entries
    assert (jets["lowest pT"].parts[""], muons["highest ΣpT/pT"].parts[""]) == (pt.min(), isolation.max())
    assert table(findings, "Tag bits")["Jet.BTag"]["b"].parts[""] == pytest.approx(
        100 * np.mean(tags[flavour == 5] & 1)
    )
    sample = table(findings, "Samples")["four-tops"]
    assert sample["events"] == f"{tree.num_entries:,}"
    assert sample["weights"].startswith(f"{weights.min():.3g} to {weights.max():.3g}")


def test_the_forecast_of_a_small_run_is_its_result(demo_run):
    card, output = demo_run
    findings = check(card)
    assert findings.problems == findings.warnings == []
    for name, row in table(findings, "The search").items():
        events = briki.load_events(output, "same-sign", name)
        assert (row["will pass"], row["yield"].parts[""]) == (f"{len(events):,}", pytest.approx(events.weight.sum()))
    assert "<table" in findings._repr_html_()


def test_of_many_files_few_are_opened_and_the_failed_ones_are_among_them(tmp_path, monkeypatch):
    monkeypatch.setattr(module, "_FILES_OPENED", 12)
    for number in range(60):
        copy_of(DATA / "zlib.root", tmp_path / f"{number:02}.root")
    (tmp_path / "31.root").write_bytes((DATA / "zlib.root").read_bytes()[:5000])
    card, entries = one_sample_card(tmp_path, "*.root"), uproot.open(DATA / "zlib.root")["Delphes"].num_entries
    findings = check(card)
    assert ["31.root: is cut off" in problem for problem in findings.problems] == [True]
    assert int(findings.summary[0].split()[0]) <= 12
    assert float(table(findings, "Samples")["sample"]["events"][2:].replace(",", "")) == pytest.approx(
        59 * entries, 0.05
    )
    assert sum("start with the same events" in warning for warning in findings.warnings) == 3
    assert table(check(card, every_file=True), "Samples")["sample"]["events"] == f"{59 * entries:,}"


def test_all_that_would_stop_a_run_is_listed_at_once(tmp_path):
    files = {"twice": [FOUR_TOPS, FOUR_TOPS], "absent": "absent/*.root", "bare": DATA / "other-card.root"}
    files["negative"] = altered(tmp_path / "negative.root", {"Event.Weight": np.negative})
    samples = {name: {"files": path, "cross_section": "1 fb"} for name, path in files.items()}
    samples["s"] = demo_samples()["spp-400"]
    networks = {"cnn": {"file": DEMO / "cnn-kinematics.onnx"}}
    card = demo_card(tmp_path, samples=samples, objects={"b_tag": 7}, networks=networks)
    problems = "\n".join(check(card).problems)
    for words in (
        "would count twice",
        "matches no file",
        "other-card.root: has no branch",
        "sums to -",
        "bit 7",
        "does not fit",
    ):
        assert words in problems


def test_each_thing_that_the_search_lacks_is_named(tmp_path):
    card = one_sample_card(tmp_path, DATA / "other-card.root", "doubly-charged")
    problems = "\n".join(check(card).problems)
    assert all(words in problems for words in ("has no branch Jet.", "has pile-up"))


def test_files_behind_urls(tmp_path):
    files = [f"file://{copy_of(path, tmp_path / path.name)}" for path in (TTBAR, DATA / "boosted.root")]
    local, remote = (check(one_sample_card(tmp_path, given)) for given in ([url[7:] for url in files], files))
    assert remote.problems == []
    assert table(remote, "Samples")["sample"]["events"] == table(local, "Samples")["sample"]["events"]


def test_cuts_that_the_detector_card_has_overtaken(tmp_path):
    objects = {"b_tag": "stored", "jets": {"pt": 15}, "leptons": {"eta": 4}, "isolation": {"threshold": 0.5}}
    warnings = "\n".join(check(demo_card(tmp_path, objects=objects, networks="none")).warnings)
    for words in ("Jet starts at pT 22 GeV", "Muon ends at |η| 2.5", "Electron is isolated to ΣpT/pT < 0.42"):
        assert f"In four-tops, spp-400, {words}" in warnings


@pytest.mark.parametrize(("cross_section", "warned"), [("5.06 fb", True), ("4.48 fb", False)])
def test_decay_channels_that_each_carry_the_whole_cross_section(cross_section, warned, tmp_path):
    samples = demo_samples()
    samples["spp-400"] |= {"cross_section": "5 fb", "branching_fraction": 0.1}
    samples["other"] = samples["spp-400"] | {"files": TTBAR, "cross_section": cross_section, "branching_fraction": 0.2}
    findings = check(demo_card(tmp_path, samples=samples, networks="none"))
    assert any("decay channels of one process" in warning for warning in findings.warnings) == warned
