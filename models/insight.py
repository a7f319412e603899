"""What a network learned. The measures for dense networks are those of arXiv:1906.02810, section 4.2."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from briki.models.architectures.base import Classifier
from briki.models.examples import Examples
from briki.models.training import batch_sums, evaluate, tensors

_MOST_EVENTS = 20_000
_SHUFFLES = 3
_WORK = 5e11  # products of a parameter and an event that one measure may take


def _layers(model: Classifier) -> list[nn.Linear]:
    return [layer for layer in model.modules() if isinstance(layer, nn.Linear)]


def _affordable(model: Classifier, passes: int) -> int:
    """How many events can go through the network so many times."""
    return max(1000, int(_WORK / passes / sum(parameter.numel() for parameter in model.parameters())))


def learning_speeds(model: Classifier, examples: Examples) -> list[float]:
    """Eq. 9: for each hidden layer, the length of the mean loss's gradient with respect to its biases."""
    model.eval().zero_grad()
    chosen = np.random.default_rng(0).permutation(len(examples.weights))[: _affordable(model, passes=6)]
    for batch in examples.batches(order=chosen):
        (batch_sums(model, examples, batch)[0] / examples.weights[chosen].sum()).backward()
    speeds = [float(layer.bias.grad.norm()) for layer in _layers(model)[:-1] if layer.bias.grad is not None]
    model.zero_grad()
    return speeds


def first_layer_weights(model: Classifier) -> list[float]:
    """Eqs. 10 and 11: the length of each standardised input's weights in the first layer, summing to 1.

    An input that the network ignores keeps its first random weights, so this has a floor.
    """
    lengths = _layers(model)[0].weight.detach().norm(dim=0)
    return (lengths / lengths.sum()).tolist()


def permutation_importance(model: Classifier, examples: Examples) -> list[float]:
    """For each input, how much the mean loss rises when it is shuffled among the events."""
    random = np.random.default_rng(0)
    most = _affordable(model, passes=_layers(model)[0].in_features)
    chosen = random.permutation(len(examples.weights))[: min(most, _MOST_EVENTS)]
    shuffles = min(most // len(chosen), _SHUFFLES)
    features = examples.inputs["features"](chosen)
    some = Examples({"features": features.__getitem__}, examples.is_signal[chosen], examples.weights[chosen])

    def loss_without(column: int) -> float:
        shuffled = features.copy()
        shuffled[:, column] = random.permutation(features[:, column])
        return evaluate(model, replace(some, inputs={"features": shuffled.__getitem__}))[0]

    intact = evaluate(model, some)[0]
    return [float(np.mean([loss_without(i) for _ in range(shuffles)])) - intact for i in range(features.shape[1])]


def score_histograms(model: Classifier, examples: Examples) -> dict[str, list[list[float]]]:
    """For each class, Σw and Σw² in 100 equal bins of the score, from some of the `examples`."""
    order, histograms = np.random.default_rng(0).permutation(len(examples.weights)), {}
    for label, name in enumerate(("background", "signal")):
        chosen = order[examples.is_signal[order] == label][: _MOST_EVENTS // 2]
        batches = examples.batches(order=chosen) if len(chosen) else ()
        with torch.no_grad():
            scores = [torch.sigmoid(model.eval()(**tensors(examples, batch))).numpy() for batch in batches]
        histograms[name] = [
            np.histogram(np.concatenate([[], *scores]), 100, (0, 1), weights=examples.weights[chosen] ** power)[
                0
            ].tolist()
            for power in (1, 2)
        ]
    return histograms
