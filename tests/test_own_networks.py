"""Limits with no network, with the user's own torch module, and with an ONNX file made elsewhere."""

import json
import pickle
import subprocess
import sys

import numpy as np
import onnx
import pyarrow.parquet as pq
import pyhf
import pytest
from onnx import TensorProto, helper, numpy_helper
from scipy.special import expit

import briki
from briki.analysis import train as train_module
from samples import demo_card, demo_samples

REGION = "same-sign"


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    briki.select(demo_card(folder, networks="none"), folder, workers=1)
    return folder


def events_of(output):
    return [briki.load_events(output, REGION, sample) for sample in demo_samples()]


def test_a_plain_count_uses_every_event(output):
    (limit,) = briki.limits(demo_card(output, networks="none"), output)
    b, s = (events.weight.sum() for events in events_of(output))
    assert (limit.network, limit.auc, limit.counting.notes) == ("event count", None, [])
    assert (limit.counting.signal_yield, limit.counting.background_yield) == pytest.approx((s, b))
    needed = s * limit.counting.exclusion_fb / limit.cross_section_fb
    assert briki.exclusion_significance(needed, b) == pytest.approx(1.64)

    workspace = pyhf.Workspace(json.loads((output / limit.cls.workspace).read_text()))
    model, mu = workspace.model(), limit.cls.limit_fb / limit.cross_section_fb
    assert workspace.observations[REGION] == pytest.approx([b])
    assert pyhf.infer.hypotest(mu, workspace.data(model), model) == pytest.approx(0.05, abs=0.002)


def test_a_feature_is_fitted_in_its_own_bins(output):
    card = demo_card(output, networks="none", limits={"baseline": "dR_l1l2", "bins": 4, "methods": "cls"})
    counted, fitted = briki.limits(card, output)
    background = events_of(output)[0]
    edges = 6 * np.array(fitted.cls.edges[0])
    assert set(edges) <= {0, 1.5, 3, 4.5, 6}
    assert len(edges) > 3
    expected = np.histogram(background.feature("dR_l1l2").clip(0, 6), edges, weights=background.weight)[0]
    workspace = json.loads((output / fitted.cls.workspace).read_text())
    assert workspace["observations"][0]["data"] == pytest.approx(expected)
    assert fitted.cls.limit_fb < 0.9 * counted.cls.limit_fb  # the signal is at low values


def test_failed_limits_leave_no_earlier_result(output):
    briki.limits(demo_card(output, networks="none"), output)
    with pytest.raises(briki.BrikiError, match="no feature 'ht'"):
        briki.limits(demo_card(output, networks="none", limits={"baseline": "ht"}), output)
    assert not (output / "limits.json").exists()


def test_a_run_without_networks_needs_no_torch(output):
    code = "import sys, briki; print(briki.run(*sys.argv[1:]).limits[0].network, 'torch' in sys.modules)"
    card = demo_card(output, networks="none")
    done = subprocess.run([sys.executable, "-c", code, card, output], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "event count False"


MODULE = """\
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.linear = nn.Linear(shapes["features"][0] + shapes["image"][0] + 1, 2)

    def forward(self, picture, numbers, things):
        count = (things[..., 0] > 0).sum(dim=1, keepdim=True) - 10
        return self.linear(torch.cat([numbers, picture.mean(dim=(2, 3)), count], dim=1))
"""
OWN = {"architecture": "net.py:Net", "inputs": ["image", "features", "objects"], "features": ["st", "dR_l1l2"]}


def test_own_module_trains_where_its_file_is_not(output, monkeypatch):
    (output / "net.py").write_text(MODULE)
    path = demo_card(output, networks={"mine": OWN | {"epochs": 4, "learning_rate": 0.03}})
    card, run_job = briki.load_card(path), train_module.run_job
    (output / "net.py").unlink()
    monkeypatch.setattr(train_module, "run_job", lambda job, *rest: run_job(pickle.loads(pickle.dumps(job)), *rest))
    (file,) = briki.train(card, output, workers=1)["mine"]
    briki.score(card, output, from_store=True)
    assert briki.limits(card, output)[0].auc > 0.7

    (output / "net.py").write_text(MODULE.replace("- 10", "- undefined"))  # an edit makes it train again
    with pytest.raises(briki.BrikiError, match=r"net\.py, line 10: NameError"):
        briki.train(path, output, workers=1)
    reused = demo_card(output, networks={"kept": {"file": file}})
    assert briki.score(reused, output, from_store=True).is_dir()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("class Net", "class Nett", "no torch module 'Net'.*Nett"),
        ("self, shapes", "self, shapes, hidden", "'hidden'.*default"),
        (", things)", ")", "given image, features, objects"),
        ("+ 1, 2)", "+ 1, 3)", r"returns shape \(\d+, 3\)"),
        ("+ 1, 2)", "+ 2, 2)", "line 11: .*"),
        ("        return", "        if count.sum() > 0: count = -count\n        return", "line 11: .*ONNX cannot"),
    ],
)
def test_mistakes_in_a_module(output, old, new, message):
    (output / "net.py").write_text(MODULE.replace(old, new))
    with pytest.raises(briki.BrikiError, match=message):
        briki.train(demo_card(output, networks={"faulty": OWN}), output, workers=1)


WEIGHTS = np.array([[0, 1e-3], [0.4, -0.4]])
FOREIGN = {"file": "theirs.onnx", "features": ["st", "dR_l1l2"], "output": {"kind": "logit", "column": 1}}


def write_foreign(folder, batch="n"):
    """Two logits from two features, in double precision, beside a class label."""
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "w"], ["y"]), helper.make_node("ArgMax", ["y"], ["label"], axis=1)],
        "theirs",
        [helper.make_tensor_value_info("x", TensorProto.DOUBLE, [batch, 2])],
        [
            helper.make_tensor_value_info("label", TensorProto.INT64, [batch, 1]),
            helper.make_tensor_value_info("y", TensorProto.DOUBLE, [batch, 2]),
        ],
        [numpy_helper.from_array(WEIGHTS, "w")],
    )
    model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 18)])
    onnx.save(model, folder / "theirs.onnx")


@pytest.mark.parametrize(("batch", "from_store"), [("n", True), (7, False)])
def test_a_foreign_file_scores_every_unseen_event(output, batch, from_store):
    write_foreign(output, batch)
    card = demo_card(output, networks={"theirs": FOREIGN | {"unseen": True}})
    briki.score(card, output, from_store=from_store, workers=1)
    (limit,) = briki.limits(card, output)
    passing = []
    for events in events_of(output):
        logits = np.stack([events.feature("st"), events.feature("dR_l1l2")], axis=1) @ WEIGHTS
        expected = expit(logits[:, 1] - logits[:, 0])
        scores = pq.read_table(output / "scores/theirs" / events.sample)["score"]
        np.testing.assert_allclose(scores, expected, atol=1e-6)
        passing.append(events.weight[expected >= limit.counting.score_cut - 1e-7].sum())
    assert (limit.counting.background_yield, limit.counting.signal_yield) == pytest.approx(passing)

    other = FOREIGN | {"unseen": True, "output": {"kind": "logit", "column": 0}}
    with pytest.raises(briki.BrikiError, match="theirs has changed"):
        briki.limits(demo_card(output, networks={"theirs": other}), output)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"output": "logit"}, "has 2 columns"),
        ({"output": {"kind": "probability", "column": 1}}, "no probability"),
        ({"output": {"kind": "logit", "name": "label"}}, "no output 'label'"),
        ({"features": "kinematics"}, "x is any × 2, but the card's features are events × 66"),
        ({"features": ["st", "dR_l1l"]}, "no feature 'dR_l1l'.*dR_l1l2"),
        ({"inputs": ["features", "image"]}, r"takes x \(any × 2\), but the card gives features, image"),
        ({"output": None}, "add its 'output'"),
    ],
)
def test_mistakes_about_a_foreign_file(output, change, message):
    write_foreign(output)
    with pytest.raises(briki.BrikiError, match=message):
        briki.score(demo_card(output, networks={"theirs": FOREIGN | change}), output, from_store=True)
