"""Every network, trained on the demo's events and scored in the processor."""

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch

import briki
from briki.analysis.examples import TrainingSet
from briki.analysis.select import open_events
from briki.models import training
from briki.models.architectures import ARCHITECTURES, capsules
from briki.models.recipe import Recipe
from briki.processors import hashing
from samples import FOUR_TOPS, copy_of, demo_card, demo_samples, write_card

QUICK = {"epochs": 4, "learning_rate": 0.003}
CNN = QUICK | {"feature_layers": [16], "image_layers": [16], "head_layers": [16]}
NETWORKS = {
    "dense-four-momenta+pairs": QUICK | {"feature_layers": [32]},
    "cnn-charged": CNN | {"epochs": 6},
    "capsnet": QUICK | {"width": 8},
    "mpnn": QUICK | {"width": 16},
    "set": QUICK | {"width": 16, "depth": 1},
}


def watching(monkeypatch):
    """The networks that get trained, each with its training and validation events."""
    fitted, fit = [], training.fit

    def watched(recipe, *rest):
        model, history = fit(recipe, *rest)
        fitted.append((model, *rest[:2]))
        return model, history

    monkeypatch.setattr(training, "fit", watched)
    return fitted


def torch_scores(model, **inputs):
    with torch.no_grad():
        return torch.sigmoid(model(**{name: torch.from_numpy(x) for name, x in inputs.items()})).numpy()


@pytest.mark.parametrize("name", NETWORKS)
def test_it_learns_and_scores_in_the_processor_as_in_torch(name, demo_run, tmp_path, monkeypatch):
    fitted = watching(monkeypatch)
    card = demo_card(tmp_path, networks={name: NETWORKS[name]}, limits={"methods": "counting"})
    briki.select(card, tmp_path)
    briki.train(card, tmp_path)
    briki.score(card, tmp_path)
    assert briki.limits(card, tmp_path)[0].auc > 0.65

    events, scores = (
        briki.load_events(tmp_path, "same-sign", "spp-400"),
        pq.read_table(tmp_path / "scores" / name / "spp-400"),
    )
    inputs = {
        "cnn-charged": {"image": events.images()[:, [0, 2]]},
        "capsnet": {"image": events.images()},
        "set": {"objects": events.objects()},
    }.get(name, {"features": events.features("four-momenta+pairs")})
    expected = torch_scores(fitted[0][0], **inputs)[np.searchsorted(events.entry, scores["entry"])]
    np.testing.assert_allclose(scores["score"], expected, atol=1e-5)


def test_every_name_of_the_search_makes_a_plan(tmp_path):
    names = briki.load_card(demo_card(tmp_path)).setup.search.networks
    plans = briki.load_card(demo_card(tmp_path, networks=dict.fromkeys(names))).networks
    assert [plan.entry for plan in plans.values()] == list(names)
    assert {plan.settings.architecture for plan in plans.values()} == set(ARCHITECTURES)


def test_the_capsnet_has_the_papers_shape_and_loss():
    model = ARCHITECTURES["capsnet"]({"image": (3, 50, 50)}, Recipe()).eval()
    assert model.transforms.shape == (1152, 8, 2 * 16)
    assert [layer.out_features for layer in model.decoder.modules() if isinstance(layer, torch.nn.Linear)] == [
        512,
        1024,
        7500,
    ]
    image = torch.rand(1, 3, 50, 50, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        scaled = torch.log1p(image)
        v = model._capsules(scaled)[0]
        rebuilt = model.decoder(torch.cat([0 * v[0], v[1]]))
        expected = max(0, 0.9 - v[1].norm()) ** 2 + 0.5 * max(0, v[0].norm() - 0.1) ** 2
        expected += 5e-4 * ((rebuilt - scaled.flatten()) ** 2).mean()
        assert model.losses({"image": image}, torch.ones(1))[1].item() == pytest.approx(float(expected), rel=1e-6)


def test_routing_equals_a_plain_loop():
    votes = np.random.default_rng(0).normal(size=(2, 5, 3))
    agreement = np.zeros((2, 5))
    for _ in range(3):
        coupling = np.exp(agreement) / np.exp(agreement).sum(axis=0)
        sums = [sum(coupling[j, i] * votes[j, i] for i in range(5)) for j in range(2)]
        outputs = [s / np.linalg.norm(s) * (s @ s) / (1 + s @ s) for s in sums]
        agreement += [[votes[j, i] @ outputs[j] for i in range(5)] for j in range(2)]
    np.testing.assert_allclose(capsules.route(torch.from_numpy(votes)[None])[0], outputs, rtol=1e-9)


def test_each_edge_of_the_graph_holds_its_own_pair(demo_run):
    events = briki.load_events(demo_run[1], "same-sign", "spp-400")
    model = ARCHITECTURES["mpnn"]({"features": (88,)}, Recipe())
    nodes, edges = model.prepare(features=torch.from_numpy(events.features("four-momenta+pairs")).double())
    pairs = nodes[:, :, None] + nodes[:, None]
    masses = (pairs[..., 0] ** 2 - pairs[..., 1:].square().sum(dim=-1)).abs().sqrt()
    others = model.shares[:, 0] > 0
    assert others.tolist() == (np.eye(8) == 0).tolist()
    np.testing.assert_allclose(edges[..., 0][:, others], masses[:, others], atol=0.1)


def test_the_set_network_ignores_order_padding_and_azimuth(demo_run):
    objects = briki.load_events(demo_run[1], "same-sign", "spp-400").objects()[:50]
    torch.manual_seed(0)
    model = ARCHITECTURES["set"]({"objects": objects.shape[1:]}, Recipe()).eval()
    model.fit_scaling([{"objects": torch.from_numpy(objects)}])
    scores = torch_scores(model, objects=objects)
    assert scores.std() > 1e-3
    shuffled = objects[:, np.random.default_rng(0).permutation(objects.shape[1])]
    for same in (shuffled, np.pad(objects, [(0, 0), (0, 7), (0, 0)]), objects + np.float32([0, 0, 0, 1, 0])):
        np.testing.assert_allclose(torch_scores(model, objects=same), scores, atol=1e-5)


def test_the_objects_are_the_events_own(tmp_path):
    briki.select(demo_card(tmp_path, objects={"b_tag": "stored", "constituents": {"charged": 5}}), tmp_path)
    events = briki.load_events(tmp_path, "same-sign", "four-tops")
    objects, source = events.objects(), briki.read_events(FOUR_TOPS)[events.entry]
    kind, pt = objects[..., 0], objects[..., 1]
    assert events.kinds == ["lepton", "b jet", "jet", "missing pT", "charged particle", "neutral particle"]
    np.testing.assert_allclose((pt * (kind <= 3)).sum(axis=1), events.feature("st"), rtol=1e-6)
    np.testing.assert_array_equal(pt[kind == 4], events.feature("met"))
    tracks = source.EFlowTrack.pt[(abs(source.EFlowTrack.pid) != 11) & (abs(source.EFlowTrack.pid) != 13)]
    assert pt[kind == 5].reshape(-1, 5).tolist() == [sorted(event, reverse=True)[:5] for event in tracks.tolist()]


def test_a_conditioned_network_is_scored_at_each_mass(tmp_path, monkeypatch):
    fitted, samples = watching(monkeypatch), demo_samples()
    samples["other"] = samples["spp-400"] | {
        "files": copy_of(FOUR_TOPS, tmp_path / "other.root"),
        "signal": {"mass": 600},
    }
    entry = NETWORKS["set"] | {"condition": "mass", "epochs": 1, "channels": ["lepton", "charged particle"]}
    objects = {"b_tag": "stored", "constituents": {"charged": 4}}
    card = demo_card(
        tmp_path, samples=samples, objects=objects, networks={"set": entry}, limits={"methods": "counting"}
    )
    briki.select(card, tmp_path)
    assert [path.name for path in briki.train(card, tmp_path)["set"]] == ["set.onnx"]
    ((model, examples, _),) = fitted
    masses = examples.inputs["condition"](np.arange(len(examples.weights)))[:, 0]
    for members in (examples.is_signal, ~examples.is_signal):  # the mass alone must not give the class away
        assert np.average(masses[members], weights=examples.weights[members]) == pytest.approx(500, abs=15)

    briki.score(card, tmp_path)
    assert [limit.signal["mass"] for limit in briki.limits(card, tmp_path)] == [400, 600]
    events = briki.load_events(tmp_path, "same-sign", "four-tops")
    chosen = events.objects() * np.isin(events.objects()[..., :1], [1, 5])
    for mass in (400, 600):
        scores = pq.read_table(tmp_path / f"scores/set_mass-{mass}/four-tops")
        expected = torch_scores(model, objects=chosen, condition=np.full((len(events), 1), mass, np.float32))
        np.testing.assert_allclose(scores["score"], expected[np.searchsorted(events.entry, scores["entry"])], atol=1e-5)


def test_with_folds_every_event_counts_and_none_was_seen(tmp_path, monkeypatch):
    fitted = watching(monkeypatch)
    entry = QUICK | {"architecture": "dense", "feature_layers": [16], "folds": 3}
    card = demo_card(tmp_path, networks={"k": entry}, limits={"methods": "counting"})
    cutflow = briki.select(card, tmp_path)["same-sign"]
    briki.train(card, tmp_path, workers=1)
    briki.score(card, tmp_path)
    counting = briki.limits(card, tmp_path)[0].counting
    whole = [cutflow[name][-1]["yield"] for name in ("spp-400", "four-tops")]
    assert [counting.signal_before_cut, counting.background_before_cut] == pytest.approx(whole)

    events, scores = (
        briki.load_events(tmp_path, "same-sign", "four-tops"),
        pq.read_table(tmp_path / "scores/k/four-tops"),
    )
    tested = scores.filter(scores["split"].to_numpy() == hashing.Split.TEST)
    assert tested["entry"].to_pylist() == events.entry.tolist()
    features, expected = events.features("kinematics"), np.full(len(events), np.nan)
    for model, *seen in fitted:
        known = {row.tobytes() for part in seen for row in part.inputs["features"](np.arange(len(part.weights)))}
        unseen = np.array([row.tobytes() not in known for row in features])
        assert np.isnan(expected[unseen]).all()
        expected[unseen] = torch_scores(model, features=features[unseen])
    np.testing.assert_allclose(events.scores("k"), expected, atol=1e-5)

    some = {"k": {"file": sorted((tmp_path / "networks").iterdir())[:2]}}
    with pytest.raises(briki.BrikiError, match="one of 3 folds"):
        briki.score(demo_card(tmp_path, networks=some), tmp_path)


HALVES = """
import numpy as np
from dataclasses import replace
from briki.analysis.searches.doubly_charged import DoublyCharged

def half(search):
    odd = np.repeat(["odd" in file.path for file in search.rows.files], np.diff(search.rows.bounds))
    return search.rows.entry % 2 == odd

class Halves(DoublyCharged):
    regions = {key: replace(r, cuts={"half": half, **r.cuts}) for key, r in DoublyCharged.regions.items()}
"""


def test_two_halves_of_one_sample_cannot_be_told_apart(tmp_path):
    (tmp_path / "halves.py").write_text(HALVES)
    samples = {
        name: {"files": copy_of(FOUR_TOPS, tmp_path / f"{name}.root"), "cross_section": "1 fb"}
        for name in ("even", "odd")
    }
    samples["odd"]["signal"] = {"mass": 1}
    entry = {"architecture": "dense", "feature_layers": [256], "folds": 3, "epochs": 15, "learning_rate": 0.003}
    card = write_card(
        tmp_path,
        search="halves.py:Halves",
        luminosity="1/ab",
        samples=samples,
        objects={"b_tag": "stored"},
        networks={"n": entry},
    )
    briki.select(card, tmp_path)
    briki.train(card, tmp_path, workers=1)
    briki.score(card, tmp_path, from_store=True)
    weights = briki.load_events(tmp_path, "same-sign", "odd").weight
    error = (2 / 12 * (weights**2).sum() / weights.sum() ** 2) ** 0.5
    assert briki.limits(card, tmp_path)[0].auc == pytest.approx(0.5, abs=3 * error)
    assert error < 0.025


def test_classes_and_masses_are_equal_and_backgrounds_follow_their_yields(tmp_path):
    samples = demo_samples()
    for name, changes in {
        "more": {"cross_section": "35.1 fb"},
        "heavy": {"cross_section": "1 ab", "signal": {"mass": 900}},
    }.items():
        samples[name] = samples["four-tops"] | changes | {"files": copy_of(FOUR_TOPS, tmp_path / f"{name}.root")}
    card = briki.load_card(demo_card(tmp_path, samples=samples, networks={"dense-pairs": None}))
    briki.select(card, tmp_path)
    examples = TrainingSet(card, open_events(card, tmp_path), card.networks["dense-pairs"]).splits().training
    order = ("four-tops", "more", "spp-400", "heavy")
    counts = [np.sum(hashing.split(briki.load_events(tmp_path, "same-sign", name).key, 0) == 0) for name in order]
    shares = np.bincount(np.repeat(range(4), counts), examples.weights) / examples.weights.sum()
    assert shares == pytest.approx([1 / 8, 3 / 8, 1 / 4, 1 / 4])


def test_a_training_share_thins_only_the_training_events(demo_run, tmp_path):
    networks = {"whole": {"architecture": "dense", "features": ["st", "met"]}}
    card = briki.load_card(
        demo_card(tmp_path, networks=networks | {"part": networks["whole"] | {"training_share": "25%"}})
    )
    whole, part = (TrainingSet(card, open_events(card, demo_run[1]), plan).splits() for plan in card.networks.values())

    def rows(examples):
        return {row.tobytes() for row in examples.inputs["features"](np.arange(len(examples.weights)))}

    assert rows(part.training) < rows(whole.training)
    assert len(rows(part.training)) / len(rows(whole.training)) == pytest.approx(0.25, abs=0.04)
    assert [rows(examples) for examples in part[1:]] == [rows(examples) for examples in whole[1:]]
