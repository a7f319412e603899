"""Cards that run, but may not mean what their author thinks."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from briki.analysis.card import Card
from briki.analysis.survey import Surveyed
from briki.analysis.tables import describe

_SIMILAR = 0.03


def some_names(names: Sequence[str]) -> str:
    """The first few of some names."""
    return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)


def _looser_than_stored(card: Card, sample: Surveyed) -> Iterator[tuple[str, float, str]]:
    """Each threshold of the card that the detector card has already passed: words before and after the stored one."""
    objects = card.setup.objects
    for key, stocks in {"leptons": ("Electron", "Muon"), "jets": ("Jet",), "photons": ("Photon",)}.items():
        for name in (objects.collections.get(stock, stock) for stock in stocks):  # type: ignore[call-overload]
            if name not in sample.trial.used or name not in sample.contents or not hasattr(objects, key):
                continue
            held, wanted = sample.contents[name], getattr(objects, key)
            if name == "Photon" and "EFlowPhoton" in sample.trial.used:
                continue  # they may serve only to be taken out of the particle flow
            if stored := held.stops_short_of("pt", -1, wanted.pt):
                yield f"{name} starts at pT", stored, f"GeV, but objects.{key}.pt is {wanted.pt:g}"
            if stored := held.stops_short_of("eta", 1, wanted.eta):
                yield f"{name} ends at |η|", stored, f"but objects.{key}.eta is {wanted.eta:g}"
            if key == "leptons" and objects.isolation.method == "recomputed" and objects.isolation.threshold:
                loosest = 1 / objects.isolation.threshold - 1
                if stored := held.stops_short_of("isolation", 1, loosest):
                    yield f"{name} is isolated to ΣpT/pT <", stored, f"but objects.isolation allows {loosest:.2g}"


def threshold_warnings(card: Card, samples: Sequence[Surveyed]) -> Iterator[str]:
    """Cuts of the card that are looser than what the files kept."""
    found: dict[tuple[str, str], dict[str, float]] = {}
    for sample in samples:
        for before, stored, after in _looser_than_stored(card, sample):
            found.setdefault((before, after), {})[sample.name] = stored
    for (before, after), ends in found.items():
        value = f"{np.median(list(ends.values())):.2g}" + "," * after.startswith("but")
        yield (
            f"In {some_names(list(ends))}, {before} {value} {after}. "
            "What the detector card or a filter dropped is gone, so the tighter cut is the one in effect."
        )


def shared_cross_sections(card: Card) -> Iterator[str]:
    """Decay channels of one signal that each carry all its cross section."""
    for region in card.regions:
        for signal, names in card.hypotheses(region):
            forced = {name: s for name in names if (s := card.samples[name]).branching_fraction < 1}
            for (first, one), (second, other) in combinations(forced.items(), 2):
                if abs(one.cross_section / other.cross_section - 1) < _SIMILAR:
                    yield (
                        f"Samples {first} and {second} add up to the signal {describe(signal)}, and have about the "
                        "same cross section. If they are decay channels of one process, its yield is right, but limits "
                        "are quoted on the sum of their cross sections, which counts it more than once. Give each a "
                        "share of the cross section, and divide its branching_fraction by that share."
                    )
                    break
