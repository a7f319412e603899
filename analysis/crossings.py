"""Hypotheses along a parameter such as the mass, and where a limit crosses the card's cross sections."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from briki.analysis.results import Hypothesis

if TYPE_CHECKING:
    from briki.analysis.results import Limit

# Each kind of limit: the method that gives it, and its name there.
QUANTITIES = {
    "CLs": ("cls", "limit"),
    "exclusion": ("counting", "exclusion"),
    "discovery": ("counting", "discovery"),
    "binned": ("binned", "limit"),
    "unbinned": ("unbinned", "limit"),
}


def values_of(limits: Sequence[Limit], quantity: str, part: str = "") -> np.ndarray:
    """A quantity in fb, or its "_error" or "_spread", for each limit. What is missing is NaN."""
    method, name = QUANTITIES[quantity]
    return np.array([getattr(getattr(limit, method), f"{name}{part}_fb", None) for limit in limits], float)


@dataclass(frozen=True)
class Axis:
    """Hypotheses along an axis: by the value of `parameter`, or else one after another."""

    signals: list[Hypothesis]
    parameter: str | None = None

    def place(self, signal: Hypothesis) -> float | None:
        """Where a hypothesis lies, if it belongs here."""
        if self.parameter is None:
            return self.signals.index(signal) if signal in self.signals else None
        value = signal.get(self.parameter)
        return value if isinstance(value, int | float) and signal == self.signals[0] | {self.parameter: value} else None

    @property
    def fixed(self) -> Hypothesis:
        """What its hypotheses share."""
        return {k: v for k, v in self.signals[0].items() if k != self.parameter} if self.parameter else {}

    def along(self, limits: Sequence[Limit]) -> tuple[np.ndarray, list[Limit]]:
        """The limits that belong here in order, and their places."""
        own = sorted(((x, i) for i, limit in enumerate(limits) if (x := self.place(limit.signal)) is not None))
        return np.array([x for x, _ in own], float), [limits[i] for _, i in own]


def axes_for(hypotheses: Sequence[Hypothesis]) -> list[Axis]:
    """An axis in the last numeric parameter that varies, for each value of the others."""
    signals = list({frozenset(signal.items()): signal for signal in hypotheses}.values())
    numeric = [key for key in signals[0] if all(isinstance(signal.get(key), int | float) for signal in signals)]
    varying = [key for key in numeric if len({signal[key] for signal in signals}) > 1]
    if not varying:
        return [Axis(signals)]
    axes: list[Axis] = []
    for signal in signals:
        if own := next((axis for axis in axes if axis.place(signal) is not None), None):
            own.signals.append(signal)
        else:
            axes.append(Axis([signal], varying[-1]))
    return axes


def reached(x: np.ndarray, limit: np.ndarray, theory: np.ndarray) -> list[tuple[float, float]]:
    """The ranges of `x` in which the limit is below theory. Their ratio is taken as exponential between points.

    >>> reached(np.array([300, 400, 500]), np.array([1, 1, 1]), np.array([8, 2, 0.5]))
    [(300.0, 450.0)]
    """
    known = limit > 0
    x, gap = x[known], np.log(limit[known] / theory[known])
    changes = np.flatnonzero(np.diff(gap < 0))
    ends = x[changes] + np.diff(x)[changes] * gap[changes] / (gap[changes] - gap[changes + 1])
    ends = np.concatenate([x[:1][gap[:1] < 0], ends, x[-1:][gap[-1:] < 0]])
    return [(float(low), float(high)) for low, high in ends.reshape(-1, 2)]


@dataclass(frozen=True)
class Reach:
    """The `ranges` of a parameter, within those `scanned`, in which a kind of limit is below the card's cross section.

    `band` has the highest value reached with the limit moved up and down by its spread over trainings.
    """

    scenario: str | None
    network: str
    region: str
    quantity: str
    parameter: str
    fixed: Hypothesis
    scanned: tuple[float, float]
    ranges: list[tuple[float, float]]
    band: list[float | None] | None


def crossings(limits: Sequence[Limit]) -> Iterator[Reach]:
    """The reach of each kind of limit, for each score that has limits at several values of a parameter."""
    for key in dict.fromkeys((limit.scenario, limit.network, limit.region) for limit in limits):
        own = [limit for limit in limits if (limit.scenario, limit.network, limit.region) == key]
        for axis in axes_for([limit.signal for limit in own]):
            x, points = axis.along(own)
            theory = np.array([limit.cross_section_fb for limit in points])
            for quantity in QUANTITIES:
                value, spread = (values_of(points, quantity, part) for part in ("", "_spread"))
                if axis.parameter and np.isfinite(value).sum() > 1:
                    moved = [reached(x, value * np.exp(sign * spread / value), theory) for sign in (1, -1)]
                    band = (
                        [ranges[-1][1] if ranges else None for ranges in moved] if np.isfinite(spread).any() else None
                    )
                    scanned = float(x[np.isfinite(value)][0]), float(x[np.isfinite(value)][-1])
                    yield Reach(*key, quantity, axis.parameter, axis.fixed, scanned, reached(x, value, theory), band)
