"""Choosing, ordering and relating objects. Results stay lazy: only the fields that are used get read."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import awkward as ak
import numpy as np
import vector
from numba import njit

from briki.processors import lazy
from briki.processors.definitions import Acceptance
from briki.processors.lazy import Field, Flat
from briki.processors.reader.rows import take_lists
from briki.processors.vectors import POLAR

_FARTHEST_MOVE = 64
_CARTESIAN = ("x", "y", "z", "t", "px", "py", "pz", "E")


class BadEventError(ValueError):
    """The event at the position `row` cannot be used, for the reason `cause`."""

    def __init__(self, row: int, cause: str) -> None:
        super().__init__(cause)
        self.row = row


def row_of(offsets: np.ndarray, place: Any) -> int:
    """The event that holds the object at `place`."""
    return int(np.searchsorted(offsets, place, "right")) - 1


def wrap(phi: Any) -> Any:
    """An angle, brought into [−π, π).

    >>> round(wrap(3.0 - -3.0), 4)
    -0.2832
    """
    return (phi + math.pi) % (2 * math.pi) - math.pi


@njit(cache=True)
def _kept(offsets: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    index = np.empty(len(mask) + 1, np.int64)
    before = np.empty(len(mask) + 1, np.int64)
    before[0] = count = 0
    for i in range(len(mask)):
        index[count] = i
        count += mask[i]
        before[i + 1] = count
    return before[offsets], index[:count]


def pick(objects: ak.Array, mask: ak.Array) -> ak.Array:
    """`objects[mask]`, but quicker."""
    flat, flags = Flat.of(objects), Flat.of(mask)
    if flags.offsets is not flat.offsets and not np.array_equal(flags.offsets, flat.offsets):
        raise ValueError("the mask does not have one value for each object")
    offsets, index = _kept(flat.offsets, flags.values().astype(bool, casting="equiv", copy=False))
    return lazy.lists(offsets, flat.fields(index), flat.name)


def _inside(pt: np.ndarray, eta: np.ndarray, least_pt: float, most_eta: float) -> np.ndarray:
    return (pt > least_pt) & (np.abs(eta) < most_eta)


def within(objects: ak.Array, pt: float, eta: float) -> ak.Array:
    """The objects with more than `pt` GeV and less than `eta` in |η|."""
    flat = Flat.of(objects)
    offsets, index = _kept(flat.offsets, _inside(flat.values("pt"), flat.values("eta"), pt, eta))
    return lazy.lists(offsets, flat.fields(index), flat.name)


def of_events(values: ak.Array, index: np.ndarray) -> ak.Array:
    """`values[index]`. Dear fields stay unmade."""
    if not (isinstance(values, ak.Array) and lazy.has_dear_fields(values)):
        return values[index]
    flat = Flat.of(values)
    offsets, items = take_lists(flat.offsets, index)
    return lazy.lists(offsets, flat.fields(items), flat.name)


def scaled(objects: ak.Array, factor: float) -> ak.Array:
    """`objects` with their four-momenta multiplied by `factor`."""
    if factor == 1:
        return objects
    flat = Flat.of(objects)

    def times(name: str) -> Field:
        return Field(lambda: factor * flat.values(name).astype(float), float)

    return lazy.lists(flat.offsets, flat.fields() | {"pt": times("pt"), "mass": times("mass")}, flat.name)


@njit(cache=True)
def _merged(offsets: np.ndarray, pt: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray, bool]:
    """Where each event starts, the places of its `kept` objects from every row of `offsets`, and if they are sorted.

    They are sorted by insertion, which suits the usual few objects, until one has to move far.
    """
    starts, order = np.zeros(offsets.shape[1], np.int64), np.empty(len(pt) + 1, np.int64)
    filled, is_sorted = 0, True
    for event in range(len(starts) - 1):
        first = filled
        for source in range(len(offsets)):
            for item in range(offsets[source, event], offsets[source, event + 1]):
                order[filled] = item
                filled += kept[item]
        starts[event + 1] = filled
        for i in range(first + 1, filled if is_sorted else 0):
            at = i
            while at > first and pt[order[at]] > pt[order[at - 1]]:
                order[at], order[at - 1] = order[at - 1], order[at]
                at -= 1
            if i - at > _FARTHEST_MOVE:
                is_sorted = False
                break
    return starts, order[:filled], is_sorted


def _falling(offsets: np.ndarray, pt: np.ndarray, kept: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`_merged`, by falling pT. NumPy sorts long lists, since numba's sort takes five seconds to compile."""
    starts, order, is_sorted = _merged(offsets, pt, kept)
    if not is_sorted:
        for start, stop in pairwise(starts.tolist()):
            order[start:stop] = order[start:stop][np.argsort(-pt[order[start:stop]], kind="stable")]
    return starts, order


def accepted(collections: Sequence[ak.Array], acceptance: Acceptance | None, **more: Field) -> ak.Array:
    """`by_falling_pt` of the objects `within` an acceptance, with `more` fields. One array is cheaper than three."""
    parts = [Flat.gathered(objects) for objects in collections]

    def joined(name: str) -> np.ndarray:
        return np.concatenate([part.values(name) for part in parts]) if parts[1:] else parts[0].values(name)

    pt = joined("pt")
    kept = _inside(pt, joined("eta"), acceptance.pt, acceptance.eta) if acceptance else np.ones(len(pt), bool)
    offsets, order = _falling(Flat.stacked_offsets(parts), pt, kept)

    def ordered(name: str, dtype: Any, shape: tuple[int, ...] = ()) -> Field:
        return Field(lambda: joined(name).take(order, axis=0).astype(dtype, copy=False), dtype, shape)

    shared = set.intersection(*(set(objects.fields) for objects in collections))
    if parts[1:]:
        fields = {name: ordered(name, f.dtype, f.shape) for name, f in parts[0].fields().items() if name in shared}
    else:
        fields = parts[0].fields(order)
    if not set(POLAR) <= shared:
        fields = {name: field for name, field in fields.items() if name not in _CARTESIAN}
        fields |= {name: ordered(name, float) for name in POLAR}
    fields |= more
    return lazy.lists(offsets, fields, "PtEtaPhiMCandidate" if "charge" in fields else "PtEtaPhiMLorentzVector")


def by_falling_pt(*collections: ak.Array) -> ak.Array:
    """The objects of all `collections` together, hardest first, with the fields that they share."""
    return accepted(collections, None)


def _leading(objects: ak.Array, count: int) -> tuple[Flat, np.ndarray]:
    flat = Flat.of(objects)
    if (flat.offsets[1:] - flat.offsets[:-1] < count).any():
        raise ValueError(f"an event has fewer than {count} of these objects, so cut on their number first")
    return flat, flat.offsets[:-1, None] + np.arange(count)


def leading(objects: ak.Array, count: int, field: str) -> np.ndarray:
    """One field of the first `count` objects, as events × `count`. Every event must have that many."""
    flat, places = _leading(objects, count)
    return flat.values(field)[places]


def leading_momenta(objects: ak.Array, count: int) -> Any:
    """The four-momenta of the first `count` objects: a double-precision `vector` array of events × `count`."""
    flat, places = _leading(objects, count)
    return vector.array({name: flat.values(name)[places].astype(float) for name in POLAR})


@njit(cache=True)
def _cone_sums(
    centres: tuple[np.ndarray, ...],
    particles: tuple[np.ndarray, ...],
    pt: np.ndarray,
    radius: float,
    min_pt: float,
) -> np.ndarray:
    centre_offsets, centre_eta, centre_phi = centres
    offsets, eta, phi = particles
    sums = np.zeros(len(centre_eta))
    for event in range(len(offsets) - 1):
        for centre in range(centre_offsets[event], centre_offsets[event + 1]):
            for i in range(offsets[event], offsets[event + 1]):
                d_eta = np.float64(eta[i]) - centre_eta[centre]
                d_phi = abs(np.float64(phi[i]) - centre_phi[centre])
                if d_eta**2 + min(d_phi, 2 * math.pi - d_phi) ** 2 < radius**2 and pt[i] > min_pt:
                    sums[centre] += pt[i]
    return sums


def cone_sums(centres: ak.Array, particles: ak.Array, radius: float, min_pt: float = 0) -> ak.Array:
    """For each centre, the summed pT of its event's `particles` above `min_pt` GeV within ΔR < `radius`."""
    around, sources = Flat.of(centres), Flat.gathered(particles)
    if len(around.offsets) != len(sources.offsets):
        raise ValueError("the centres and the particles are not of the same events")
    one, other = ((flat.offsets, flat.values("eta"), flat.values("phi")) for flat in (around, sources))
    return around.unflatten(_cone_sums(one, other, sources.values("pt"), float(radius), float(min_pt)))


def away_from(objects: ak.Array, others: ak.Array, radius: float) -> ak.Array:
    """The `objects` that have none of `others` within ΔR < `radius`."""
    return pick(objects, cone_sums(objects, others, radius) == 0)


def near(objects: ak.Array, others: ak.Array, radius: float) -> ak.Array:
    """The `objects` that have one of `others` within ΔR < `radius`."""
    return pick(objects, cone_sums(objects, others, radius) > 0)
