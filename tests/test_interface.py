"""What a user's own search can declare: histograms, N−1 distributions, overlap removal, and the example."""

import ast
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import uproot

import briki
import plain_loop
from briki import processors as p
from briki.analysis.histograms import distributions
from briki.analysis.n_minus_one import open_n_minus_one
from briki.processors.reader import rows
from briki.simulation.definitions import built_in, read_definitions
from samples import DATA, FOUR_TOPS, TTBAR, altered, one_sample_card, own_card, search_of

ROOT = Path(__file__).parents[1]
EXAMPLE = ROOT / "examples/di-higgs/di_higgs.py"
EDGES = [25, 30, 50, 120, 300]

HISTOGRAMS = f"""
class Cuts(p.Settings):
    met: p.GeV = 40

regions = {{"r": p.Region(
    cuts={{
        "two jets": lambda s: ak.num(s.jets) >= 2,
        "met": lambda s: s.met.pt > s.cuts.met,
        "second jet": lambda s: s.jets[:, 1].pt > 60,
    }},
    features={{"f": lambda s: [p.Feature("met", s.met.pt, (0, 200))]}},
    histograms={{
        "jets": p.Histogram(lambda s: s.jets.pt, {EDGES}, unit="GeV"),
        "count": p.Histogram(lambda s: ak.num(s.jets), 6, (0, 6), after="all events"),
        "fifth": p.Histogram(lambda s: ak.pad_none(s.jets, 5)[:, 4].eta, 3, (-1, 2), after="two jets"),
        "met": p.Histogram(lambda s: s.met.pt, 10, (0, 100), without="met", marks=["met", 90]),
        "any jets": p.Histogram(lambda s: s.jets.pt, {EDGES}, without=["two jets", "second jet"]),
    }},
)}}
"""


@pytest.mark.parametrize("task_size", [None, 170])
def test_histograms_and_n_minus_one_equal_a_plain_loop(task_size, tmp_path):
    weights = np.random.default_rng(0).normal(1, 2, 1500).astype(np.float32).astype(float)
    card = own_card(tmp_path, altered(tmp_path / "signed.root", {"Event.Weight": lambda _: weights}), HISTOGRAMS)
    briki.select(card, tmp_path, workers=1, task_size=task_size, n_minus_one=True)

    file, fills = plain_loop.File(TTBAR), {}
    for entry, weight in enumerate(1000 * weights / weights.sum()):
        jets, (met,) = file.accepted(["Jet"], entry, 25), file.objects("MissingET", entry)
        second, all_pt = len(jets) > 1 and jets[1].pt > 60, [jet.pt for jet in jets]
        values = {
            "jets": all_pt * (second and met.pt > 40),
            "met": [met.pt] * (second and met.pt > 40),
            "count": [len(jets)],
            "fifth": [jet.eta for jet in jets[4:5]],
            "n-1_met": [met.pt] * second,
            "n-1_any jets": all_pt * (met.pt > 40),
        }
        for name, some in values.items():
            fills.setdefault(name, []).extend((value, weight) for value in some)
    stored = uproot.open(tmp_path / "histograms.root")["r/sample"]
    assert stored["jets"].axis().edges().tolist() == EDGES
    for name, pairs in fills.items():
        values, weight = np.transpose(pairs)
        for found, power in ((stored[name].values(flow=True), 1), (stored[name].variances(flow=True), 2)):
            expected = np.histogram(values, stored[name].axis().edges(flow=True), weights=weight**power)[0]
            np.testing.assert_allclose(found, expected, atol=1e-7)
    shown = distributions(open_n_minus_one(briki.load_card(card), tmp_path), "r", "sample")["met"]
    assert (shown.without, shown.marks) == (["met"], [40, 90])


def test_n_minus_one_is_made_on_request_and_never_outlives_its_card(tmp_path):
    def names(n_minus_one=False, **changes):
        briki.select(own_card(tmp_path, TTBAR, HISTOGRAMS, **changes), tmp_path, n_minus_one=n_minus_one)
        return uproot.open(tmp_path / "histograms.root")["r/sample"].keys(cycle=False)

    assert "n-1_met" not in names()
    assert "n-1_met" in names(n_minus_one=True)
    assert "n-1_met" not in names(cuts={"met": 50})
    with pytest.raises(briki.BrikiError, match="declares no N−1"):
        briki.select(own_card(tmp_path, TTBAR, 'regions = {"r": p.Region({})}'), tmp_path, n_minus_one=True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["two jets", "second jet"]', '"two jets"', r"(?s)line 12: IndexError.*without the cut 'two jets'"),
        ('without="met"', 'without="meet"', "line 8: .*Did you mean 'met'"),
        ('["met", 90]', '"mte"', "line 19: .*not a key of Cuts"),
        ("6, (0, 6)", "6", "line 17: .*a number of bins and a range"),
        ("6, (0, 6)", "10**9, (0, 6)", "line 17: .*10,000 bins"),
        ("6, (0, 6)", "[0, 2, 1]", "line 17: .*rising"),
        ("ak.num(s.jets), 6", "s.jets, 6", "line 17: .*'count' must give a number"),
        ("ak.num(s.jets), 6", "ak.num(s.jets) * np.nan, 6", "entry 0: the histogram 'count' is given a NaN"),
        ('Feature("met"', 'Feature("count"', "line 14: .*cannot be called 'count'"),
        ("lambda s: s.met.pt > s.cuts.met", "True", "line 8: .*'met' in a region's cuts must be a function"),
        ("    features=", '    image=p.Image(lambda s: (0, 0), {"c": lambda s: 3}), features=', "line 14: TypeError"),
        ("    features=", "    image=p.Image(lambda s: ak.firsts(s.leptons), {'c': len}), features=", "no origin in"),
        ("    features=", '    objects={"o": lambda s: s.met.pt}, features=', "line 14: TypeError"),
    ],
)
def test_a_mistake_is_placed_at_its_line(old, new, message, tmp_path):
    assert old in HISTOGRAMS
    with pytest.raises(briki.BrikiError, match=message):
        briki.select(own_card(tmp_path, DATA / "zlib.root", HISTOGRAMS.replace(old, new)), tmp_path, n_minus_one=True)


def test_weighted_tags_count_only_the_jets_left_by_overlap_removal(tmp_path):
    body = """
    @cached_property
    def jets(self):
        jets = super().jets
        return p.away_from(jets, jets[:, :1], 1.0)

    regions = {"r": p.Region(
        cuts={"tags": lambda s: s.b_tags(tagged=2)},
        histograms={
            "tagged": p.Histogram(lambda s: ak.sum(s.jets.btag, axis=1), [0, 2, 20]),
            "free": p.Histogram(lambda s: ak.sum(s.jets.btag, axis=1), [0, 2, 20], without="tags"),
        },
    )}
    """
    briki.select(own_card(tmp_path, TTBAR, body, objects={"b_tag": "weighted"}), tmp_path, n_minus_one=True)
    tagged, free = (uproot.open(tmp_path / "histograms.root")[f"r/sample/{name}"] for name in ("tagged", "n-1_free"))
    assert tagged.values()[0] == 0
    assert free.values().sum() == pytest.approx(1000)
    assert tagged.values()[1] == pytest.approx(free.values()[1], abs=3 * free.errors()[1])


def test_an_electron_and_a_muon_get_different_draws(tmp_path):
    search = search_of(tmp_path, FOUR_TOPS)
    draws = ak.flatten(search.draws(search.leptons, "trigger")).tolist()
    assert len(set(draws)) == len(draws) > 100


def test_too_many_objects_in_an_event_are_refused(tmp_path, monkeypatch):
    counts = ak.num(uproot.open(TTBAR)["Delphes"]["Jet.PT"].array())
    monkeypatch.setitem(rows.MOST_OF_A_CLASS, "Jet", ak.max(counts))
    assert len(search_of(tmp_path, TTBAR).jets) == 1500
    monkeypatch.setitem(rows.MOST_OF_A_CLASS, "Jet", ak.max(counts) - 1)
    with pytest.raises(briki.BrikiError, match=f"entry {ak.argmax(counts)}: Jet holds {ak.max(counts)} objects"):
        len(search_of(tmp_path, TTBAR).jets)


def test_the_example_is_short_uses_public_names_and_is_the_one_in_the_docs():
    source = EXAMPLE.read_text()
    assert len(source.splitlines()) < 60
    attributes = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)]
    assert {node.attr for node in attributes if ast.unparse(node.value) == "p"} <= set(p.__all__)
    assert not any(node.attr.startswith("_") for node in attributes)
    page = (ROOT / "docs/searches.md").read_text()
    assert f"```python\n{source}```" in page
    assert f"```yaml\n{EXAMPLE.with_name('samples.yaml').read_text()}```" in page


def test_the_examples_samples_are_valid():
    samples = read_definitions(EXAMPLE.with_name("samples.yaml")).samples
    assert samples["x-500"].model in built_in("models", ".ufo")


def test_the_example_equals_a_plain_loop(tmp_path):
    """The demo's leptons have equal charges, so here that cut is turned round."""
    text = EXAMPLE.read_text()
    (tmp_path / EXAMPLE.name).write_text(text.replace("axis=1) == 0", "axis=1) != 0"))
    briki.select(one_sample_card(tmp_path, FOUR_TOPS, "di_higgs.py:DiHiggs"), tmp_path)
    events = briki.load_events(tmp_path, "bbll", "sample")
    expected = plain_loop.selected(
        FOUR_TOPS, lambda file, entry: plain_loop.di_higgs_event(file, entry, same_sign=True)
    )
    assert events.entry.tolist() == list(expected) != []
    np.testing.assert_allclose(events.features("kinematics"), [e["kinematics"] for e in expected.values()], rtol=1e-5)
    np.testing.assert_allclose(events.images(), [e["image"] for e in expected.values()], rtol=1e-6)
