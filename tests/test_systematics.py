import json

import awkward as ak
import numpy as np
import pyarrow.parquet as pq
import pyhf
import pytest

import briki
import plain_loop
from briki.processors import tasks
from briki.processors.reader import file as file_module
from samples import DATA, DEMO, FOUR_TOPS, TTBAR, altered, copy_of, demo_card, demo_samples, one_sample_card, refusal

SHIPPED = {"cnn": {"file": DEMO / "cnn-kinematics.onnx", "accept_differences": True}}
SYSTEMATICS = {
    "luminosity": {"normalisation": "2%"},
    "theory": {"normalisation": 0.2, "samples": "four-*"},
    "b rate": {"tag_rates": {"b": "5%"}},
    "jes": {"jet_energy_scale": "4%"},
}


def stored(output, name, sample="sample"):
    return pq.read_table(output / "events" / name.replace("(", "%28").replace(")", "%29") / sample)


def test_scaled_jets_equal_a_file_whose_jets_were_scaled(tmp_path):
    events = briki.read_events(TTBAR)
    x, y = (getattr(events.MissingET, c) + 0.125 * ak.sum(getattr(events.Jet, c), axis=1) for c in ("px", "py"))
    changes = {"Jet.PT": lambda pt: pt * 0.875, "Jet.Mass": lambda mass: mass * 0.875}
    changes |= {
        "MissingET.MET": lambda _: np.hypot(x, y).to_numpy(),
        "MissingET.Phi": lambda _: np.arctan2(y, x).to_numpy(),
    }
    expected = plain_loop.selected(altered(tmp_path / "scaled.root", changes), plain_loop.resolved_event)

    briki.select(one_sample_card(tmp_path, TTBAR, systematics={"jes": {"jet_energy_scale": "12.5%"}}), tmp_path)
    nominal, down = (
        briki.load_events(tmp_path, "resolved", "sample"),
        briki.load_events(tmp_path, "resolved (jes down)", "sample"),
    )
    assert down.entry.tolist() == list(expected)
    assert set(down.entry) - set(nominal.entry)
    np.testing.assert_allclose(
        down.features("all"), [event["all"] for event in expected.values()], rtol=2e-4, atol=2e-4
    )
    both, ours, theirs = np.intersect1d(nominal.entry, down.entry, return_indices=True)
    assert len(both) > 50
    np.testing.assert_array_equal(nominal.key[ours], down.key[theirs])  # an event stays in its split
    assert list(json.loads((tmp_path / "cutflow.json").read_text())) == ["resolved"]


def test_variations_inflate_few_baskets_again(tmp_path, monkeypatch):
    records, inflate = [], file_module.inflate
    monkeypatch.setattr(
        file_module, "inflate", lambda record, limit: (records.append(len(record)), inflate(record, limit))[1]
    )
    monkeypatch.setattr(file_module.direct, "AVAILABLE", False)
    monkeypatch.setattr(tasks, "LEAF_BUDGET", 1e9)

    def bytes_read(**changes):
        records.clear()
        briki.select(one_sample_card(tmp_path, FOUR_TOPS, "doubly-charged", **changes), tmp_path)
        return sum(records)

    assert bytes_read(systematics={"jes": {"jet_energy_scale": "0.1%"}}) < 1.5 * bytes_read()


def test_a_tag_rate_variation_gives_the_yield_of_the_other_rates(tmp_path):
    def selected(b_tag, **changes):
        card = one_sample_card(
            tmp_path, FOUR_TOPS, "doubly-charged", objects={"b_tag": {"method": "weighted"} | b_tag}, **changes
        )
        briki.select(card, tmp_path)
        return stored(tmp_path, "same-sign")

    table = selected({}, systematics={"rates": {"tag_rates": {"b": "10%", "c": "50%"}}})
    nominal = table["unscaled_weight"].to_numpy()
    for direction, rates in (("up", {"b": 0.88, "c": 0.3}), ("down", {"b": 0.72, "c": 0.1})):
        varied, expected = (
            table[f"unscaled_weight (rates {direction})"].to_numpy(),
            selected(rates)["unscaled_weight"].to_numpy().sum(),
        )
        error = np.linalg.norm(varied - nominal)
        assert varied.sum() == pytest.approx(expected, abs=3 * error)
        assert abs(nominal.sum() - expected) > 5 * error


def test_stored_weight_variations_are_carried_with_their_own_sums(tmp_path, capsys):
    path, weights = DATA / "variations.root", {"up": 1, "down": 2}
    briki.select(one_sample_card(tmp_path, path, systematics={"shower": {"weights": weights}}), tmp_path, task_size=100)
    table, source = stored(tmp_path, "resolved"), briki.read_events(path).Weight.Weight
    totals = json.loads((tmp_path / "events/index.json").read_text())["samples"]["sample"]["varied_totals"]
    for direction, place in weights.items():
        column, values = f"unscaled_weight (shower {direction})", source[:, place].to_numpy().astype(float)
        assert values.std() > 0.1
        assert table[column].to_pylist() == values[table["entry"].to_numpy()].tolist()
        assert totals[column] == pytest.approx(values.sum())
    card = one_sample_card(tmp_path, path, systematics={"shower": {"weights": {"up": 1, "down": 9}}})
    assert "variations.root, entry 0: Weight holds 5 weights" in refusal(capsys, "select", card, "-o", tmp_path)


@pytest.fixture(scope="module")
def ran(tmp_path_factory):
    folder = tmp_path_factory.mktemp("systematics")
    settings = {"networks": SHIPPED, "objects": {"b_tag": "weighted"}, "luminosity": "30 /ab"}
    card = demo_card(folder, systematics=SYSTEMATICS, **settings)
    briki.select(card, folder)
    briki.score(card, folder, from_store=True)
    return folder, settings, briki.limits(card, folder)[0]


@pytest.mark.filterwarnings("ignore:jsonschema.RefResolver")
def test_the_workspace_holds_every_systematic_and_gives_the_limit_in_pyhf(ran):
    folder, _, limit = ran
    workspace = pyhf.Workspace(json.loads((folder / limit.cls.workspace).read_text()))
    samples = {
        sample["name"]: {m["name"]: m["data"] for m in sample["modifiers"]}
        for sample in workspace["channels"][0]["samples"]
    }
    assert set(samples["spp-400"]) == {"mu", "luminosity", "signal statistics", "b rate", "jes"}
    assert set(samples["four-tops"]) == {"staterror_same-sign", "luminosity", "theory", "b rate", "jes"}
    assert samples["four-tops"]["theory"] == pytest.approx({"hi": 1.2, "lo": 1 / 1.2})
    background = limit.counting.background_before_cut
    assert sum(workspace.observations["same-sign"]) == pytest.approx(background)
    assert (
        sum(samples["four-tops"]["b rate"]["hi_data"])
        > 1.02 * background
        > sum(samples["four-tops"]["b rate"]["lo_data"])
    )
    assert limit.cls.calculator == "asymptotic"
    model = workspace.model()
    cls = pyhf.infer.hypotest(limit.cls.limit_fb / limit.cross_section_fb, workspace.data(model), model)
    assert cls == pytest.approx(0.05, rel=0.02)


def test_scoring_the_files_carries_the_same_variations(ran, tmp_path):
    _, settings, limit = ran
    card = demo_card(tmp_path, systematics=SYSTEMATICS, **settings)
    briki.score(card, tmp_path)
    assert briki.limits(card, tmp_path)[0].cls.limit_fb == pytest.approx(limit.cls.limit_fb, rel=1e-4)


def test_removing_systematics_needs_no_new_pass_and_changing_one_does(ran, capsys):
    folder, settings, limit = ran
    assert briki.limits(demo_card(folder, **settings), folder)[0].cls.limit_fb < limit.cls.limit_fb
    card = demo_card(folder, systematics={"jes": {"jet_energy_scale": "5%"}}, **settings)
    assert "systematics.jes is new or has changed" in refusal(capsys, "limits", card, "-o", folder)


def test_scenarios_and_the_crossing_with_theory(tmp_path):
    samples = demo_samples()
    for name, mass, cross_section in (("mixed-400", 400, "2 fb"), ("spp-600", 600, "0.05 fb")):
        files = copy_of(samples["spp-400"]["files"], tmp_path / f"{name}.root")
        samples[name] = samples["spp-400"] | {"files": files, "cross_section": cross_section, "signal": {"mass": mass}}
    scenarios = {"pair": {"without": "mixed-*"}, "less": {"luminosity": "300 /fb"}}
    outcome = briki.run(
        demo_card(tmp_path, samples=samples, networks=SHIPPED, limits={"scenarios": scenarios}), tmp_path
    )
    found = {(limit.scenario, limit.signal["mass"]): limit for limit in outcome.limits}
    assert found[None, 400].cross_section_fb == pytest.approx(found["pair", 400].cross_section_fb + 2)
    assert found["less", 400].counting.signal_before_cut == pytest.approx(
        found[None, 400].counting.signal_before_cut / 10
    )

    reaches = json.loads((tmp_path / "limits.json").read_text())["reach"]
    ((low, high),) = next(r["ranges"] for r in reaches if (r["scenario"], r["quantity"]) == ("pair", "exclusion"))
    theory = np.exp(np.interp(high, [400, 600], np.log([found["pair", mass].cross_section_fb for mass in (400, 600)])))
    assert (low, theory) == (400, pytest.approx(found["pair", 400].counting.exclusion_fb))  # both have the same events
    assert "Scenario: pair" in outcome.report.read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"systematics": {"x": {"normalisation": 20}}}, "systematics.x.normalisation: .*less than or equal to 1"),
        ({"systematics": {"x": {"normalisation": "2,5%"}}}, "systematics.x.normalisation: .*decimal point"),
        ({"systematics": {"x": {"normalisation": 0.1, "jet_energy_scale": 0.1}}}, "systematics.x: needs exactly one"),
        ({"systematics": {"x": {"normalisation": 0.1, "samples": "fourtops"}}}, "systematics.x.samples: .*'four-tops'"),
        ({"systematics": {"x": {"tag_rates": {"b": 0.1}}}}, "systematics.x: needs tags drawn at rates"),
        ({"systematics": {"mu": {"normalisation": 0.1}}}, "systematics.mu: .*Rename"),
        ({"systematics": {"x": {"normalisation": 0.1}}, "limits": {"methods": "counting"}}, "only the method cls"),
        ({"limits": {"scenarios": {"x": {"without": "four-tops"}}}}, "scenarios.x: leaves a region without background"),
        ({"networks": {"set": {"folds": 2}}}, "networks.set.folds: needs at least 3"),
        ({"networks": {"set": {"condition": "width"}}}, "networks.set.condition: sample spp-400 has no number"),
        ({"networks": {"cnn": {"channels": "charge"}}}, "networks.cnn.channels: .*'charged'"),
        ({"networks": {"capsnet": {"features": "pairs"}}}, "takes no features"),
    ],
)
def test_a_mistake_in_the_card_is_named(changes, message, tmp_path):
    with pytest.raises(briki.BrikiError, match=message):
        briki.load_card(demo_card(tmp_path, **changes))
