"""All of an event's objects as one list, for networks that take a set."""

from collections.abc import Sequence
from dataclasses import dataclass

import awkward as ak
import numpy as np
from numba import njit

from briki.processors.lazy import Flat

COMPONENTS = ("kind", "pt", "eta", "phi", "mass")
CONSTITUENTS = ("charged particle", "neutral particle")
MOST_OF_A_KIND = 32


@njit(cache=True)
def _interleaved(sources: np.ndarray, values: np.ndarray, most: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    offsets = np.zeros(sources.shape[1], np.int64)
    objects = np.empty((values.shape[1], len(COMPONENTS)), np.float32)
    filled = 0
    for event in range(len(offsets) - 1):
        for kind in range(len(sources)):
            for i in range(sources[kind, event], min(sources[kind, event + 1], sources[kind, event] + most[kind])):
                objects[filled, 0] = kind + 1
                for component in range(4):
                    objects[filled, component + 1] = values[component, i]
                filled += 1
        offsets[event + 1] = filled
    return offsets, objects[:filled].copy()


@dataclass(frozen=True)
class ObjectLists:
    """Each event's objects, as rows of `COMPONENTS`. Kinds count from 1, so that 0 can pad.

    Called with some events, it makes their batch.
    """

    offsets: np.ndarray
    values: np.ndarray

    @classmethod
    def of(cls, kinds: Sequence[Flat | None], most: Sequence[int]) -> "ObjectLists":
        """The first `most` objects of each kind. A transverse vector, such as missing pT, has no η or mass."""
        offsets = next(objects.offsets for objects in kinds if objects is not None)
        nothing = Flat(np.zeros_like(offsets), ak.contents.RecordArray([], [], 0))
        parts = [nothing if objects is None else objects for objects in kinds]

        def component(part: Flat, name: str) -> np.ndarray:
            return part.values(name) if part.has(name) else np.zeros(part.offsets[-1], np.float32)

        values = np.array(
            [np.concatenate([component(p, name) for p in parts], dtype=np.float32) for name in COMPONENTS[1:]]
        )
        return cls(*_interleaved(Flat.stacked_offsets(parts), values, np.array(most)))

    @classmethod
    def join(cls, parts: Sequence["ObjectLists"]) -> "ObjectLists":
        """The events of all parts, one after another."""
        offsets = np.cumsum(np.concatenate([[0], *(np.diff(part.offsets) for part in parts)]))
        return cls(offsets, np.concatenate([np.empty((0, len(COMPONENTS)), np.float32), *(p.values for p in parts)]))

    def only(self, kinds: Sequence[int]) -> "ObjectLists":
        """The objects of some kinds."""
        kept = np.isin(self.values[:, 0], kinds)
        return ObjectLists(np.concatenate([[0], np.cumsum(kept)])[self.offsets], self.values[kept])

    def __call__(self, events: np.ndarray) -> np.ndarray:
        """The chosen events as events × objects × `COMPONENTS`, with zeros after each event's last object."""
        starts, counts = self.offsets[events], self.offsets[events + 1] - self.offsets[events]
        real = np.arange(max(2, counts.max(initial=0))) < counts[:, None]
        padded = np.zeros((*real.shape, len(COMPONENTS)), np.float32)
        padded[real] = self.values[(starts[:, None] + np.arange(real.shape[1]))[real]]
        return padded
