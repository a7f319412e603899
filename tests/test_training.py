import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

import briki
from briki import BrikiError
from briki.models import export, insight, training
from briki.models.architectures.base import Dropout
from briki.models.architectures.layered import Convolutional, Layered
from briki.models.examples import Examples
from briki.models.export import check_parity, to_onnx
from briki.models.recipe import Recipe
from briki.models.training import evaluate, fit, untrained
from briki.processors.scoring import read_record
from samples import demo_card


def examples(events, seed, shift=1.0):
    """Two Gaussian classes in unscaled units, with a constant feature."""
    random = np.random.default_rng(seed)
    is_signal = np.arange(events) % 2 == 1
    features = np.c_[500 + 100 * (random.normal(size=(events, 4)) + shift * is_signal[:, None]), np.ones(events)]
    return Examples({"features": features.astype(np.float32).__getitem__}, is_signal, np.ones(events))


def test_the_default_cnn_has_the_papers_shape():
    model = Layered({"features": (66,), "image": (3, 50, 50)}, Recipe(architecture="cnn"))
    widths = [layer.out_features for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
    assert widths == [1200, 1200, 800, 800, 600, 600, 600, 600, 600, 600, 600, 300, 300, 1]
    assert model.branches["image"].dense[0].in_features == 2 * 32 * 2 * 2


def test_a_cnn_gives_the_same_whether_or_not_events_go_in_pairs():
    torch.manual_seed(0)
    plain, half = Convolutional(3, [12, 17], Recipe()).double(), torch.rand(4, 3, 12, 17).double()
    paired, images = copy.deepcopy(plain), half.repeat(2, 1, 1, 1)  # so that each side has the whole batch's means
    for maps in (plain.pooled(images), paired.pooled_in_pairs(images)):
        torch.cat(maps).square().sum().backward()
    for one, other in zip(plain.trunk.parameters(), paired.trunk.parameters(), strict=True):
        torch.testing.assert_close(one.grad, other.grad)
    for one, other in zip(plain.trunk, paired.trunk, strict=True):
        torch.testing.assert_close(one.norm.running_mean, other.norm.running_mean)
        torch.testing.assert_close(one.norm.running_var, other.norm.running_var, rtol=1e-3, atol=0)
    for events in (1, 2, 5):
        images = torch.rand(events, 3, 12, 17).double()
        torch.testing.assert_close(paired.eval().pooled_in_pairs(images), paired.pooled(images))


def test_the_epoch_of_lowest_validation_loss_is_kept():
    recipe = Recipe(feature_layers=(128, 128), epochs=200, patience=15, learning_rate=0.01, weight_decay=0)
    validation = examples(400, 2)
    model, history = fit(recipe, examples(60, 1), validation)
    losses = [epoch.validation_loss for epoch in history]
    assert len(losses) == np.argmin(losses) + 16
    assert evaluate(model, validation)[0] == pytest.approx(min(losses), rel=1e-3)  # half precision
    assert min(losses) < 0.6 < losses[-1]
    assert fit(recipe, examples(60, 1), validation)[1] == history


def test_signed_and_unequal_weights_set_the_odds():
    plain, random = examples(8000, 1, shift=0), np.random.default_rng(0)
    weights = random.exponential(size=8000) * np.where(plain.is_signal & (random.random(8000) < 0.25), -1, 1)
    weighted = Examples(plain.inputs, plain.is_signal, weights)
    model, _ = fit(Recipe(feature_layers=(), epochs=10, learning_rate=0.005), weighted, weighted)
    share = weights[plain.is_signal].sum() / weights.sum()
    assert share == pytest.approx(1 / 3, abs=0.03)
    assert torch.sigmoid(model.output.bias).item() == pytest.approx(share, abs=0.015)


@pytest.mark.parametrize("share", [0.1, 0.5, 0.9])
def test_dropout_drops_its_share_independently_and_keeps_the_mean(share):
    torch.manual_seed(0)
    dropout, ones = Dropout(share), torch.ones(40_001, 7)
    values = dropout(ones)
    assert values.unique().tolist() == pytest.approx([0, 1 / (1 - share)])
    np.testing.assert_allclose((values == 0).float().mean(dim=0), share, atol=0.01)
    np.testing.assert_allclose(torch.corrcoef(values.T), np.eye(7), atol=0.02)
    assert dropout.eval()(ones).equal(ones)


def test_batches_of_like_length_hold_every_event_once_with_less_padding():
    sizes = np.random.default_rng(0).integers(2, 20, 1001)
    mixed, alike = (
        replace(examples(1001, 1), sizes=given).drawn(np.random.default_rng(1), 64)[1] for given in (None, sizes)
    )
    assert sorted(np.concatenate(alike)) == list(range(1001))
    assert sum(sizes[batch].max() for batch in alike) < 0.75 * sum(sizes[batch].max() for batch in mixed)


def test_the_default_rates_suit_narrow_layers_and_a_given_rate_is_for_all():
    events, layers = examples(1000, 1), {"feature_layers": (8, 1000), "epochs": 6}
    by_layer, widest = (fit(Recipe(**layers, learning_rate=rate), events, events)[0] for rate in (None, 4e-4))
    start = untrained(Recipe(**layers), events).branches["features"][0].weight
    moved = [(model.branches["features"][0].weight - start).abs().max().item() for model in (by_layer, widest)]
    assert moved[1] < 6 * 16 * 4e-4 * 1.5 < moved[0]


def test_an_export_that_differs_from_torch_is_refused():
    events = examples(100, 1)
    model, _ = fit(Recipe(feature_layers=(8,), epochs=2), events, events)
    exported = to_onnx(model, events, {})
    assert b".py" not in exported  # no paths of this machine
    with torch.no_grad():
        model.output.bias += 1e-4
    with pytest.raises(BrikiError, match=r"differ by 2\.\de-05"):
        check_parity(model, exported, events)


def test_a_second_training_reuses_the_graph_and_gives_the_same_file_as_if_it_came_first(monkeypatch):
    first, second = (
        (untrained(Recipe(feature_layers=(5, 5), seed=n), examples(50, n)), examples(50, n)) for n in (1, 2)
    )
    export._last_traced.clear()
    alone = to_onnx(*second, {})
    export._last_traced.clear()
    assert to_onnx(*first, {}) != alone
    monkeypatch.setattr(torch.onnx, "export", None)
    assert to_onnx(*second, {}) == alone


def test_accuracy_is_the_weighted_share_of_right_answers():
    events = examples(700, 1)
    events = Examples(events.inputs, events.is_signal, np.random.default_rng(0).exponential(size=700))
    model, _ = fit(Recipe(feature_layers=(8,), epochs=5, learning_rate=0.01), events, events)
    answers = model(features=torch.from_numpy(events.inputs["features"](np.arange(700)))).detach().numpy() > 0
    assert evaluate(model, events)[1] == pytest.approx(np.average(answers == events.is_signal, weights=events.weights))


def test_learning_speeds_equal_finite_differences():
    events = examples(600, 1)
    model = untrained(Recipe(feature_layers=(3, 2), dropout=0.5), events).double()
    inputs = events.inputs["features"](np.arange(600)).astype(float)
    events = Examples({"features": inputs.__getitem__}, events.is_signal, events.weights)
    layers = [layer for layer in model.branches.modules() if isinstance(layer, torch.nn.Linear)]
    for layer in layers:
        layer.bias.data += 0.1  # away from ReLU's kink, for events whose inputs are all zero
    expected = []
    for layer in layers:
        slopes, before = [], evaluate(model, events)[0]
        for unit in range(len(layer.bias)):
            layer.bias.data[unit] += 1e-7
            slopes.append((evaluate(model, events)[0] - before) / 1e-7)
            layer.bias.data[unit] -= 1e-7
        expected.append(np.linalg.norm(slopes))
    assert insight.learning_speeds(model, events) == pytest.approx(expected, rel=1e-3)


def test_importances_find_the_one_input_that_matters():
    training, validation = (examples(3000, seed, shift=np.array([0, 0, 2, 0])) for seed in (1, 2))
    model, _ = fit(Recipe(feature_layers=(16,), epochs=15, learning_rate=0.01), training, validation)
    weights, rises = insight.first_layer_weights(model), insight.permutation_importance(model, validation)
    assert (sum(weights), np.argmax(weights)) == (pytest.approx(1), 2)
    assert rises[2] > 0.5
    assert np.abs(np.delete(rises, 2)).max() < 0.02


def test_an_interrupted_scan_resumes(tmp_path, monkeypatch):
    entry = {"architecture": "dense", "feature_layers": [4], "epochs": 1, "scan": {"batch_size": [100, 200, 300]}}
    card, fit, sizes = demo_card(tmp_path, networks={"n": entry}), training.fit, []

    def interrupted_once(recipe, *rest):
        sizes.append(recipe.batch_size)
        if len(sizes) == 3:
            raise KeyboardInterrupt
        return fit(recipe, *rest)

    monkeypatch.setattr(training, "fit", interrupted_once)
    briki.select(card, tmp_path, workers=1)
    with pytest.raises(KeyboardInterrupt):
        briki.train(card, tmp_path, workers=1)
    (path,) = briki.train(card, tmp_path, workers=1)["n"]
    scan = read_record(str(path), path.read_bytes())["scan"]
    assert [point["batch_size"] for point in scan] == [100, 200, 300]
    assert sizes == [100, 200, 300, 300, min(scan, key=lambda point: point["validation_loss"])["batch_size"]]
    assert list(path.parent.iterdir()) == [path]
