"""Each network's training on one thread, beside a plain PyTorch loop at the paper's batch size.

For the peak memory with a million events, from the result of `briki select` on a card of doubly-charged:

    python benchmarks/training.py CARD DIR
"""

import resource
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import torch
from inputs import Inputs
from scoring import each_network
from timing import Row
from torch.utils.data import DataLoader, TensorDataset

import briki
from briki.analysis.card import Card
from briki.analysis.examples import TrainingSet
from briki.analysis.select import open_events
from briki.analysis.store import Store
from briki.models.examples import Examples
from briki.models.recipe import Recipe
from briki.models.training import evaluate, fit, tensors, untrained

SEEDS = 3
PATIENCE = 3


def plain_loop(recipe: Recipe, training: Examples, validation: Examples) -> list[tuple[float, float]]:
    """The time and validation loss after each epoch, with dense inputs, a DataLoader and batches of 20."""
    model, inputs = untrained(recipe, training), tensors(training, np.arange(len(training.weights)))
    targets = (torch.tensor(part, dtype=torch.float32) for part in (training.is_signal, training.weights))
    loader = DataLoader(TensorDataset(*targets, *inputs.values()), batch_size=20, shuffle=True)
    optimiser = torch.optim.Adam(model.parameters(), recipe.learning_rate, weight_decay=recipe.weight_decay)
    start, losses, times = time.process_time(), [], []
    while len(losses) < min(recipe.epochs, np.argmin([*losses, np.inf]) + PATIENCE + 1):
        model.train()
        for labels, weights, *batch in loader:
            optimiser.zero_grad()
            (model.losses(dict(zip(inputs, batch, strict=True)), labels)[1] * weights).mean().backward()
            optimiser.step()
        losses.append(evaluate(model, validation)[0])
        times.append(time.process_time() - start)
    return list(zip(times, losses, strict=True))


def our_loop(recipe: Recipe, training: Examples, validation: Examples) -> list[tuple[float, float]]:
    start, times = time.process_time(), []
    history = fit(recipe, training, validation, lambda: times.append(time.process_time() - start))[1]
    return list(zip(times, (epoch.validation_loss for epoch in history), strict=True))


def seconds_to_one_loss(recipe: Recipe, training: Examples, validation: Examples) -> list[float]:
    """The time until each loop first reaches the higher of their two lowest validation losses."""
    curves = [loop(recipe, training, validation) for loop in (plain_loop, our_loop)]
    goal = max(min(loss for _, loss in curve) for curve in curves)
    return [next(when for when, loss in curve if loss <= goal) for curve in curves]


def rows(_: Inputs) -> Iterator[Row]:
    for network, preset, splits in each_network():
        slow = network == "capsnet"
        changes = {"patience": 2 * PATIENCE, "epochs": 2 if slow else 30}
        recipes = [preset.model_copy(update=changes | {"seed": n}) for n in range(1 if slow else SEEDS)]
        theirs, ours = np.transpose([seconds_to_one_loss(recipe, *splits[:2]) for recipe in recipes])
        each = ", ".join(f"{ratio:.1f}" for ratio in theirs / ours)
        yield Row(f"training, `{network}`", "a plain loop", "3", f"{theirs.sum() / ours.sum():.1f} × (by seed {each})")


def memory(card: Card, events: Store) -> None:
    """The peak with the store's parts read over and over, to a million events, after some steps of training."""
    plan, samples = card.networks["cnn-kinematics"], {}
    times = -(
        -1_000_000 // sum(record.outputs[plan.region].cutflow["ST"][0] for record in events.index.samples.values())
    )
    for name, record in events.index.samples.items():
        output = record.outputs[plan.region]
        longer = output.model_copy(update={"parts": list(chain(*repeat(output.parts, times)))})
        samples[name] = record.model_copy(update={"outputs": {plan.region: longer}})
    briki.analysis.events.MAX_REPEATED = 1
    splits = TrainingSet(card, Store(events.root, events.index.model_copy(update={"samples": samples})), plan).splits()
    some = [replace(part, is_signal=part.is_signal[:3000], weights=np.ones(3000)) for part in splits[:2]]
    fit(Recipe(architecture="cnn", epochs=1), *some)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{sum(len(part.weights) for part in splits):,} events: {peak:.1f} GB")


if __name__ == "__main__":
    loaded = briki.load_card(sys.argv[1])
    memory(loaded, open_events(loaded, Path(sys.argv[2])))
