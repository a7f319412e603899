"""Test events with paired bootstrap weights, and how well a score tells two sets of them apart."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import chi2

import briki

BOOTSTRAPS = 200
FEWEST_SURVIVORS = 25
EFFICIENCIES = np.linspace(0.2, 0.98, 40)


def effective(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def sizes(folder: Path, region: str, groups: dict[str, list[str]]) -> dict[str, dict[str, float]]:
    """The selected and the effective events of each group of samples, and their yield."""
    weights = {
        name: np.concatenate([briki.load_events(folder, region, sample).weight for sample in samples])
        for name, samples in groups.items()
    }
    return {name: {"selected": len(w), "effective": effective(w), "yield": w.sum()} for name, w in weights.items()}


class Tested(NamedTuple):
    """Events by falling score. The first row of `weights` has their yields, and each other row is a bootstrap.

    An event is drawn equally often for every network, so differences between networks are paired.
    """

    score: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, folder: Path, region: str, samples: Iterable[str], network: str, feature: bool = False) -> "Tested":
        """The test events of a network, or all events with a `feature` of that name as their score."""
        scores, weights = [], []
        for sample in samples:
            events = briki.load_events(folder, region, sample)
            counts = np.random.default_rng(list(sample.encode())).poisson(1, (1 + BOOTSTRAPS, len(events)))
            counts[0] = 1
            scores.append(events.feature(network) if feature else events.scores(network))
            weights.append(counts.astype(np.float32) * events.weight.astype(np.float32))
        score = np.concatenate(scores)
        order = np.argsort(-score, kind="stable")[: np.isfinite(score).sum()]
        return cls(score[order], np.concatenate(weights, axis=1)[:, order])

    def above(self, cuts: np.ndarray, power: int = 1) -> np.ndarray:
        """Σw or Σw² at or above each cut, for each row. An event that is drawn twice counts as two."""
        weights = self.weights * self.weights[0] ** (power - 1)
        sums = np.pad(np.cumsum(weights, axis=1, dtype=float), [(0, 0), (1, 0)])
        return sums[:, np.searchsorted(-self.score, -cuts, "right")]


def with_error(rows: np.ndarray) -> list[float]:
    return [rows[0], rows[1:].std()]


class Separation:
    """The AUC, and the share of the background that is left at 50% and 80% of the signal, for each bootstrap."""

    def __init__(self, signal: Tested, background: Tested) -> None:
        cuts = np.append(signal.score, -np.inf)
        s, b = (sums[:, :-1] / sums[:, -1:] for sums in (signal.above(cuts), background.above(cuts)))
        self.auc = 1 - (np.diff(s, prepend=0) * b).sum(axis=1)
        self.roc = np.interp(EFFICIENCIES, s[0], b[0])
        places = {percent: (s < percent / 100).sum(axis=1) for percent in (50, 80)}
        self.left = {percent: b[np.arange(len(b)), at] for percent, at in places.items()}
        self.survivors = {percent: int((background.score >= cuts[at[0]]).sum()) for percent, at in places.items()}
        self.effective = effective(background.weights[0].astype(float))

    def numbers(self, reference: "Separation") -> dict[str, Any]:
        """Values with their errors, and paired comparisons. With few survivors, Poisson bounds at 95%."""
        found = {"auc": with_error(self.auc), "auc_gain": with_error(self.auc - reference.auc)}
        for percent, left in self.left.items():
            point: dict[str, Any] = {"survivors": self.survivors[percent]}
            if self.survivors[percent] >= FEWEST_SURVIVORS:
                inverse = left / np.maximum(reference.left[percent], 1e-9)
                point["rejection"] = [1 / left[0], left[1:].std() / left[0] ** 2]
                point["ratio"] = [1 / inverse[0], inverse[1:].std() / inverse[0] ** 2]
            else:
                point["rejection_above"] = 2 * self.effective / chi2.ppf(0.95, 2 * (left[0] * self.effective + 1))
                point["ratio_above"] = point["rejection_above"] * np.quantile(reference.left[percent][1:], 0.16)
            found[f"at_{percent}"] = point
        return found | {"roc": self.roc.tolist()}
