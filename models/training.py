"""Fitting a classifier, and keeping the epoch of lowest validation loss."""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import AveragedModel

from briki.allocator import keep_freed_memory
from briki.errors import BrikiError
from briki.models.architectures import ARCHITECTURES
from briki.models.architectures.base import Classifier
from briki.models.architectures.own import Own
from briki.models.examples import Examples
from briki.models.optimiser import Optimiser
from briki.models.recipe import OwnCode, Recipe

_EVENTS_FOR_SCALING = 20_000
_STEPS_BETWEEN_MEANS = 2


class Epoch(NamedTuple):
    """The weighted mean loss and accuracy of one epoch. Training values are with dropout."""

    training_loss: float
    training_accuracy: float
    validation_loss: float
    validation_accuracy: float


def tensors(examples: Examples, batch: np.ndarray) -> dict[str, Tensor]:
    """A batch's inputs."""
    return {name: torch.from_numpy(make(batch)) for name, make in examples.inputs.items()}


def _inputs_for(model: Classifier, examples: Examples, batch: np.ndarray) -> dict[str, Tensor]:
    like = next(model.parameters())
    return {name: values.to(like) for name, values in tensors(examples, batch).items()}


def batch_sums(model: Classifier, examples: Examples, batch: np.ndarray) -> Tensor:
    """The batch's weighted sum of losses, and the weight of its events that are classified rightly."""
    like = next(model.parameters())
    labels, weights = (torch.from_numpy(part[batch]).to(like) for part in (examples.is_signal, examples.weights))
    logits, losses = model.losses(_inputs_for(model, examples, batch), labels)
    return torch.stack([losses, ((logits > 0) == (labels > 0)).to(like)]).mul(weights).sum(dim=1)


def evaluate(model: Classifier, examples: Examples) -> tuple[float, float]:
    """The weighted mean loss and accuracy."""
    model.eval()
    with torch.no_grad():
        sums = np.sum([batch_sums(model, examples, batch).tolist() for batch in examples.batches()], axis=0)
    loss, accuracy = (sums / examples.weights.sum()).tolist()
    return loss, accuracy


def untrained(recipe: Recipe, training: Examples, code: OwnCode | None = None) -> Classifier:
    """A network, built in or from the user's `code`, with its first weights and scaling. This seeds torch."""
    torch.manual_seed(recipe.seed)
    shapes = {name: values.shape[1:] for name, values in tensors(training, np.arange(1)).items()}
    model = Own(shapes, recipe, code) if code else ARCHITECTURES[recipe.architecture](shapes, recipe)
    some = np.random.default_rng(recipe.seed).permutation(len(training.weights))[:_EVENTS_FOR_SCALING]
    model.fit_scaling(tensors(training, batch) for batch in training.batches(order=some))
    return model


@contextmanager
def _quick_products() -> Iterator[None]:
    """Let matrix products use half precision inside, on hardware that is quicker for it."""
    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(before)


def _halved(recipe: Recipe) -> torch.autocast:
    """Hold the wide networks' layers in half precision, on a processor that has it. The parameters stay single."""
    wide = recipe.architecture in ("dense", "cnn", "capsnet")
    return torch.autocast("cpu", torch.bfloat16, enabled=wide and torch.cpu._is_avx512_bf16_supported())


def _recent_mean(means: Sequence[Tensor], newest: Sequence[Tensor], count: Tensor | int) -> None:
    """Update a running mean that spans about the last eighth of the steps."""
    for mean, value in zip(means, newest, strict=True):
        if mean.is_floating_point():
            mean.lerp_(value, 8 / (float(count) + 8))
        else:
            mean.copy_(value)


def fit(
    recipe: Recipe,
    training: Examples,
    validation: Examples,
    after_epoch: Callable[[Epoch], None] = lambda _: None,
    code: OwnCode | None = None,
) -> tuple[Classifier, list[Epoch]]:
    """The network as it was after its best epoch, and the record of every epoch. Weights should average 1.

    What is validated and kept is a running mean of the parameters. It lacks the noise of the last few steps, so it
    reaches a lower loss, and sooner.
    """
    keep_freed_memory()
    model = untrained(recipe, training, code).to("cuda" if torch.cuda.is_available() else "cpu")
    averaged = AveragedModel(model, multi_avg_fn=_recent_mean, use_buffers=True)
    smooth = cast(Classifier, averaged.module)
    optimiser = Optimiser(model, recipe, _inputs_for(model, training, np.arange(len(training.weights))[:64]))
    shuffler = np.random.default_rng(recipe.seed)
    history: list[Epoch] = []
    best, best_state = 0, model.state_dict()
    while len(history) < min(recipe.epochs, best + 1 + recipe.patience):
        totals = np.zeros(2)
        drawn, batches = training.drawn(shuffler, recipe.batch_size)
        with _quick_products():
            for left, batch in reversed(list(enumerate(batches))):
                model.zero_grad()
                with _halved(recipe):
                    sums = batch_sums(model, drawn, batch)
                (sums[0] / len(batch)).backward()
                optimiser.step()
                totals += sums.tolist()
                if left % _STEPS_BETWEEN_MEANS == 0:
                    averaged.update_parameters(model)
        loss, accuracy = (totals / drawn.weights[np.concatenate(batches)].sum()).tolist()
        with _halved(recipe):
            epoch = Epoch(loss, accuracy, *evaluate(smooth, validation))
        if not math.isfinite(sum(epoch)):
            raise BrikiError(f"the loss is not finite in epoch {len(history) + 1}. Set a lower learning_rate.")
        if not history or epoch.validation_loss < history[best].validation_loss:
            best, best_state = len(history), copy.deepcopy(smooth.state_dict())
        history.append(epoch)
        after_epoch(epoch)
    model.load_state_dict(best_state)
    return model.cpu().eval(), history
