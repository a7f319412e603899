"""A counting limit: a cut on the score that leaves a fixed background, where the simulation supports it."""

from collections.abc import Callable

import numpy as np

from briki.analysis.results import Counting
from briki.analysis.scored import Background, Channel, Samples, require_supported, summed
from briki.analysis.significance import (
    Z_DISCOVERY,
    Z_EXCLUSION,
    discovery_significance,
    exclusion_significance,
    required_signal,
)


def choose_cut(validation: Samples, test: Samples, target: float) -> tuple[float, list[str]]:
    """The tightest cut that leaves `target` background on validation events, and notes on how it was set.

    It is loosened until the error on B is under 32% in both splits. No signal event has a say in it.
    """
    require_supported(test)
    cuts = np.unique(np.concatenate([[0, np.inf], *(sample.score for sample in validation.values())]))[::-1]
    tuned, tested, every = Background(validation, cuts), Background(test, cuts), np.arange(len(cuts))
    enough = tuned.between(0, every)[0] >= target
    usable = enough & tuned.supported(0, every) & tested.supported(0, every)
    chosen = int(usable.argmax()) if usable.any() else len(cuts) - 1
    notes = []
    if not enough.any():
        notes.append(
            f"The selection leaves under the {target:g} background events asked for, so the score is not cut on."
        )
    elif chosen != enough.argmax():
        used = "the tightest cut that it supports" if cuts[chosen] else "no cut on the score"
        notes.append(
            f"The simulation is too thin for a cut that leaves {target:g} background events. This limit uses {used}, "
            f"which leaves {tested.between(0, chosen)[0][0]:.3g}. Simulate more background to tighten it."
        )
    return float(cuts[chosen]), notes


def count(channel: Channel, target: float | None) -> Counting:
    """Eqs. 7 and 8 of arXiv:2304.09195 on test events, after a cut that should leave `target` background, if any."""
    require_supported(channel.background)
    cut, notes = (0.0, []) if target is None else choose_cut(channel.validation, channel.background, target)
    cuts = np.array([np.inf, cut, 0])
    (b, b_before), variances = Background(channel.background, cuts).between(0, np.array([1, 2]))
    b_error = float(np.sqrt(variances[:, 0].sum()))
    _, (_, s, s_before), (_, s_variance, _) = summed(channel.signal, cuts)
    empty = [name for name, sample in channel.background.items() if not (sample.score >= cut).any()]

    def reach(significance: Callable[[float, float], float], z: float) -> tuple[float | None, float | None]:
        if s <= 0:
            return None, None
        low, needed, high = (required_signal(significance, z, b + shift) for shift in (-b_error, 0, b_error))
        limit = channel.cross_section_fb * needed / s
        return float(limit), float(limit * np.hypot((high - low) / 2 / needed, s_variance**0.5 / s))

    if empty:
        notes.append(
            f"No test event of {', '.join(empty)} survives. Each adds one event's mean weight to the error on B."
        )
    if s <= 0:
        notes.append(
            f"No signal yield of {', '.join(channel.signal)} survives, so it has no limit. Simulate more of it."
        )
    yields = float(s_before), float(b_before), float(s), float(s_variance**0.5), float(b), b_error
    exclusion, discovery = reach(exclusion_significance, Z_EXCLUSION), reach(discovery_significance, Z_DISCOVERY)
    return Counting(cut, target, *yields, *exclusion, *discovery, empty, notes)
