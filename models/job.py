"""One training as a task that any worker with torch can run. Importing this needs no torch."""

import json
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from briki.errors import BrikiError
from briki.models.examples import Examples
from briki.models.recipe import OwnCode, Recipe


class Splits(NamedTuple):
    """A network's events. The test events only measure its accuracy."""

    training: Examples
    validation: Examples
    test: Examples


@dataclass(frozen=True)
class Job:
    """A training, with a `label` for messages. One with a `record` is exported, with that under `record_key`.

    The record of one that is `studied` also gets what the network learned.
    """

    label: str
    recipe: Recipe
    splits: Splits
    record_key: str
    record: Mapping[str, Any] | None = None
    threads: int | None = None
    code: OwnCode | None = None
    studied: bool = False


class Trained(NamedTuple):
    """The lowest validation loss, the epochs that were run, and the ONNX file if one was asked for."""

    validation_loss: float
    epochs: int
    model: bytes


def _train(job: Job, after_epoch: Callable[[], None]) -> Trained:
    from briki.models import insight
    from briki.models.export import to_onnx
    from briki.models.training import evaluate, fit, untrained

    training, validation, test = job.splits
    if job.code and job.studied:  # a module that cannot be exported should say so before it is trained
        trial = untrained(job.recipe, training, job.code)
        evaluate(trial, validation)  # the exporter would take a plain mistake for a limit of ONNX
        to_onnx(trial, validation, {})
    model, history = fit(job.recipe, training, validation, lambda _: after_epoch(), job.code)
    best = int(np.argmin([epoch.validation_loss for epoch in history]))
    if job.record is None:
        return Trained(history[best].validation_loss, len(history), b"")

    accuracy = evaluate(model, test)[1]
    effective = test.weights.sum() ** 2 / np.square(test.weights).sum()
    record = {
        **job.record,
        "recipe": job.recipe.model_dump(),
        "events": {name: len(examples.weights) for name, examples in job.splits._asdict().items()},
        "history": [epoch._asdict() for epoch in history],
        "best_epoch": best + 1,
        "test_accuracy": accuracy,
        "test_accuracy_error": float(np.sqrt(max(accuracy * (1 - accuracy), 0) / effective)),
    }
    if job.studied:
        record["scores"] = {
            "training": insight.score_histograms(model, training),
            "test": insight.score_histograms(model, test),
        }
    if job.studied and job.recipe.architecture == "dense":
        record["learned"] = {
            "speeds_at_start": insight.learning_speeds(untrained(job.recipe, training), training),
            "speeds_at_end": insight.learning_speeds(model, training),
            "first_layer_weights": insight.first_layer_weights(model),
            "permutation_importance": insight.permutation_importance(model, validation),
        }
    exported = to_onnx(model, validation, {job.record_key: json.dumps(record)})
    return Trained(history[best].validation_loss, len(history), exported)


def run_job(job: Job, after_epoch: Callable[[], None] = lambda: None) -> Trained:
    """Train a network. torch's random state and number of threads are left as they were."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(job.threads or threads)
    try:
        with torch.random.fork_rng(), job.code.blaming_the_user() if job.code else nullcontext():
            return _train(job, after_epoch)
    except (BrikiError, NotImplementedError) as error:
        raise BrikiError(f"{job.label}: {error}") from None
    finally:
        torch.set_num_threads(threads)
