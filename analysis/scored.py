"""Scored events as the statistics see them, and whether the simulation supports a background estimate."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from briki.errors import BrikiError

MAX_RELATIVE_ERROR = 0.32  # ten effective events


class Scored(NamedTuple):
    """One split of one sample: scores, weights that estimate the whole sample's yield, and a typical weight."""

    score: np.ndarray
    weight: np.ndarray
    mean_weight: float

    def above(self, cuts: np.ndarray) -> np.ndarray:
        """The number of events, Σw and Σw² with a score of at least each cut, as 3 × cuts."""
        order = np.argsort(-self.score, kind="stable")
        events = np.searchsorted(-self.score[order], -cuts, "right")
        total, squares = (np.concatenate([[0], np.cumsum(w[order])]) for w in (self.weight, self.weight**2))
        return np.array([events, total[events], squares[events]])


Samples = Mapping[str, Scored]


class Channel(NamedTuple):
    """One score in one region: the background's validation and test events, and the signal's test events.

    The signal's weights stand for `cross_section_fb`. For each systematic, `normalisations` has the relative error
    of each sample that it scales, or `shapes` has their test events when it moves up and down. The score is
    `ranked` if higher means more like signal, as a network's does and a feature need not.
    """

    validation: Samples
    background: Samples
    signal: Samples
    cross_section_fb: float
    normalisations: Mapping[str, Mapping[str, float]] = {}
    shapes: Mapping[str, tuple[Samples, Samples]] = {}
    ranked: bool = True


def summed(samples: Samples, cuts: np.ndarray) -> np.ndarray:
    """`Scored.above`, added over samples."""
    return np.sum([sample.above(cuts) for sample in samples.values()], axis=0)


class Background:
    """A background's yield between any two of some falling `cuts`. The first cut should let nothing pass."""

    def __init__(self, samples: Samples, cuts: np.ndarray) -> None:
        self._sums = np.array([sample.above(cuts) for sample in samples.values()])
        self._typical = np.array([[sample.mean_weight] for sample in samples.values()])

    def between(self, upper: np.ndarray | int, lower: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
        """B from `cuts[lower]` up to `cuts[upper]`, and each sample's variance there.

        A sample with no event there is not zero: it has the variance of one typical event.
        """
        sums = self._sums[:, :, np.atleast_1d(lower)] - self._sums[:, :, np.atleast_1d(upper)]
        return sums[:, 1].sum(axis=0), np.where(sums[:, 0] > 0, sums[:, 2], self._typical**2)

    def supported(self, upper: np.ndarray | int, lower: np.ndarray | int) -> np.ndarray:
        """Whether the error on B there is under 32%."""
        total, variances = self.between(upper, lower)
        return np.sqrt(variances.sum(axis=0)) < MAX_RELATIVE_ERROR * total


def require_supported(test: Samples) -> None:
    """Stop if even the whole background is too thin for a limit, and name the sample that is most to blame."""
    whole = Background(test, np.array([np.inf, -np.inf]))
    if not whole.supported(0, 1)[0]:
        (total,), variances = whole.between(0, 1)
        worst = list(test)[int(variances.argmax())]
        raise BrikiError(
            f"samples.{worst}: needs more simulated events; {len(test[worst].score)} pass the selection and are "
            f"counted. The whole background is B = {total:.3g} ± {variances.sum() ** 0.5:.3g}, and a limit needs an "
            f"error under {MAX_RELATIVE_ERROR:.0%}. Simulate more, or loosen the cuts."
        )


def quantiles(samples: Samples, shares: np.ndarray) -> np.ndarray:
    """The scores above which these shares of the yield lie."""
    scores = np.unique(np.concatenate([[0], *(sample.score for sample in samples.values())]))[::-1]
    above = np.maximum.accumulate(summed(samples, scores)[1])
    return scores[np.minimum(np.searchsorted(above, shares * above[-1]), len(scores) - 1)]


def open_ended(inner: np.ndarray) -> np.ndarray:
    """Falling cuts whose outer bins reach to infinity."""
    return np.concatenate([[np.inf], np.unique(inner)[::-1], [-np.inf]])


def merged(channel: Channel, cuts: np.ndarray) -> np.ndarray:
    """`open_ended` cuts, thinned from the top until each bin has ten effective background events in both splits."""
    require_supported(channel.background)
    splits, last = [Background(samples, cuts) for samples in (channel.validation, channel.background)], len(cuts) - 1
    kept = [0]
    for lower in range(1, last):
        if all(split.supported(np.array([kept[-1], lower]), np.array([lower, last])).all() for split in splits):
            kept.append(lower)
    return cuts[[*kept, last]]


def roc_curve(signal: Samples, background: Samples) -> tuple[np.ndarray, np.ndarray] | None:
    """The signal and background efficiency of ever looser cuts, if both have a yield."""
    scores = [sample.score for samples in (signal, background) for sample in samples.values()]
    cuts = np.unique(np.concatenate([[np.inf], *scores]))[::-1]
    s, b = summed(signal, cuts)[1], summed(background, cuts)[1]
    return (s / s[-1], b / b[-1]) if s[-1] > 0 and b[-1] > 0 else None
