"""The resonance search's chain. The demo's events stand in for its samples, under looser definitions."""

import json

import numpy as np
import onnxruntime
import pytest

import briki
from briki.analysis.examples import TrainingSet
from briki.analysis.networks import load_network
from briki.analysis.select import open_events
from briki.models import training
from briki.processors import hashing
from samples import DATA, FOUR_TOPS, SIGNAL, refusal, write_card

SMALL = {"feature_layers": [16], "epochs": 6, "batch_size": 32, "learning_rate": 0.01}
PLANING = {"variable": "m_tt", "low": 500, "high": 2000, "bin_width": 250}


def card_in(folder, **changes):
    content = {
        "search": "ttbar-resonance",
        "luminosity": "36.1 /fb",
        "objects": {"leptons": {"pt": 70}, "fat_jets": {"pt": 200}, "top_tag": {"mass": 60, "tau32": 1}},
        "cuts": {"most_selected_jets": 9},
        "samples": {
            "background": {"files": FOUR_TOPS, "cross_section": "5 pb"},
            "narrow": {"files": SIGNAL, "cross_section": "200 fb", "signal": {"mass": 1000, "width": "10%"}},
            "heavy": {
                "files": DATA / "boosted.root",
                "cross_section": "1 fb",
                "signal": {"mass": 5000, "width": 0.4},
                "regions": "boosted",
            },
        },
        "networks": {"low-level": SMALL | {"repeats": 2}},
    }
    return write_card(folder, **content | changes)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("resonance")
    return folder, briki.run(card_in(folder), folder, workers=1)


def test_each_hypothesis_gets_its_regions_their_combination_and_the_baseline(ran):
    folder, outcome = ran
    results = json.loads((folder / "limits.json").read_text())["results"]
    found = {(r["signal"]["mass"], r["network"], r["region"]): r for r in results}
    regions = {1000: ["resolved", "boosted", "resolved+boosted"], 5000: ["boosted"]}
    assert list(found) == [(m, n, r) for m in regions for n in ("low-level", "m_tt alone") for r in regions[m]]
    resolved, boosted, both = (found[1000, "m_tt alone", region] for region in regions[1000])
    assert both["binned"]["limit_fb"] ** -2 == pytest.approx(
        sum(r["binned"]["limit_fb"] ** -2 for r in (resolved, boosted))
    )
    assert both["unbinned"]["limit_fb"] < min(r["unbinned"]["limit_fb"] for r in (resolved, boosted))
    page = outcome.report.read_text()
    assert all(text in page for text in ("resolved+boosted", "Learning speed", "low-level_boosted_mass-5000_width-0.4"))


def test_the_baseline_is_the_formula_on_stored_events_with_the_other_backgrounds(ran):
    folder, outcome = ran
    (limit,) = (r for r in outcome.limits if (r.network, r.region) == ("m_tt alone", "resolved"))

    def binned(sample, factor, power):
        events = briki.load_events(folder, "resolved", sample)
        test = hashing.split(events.key, 0) == hashing.Split.TEST
        place = np.minimum(events.feature("m_tt")[test] / 2500, 1)
        return np.histogram(place, limit.binned.edges[0], weights=(5 * factor * events.weight[test]) ** power)[0]

    s, b, squares = binned("narrow", 1, 1), binned("background", 1.23, 1), binned("background", 1.23, 2)
    assert len(s) > 1
    assert limit.binned.limit_fb == pytest.approx(200 * np.sqrt(3.84 / np.sum(s**2 / (b + 0.12**2 * b**2 + squares))))


def test_the_spread_is_that_of_the_trainings_taken_alone(ran, tmp_path):
    folder, outcome = ran
    files = sorted((folder / "networks").glob("low-level_resolved*.onnx"))
    networks = {str(i): {"file": file, "region": "resolved"} for i, file in enumerate(files)}
    card = card_in(
        tmp_path, networks=networks | {"both": {"file": files, "region": "resolved"}}, limits={"baseline": "none"}
    )
    briki.score(card, tmp_path, workers=1)  # from the ROOT files, where the run scored the store
    *alone, both = (limit.binned for limit in briki.limits(card, tmp_path))
    values = [fit.limit_fb for fit in alone]
    assert values[0] != values[1]
    for fit in (both, outcome.limits[0].binned):
        assert (fit.limit_fb, fit.limit_spread_fb) == pytest.approx((np.mean(values), np.std(values, ddof=1)), rel=1e-3)


def test_planing_flattens_each_class_in_every_split(ran):
    folder, _ = ran
    networks = {"all": {"features": "all", "region": "resolved", "planing": PLANING}}
    networks["window"] = networks["all"] | {"planing": PLANING | {"flatten": False}}
    card = briki.load_card(card_in(folder, name="planed.yaml", networks=networks))
    for name, plan in card.networks.items():
        data = TrainingSet(card, open_events(card, folder), plan)
        for examples in data.splits():
            mass = examples.inputs["features"](np.arange(len(examples.weights)))[
                :, data.record["features"].index("m_tt")
            ]
            assert 500 <= mass.min() < mass.max() < 2000
            one, other = (
                np.histogram(mass[c], 6, (500, 2000), weights=examples.weights[c])[0]
                for c in (examples.is_signal, ~examples.is_signal)
            )
            assert one.sum() == pytest.approx(other.sum())
            assert (np.allclose(one, other) and np.allclose(one[one > 0], one.max())) == (name == "all")


def test_a_scan_on_workers_keeps_its_best_point_and_resumes(tmp_path, monkeypatch):
    entry = SMALL | {"region": "resolved", "scan": {"learning_rate": [1e-7, 0.01], "feature_layers": [[4], [8, 8]]}}
    card = card_in(tmp_path, networks={"scanned": entry})
    briki.select(card, tmp_path)
    ((path,),) = briki.train(card, tmp_path, workers=2).values()
    record = json.loads(onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map["briki"])
    best = min(record["scan"], key=lambda point: point["validation_loss"])
    assert len({point["validation_loss"] for point in record["scan"]}) == 4
    assert (record["recipe"]["learning_rate"], record["recipe"]["feature_layers"]) == (0.01, best["feature_layers"])
    assert record["history"][record["best_epoch"] - 1]["validation_loss"] == pytest.approx(best["validation_loss"])

    fitted, fit = [], training.fit
    monkeypatch.setattr(training, "fit", lambda recipe, *rest: (fitted.append(recipe), fit(recipe, *rest))[1])
    card = briki.load_card(card_in(tmp_path, networks={"scanned": entry | {"repeats": 2}}))
    briki.train(card, tmp_path)
    assert [(recipe.seed, recipe.learning_rate) for recipe in fitted] == [(1, 0.01)]
    assert load_network(card, tmp_path, "scanned").records[1]["scan"] == record["scan"]


def test_entries_expand_over_regions_and_hypotheses(tmp_path):
    networks = {
        "paper": {"scan": "paper"},
        "mixed": {"one_per": [], "region": "boosted"},
        "light": {"train_on": {"mass": "1 TeV"}},
    }
    plans = briki.load_card(card_in(tmp_path, networks=networks)).networks
    assert {name: (len(p.recipes), len(p.trained_on), len(p.signals)) for name, p in plans.items()} == {
        "paper_resolved": (48, 1, 1),
        "paper_boosted_mass-1000_width-0.1": (48, 1, 1),
        "paper_boosted_mass-5000_width-0.4": (48, 1, 1),
        "mixed": (1, 2, 2),
        "light_resolved": (1, 1, 1),
        "light_boosted": (1, 1, 2),
    }


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"networks": {"n": {"scan": {"learning": [1]}}}}, "networks.n.scan.learning: .*'learning_rate'"),
        ({"networks": {"n": {"scan": {"dropout": [0.1, 2]}}}}, "networks.n.scan.dropout: .*less than 1"),
        ({"networks": {"n": {"one_per": "mas"}}}, "networks.n.one_per: .*'mass'"),
        ({"networks": {"n": {"train_on": {"mass": 7}}}}, "networks.n.train_on: matches no signal"),
        ({"networks": {"n": {"file": "n.onnx"}}}, "networks.n: needs the region"),
        ({"networks": {"n": {"architecture": "cnn"}}}, "has no image"),
        ({"networks": {"n": {"planing": PLANING | {"high": 5}}}}, "networks.n.planing: needs 1 to"),
        ({"limits": {"background_error": 12}}, "limits.background_error: .*less than or equal to 1"),
        ({"limits": {"background_factors": {"boost": 1}}}, "limits.background_factors: .*'boosted'"),
        ({"limits": {"methods": "bined"}}, "limits.methods.*'binned'"),
    ],
)
def test_a_mistake_in_the_card_is_named(changes, message, tmp_path):
    with pytest.raises(briki.BrikiError, match=message):
        briki.load_card(card_in(tmp_path, **changes))


def test_an_unknown_baseline_is_named(ran, capsys):
    card = card_in(ran[0], name="other.yaml", limits={"baseline": "mtt"})
    assert "Did you mean 'm_tt'" in refusal(capsys, "limits", card, "-o", ran[0])
