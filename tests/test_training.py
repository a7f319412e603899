import numpy as np
import pytest
import torch

from briki import BrikiError
from briki.models.classifier import Classifier
from briki.models.export import check_parity, to_onnx
from briki.models.recipe import Recipe
from briki.models.training import Examples, fit, mean_loss


def examples(events, seed, shift=1.0):
    """Two Gaussian classes in unscaled units, with a constant feature."""
    random = np.random.default_rng(seed)
    is_signal = np.arange(events) % 2 == 1
    features = np.c_[500 + 100 * (random.normal(size=(events, 4)) + shift * is_signal[:, None]), np.ones(events)]
    return Examples({"features": features.astype(np.float32).__getitem__}, is_signal, np.ones(events))


def test_the_default_cnn_has_the_papers_shape():
    model = Classifier({"features": (66,), "image": (3, 50, 50)}, Recipe(architecture="cnn"))
    widths = [layer.out_features for layer in model.modules() if isinstance(layer, torch.nn.Linear)]
    assert widths == [1200, 1200, 800, 800, 600, 600, 600, 600, 600, 600, 600, 300, 300, 1]
    assert [prong(torch.zeros(2, 4, 50, 50)).shape[1] for prong in model.image.prongs] == [32 * 2 * 2] * 2


def test_the_epoch_of_lowest_validation_loss_is_kept():
    recipe = Recipe(feature_layers=(128, 128), epochs=200, patience=15, learning_rate=0.01, weight_decay=0)
    validation = examples(400, 2)
    model, history = fit(recipe, examples(60, 1), validation)
    losses = [epoch.validation_loss for epoch in history]
    assert len(losses) == np.argmin(losses) + 16
    assert mean_loss(model, validation) == pytest.approx(min(losses))
    assert min(losses) < 0.6 < losses[-1]
    assert fit(recipe, examples(60, 1), validation)[1] == history


def test_weights_set_the_odds():
    unweighted = examples(512, 1, shift=0)
    weighted = Examples(unweighted.inputs, unweighted.is_signal, np.where(unweighted.is_signal, 1.6, 0.4))
    model, _ = fit(Recipe(feature_layers=(), epochs=40, learning_rate=0.02), weighted, weighted)
    assert torch.sigmoid(model.output.bias).item() == pytest.approx(0.8, abs=0.02)


def test_an_export_that_differs_from_torch_is_refused():
    events = examples(100, 1)
    model, _ = fit(Recipe(feature_layers=(8,), epochs=2), events, events)
    exported = to_onnx(model, events, {})
    assert b".py" not in exported  # no paths of this machine
    with torch.no_grad():
        model.output.bias += 1e-4
    with pytest.raises(BrikiError, match=r"differ by 2\.\de-05"):
        check_parity(model, exported, events)
