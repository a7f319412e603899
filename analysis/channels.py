"""Each score that limits are set with, read from the stores: the networks', and a plain feature as a baseline."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from briki.analysis.blocks import Hypothesis
from briki.analysis.card import Card
from briki.analysis.events import Events, require_unrepeated
from briki.analysis.networks import repeats_of
from briki.analysis.plans import Signals
from briki.analysis.scored import Channel, Samples, Scored
from briki.analysis.store import Store
from briki.processors import hashing
from briki.processors.hashing import FRACTIONS, Split
from briki.processors.scoring import score_column
from briki.processors.table import WEIGHT


@dataclass(frozen=True)
class Discriminant:
    """The scores that the card's `entry` gives in a region. They are the `output` of a store.

    With `feature`, the score is that feature's place within its histogram's range.
    """

    card: Card
    store: Store
    output: str
    entry: str
    region: str
    signals: Signals
    repeats: int = 1
    feature: str | None = None

    def _read(self, sample: str) -> tuple[np.ndarray, np.ndarray]:
        """The split of each of a sample's events, and their scores as repeats × events."""
        keys = self.store.column(self.output, sample, "key", np.uint64)
        require_unrepeated(keys, sample)
        if self.feature is None:
            scores = [self.store.column(self.output, sample, score_column(i), float) for i in range(self.repeats)]
            return self.store.column(self.output, sample, "split", np.uint8), np.array(scores)
        values = Events(self.store, self.region, sample).feature(self.feature).astype(float)
        low, high = self.store.record(self.region, sample).columns["features"][self.feature]["range"]
        return hashing.split(keys, self.card.setup.seed), np.clip([(values - low) / (high - low)], 0, 1)

    def _splits(self, samples: list[str], factor: float) -> dict[Split, list[Samples]]:
        """For each held-out split and repeat, the samples with weights scaled up to stand for all their events."""
        found: dict[Split, list[dict[str, Scored]]] = {
            part: [{} for _ in range(self.repeats)] for part in (Split.VALIDATION, Split.TEST)
        }
        for sample in samples:
            record, (split, scores) = self.store.index.samples[sample], self._read(sample)
            weight = self.store.column(self.output, sample, WEIGHT, float)
            held_out = np.abs(weight[split != Split.TRAINING])
            mean = held_out.mean() if len(held_out) else record.total[1] / record.total[0]
            for part, repeats in found.items():
                chosen, scale = split == part, factor * record.scale / FRACTIONS[part]
                for repeat, score in zip(repeats, scores, strict=True):
                    repeat[sample] = Scored(score[chosen], scale * weight[chosen], float(scale * mean))
        return {part: list(repeats) for part, repeats in found.items()}

    @cached_property
    def channels(self) -> list[tuple[Hypothesis, list[Channel]]]:
        """For each hypothesis, a channel for each repeated training."""
        factor = self.card.limits.background_factors.get(self.region, 1)
        background = self._splits(self.card.backgrounds(self.region), factor)
        found = []
        for hypothesis, samples in self.signals:
            cross_section = sum(self.card.samples[sample].cross_section for sample in samples)
            parts = background[Split.VALIDATION], background[Split.TEST], self._splits(samples, 1)[Split.TEST]
            found.append((hypothesis, [Channel(*repeat, cross_section) for repeat in zip(*parts, strict=True)]))
        return found


def discriminants(card: Card, scores: Store, events: Store | None) -> Iterator[Discriminant]:
    """Each network of the card, then its baseline in each region, for which the `events` are needed."""
    for name, plan in card.networks.items():
        yield Discriminant(card, scores, name, plan.entry, plan.region, plan.signals, repeats_of(plan))
    if events and (feature := card.limits.baseline):
        for region in dict.fromkeys(plan.region for plan in card.networks.values()):
            yield Discriminant(
                card, events, region, f"{feature} alone", region, card.hypotheses(region), feature=feature
            )
