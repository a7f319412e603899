"""Fitting a classifier, and keeping the epoch of lowest validation loss."""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from briki.errors import BrikiError
from briki.models.classifier import Classifier
from briki.models.examples import Examples
from briki.models.recipe import Recipe


class Epoch(NamedTuple):
    """The weighted mean cross entropy and accuracy of one epoch. Training values are with dropout."""

    training_loss: float
    training_accuracy: float
    validation_loss: float
    validation_accuracy: float


def batch_sums(model: Classifier, examples: Examples, batch: np.ndarray) -> Tensor:
    """The batch's weighted sum of cross entropies, and the weight of its events that are classified rightly."""
    device = model.output.weight.device
    logits = model(*(torch.from_numpy(make(batch)).to(device) for make in examples.inputs.values()))
    labels, weights = (torch.from_numpy(part[batch]).to(logits) for part in (examples.is_signal, examples.weights))
    losses = binary_cross_entropy_with_logits(logits, labels, reduction="none")
    return torch.stack([losses, ((logits > 0) == (labels > 0)).to(logits)]) @ weights


def evaluate(model: Classifier, examples: Examples) -> tuple[float, float]:
    """The weighted mean cross entropy and accuracy."""
    model.eval()
    with torch.no_grad():
        sums = np.sum([batch_sums(model, examples, batch).tolist() for batch in examples.batches()], axis=0)
    loss, accuracy = (sums / examples.weights.sum()).tolist()
    return loss, accuracy


def untrained(recipe: Recipe, training: Examples) -> Classifier:
    """A network with its first weights and its scaling. This seeds torch's generator."""
    torch.manual_seed(recipe.seed)
    model = Classifier({name: make(np.arange(1)).shape[1:] for name, make in training.inputs.items()}, recipe)
    for name, branch in model.branches.items():
        branch.fit_scaling(torch.from_numpy(training.inputs[name](batch)) for batch in training.batches())
    return model


def fit(
    recipe: Recipe, training: Examples, validation: Examples, after_epoch: Callable[[], None] = lambda: None
) -> tuple[Classifier, list[Epoch]]:
    """The network as it was after its best epoch, and the record of every epoch. Weights should average 1."""
    model = untrained(recipe, training).to("cuda" if torch.cuda.is_available() else "cpu")
    optimiser = torch.optim.Adam(model.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True)
    shuffler = np.random.default_rng(recipe.seed)
    history: list[Epoch] = []
    best, best_state = 0, model.state_dict()
    while len(history) < min(recipe.epochs, best + 1 + recipe.patience):
        model.train()
        totals = np.zeros(2)
        for batch in training.batches(recipe.batch_size, shuffler.permutation(len(training.weights))):
            optimiser.zero_grad()
            sums = batch_sums(model, training, batch)
            (sums[0] / len(batch)).backward()
            optimiser.step()
            totals += sums.tolist()
        loss, accuracy = (totals / training.weights.sum()).tolist()
        epoch = Epoch(loss, accuracy, *evaluate(model, validation))
        if not math.isfinite(sum(epoch)):
            raise BrikiError(f"the loss is not finite in epoch {len(history) + 1}. Lower the learning_rate.")
        if not history or epoch.validation_loss < history[best].validation_loss:
            best, best_state = len(history), copy.deepcopy(model.state_dict())
        history.append(epoch)
        after_epoch()
    model.load_state_dict(best_state)
    return model.cpu().eval(), history
