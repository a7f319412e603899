"""The second stage: the event store to trained networks in ONNX."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from briki import __version__
from briki.analysis.card import Card, load_card
from briki.analysis.events import Events, require_unrepeated
from briki.analysis.freshness import content_fingerprint, fingerprint
from briki.analysis.networks import load_network, network_path
from briki.analysis.select import open_events
from briki.analysis.store import Store
from briki.atomic import owning, replacing
from briki.errors import BrikiError
from briki.processors import hashing
from briki.processors.hashing import Split
from briki.processors.images import SparseImages, image_shape
from briki.processors.scoring import METADATA_KEY, NETWORK_FORMAT
from briki.progress import progress_bar

if TYPE_CHECKING:
    from briki.models.training import Examples


def require_torch() -> None:
    """Stop if the `train` extra is not installed."""
    if missing := [name for name in ("torch", "onnx", "onnxscript") if find_spec(name) is None]:
        raise BrikiError(
            f"Training needs {', '.join(missing)}. Install briki with its 'train' extra (in a clone: "
            "pip install '.[train]'), or give the card a trained network: 'networks: {NAME: {file: PATH}}'."
        )


def _groups(card: Card, region: str) -> list[list[str]]:
    """The background samples, then those of each hypothesis."""
    return [card.backgrounds(region), *(samples for _, samples in card.hypotheses(region))]


def training_fingerprint(card: Card, events: Store, name: str) -> str:
    """A hash of all that training depends on. Luminosity and a lone sample's cross section are not in it."""
    settings = card.networks[name]
    mix = [
        {sample: f"{card.expected_events(sample) / sum(map(card.expected_events, group)):.9g}" for sample in group}
        for group in _groups(card, settings.region)
    ]
    content = content_fingerprint(events, settings.region, card.samples_in(settings.region))
    return fingerprint([content, mix, settings.recipe().model_dump(), settings.features])


def is_trained(card: Card, output: Path, events: Store, name: str) -> bool:
    """Whether a network exists that training again would only reproduce."""
    if not network_path(card, output, name).exists():
        return False
    return bool(load_network(card, output, name).record["fingerprint"] == training_fingerprint(card, events, name))


def balanced_weights(yields: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Weights of mean 1 that give half to the background (group 0) and equal shares to the hypotheses.

    >>> balanced_weights(np.array([1.0, 3.0, 5.0, 0.1]), np.array([0, 0, 1, 2]))
    array([0.5, 1.5, 1. , 1. ])
    """
    totals = np.bincount(group, yields)
    hypotheses = np.count_nonzero(totals[1:] > 0)
    shares = np.where(totals[group] > 0, np.where(group == 0, 0.5, 0.5 / hypotheses), 0)
    return len(yields) * shares * yields / np.where(totals > 0, totals, 1)[group]


def _at(make: Callable[[np.ndarray], np.ndarray], chosen: np.ndarray, batch: np.ndarray) -> np.ndarray:
    return make(chosen[batch])


def _examples(card: Card, events: Store, name: str) -> tuple[list[Examples], dict[str, Any]]:
    """The training and validation events, and the record of the inputs that they hold."""
    from briki.models.training import Examples

    settings = card.networks[name]
    groups = _groups(card, settings.region)
    samples = [
        (number, Events(events, settings.region, sample)) for number, group in enumerate(groups) for sample in group
    ]
    for _, sample in samples:
        require_unrepeated(sample.key, sample.sample)
    group = np.concatenate([np.full(len(sample), number) for number, sample in samples])
    yields = np.concatenate([sample.weight for _, sample in samples])
    split = hashing.split(np.concatenate([sample.key for _, sample in samples]), card.setup.seed)

    inputs: dict[str, Callable[[np.ndarray], np.ndarray]] = {}
    record: dict[str, Any] = {"feature_set": settings.features, "features": [], "image": None}
    if settings.features:
        record["features"] = samples[0][1].feature_names(settings.features)
        inputs["features"] = np.concatenate([sample.features(settings.features) for _, sample in samples]).__getitem__
    if settings.uses_image:
        record["image"] = samples[0][1].image_geometry
        images = SparseImages.join([sample.sparse_images() for _, sample in samples])
        inputs["image"] = partial(images.dense, image_shape(record["image"]))

    examples = []
    for part in (Split.TRAINING, Split.VALIDATION):
        chosen = np.flatnonzero(split == part)
        totals = np.bincount(group[chosen], yields[chosen], len(groups))
        if totals[0] <= 0 or (totals[1:] <= 0).all():
            lacking = groups[0] if totals[0] <= 0 else [sample for group in groups[1:] for sample in group]
            raise BrikiError(
                f"{card.path}: networks.{name}: {', '.join(lacking)} leave no {part.name.lower()} events in region "
                f"{settings.region}. Simulate more of them."
            )
        makers = {key: partial(_at, make, chosen) for key, make in inputs.items()}
        examples.append(Examples(makers, group[chosen] > 0, balanced_weights(yields[chosen], group[chosen])))
    return examples, record


def train_network(card: Card, output: Path, events: Store, name: str, cores: int | None) -> Path:
    """Train one network and write its ONNX file."""
    require_torch()
    import torch

    from briki.models.export import to_onnx
    from briki.models.training import fit

    if cores is not None:
        torch.set_num_threads(max(1, cores))
    settings = card.networks[name]
    (training, validation), inputs = _examples(card, events, name)
    try:
        with progress_bar(f"Training {name}", settings.epochs) as advance:
            model, history = fit(settings.recipe(), training, validation, lambda: advance(1))
        record = inputs | {
            "format": NETWORK_FORMAT,
            "briki": __version__,
            "region": settings.region,
            "objects": card.setup.objects.in_effect(),
            "split_seed": card.setup.seed,
            "recipe": settings.recipe().model_dump(),
            "events": {"training": len(training.weights), "validation": len(validation.weights)},
            "history": [epoch._asdict() for epoch in history],
            "fingerprint": training_fingerprint(card, events, name),
        }
        exported = to_onnx(model, validation, {METADATA_KEY: json.dumps(record)})
    except BrikiError as error:
        raise BrikiError(f"{card.path}: networks.{name}: {error}") from None
    path = network_path(card, output, name)
    with replacing(path) as draft:
        draft.write_bytes(exported)
    return path


def train(card: str | Path | Card, output: str | Path, *, workers: int | None = None) -> dict[str, Path]:
    """Train each network that the card has no file for, on `workers` cores, and return every network's path."""
    card, output = load_card(card), Path(output).expanduser()
    card.require_networks()
    with owning(output):
        events = open_events(card, output)
        for name, settings in card.networks.items():
            if settings.file is None:
                train_network(card, output, events, name, workers)
    return {name: network_path(card, output, name) for name in card.networks}
