"""A search's own histograms: any binning, of a quantity of events or of objects, at any point in the cuts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral
from typing import Any

import awkward as ak
import numpy as np

from briki.errors import BrikiError, nearest
from briki.processors.user_code import defined_by

MAX_BINS = 10_000


@dataclass(frozen=True)
class Histogram:
    """The distribution of `values`, a function of the search that gives a number or a list of them for each event.

    `bins` is a number of equal bins over `range`, or their edges. Each number fills once, with its event's weight,
    and a missing one is skipped. It is filled after the last cut, or `after` a named one or "all events".

    Naming a cut, or several, as `without` makes it an N−1 distribution: it is filled after all the other cuts, in a
    second pass that runs on request. `marks` are thresholds to draw, as numbers or as keys of the card's `cuts`.
    """

    values: Callable[[Any], Any]
    bins: int | Sequence[float] | np.ndarray
    range: tuple[float, float] | None = None
    unit: str = ""
    after: str | None = None
    without: str | Sequence[str] = ()
    marks: float | str | Sequence[float | str] = ()

    def __post_init__(self) -> None:
        if not callable(self.values):
            raise TypeError("a histogram's values must be a function of the search, as in lambda s: s.jets.pt")
        if isinstance(self.bins, Integral) != (self.range is not None):
            raise ValueError("give a histogram either a number of bins and a range, or only the bins' edges")
        if not 0 < self.size <= MAX_BINS:
            raise ValueError(f"a histogram may have from 1 to {MAX_BINS:,} bins, not {self.size:,}")
        if not (np.isfinite(self.edges).all() and (np.diff(self.edges) > 0).all()):
            raise ValueError("a histogram's edges must be finite and rising. Values past them go to its flow bins")
        if self.after is not None and self.dropped:
            raise ValueError("a histogram `without` a cut is filled after all the others, so leave out `after`")

    @property
    def size(self) -> int:
        """The number of bins, without underflow and overflow."""
        return int(self.bins) if isinstance(self.bins, int | np.integer) else len(self.bins) - 1

    @cached_property
    def edges(self) -> np.ndarray:
        """The edges of the bins. A bin holds its lower edge and not its upper one."""
        return np.array(self.bins, float) if self.range is None else np.linspace(*self.range, self.size + 1)

    @property
    def dropped(self) -> tuple[str, ...]:
        """The cuts that are not applied."""
        return (self.without,) if isinstance(self.without, str) else tuple(self.without)

    def record(self, cuts: Any) -> dict[str, Any]:
        """What a store records of this histogram, given the card's `cuts`."""
        settings, marks = dict(cuts), []
        with defined_by(self.values):
            for mark in [self.marks] if isinstance(self.marks, str | int | float) else self.marks:
                if isinstance(mark, str) and mark not in settings:
                    raise ValueError(f"the mark {mark!r} is not a key of Cuts. {nearest(mark, settings)}")
                marks += np.array(settings[mark] if isinstance(mark, str) else mark, float).ravel().tolist()
        axis = {"edges": self.edges.tolist()} if self.range is None else {"range": list(map(float, self.range))}
        return axis | {
            "bins": self.size,
            "unit": self.unit,
            "after": self.after,
            "without": list(self.dropped),
            "marks": marks,
        }

    def fill(self, name: str, search: Any, weights: np.ndarray) -> np.ndarray:
        """Σw and Σw² of the search's events, in an underflow bin, each bin and an overflow bin."""
        with defined_by(self.values):
            given = ak.from_regular(ak.Array(self.values(search)), axis=None)
            if len(given) != len(search) or given.fields:
                raise ValueError(f"the histogram {name!r} must give a number, or a list of numbers, for each event")
            values, events = (
                ak.to_numpy(ak.flatten(part, axis=None)) for part in ak.broadcast_arrays(given, np.arange(len(search)))
            )
            values, events = values.astype(float), events.astype(int)
        if (undefined := np.isnan(values)).any():
            raise BrikiError(
                f"{search.rows.locate(int(events[undefined.argmax()]))}: the histogram {name!r} is given a NaN. "
                "Mend what computes it, or skip such values with ak.nan_to_none."
            )
        places, weights = np.searchsorted(self.edges, values, "right"), weights[events]
        return np.stack([np.bincount(places, part, self.size + 2) for part in (weights, weights**2)], 1, dtype=float)
