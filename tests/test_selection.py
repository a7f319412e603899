import json

import awkward as ak
import numpy as np
import pytest
import uproot
from coffea.nanoevents import BaseSchema
from coffea.processor import IterativeExecutor, Runner

import briki
import plain_loop
from briki.processors import tasks
from briki.processors.reader.schema import rows_of
from briki.processors.selection import SelectProcessor
from samples import (
    DATA,
    EXTRA,
    FOUR_TOPS,
    SIGNAL,
    TTBAR,
    altered,
    copy_of,
    having,
    one_sample_card,
    write_card,
)

WITH_FLOW = [FOUR_TOPS, SIGNAL, *having(EXTRA, "EFlowTrack.PT", "Muon.IsolationVar")]


def names(path):
    return path.name


@pytest.mark.parametrize("path", WITH_FLOW, ids=names)
def test_same_sign_equals_a_plain_loop(path, tmp_path):
    briki.select(one_sample_card(tmp_path, path, "doubly-charged"), tmp_path)
    events, expected = (
        briki.load_events(tmp_path, "same-sign", "sample"),
        plain_loop.selected(path, plain_loop.same_sign_event),
    )
    assert events.entry.tolist() == list(expected)
    assert expected or path in EXTRA
    for name, width in {"kinematics": 66, "pairs": 56, "four-momenta": 32, "four-momenta+pairs": 88}.items():
        values = np.reshape([event[name] for event in expected.values()], (-1, width))
        np.testing.assert_allclose(events.features(name), values, rtol=1e-6, atol=1e-5)
    images = np.reshape([event["image"] for event in expected.values()], (-1, 3, 50, 50))
    np.testing.assert_allclose(events.images(), images, rtol=1e-6)


@pytest.mark.parametrize("path", [TTBAR, DATA / "autosave.root", *having(EXTRA, "Muon.PT")], ids=names)
def test_resolved_equals_a_plain_loop(path, tmp_path):
    briki.select(one_sample_card(tmp_path, path), tmp_path)
    events, expected = (
        briki.load_events(tmp_path, "resolved", "sample"),
        plain_loop.selected(path, plain_loop.resolved_event),
    )
    assert events.entry.tolist() == list(expected)
    assert expected or path in EXTRA
    for name, width in {"low-level": 26, "all": 33}.items():
        values = np.reshape([event[name] for event in expected.values()], (-1, width))
        np.testing.assert_allclose(events.features(name), values, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    "path", [FOUR_TOPS, SIGNAL, *(p for p in WITH_FLOW[2:] if not having([p], "FatJet"))], ids=names
)
def test_recomputed_isolation_equals_delphes(path, tmp_path):
    setup = briki.load_card(one_sample_card(tmp_path, path, "doubly-charged")).setup
    search = setup.search(rows_of(briki.read_events(path)), setup)
    leptons = search.lepton_candidates
    stored = ak.flatten(leptons.IsolationVar)
    assert ak.sum(stored > 0.05) > 20
    np.testing.assert_allclose(ak.flatten(search.isolation_sums(leptons) / leptons.pt), stored, rtol=0, atol=1e-7)


def test_tighter_isolation_keeps_the_leptons_that_delphes_would(tmp_path):
    card = one_sample_card(tmp_path, SIGNAL, "doubly-charged", objects={"isolation": {"cone": 0.3, "threshold": 0.95}})
    setup = briki.load_card(card).setup
    search = setup.search(rows_of(briki.read_events(SIGNAL)), setup)
    candidates = search.lepton_candidates
    assert search.leptons.pt.tolist() == candidates.pt[candidates.IsolationVar < 1 / 0.95 - 1].tolist()
    assert ak.count(search.leptons.pt) < 0.9 * ak.count(candidates.pt)


def test_signed_weights_give_the_yields_errors_and_histograms(tmp_path):
    weights = np.random.default_rng(0).normal(1, 2, 1500).astype(np.float32).astype(float)
    sample = {"cross_section": "2 pb", "k_factor": 1.5, "branching_fraction": 0.3, "filter_efficiency": 0.5}
    sample["files"] = altered(tmp_path / "signed.root", {"Event.Weight": lambda _: weights})
    briki.select(one_sample_card(tmp_path, None, samples={"tt": sample}, luminosity="10 /fb"), tmp_path)

    expected = plain_loop.selected(TTBAR, plain_loop.resolved_event)
    yields = 2000 * 1.5 * 0.3 * 0.5 * 10 * weights / weights.sum()
    rows = json.loads((tmp_path / "cutflow.json").read_text())["resolved"]["tt"]
    for row, part in ((rows[0], yields), (rows[-1], yields[list(expected)])):
        assert (row["events"], row["yield"], row["error"]) == pytest.approx(
            (len(part), part.sum(), np.linalg.norm(part))
        )
    events = briki.load_events(tmp_path, "resolved", "tt")
    np.testing.assert_allclose(events.weight, yields[list(expected)])

    histograms = uproot.open(tmp_path / "histograms.root")["resolved/tt"]
    assert set(histograms.keys(cycle=False)) >= set(events.feature_names("low-level"))
    for name, values in zip(events.feature_names("low-level"), events.features("low-level").T, strict=True):
        edges = histograms[name].axis().edges(flow=True)
        for stored, power in (
            (histograms[name].values(flow=True), 1),
            (histograms[name].variances(flow=True), 2),
        ):
            np.testing.assert_allclose(stored, np.histogram(values, edges, weights=events.weight**power)[0], atol=1e-7)


def everything(output, region):
    events = briki.load_events(output, region, "sample")
    sets = events.store.record(region, "sample").columns["sets"]
    exact = [events.file, events.entry, events.key, *map(events.features, sets)]
    exact += [events.images()] if region == "same-sign" else []
    rows = json.loads((output / "cutflow.json").read_text())[region]["sample"]
    file = uproot.open(output / "histograms.root")
    sums = [
        events.weight,
        [[row["yield"], row["error"]] for row in rows],
        [h.values() for h in file[f"{region}/sample"].values()],
    ]
    return [*exact, [row["events"] for row in rows]], sums


def assert_same(one, other):
    for a, b in zip(one[0], other[0], strict=True):
        np.testing.assert_array_equal(a, b)
    for a, b in zip(one[1], other[1], strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-12)


JOBS = {
    "same-sign": ("doubly-charged", [FOUR_TOPS, SIGNAL], "weighted"),
    "boosted": ("ttbar-resonance", [DATA / "boosted.root"], "rates"),
    "resolved": (
        "ttbar-resonance",
        [DATA / "lz4.root", DATA / "every-branch.root", TTBAR, DATA / "autosave.root"],
        "rates",
    ),
}


@pytest.fixture(scope="module", params=JOBS)
def job(request, tmp_path_factory):
    folder, (search, files, b_tag) = tmp_path_factory.mktemp("job"), JOBS[request.param]
    card = one_sample_card(folder, files, search, [request.param], objects={"b_tag": b_tag})
    briki.select(card, folder, workers=1)
    return card, request.param, everything(folder, request.param)


@pytest.mark.parametrize(("workers", "task_size"), [(1, 47), (2, 70)])
def test_workers_and_task_size_change_nothing(job, workers, task_size, tmp_path):
    card, region, expected = job
    briki.select(card, tmp_path, workers=workers, task_size=task_size)
    assert len(list((tmp_path / "events").rglob("*.parquet"))) > 2
    assert_same(everything(tmp_path, region), expected)


def test_tight_memory_budgets_change_nothing(job, tmp_path, monkeypatch):
    card, region, expected = job
    monkeypatch.setattr(tasks, "LEAF_BUDGET", {"same-sign": 2e5, "resolved": 5e3, "boosted": 2e4}[region])
    monkeypatch.setattr(tasks, "OUTPUT_BUDGET", 1000)
    briki.select(card, tmp_path, workers=1)
    assert len(list((tmp_path / "events").rglob("*.parquet"))) > 2
    assert_same(everything(tmp_path, region), expected)


@pytest.mark.filterwarnings("ignore:Skipping")
def test_coffeas_runner_gives_the_same_result(job):
    card, region, (exact, _) = job
    card, files = briki.load_card(card), list(map(str, JOBS[region][1]))
    runner = Runner(IterativeExecutor(status=False), schema=BaseSchema, chunksize=400, metadata_cache={})
    tally = runner({"sample": files}, SelectProcessor(card.setup, [region]), treename="Delphes")["sample"]
    output = tally.outputs[region]
    assert [tally.total[0], *(sums[0] for sums in output.cutflow.values())] == exact[-1]
    place = {tally.files[path][0]: number for number, path in enumerate(files)}
    rows = sorted(
        (row for table in output.tables for row in table.to_pylist()),
        key=lambda r: (place[r["file"]], r["entry"]),
    )
    assert [row["entry"] for row in rows] == exact[1].tolist()
    first_set = next(iter(output.columns["sets"].values()))
    np.testing.assert_array_equal([[row[name] for name in first_set] for row in rows], exact[3])


def test_a_processor_takes_events_that_are_already_cut(tmp_path):
    processor = SelectProcessor(briki.load_card(one_sample_card(tmp_path, TTBAR)).setup, ["resolved"])
    events = briki.read_events(TTBAR)
    (tally,) = processor.process(events[events.MissingET.pt > 60]).values()
    expected = plain_loop.selected(TTBAR, plain_loop.resolved_event)
    entries = [entry for entry, event in expected.items() if event["low-level"][4] > 60]
    assert tally.outputs["resolved"].tables[0]["entry"].to_pylist() == entries
    with pytest.raises(briki.BrikiError, match="reordered"):
        processor.process(events[::-1])


def test_drawn_tags_survive_hadd_and_compression(tmp_path):
    parts = [DATA / f"{name}.root" for name in ("zlib", "lz4", "zstd", "lzma")]
    samples = {"parts": parts, "merged": DATA / "hadd.root"}
    samples = {name: {"files": files, "cross_section": "1 pb"} for name, files in samples.items()}
    briki.select(one_sample_card(tmp_path, None, samples=samples, objects={"b_tag": "rates"}), tmp_path)
    parts, merged = (briki.load_events(tmp_path, "resolved", name) for name in samples)
    assert len(merged) > 50
    np.testing.assert_array_equal(parts.features("low-level"), merged.features("low-level"))
    np.testing.assert_array_equal(250 * parts.file + parts.entry, merged.entry)


def test_a_sample_in_which_nothing_passes_is_fine(tmp_path):
    cutflow = briki.select(one_sample_card(tmp_path, SIGNAL, "doubly-charged", cuts={"met": "9 TeV"}), tmp_path)
    assert cutflow["same-sign"]["sample"][-1] == {"cut": "ST", "events": 0, "yield": 0, "error": 0}
    events = briki.load_events(tmp_path, "same-sign", "sample")
    assert (events.weight.shape, events.features("kinematics").shape, events.images().shape) == (
        (0,),
        (0, 66),
        (0, 3, 50, 50),
    )


def test_collections_can_be_renamed(tmp_path):
    objects = {"b_tag": "stored", "collections": {"Jet": "JetPUPPI"}}
    briki.select(one_sample_card(tmp_path, DATA / "other-card.root", objects=objects), tmp_path)
    events = briki.load_events(tmp_path, "resolved", "sample")
    jets = uproot.open(DATA / "other-card.root")["Delphes"].arrays(["JetPUPPI.PT", "JetPUPPI.Eta"])[events.entry]
    assert len(events) > 0
    assert (
        events.features("low-level")[:, 7].tolist()
        == jets["JetPUPPI.PT"][abs(jets["JetPUPPI.Eta"]) < 2.5][:, 0].tolist()
    )


def test_names_and_paths_stay_text(tmp_path):
    folder = tmp_path / "mes données [v2]: 100%"
    folder.mkdir()
    names = ["../up", "a/b:c;1", "400", "."]
    samples = {name: {"files": f"{i} t*.root", "cross_section": "1 pb"} for i, name in enumerate(names)}
    for i in range(len(names)):
        copy_of(DATA / "zlib.root", folder / f"{i} tt:x.root")
    briki.select(one_sample_card(folder, None, samples=samples), folder / "out: é")
    assert len({len(briki.load_events(folder / "out: é", "resolved", name)) for name in names}) == 1
    assert len(list((folder / "out: é/events/resolved").iterdir())) == len(names)
    assert len(uproot.open(folder / "out: é/histograms.root")["resolved"].keys(recursive=False)) == len(names)


USER_SEARCH = """
from functools import cached_property
import awkward as ak
from briki import processors as p

class Dijets(p.Search):
    class Cuts(p.Settings):
        mass: p.GeV = 100

    @cached_property
    def dijet(self):
        return self.jets[:, 0] + self.jets[:, 1]

    regions = {
        "dijet": p.Region(
            cuts={"two jets": lambda s: ak.num(s.jets) >= 2, "mass": lambda s: s.dijet.mass > s.cuts.mass},
            features={"mass": lambda s: [p.Feature("m", s.dijet.mass, (0, 1000), "GeV")]},
        )
    }
"""


def user_card(folder, source):
    (folder / "mine.py").write_text(source)
    samples = {"tt": {"files": TTBAR, "cross_section": "1 pb"}}
    return write_card(folder, search="mine.py:Dijets", luminosity="1/fb", samples=samples, cuts={"mass": 300})


def test_a_users_search_runs_on_workers(tmp_path):
    briki.select(user_card(tmp_path, USER_SEARCH), tmp_path, workers=2, task_size=800)
    file, masses = plain_loop.File(TTBAR), []
    for entry in range(1500):
        jets = file.accepted(["Jet"], entry, 25)
        masses += [plain_loop.mass(plain_loop.four(jets[0]) + plain_loop.four(jets[1]))] if len(jets) > 1 else []
    found = briki.load_events(tmp_path, "dijet", "tt").features("mass")[:, 0]
    np.testing.assert_allclose(found, [mass for mass in masses if mass > 300], rtol=1e-4)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("self.jets[:, 1]", "self.jest[:, 1]", r"mine.py, line 12: AttributeError.*jest"),
        ("class Cuts(p.Settings):", "class Cuts(p.Settings)", r"mine.py, line 7: SyntaxError"),
        ("ak.num(s.jets) >= 2", "s.jets.pt > 2", "line 16.*cut 'two jets'.*True or False for each event"),
        ("s.dijet.mass > s.cuts.mass", "s.dijet.mass", "cut 'mass'.*not probabilities"),
        ('"m", s.dijet.mass', '"m", s.jets.pt', "line 17.*feature 'm'.*one number for each event"),
        ("features={", 'yields_to=["boosted"], features={', "yields to 'boosted', which is no other region"),
        ("class Dijets", "class Dijet", "Did you mean 'Dijet'"),
    ],
)
def test_a_mistake_in_a_users_search_is_explained(old, new, message, tmp_path):
    with pytest.raises(briki.BrikiError, match=message):
        briki.select(user_card(tmp_path, USER_SEARCH.replace(old, new)), tmp_path)
