"""What the processors return: sums and tables that add up over chunks."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from coffea.processor import accumulate


def weight_sums(weights: np.ndarray) -> np.ndarray:
    """The number of events, Σw and Σw²."""
    return np.array([len(weights), weights.sum(), np.square(weights).sum()])


@dataclass(frozen=True)
class Output:
    """The events of one region or one network. `columns` describes the tables, and is the same in every chunk.

    `cutflow` holds `weight_sums` after each cut, and `histograms` the result of `features.histogram`.
    """

    columns: dict[str, Any]
    tables: list[pa.Table]
    cutflow: dict[str, np.ndarray] = field(default_factory=dict)
    histograms: dict[str, np.ndarray] = field(default_factory=dict)

    def __add__(self, other: Output) -> Output:
        return replace(
            self,
            tables=self.tables + other.tables,
            cutflow={name: sums + other.cutflow[name] for name, sums in self.cutflow.items()},
            histograms={name: sums + other.histograms[name] for name, sums in self.histograms.items()},
        )


@dataclass(frozen=True)
class Tally:
    """One sample's result, in unscaled weights.

    `total` is the `weight_sums` of all events read, and `files` gives each path's UUID and entries. `jets` counts
    the jets examined for a tag bit or flavour, and those that had one. `varied_totals` has Σw under
    each stored variation of the weights.
    """

    total: np.ndarray
    files: dict[str, tuple[str, int]]
    jets: np.ndarray
    outputs: dict[str, Output]
    varied_totals: dict[str, float]

    def __add__(self, other: Tally) -> Tally:
        outputs, totals = (
            accumulate([self.outputs, other.outputs]),
            accumulate([self.varied_totals, other.varied_totals]),
        )
        return Tally(self.total + other.total, self.files | other.files, self.jets + other.jets, outputs, totals)
