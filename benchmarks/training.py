"""Training the paper's CNN with kinematics on one core: briki beside a plain PyTorch loop; then its memory.

    taskset -c 0 python benchmarks/training.py speed|memory CARD DIR

DIR holds the result of `briki select` on CARD, whose search is doubly-charged.
"""

import resource
import sys
import time
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path

import numpy as np
import torch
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
    """The time and validation loss after each epoch, with dense images, a DataLoader and batches of 20."""
    model, inputs = untrained(recipe, training), tensors(training, np.arange(len(training.weights)))
    targets = (torch.tensor(part, dtype=torch.float32) for part in (training.is_signal, training.weights))
    loader = DataLoader(TensorDataset(inputs["features"], inputs["image"], *targets), batch_size=20, shuffle=True)
    optimiser = torch.optim.Adam(model.parameters(), 5e-4, weight_decay=3e-4)
    start, losses, times = time.process_time(), [], []
    while len(losses) <= np.argmin([*losses, np.inf]) + PATIENCE:
        model.train()
        for features, image, labels, weights in loader:
            optimiser.zero_grad()
            logits = model(features=features, image=image)
            torch.nn.functional.binary_cross_entropy_with_logits(logits, labels, weights).backward()
            optimiser.step()
        losses.append(evaluate(model, validation)[0])
        times.append(time.process_time() - start)
    return list(zip(times, losses, strict=True))


def our_loop(recipe: Recipe, training: Examples, validation: Examples) -> list[tuple[float, float]]:
    start, times = time.process_time(), []
    history = fit(recipe, training, validation, lambda: times.append(time.process_time() - start))[1]
    return list(zip(times, (epoch.validation_loss for epoch in history), strict=True))


def speed(card: Card, events: Store) -> None:
    """The time until each first reaches the higher of their two lowest validation losses."""
    training, validation, _ = TrainingSet(card, events, card.networks["cnn-kinematics"]).splits()
    totals = np.zeros(2)
    for seed in range(SEEDS):
        recipe = Recipe(architecture="cnn", seed=seed, patience=2 * PATIENCE)
        curves = [loop(recipe, training, validation) for loop in (plain_loop, our_loop)]
        lowest = [min(loss for _, loss in curve) for curve in curves]
        seconds = [next(when for when, loss in curve if loss <= max(lowest)) for curve in curves]
        totals += seconds
        print(f"seed {seed}, plain and briki: lowest losses {np.round(lowest, 3)}, seconds {np.round(seconds)}")
    print(f"{totals[0] / totals[1]:.1f} × the speed of the plain loop, on {len(training.weights)} training events")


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
    loaded = briki.load_card(sys.argv[2])
    {"speed": speed, "memory": memory}[sys.argv[1]](loaded, open_events(loaded, Path(sys.argv[3])))
