"""From Delphes files to a limit, as a user would go."""

import json
import re
import shutil
from importlib import import_module

import numpy as np
import onnx
import onnxruntime
import pyarrow.parquet as pq
import pytest
import uproot

import briki
from briki.analysis import run as run_module
from briki.models import training
from briki.processors import hashing
from samples import DATA, DEMO, FOUR_TOPS, SIGNAL, copy_of, demo_card, demo_samples, refusal

SHIPPED = {"cnn": {"file": DEMO / "cnn-kinematics.onnx"}}
NARROW = {
    "feature_layers": [32],
    "image_layers": [8],
    "head_layers": [16],
    "epochs": 8,
    "learning_rate": 0.003,
}


def scores_of(output, sample, network="cnn"):
    return pq.read_table(output / "scores" / network / sample).to_pydict()


def results(output):
    return json.loads((output / "limits.json").read_text())["results"]


def test_stage_by_stage(tmp_path, monkeypatch):
    # A card names the samples. This one also narrows the paper's CNN, so that it trains in seconds.
    card, output = demo_card(tmp_path, networks={"narrow": NARROW}, seed=5), tmp_path / "out"
    cutflow = briki.select(card, output)["same-sign"]

    seen, fit = [], training.fit

    def watched(recipe, *splits):
        seen.extend(split.inputs["features"](np.arange(len(split.weights))) for split in splits[:2])
        assert splits[0].weights[splits[0].is_signal].sum() == pytest.approx(len(splits[0].weights) / 2)
        return fit(recipe, *splits)

    monkeypatch.setattr(training, "fit", watched)
    network = briki.train(card, output)["narrow"][0]
    briki.score(card, output)
    (limit,) = briki.limits(card, output)
    assert limit.auc > 0.7

    # The ONNX file alone turns stored events into the scores that the processor gave.
    session = onnxruntime.InferenceSession(network)
    counted = {}
    for sample in cutflow:
        events, scores = briki.load_events(output, "same-sign", sample), scores_of(output, sample, "narrow")
        features = events.features("kinematics")
        (expected,) = session.run(None, {"features": features, "image": events.images()})
        np.testing.assert_allclose(scores["score"], expected[np.searchsorted(events.entry, scores["entry"])], atol=1e-6)

        # Exactly the events that training never saw are counted, each for five.
        known = {row.tobytes() for row in np.concatenate(seen)}
        unseen = np.array([row.tobytes() not in known for row in features])
        assert events.entry[unseen].tolist() == [
            e for e, s in zip(scores["entry"], scores["split"], strict=True) if s == 2
        ]
        passing = unseen & (expected >= limit.counting.score_cut - 1e-7)
        counted[sample] = 5 * events.weight[unseen].sum(), 5 * events.weight[passing].sum()
        assert counted[sample][0] == pytest.approx(cutflow[sample][-1]["yield"], abs=7 * cutflow[sample][-1]["error"])

    (result,) = results(output)
    counting = result["counting"]
    assert (result["signal"], result["network"]) == ({"mass": 400}, "narrow")
    assert (counting["signal_before_cut"], counting["signal_yield"]) == pytest.approx(counted["spp-400"])
    assert (counting["background_before_cut"], counting["background_yield"]) == pytest.approx(counted["four-tops"])
    per_fb = counting["signal_yield"] / briki.load_card(card).samples["spp-400"].cross_section
    assert briki.exclusion_significance(
        per_fb * counting["exclusion_fb"], counting["background_yield"]
    ) == pytest.approx(1.64)
    assert briki.discovery_significance(
        per_fb * counting["discovery_fb"], counting["background_yield"]
    ) == pytest.approx(5)
    histogram = uproot.open(output / "histograms.root")["same-sign/four-tops/score_narrow"]
    assert histogram.values().sum() == pytest.approx(counting["background_before_cut"])


def test_files_on_workers_and_the_store_give_the_same_scores(demo_run, tmp_path):
    card, from_store = demo_run
    briki.score(card, tmp_path, workers=2, task_size=300)
    for sample in demo_samples():
        ours, theirs = scores_of(tmp_path, sample), scores_of(from_store, sample)
        np.testing.assert_allclose(ours.pop("score"), theirs.pop("score"), atol=1e-6)
        assert ours == theirs
    briki.limits(card, tmp_path)
    assert results(tmp_path)[0]["counting"]["exclusion_fb"] == pytest.approx(
        results(from_store)[0]["counting"]["exclusion_fb"]
    )


def test_loaded_events_have_the_scores_of_test_events_only(demo_run, tmp_path):
    stored, events = scores_of(demo_run[1], "four-tops"), briki.load_events(demo_run[1], "same-sign", "four-tops")
    expected = {
        e: score
        for e, split, score in zip(stored["entry"], stored["split"], stored["score"], strict=True)
        if split == 2
    }
    np.testing.assert_array_equal(events.scores("cnn"), [expected.get(entry, np.nan) for entry in events.entry])
    with pytest.raises(briki.BrikiError, match="has 1 repeats"):
        events.scores("cnn", 1)

    shutil.copytree(demo_run[1] / "scores", tmp_path / "scores")
    briki.select(demo_card(tmp_path, cuts={"st": 900}), tmp_path)
    with pytest.raises(briki.BrikiError, match="scored other events"):
        briki.load_events(tmp_path, "same-sign", "four-tops").scores("cnn")


def test_the_store_serves_when_the_files_are_gone(demo_run, tmp_path, capsys):
    samples = {
        name: sample | {"files": shutil.copy(sample["files"], tmp_path)} for name, sample in demo_samples().items()
    }
    card, output = demo_card(tmp_path, samples=samples, networks=SHIPPED), tmp_path / "out"
    briki.select(card, output)
    for path in tmp_path.glob("*.root"):
        path.unlink()
    assert "--from-store" in refusal(capsys, "score", card, "-o", output)
    briki.score(card, output, from_store=True)
    briki.limits(card, output)
    assert results(output) == results(demo_run[1])


def test_a_network_keeps_its_own_split_under_another_seed(demo_run, tmp_path):
    briki.score(demo_card(tmp_path, networks=SHIPPED, seed=99), tmp_path)
    ours = scores_of(tmp_path, "four-tops")
    assert ours["entry"] == scores_of(demo_run[1], "four-tops")["entry"]
    assert ours["split"] != hashing.split(np.array(ours["key"], np.uint64), 99).tolist()


@pytest.mark.parametrize(
    ("objects", "difference"),
    [
        ({"b_tag": "stored", "jets": {"pt": 30}}, "objects.jets.pt is 25.0 there and 30.0 here"),
        ({"b_tag": "rates"}, "objects.b_tag is"),
        ({"b_tag": "stored", "isolation": "stored"}, "objects.isolation is"),
    ],
)
def test_other_object_definitions_are_refused_unless_accepted(objects, difference, tmp_path, capsys):
    assert difference in refusal(
        capsys, "score", demo_card(tmp_path, networks=SHIPPED, objects=objects), "-o", tmp_path
    )
    assert not (tmp_path / "scores").exists()
    accepting = {"cnn": SHIPPED["cnn"] | {"accept_differences": True}}
    briki.run(demo_card(tmp_path, networks=accepting, objects=objects), tmp_path)
    assert difference in refusal(capsys, "run", demo_card(tmp_path, networks=SHIPPED, objects=objects), "-o", tmp_path)


def with_record(change):
    def edit(model):
        record = json.loads(model.metadata_props[0].value)
        change(record)
        model.metadata_props[0].value = json.dumps(record)

    return edit


def with_nan(model):
    bias = next(tensor for tensor in model.graph.initializer if tensor.name.endswith("output.bias"))
    bias.raw_data = np.float32(np.nan).tobytes()


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (with_record(lambda r: r["features"].reverse()), "the features differ"),
        (with_record(lambda r: r["features"].append("m_top")), "lacks: m_top"),
        (with_record(lambda r: r["image"].update(window=[2, 3])), "image.window is [2, 3] there"),
        (with_record(lambda r: r["image"].update(grid=[40, 40])), "image.grid is [40, 40] there"),
        (with_record(lambda r: r.update(format=99)), "newer briki"),
        (lambda model: model.ClearField("metadata_props"), "does not record its inputs"),
        (lambda model: model.ClearField("graph"), "not a readable ONNX file"),
        (with_nan, "not finite for"),
    ],
)
def test_an_unfit_network_is_named(edit, cause, tmp_path, capsys):
    model = onnx.load(SHIPPED["cnn"]["file"])
    edit(model)
    onnx.save(model, tmp_path / "odd.onnx")
    message = refusal(capsys, "score", demo_card(tmp_path, networks={"cnn": {"file": "odd.onnx"}}), "-o", tmp_path)
    assert "odd.onnx" in message
    assert cause in message


def test_repeated_events_stop_training_and_limits(tmp_path, capsys):
    samples = demo_samples()
    samples["spp-400"]["files"] = [SIGNAL, copy_of(SIGNAL, tmp_path / "again.root")]
    card = demo_card(tmp_path, samples=samples, networks=SHIPPED)
    assert re.search(r"samples.spp-400: \d+ of \d+ events repeat", refusal(capsys, "run", card, "-o", tmp_path))
    assert "events repeat" in refusal(capsys, "train", demo_card(tmp_path, samples=samples), "-o", tmp_path)


def test_a_stage_refuses_results_of_another_card(demo_run, tmp_path, capsys):
    card = demo_card(tmp_path, networks=SHIPPED, cuts={"st": 700})
    for stage in ("train", "limits", "report"):
        assert "cuts.st is 400.0 there and 700.0 here" in refusal(capsys, stage, card, "-o", demo_run[1])
    assert "Run 'briki score'" in refusal(capsys, "limits", card, "-o", tmp_path)


def test_run_redoes_only_what_is_out_of_date(tmp_path, monkeypatch):
    done = []

    def watch(module, function, stage):
        original = getattr(module, function)
        monkeypatch.setattr(module, function, lambda *a, **k: (done.append(stage), original(*a, **k))[1])

    watch(run_module, "select", "select")
    watch(training, "fit", "train")
    watch(run_module, "score", "score")
    monkeypatch.setattr(import_module("briki.analysis.report"), "report", lambda *_: None)
    samples = demo_samples()
    samples["four-tops"]["files"] = "tttt*.root"
    shutil.copy(FOUR_TOPS, tmp_path / "tttt.root")
    settings = {
        "samples": samples,
        "networks": {"d": {"architecture": "dense", "feature_layers": [8], "epochs": 2}},
    }

    def rerun(**changes):
        done.clear()
        settings.update(changes)
        outcome = briki.run(demo_card(tmp_path, **settings), tmp_path / "out")
        return list(done), outcome.limits[0].counting.background_before_cut

    stages, background = rerun()
    assert stages == ["select", "train", "score"]
    assert rerun() == ([], background)
    weight = briki.load_events(tmp_path / "out", "same-sign", "four-tops").weight
    assert rerun(luminosity="6 /ab") == ([], pytest.approx(2 * background))
    np.testing.assert_allclose(briki.load_events(tmp_path / "out", "same-sign", "four-tops").weight, 2 * weight)
    assert rerun(networks={"d": settings["networks"]["d"] | {"seed": 1}})[0] == ["train", "score"]
    assert rerun(networks={"d": settings["networks"]["d"] | {"repeats": 2}})[0] == ["train", "score"]
    assert rerun(networks={"d": settings["networks"]["d"] | {"repeats": 1}})[0] == ["score"]
    assert rerun(cuts={"met": 60})[0] == ["select", "train", "score"]
    copy_of(SIGNAL, tmp_path / "tttt2.root")
    assert rerun()[0] == ["select", "train", "score"]


def test_run_wants_a_signal_before_it_reads_anything(tmp_path, capsys):
    card = demo_card(tmp_path, samples={"b": {"files": "absent.root", "cross_section": "1 fb"}})
    assert "has no signal" in refusal(capsys, "run", card, "-o", tmp_path)


def test_the_mean_image_is_the_mean_of_the_images(demo_run):
    events = briki.load_events(demo_run[1], "same-sign", "spp-400")
    np.testing.assert_allclose(
        events.mean_image(), np.average(events.images(), axis=0, weights=events.weight), rtol=1e-6
    )
    np.testing.assert_array_equal(events.images([4, 2]), events.images()[[4, 2]])


def test_a_background_too_thin_for_any_limit_is_named_and_the_rest_is_reported(tmp_path, capsys):
    samples = demo_samples() | {"ttbar": {"files": DATA / "every-branch.root", "cross_section": "950 pb"}}
    message = refusal(capsys, "run", demo_card(tmp_path, samples=samples, networks=SHIPPED), "-o", tmp_path)
    assert "samples.ttbar: needs more simulated events" in message
    assert not (tmp_path / "limits.json").exists()
    assert all(text in (tmp_path / "report.html").read_text() for text in ("needs more simulated", "Selection in"))
