"""Features: one number for each event, with the range of its histogram."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

BINS = 50
ETA = (-2.5, 2.5)
PHI = (-math.pi, math.pi)


class Feature(NamedTuple):
    """A named variable. Within a region, one name stands for one variable, whichever sets it is in."""

    name: str
    values: Any
    range: tuple[float, float]
    unit: str = ""


def momentum_features(name: str, momenta: Any, components: str, scale: float) -> list[Feature]:
    """Features such as `l1_pt` from some of "E px py pz pt eta phi mass". Ranges reach to `scale` GeV in pT."""
    ranges = {
        "E": (0, 2 * scale),
        "px": (-scale, scale),
        "py": (-scale, scale),
        "pz": (-2 * scale, 2 * scale),
        "pt": (0, scale),
        "mass": (0, scale),
    }
    angles = {"eta": ETA, "phi": PHI}
    return [
        Feature(f"{name}_{part}", getattr(momenta, part), (ranges | angles)[part], "GeV" * (part in ranges))
        for part in components.split()
    ]


@njit(cache=True)
def histogram(values: np.ndarray, weights: np.ndarray, low: float, high: float) -> np.ndarray:
    """Σw and Σw² in an underflow bin, `BINS` equal bins and an overflow bin. The values must be finite."""
    sums = np.zeros((BINS + 2, 2))
    for i in range(len(values)):
        place = int(min(max((values[i] - low) / (high - low) * BINS + 1, 0), BINS + 1))
        sums[place, 0] += weights[i]
        sums[place, 1] += weights[i] ** 2
    return sums
