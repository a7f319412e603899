"""Fitting a classifier, and keeping the epoch of lowest validation loss."""

import copy
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from briki.errors import BrikiError
from briki.models.classifier import Classifier
from briki.models.recipe import Recipe

_EVALUATION_BATCH = 512


@dataclass(frozen=True)
class Examples:
    """Labelled events. Each of `inputs` makes a batch from positions, so images can stay sparse till then."""

    inputs: Mapping[str, Callable[[np.ndarray], np.ndarray]]
    is_signal: np.ndarray
    weights: np.ndarray

    def batches(self, size: int = _EVALUATION_BATCH, order: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """The positions of each batch."""
        order = np.arange(len(self.weights)) if order is None else order
        return iter(np.array_split(order, math.ceil(len(order) / size)))


class Epoch(NamedTuple):
    """The mean weighted cross entropy of one epoch."""

    training_loss: float
    validation_loss: float


def _loss(model: Classifier, examples: Examples, batch: np.ndarray) -> Tensor:
    """The batch's weighted sum of cross entropies."""
    device = model.output.weight.device
    logits = model(*(torch.from_numpy(make(batch)).to(device) for make in examples.inputs.values()))
    labels, weights = (torch.from_numpy(part[batch]).to(logits) for part in (examples.is_signal, examples.weights))
    return (binary_cross_entropy_with_logits(logits, labels, reduction="none") * weights).sum()


def mean_loss(model: Classifier, examples: Examples) -> float:
    """The weighted mean cross entropy."""
    model.eval()
    with torch.no_grad():
        return sum(float(_loss(model, examples, batch)) for batch in examples.batches()) / examples.weights.sum()


def fit(
    recipe: Recipe, training: Examples, validation: Examples, after_epoch: Callable[[], None] = lambda: None
) -> tuple[Classifier, list[Epoch]]:
    """The network as it was after its best epoch, and the losses of every epoch. Weights should average 1."""
    with torch.random.fork_rng():
        torch.manual_seed(recipe.seed)
        shuffler = np.random.default_rng(recipe.seed)
        model = Classifier({name: make(np.arange(1)).shape[1:] for name, make in training.inputs.items()}, recipe)
        for name, branch in model.branches.items():
            branch.fit_scaling(torch.from_numpy(training.inputs[name](batch)) for batch in training.batches())
        model.to("cuda" if torch.cuda.is_available() else "cpu")
        optimiser = torch.optim.Adam(
            model.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay, fused=True
        )

        history: list[Epoch] = []
        best, best_state = 0, model.state_dict()
        while len(history) < min(recipe.epochs, best + 1 + recipe.patience):
            model.train()
            total = 0.0
            for batch in training.batches(recipe.batch_size, shuffler.permutation(len(training.weights))):
                optimiser.zero_grad()
                loss = _loss(model, training, batch)
                (loss / len(batch)).backward()
                optimiser.step()
                total += loss.item()
            epoch = Epoch(float(total / training.weights.sum()), float(mean_loss(model, validation)))
            if not math.isfinite(sum(epoch)):
                raise BrikiError(f"the loss is not finite in epoch {len(history) + 1}. Lower the learning_rate.")
            if not history or epoch.validation_loss < history[best].validation_loss:
                best, best_state = len(history), copy.deepcopy(model.state_dict())
            history.append(epoch)
            after_epoch()
    model.load_state_dict(best_state)
    return model.cpu().eval(), history
