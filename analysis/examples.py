"""A network's training, validation and test events, taken from the event store."""

from collections.abc import Mapping
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from briki.analysis.card import Card
from briki.analysis.events import Events, require_unrepeated
from briki.analysis.plans import Plan
from briki.analysis.store import Store
from briki.errors import BrikiError, nearest
from briki.models.examples import Examples, balanced_weights, planed_weights
from briki.models.job import Splits
from briki.processors import hashing
from briki.processors.batches import Maker, input_columns, input_makers, list_sizes
from briki.processors.particles import CONSTITUENTS


def sample_groups(card: Card, plan: Plan) -> list[list[str]]:
    """The background samples, then those of each hypothesis that is trained on."""
    return [card.backgrounds(plan.region), *(samples for _, samples in plan.trained_on)]


def _at(make: Maker, chosen: np.ndarray, batch: np.ndarray) -> np.ndarray:
    return make(chosen[batch])


def input_record(card: Card, plan: Plan, columns: Mapping[str, Any]) -> dict[str, Any]:
    """What a network records of its inputs, which it takes from a region's `columns`."""
    settings = plan.settings
    image = columns["image"] if settings.uses_image else None
    kinds = columns["kinds"] if settings.uses_objects else []
    feature_set = settings.features if isinstance(settings.features, str) else None
    features = list(columns["sets"][feature_set] if feature_set else settings.features or ())
    if lacking := [feature for feature in features if feature not in columns["features"]]:
        raise BrikiError(
            f"{card.path}: networks.{plan.entry}.features: region {plan.region} has no feature {lacking[0]!r}. "
            f"{nearest(lacking[0], columns['features'])}"
        )
    counts = card.setup.objects.constituents
    absent = [kind for kind, count in zip(CONSTITUENTS, (counts.charged, counts.neutral), strict=True) if not count]
    if kinds and (wanted := [kind for kind in settings.channels or () if kind in absent]):
        raise BrikiError(
            f"{card.path}: networks.{plan.entry}.channels: no {wanted[0]} is stored. Set objects.constituents."
        )
    stored = [*(image["channels"] if image else ()), *(kind for kind in kinds if kind not in absent)]
    return {
        "feature_set": feature_set,
        "features": features,
        "image": image,
        "kinds": kinds,
        "channels": list(settings.channels or stored),
        "condition": settings.condition,
    }


class TrainingSet:
    """A network's events, and the `record` of their inputs."""

    def __init__(self, card: Card, events: Store, plan: Plan) -> None:
        self._card, self._plan, self._groups = card, plan, sample_groups(card, plan)
        samples = [Events(events, plan.region, sample) for group in self._groups for sample in group]
        for sample in samples:
            require_unrepeated(sample.key, sample.sample)
        numbers = [number for number, names in enumerate(self._groups) for _ in names]
        self._group = np.repeat(numbers, [len(sample) for sample in samples])
        self._yields = np.concatenate([sample.weight for sample in samples])
        self._keys = np.concatenate([sample.key for sample in samples])
        self._bins = np.zeros(len(self._keys), int)  # for planing, and −1 outside its window
        if planing := plan.settings.planing:
            values = np.concatenate([sample.feature(planing.variable) for sample in samples]).astype(float)
            inside = (values >= planing.low) & (values < planing.high)
            self._bins = np.where(inside, (values - planing.low) // planing.bin_width, -1).astype(int)

        self.record = input_record(card, plan, events.record(plan.region, samples[0].sample).columns)
        tables = (part for s in samples for part in events.parts(plan.region, s.sample, input_columns(self.record)))
        self._makers = input_makers(self.record, tables, compact=True)
        self._sizes = list_sizes(self._makers, plan.settings.architecture)
        if parameter := plan.settings.condition:  # a background event takes the value of a hypothesis at random
            values = np.array([signal[parameter] for signal, _ in plan.trained_on], np.float32)
            drawn = (hashing.uniform(self._keys, card.setup.seed, "condition") * len(values)).astype(int)
            self._makers["condition"] = values[np.where(self._group > 0, self._group - 1, drawn), None].__getitem__

    def splits(self, fold: int = 0) -> Splits:
        """The training, validation and test events of a fold, with balanced weights."""
        seed, settings = self._card.setup.seed, self._plan.settings
        split = hashing.split(self._keys, seed, fold, settings.folds)
        spared = (split == hashing.Split.TRAINING) & (
            hashing.uniform(self._keys, seed, "share") >= settings.training_share
        )
        used = ~spared & (self._bins >= 0)
        return Splits(*(self._examples(np.flatnonzero((split == part) & used), part) for part in hashing.Split))

    def _examples(self, chosen: np.ndarray, part: hashing.Split) -> Examples:
        plan, planing = self._plan, self._plan.settings.planing
        is_signal, weights = self._group[chosen] > 0, balanced_weights(self._yields[chosen], self._group[chosen])
        if planing and planing.flatten:
            weights = planed_weights(weights, is_signal, self._bins[chosen])
        for members, names in ((~is_signal, self._groups[0]), (is_signal, list(chain(*self._groups[1:])))):
            if not weights[members].sum() > 0:
                raise BrikiError(
                    f"{self._card.path}: networks.{plan.entry}: no {part.name.lower()} events of {', '.join(names)} "
                    f"are left in region {plan.region}{' after planing' * bool(planing)}. Simulate more of them."
                )
        inputs = {key: partial(_at, make, chosen) for key, make in self._makers.items()}
        return Examples(inputs, is_signal, weights, None if self._sizes is None else self._sizes[chosen])
