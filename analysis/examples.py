"""A network's training, validation and test events, taken from the event store."""

from collections.abc import Callable
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from briki.analysis.card import Card
from briki.analysis.events import Events, require_unrepeated
from briki.analysis.plans import Plan
from briki.analysis.store import Store
from briki.errors import BrikiError
from briki.models.examples import Examples, balanced_weights, planed_weights
from briki.models.job import Splits
from briki.processors import hashing
from briki.processors.images import SparseImages, image_shape

Maker = Callable[[np.ndarray], np.ndarray]


def sample_groups(card: Card, plan: Plan) -> list[list[str]]:
    """The background samples, then those of each hypothesis that is trained on."""
    return [card.backgrounds(plan.region), *(samples for _, samples in plan.trained_on)]


def _at(make: Maker, chosen: np.ndarray, batch: np.ndarray) -> np.ndarray:
    return make(chosen[batch])


def _inputs(plan: Plan, samples: list[Events]) -> tuple[dict[str, Maker], dict[str, Any]]:
    """What makes each input for all the samples' events, and the record of those inputs."""
    features = plan.settings.features
    makers: dict[str, Maker] = {}
    record: dict[str, Any] = {"feature_set": features, "features": [], "image": None}
    if features:
        record["features"] = samples[0].feature_names(features)
        makers["features"] = np.concatenate([sample.features(features) for sample in samples]).__getitem__
    if plan.settings.uses_image:
        record["image"] = samples[0].image_geometry
        images = SparseImages.join([sample.sparse_images() for sample in samples])
        makers["image"] = partial(images.dense, image_shape(record["image"]))
    return makers, record


def load_splits(card: Card, events: Store, plan: Plan) -> tuple[Splits, dict[str, Any]]:
    """The network's events with balanced weights, and the record of their inputs."""
    groups, planing = sample_groups(card, plan), plan.settings.planing
    samples = [Events(events, plan.region, sample) for group in groups for sample in group]
    for sample in samples:
        require_unrepeated(sample.key, sample.sample)
    group = np.repeat([number for number, names in enumerate(groups) for _ in names], [len(s) for s in samples])
    yields = np.concatenate([sample.weight for sample in samples])
    split = hashing.split(np.concatenate([sample.key for sample in samples]), card.setup.seed)
    inside = np.ones(len(group), bool)
    if planing:
        values = np.concatenate([sample.feature(planing.variable) for sample in samples]).astype(float)
        inside = (values >= planing.low) & (values < planing.high)
    makers, record = _inputs(plan, samples)

    splits = []
    for part in hashing.Split:
        chosen = np.flatnonzero((split == part) & inside)
        is_signal, weights = group[chosen] > 0, balanced_weights(yields[chosen], group[chosen])
        if planing and planing.flatten:
            weights = planed_weights(
                weights, is_signal, ((values[chosen] - planing.low) // planing.bin_width).astype(int)
            )
        for members, names in ((~is_signal, groups[0]), (is_signal, list(chain(*groups[1:])))):
            if not weights[members].sum() > 0:
                raise BrikiError(
                    f"{card.path}: networks.{plan.entry}: no {part.name.lower()} events of {', '.join(names)} are left "
                    f"in region {plan.region}{' after planing' * bool(planing)}. Simulate more of them."
                )
        splits.append(Examples({key: partial(_at, make, chosen) for key, make in makers.items()}, is_signal, weights))
    return Splits(*splits), record
