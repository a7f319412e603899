"""Each network's training on one thread, beside a plain PyTorch loop at the paper's batch size.

For the peak memory with a million events, from the result of `briki select` on a card of doubly-charged:

    python benchmarks/training.py CARD DIR
"""

import resource
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import torch
from inputs import Inputs
from networks import each_network, usual_layers
from timing import Row
from torch.utils.data import DataLoader, TensorDataset

import briki
from briki.analysis.card import Card
from briki.analysis.examples import TrainingSet
from briki.analysis.select import open_events
from briki.analysis.store import Store
from briki.models.examples import Examples
from briki.models.recipe import Recipe
from briki.models.training import Epoch, evaluate, fit, tensors, untrained

SEEDS = 3
PATIENCE = 3

Curve = list[tuple[float, float]]  # the time and the validation loss after each epoch

# The plain loop's batch size, which is the paper's, and its learning rate: Adam's default, or less for a wide network.
PLAIN = {"dense-kinematics": (20, 1e-4), "dense-4x200": (1000, 1e-3), "mpnn": (20, 1e-3), "set": (20, 1e-3)}
PLAIN_WITH_IMAGES = (20, 5e-4)


@usual_layers()
def plain_loop(recipe: Recipe, training: Examples, validation: Examples, size: int, rate: float) -> Curve:
    """The same module, with dense inputs in a DataLoader, until the loss has not fallen for `PATIENCE` epochs."""
    start, losses, times = time.process_time(), [], []
    model, inputs = untrained(recipe, training), tensors(training, np.arange(len(training.weights)))
    targets = (torch.tensor(part, dtype=torch.float32) for part in (training.is_signal, training.weights))
    loader = DataLoader(TensorDataset(*targets, *inputs.values()), batch_size=size, shuffle=True)
    optimiser = torch.optim.Adam(model.parameters(), rate, weight_decay=recipe.weight_decay)
    while not losses or len(losses) <= np.argmin(losses) + PATIENCE:
        model.train()
        for labels, weights, *batch in loader:
            optimiser.zero_grad()
            (model.losses(dict(zip(inputs, batch, strict=True)), labels)[1] * weights).mean().backward()
            optimiser.step()
        losses.append(evaluate(model, replace(validation, sizes=None))[0])
        times.append(time.process_time() - start)
    return list(zip(times, losses, strict=True))


class _ReachedError(Exception):
    pass


def our_loop(recipe: Recipe, training: Examples, validation: Examples, goal: float) -> Curve:
    """briki's training, until it reaches the `goal` or ends by itself."""
    start, curve = time.process_time(), []

    def note(epoch: Epoch) -> None:
        curve.append((time.process_time() - start, epoch.validation_loss))
        if epoch.validation_loss <= goal:
            raise _ReachedError

    with suppress(_ReachedError):
        fit(recipe, training, validation, note)
    return curve


def race(network: str, recipe: Recipe, training: Examples, validation: Examples) -> list[float]:
    """The seconds that each loop takes to the plain one's lowest loss, or to briki's if that is higher; and the gap."""
    plain = plain_loop(recipe, training, validation, *PLAIN.get(network, PLAIN_WITH_IMAGES))
    lowest = min(loss for _, loss in plain)
    ours = our_loop(recipe, training, validation, lowest)
    goal = max(lowest, min(loss for _, loss in ours))
    return [*(next(when for when, loss in curve if loss <= goal) for curve in (plain, ours)), goal - lowest]


def rows(inputs: Inputs) -> Iterator[Row]:
    torch.optim.SGD([torch.zeros(1)])  # the first optimiser takes a second to import
    for network, preset, splits in each_network(inputs):
        changes = {"patience": PATIENCE} | ({"width": 64} if network == "capsnet" else {})
        recipes = [preset.model_copy(update=changes | {"seed": seed}) for seed in range(SEEDS)]
        theirs, ours, gaps = np.transpose([race(network, recipe, *splits[:2]) for recipe in recipes])
        short = [f" to a loss {gap:.3f} higher" * bool(gap) for gap in gaps]
        each = ", ".join(f"{ratio:.1f}{note}" for ratio, note in zip(theirs / ours, short, strict=True))
        measured = f"{theirs.sum() / ours.sum():.1f} × (by seed {each}), in {ours.mean():.1f} s"
        yield Row(f"training, `{network}`", "a plain loop", "3", measured)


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
