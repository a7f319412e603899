"""A counting limit: a cut on the score that leaves a fixed background, where the simulation supports it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from briki.analysis.significance import (
    Z_DISCOVERY,
    Z_EXCLUSION,
    discovery_significance,
    exclusion_significance,
    required_signal,
)
from briki.errors import BrikiError

MAX_RELATIVE_ERROR = 0.32  # ten effective events


class Scored(NamedTuple):
    """One split of one sample: scores, weights that estimate the whole sample's yield, and a typical weight."""

    score: np.ndarray
    weight: np.ndarray
    mean_weight: float

    def above(self, cuts: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The number of events, Σw and Σw² with a score of at least each cut."""
        order = np.argsort(-self.score, kind="stable")
        events = np.searchsorted(-self.score[order], -cuts, "right")
        total, squares = (np.concatenate([[0], np.cumsum(w[order])]) for w in (self.weight, self.weight**2))
        return events, total[events], squares[events]


Samples = Mapping[str, Scored]


@dataclass(frozen=True)
class Counting:
    """Yields from test events with the simulation's statistical errors, and the cross sections they reach."""

    score_cut: float
    background_target: float
    signal_before_cut: float
    background_before_cut: float
    signal_yield: float
    signal_error: float
    background_yield: float
    background_error: float
    exclusion_fb: float | None
    exclusion_error_fb: float | None
    discovery_fb: float | None
    discovery_error_fb: float | None
    backgrounds_without_survivors: list[str]
    notes: list[str]


def _background(samples: Samples, cuts: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """B after each cut, and each sample's variance. One with no survivor has that of one typical event."""
    total, variances = np.zeros(len(cuts)), {}
    for name, sample in samples.items():
        events, yields, squares = sample.above(cuts)
        total += yields
        variances[name] = np.where(events > 0, squares, sample.mean_weight**2)
    return total, variances


def _supported(total: np.ndarray, variances: dict[str, np.ndarray]) -> np.ndarray:
    return np.sqrt(sum(variances.values())) < MAX_RELATIVE_ERROR * total


def choose_cut(validation: Samples, test: Samples, target: float) -> tuple[float, list[str]]:
    """The tightest cut that leaves `target` background on validation events, and notes on how it was set.

    It is loosened until the error on B is under 32% in both splits. No signal event has a say in it.
    """
    cuts = np.unique(np.concatenate([[0], *(sample.score for sample in validation.values())]))[::-1]
    tuned, tested = _background(validation, cuts), _background(test, cuts)
    enough, supported = tuned[0] >= target, _supported(*tuned) & _supported(*tested)
    if (enough & supported).any():
        chosen = int((enough & supported).argmax())
    elif _supported(*tested)[-1]:
        chosen = len(cuts) - 1
    else:
        total, variances = tested[0][-1], {name: variance[-1] for name, variance in tested[1].items()}
        worst = max(variances, key=lambda name: variances[name])
        raise BrikiError(
            f"samples.{worst}: needs more simulated events; {len(test[worst].score)} of its test events pass the "
            f"selection. Even with no cut on the score, B = {total:.3g} ± {sum(variances.values()) ** 0.5:.3g}, "
            f"and a limit needs an error under {MAX_RELATIVE_ERROR:.0%}."
        )
    notes = []
    if not enough.any():
        notes.append(
            f"The selection leaves less than the {target:g} background events asked for, so the score is not cut on."
        )
    elif chosen != enough.argmax():
        used = "the tightest cut that it supports" if cuts[chosen] else "no cut on the score"
        notes.append(
            f"The simulation is too thin for a cut that leaves {target:g} background events. This limit uses {used}, "
            f"which leaves {tested[0][chosen]:.3g}. Simulate more background to tighten it."
        )
    return float(cuts[chosen]), notes


def count(
    signal: Samples, background: Samples, cross_section_fb: float, cut: float, target: float, notes: list[str]
) -> Counting:
    """Eqs. 7 and 8 of arXiv:2304.09195 on test events, for a signal whose yields stand for `cross_section_fb`."""
    cuts = np.array([0, cut])
    (b_before, b), variances = _background(background, cuts)
    b_error = float(np.sqrt(sum(variance[1] for variance in variances.values())))
    _, (s_before, s), (_, s_variance) = np.sum([sample.above(cuts) for sample in signal.values()], axis=0)
    empty = [name for name, sample in background.items() if not (sample.score >= cut).any()]

    def reach(significance: Callable[[float, float], float], z: float) -> tuple[float | None, float | None]:
        if s <= 0:
            return None, None
        low, needed, high = (required_signal(significance, z, b + shift) for shift in (-b_error, 0, b_error))
        limit = cross_section_fb * needed / s
        return float(limit), float(limit * np.hypot((high - low) / 2 / needed, s_variance**0.5 / s))

    notes = list(notes)
    if empty:
        notes.append(
            f"No test event of {', '.join(empty)} survives. Each adds one event's mean weight to the error on B."
        )
    if s <= 0:
        notes.append(f"No signal yield of {', '.join(signal)} survives, so it has no limit. Simulate more of it.")
    yields = float(s_before), float(b_before), float(s), float(s_variance**0.5), float(b), b_error
    exclusion, discovery = reach(exclusion_significance, Z_EXCLUSION), reach(discovery_significance, Z_DISCOVERY)
    return Counting(cut, target, *yields, *exclusion, *discovery, empty, notes)


def roc_curve(signal: Samples, background: Samples) -> tuple[np.ndarray, np.ndarray] | None:
    """The signal and background efficiency of ever looser cuts, if both have a yield."""
    scores = [sample.score for samples in (signal, background) for sample in samples.values()]
    cuts = np.unique(np.concatenate([[np.inf], *scores]))[::-1]
    s, b = (np.sum([sample.above(cuts)[1] for sample in samples.values()], axis=0) for samples in (signal, background))
    return (s / s[-1], b / b[-1]) if s[-1] > 0 and b[-1] > 0 else None
