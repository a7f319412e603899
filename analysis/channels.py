"""Each score that limits are set with, read from the stores: the networks', a plain feature, or none at all."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from briki.analysis.card import Card
from briki.analysis.events import Events, require_unrepeated
from briki.analysis.plans import Signals
from briki.analysis.results import Hypothesis
from briki.analysis.scored import Channel, Samples, Scored
from briki.analysis.store import Store
from briki.processors import hashing
from briki.processors.hashing import Split
from briki.processors.scoring import score_column
from briki.processors.table import WEIGHT
from briki.processors.variations import DIRECTIONS, varied

COUNT = "event count"


@dataclass(frozen=True)
class Discriminant:
    """The scores that the card's `entry` gives in a region. They are the `output` of a store.

    Without a `network`, the score is the place of a `feature` within its histogram's range, or else 0 for all.
    """

    card: Card
    store: Store
    output: str
    entry: str
    region: str
    signals: Signals
    network: bool = True
    feature: str | None = None

    def _layout(self, sample: str) -> tuple[int, int]:
        """The repeats and the folds. With no folds, no event is held back: each both tunes and tests."""
        columns = self.store.record(self.output, sample).columns
        return (columns["repeats"], columns["folds"]) if self.network else (1, int(bool(self.card.networks)))

    def _scores(self, output: str, sample: str) -> tuple[np.ndarray, np.ndarray]:
        """The split of each of a sample's rows, and their scores as repeats × rows."""
        keys = self.store.column(output, sample, "key", np.uint64)
        repeats, folds = self._layout(sample)
        if self.network:
            split = self.store.column(output, sample, "split", np.uint8)
            scores = np.array([self.store.column(output, sample, score_column(i), float) for i in range(repeats)])
        else:
            split = hashing.split(keys, self.card.setup.seed) if folds else np.full(len(keys), Split.TEST)
            scores = np.zeros((1, len(keys)))
        if self.feature:
            values = Events(self.store, output, sample).feature(self.feature).astype(float)
            low, high = self.store.record(output, sample).columns["features"][self.feature]["range"]
            scores = np.clip([(values - low) / (high - low)], 0, 1)
        require_unrepeated(keys if folds == 1 else keys[split == Split.TEST], sample)
        return split, scores

    def _scored(self, sample: str, part: Split, output: str | None = None, column: str = WEIGHT) -> list[Scored]:
        """For each repeat, one split of a sample with weights scaled up to stand for all its events.

        Weights that the files store for a variation are normalised by their own sum.
        """
        record, (split, scores) = self.store.index.samples[sample], self._scores(output or self.output, sample)
        weight, total = self.store.column(output or self.output, sample, column, float), record.total[1]
        held_out = np.abs(weight[split != Split.TRAINING])
        mean = held_out.mean() if len(held_out) else total / record.total[0]
        factor = 1 if self.card.samples[sample].signal else self.card.limits.background_factors.get(self.region, 1)
        scale = factor * self.card.expected_events(sample) / record.varied_totals.get(column, total)
        folds = self._layout(sample)[1]
        scale, rows = scale / hashing.share(part, folds), split == (part if folds else Split.TEST)
        return [Scored(score[rows], scale * weight[rows], float(scale * mean)) for score in scores]

    def _samples(self, samples: list[str], part: Split) -> list[Samples]:
        return [
            dict(zip(samples, found, strict=True))
            for found in zip(*(self._scored(s, part) for s in samples), strict=True)
        ]

    def _moved(self, samples: list[str]) -> dict[tuple[str, str, str], list[Scored]]:
        """For each systematic that changes a shape, direction and sample: its test events in each repeat."""
        moved = {}
        for sample in samples:
            for (name, variation), direction in product(self.card.setup_for(sample).variations.items(), DIRECTIONS):
                output, column = self.output, varied(WEIGHT, name, direction)
                if variation.jet_energy_scale:
                    output, column = varied(self.output, name, direction), WEIGHT
                moved[name, direction, sample] = self._scored(sample, Split.TEST, output, column)
        return moved

    @cached_property
    def channels(self) -> list[tuple[Hypothesis, list[Channel]]]:
        """For each hypothesis, a channel for each repeated training."""
        backgrounds = self.card.backgrounds(self.region)
        validation, test = (self._samples(backgrounds, part) for part in (Split.VALIDATION, Split.TEST))
        moved_background, found = self._moved(backgrounds), []
        for hypothesis, samples in self.signals:
            cross_section = sum(self.card.samples[sample].cross_section for sample in samples)
            normalisations: dict[str, dict[str, float]] = {}
            for sample in (*samples, *backgrounds):
                for name, systematic in self.card.systematics_of(sample).items():
                    if systematic.normalisation:
                        normalisations.setdefault(name, {})[sample] = systematic.normalisation
            moved, channels = moved_background | self._moved(samples), []
            for repeat, signal in enumerate(self._samples(samples, Split.TEST)):
                shapes: dict[str, tuple[dict[str, Scored], dict[str, Scored]]] = {}
                for (name, direction, sample), scored in moved.items():
                    shapes.setdefault(name, ({}, {}))[direction == "down"][sample] = scored[repeat]
                channels.append(
                    Channel(
                        validation[repeat], test[repeat], signal, cross_section, normalisations, shapes, self.network
                    )
                )
            found.append((hypothesis, channels))
        return found


def discriminants(card: Card, scores: Store | None, events: Store | None) -> Iterator[Discriminant]:
    """Each network of the card, or else a plain count; then its baseline. The last two need the `events`."""
    for name, plan in card.networks.items():
        assert scores is not None
        yield Discriminant(card, scores, name, plan.entry, plan.region, plan.signals)
    plain: dict[str, str | None] = {} if card.networks else {COUNT: None}
    if card.limits.baseline:
        plain[f"{card.limits.baseline} alone"] = card.limits.baseline
    for (entry, feature), region in product(plain.items(), card.limit_regions):
        if events:
            yield Discriminant(card, events, region, entry, region, card.hypotheses(region), False, feature)
