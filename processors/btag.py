"""b-tagging: a stored bit, one draw per jet at its flavour's rate, or weighted (truth) tagging."""

from typing import NamedTuple

import numpy as np
from numba import njit

from briki.processors.definitions import BTag

ALL_JETS = 2**31


class Requirement(NamedTuple):
    """At least `tagged` tagged and `untagged` untagged jets among an event's first `among` jets."""

    tagged: int
    untagged: int
    among: int


def stored_tags(mask: np.ndarray, bit: int) -> np.ndarray:
    """One bit of `Jet.BTag`."""
    return (mask >> bit) & 1 == 1


def tag_rates(flavour: np.ndarray, settings: BTag) -> np.ndarray:
    """The probability that each jet is tagged, from `Jet.Flavor`."""
    flavour = np.abs(flavour.astype(np.int64))
    return np.where(flavour == 5, settings.b, np.where(flavour == 4, settings.c, settings.other))


@njit(cache=True)
def meets(offsets: np.ndarray, tags: np.ndarray, requirement: Requirement) -> np.ndarray:
    """Whether each event's tags meet the requirement."""
    passes = np.empty(len(offsets) - 1, np.bool_)
    for event in range(len(passes)):
        jets = min(offsets[event + 1] - offsets[event], requirement.among)
        tagged = 0
        for jet in range(offsets[event], offsets[event] + jets):
            tagged += tags[jet]
        passes[event] = (tagged >= requirement.tagged) & (jets - tagged >= requirement.untagged)
    return passes


@njit(cache=True)
def weighted_tags(
    offsets: np.ndarray, rates: np.ndarray, draws: np.ndarray, requirement: Requirement
) -> tuple[np.ndarray, np.ndarray]:
    """Each event's probability of meeting the requirement, and one assignment of tags given that it does.

    `chance[i, k]` is the probability of meeting it when `k` of the first `i` jets are tagged. Jet `i` is then
    tagged with probability `rate × chance[i + 1, k + 1] / chance[i, k]`.
    """
    tags = draws < rates
    probabilities = np.zeros(len(offsets) - 1)
    most = min(np.diff(offsets).max(), requirement.among) if len(probabilities) else 0
    chance = np.empty((most + 1, most + 1))
    for event in range(len(probabilities)):
        first = offsets[event]
        jets = min(offsets[event + 1] - first, requirement.among)
        for k in range(jets + 1):
            chance[jets, k] = k >= requirement.tagged and jets - k >= requirement.untagged
        for i in range(jets - 1, -1, -1):
            for k in range(i + 1):
                chance[i, k] = rates[first + i] * chance[i + 1, k + 1] + (1 - rates[first + i]) * chance[i + 1, k]
        probabilities[event] = min(chance[0, 0], 1.0)
        k = 0
        for i in range(jets if chance[0, 0] > 0 else 0):
            tags[first + i] = draws[first + i] < rates[first + i] * chance[i + 1, k + 1] / chance[i, k]
            k += tags[first + i]
    return probabilities, tags
