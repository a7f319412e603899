"""Large-radius jets: reclustered from particle flow with FastJet and trimmed, or as the file stores them.

Either way a jet has the fields `pt`, `eta`, `phi`, `mass`, `tau21`, `tau32`, `home` and `slot`. As in Delphes,
the momentum is that after trimming, and N-subjettiness is that of the whole jet (one-pass kT axes, β = 1).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
import vector
from numba import njit

from briki.processors import lazy
from briki.processors.definitions import FatJets
from briki.processors.lazy import Field, Flat
from briki.processors.objects import BadEventError, row_of
from briki.processors.reader.rows import take_lists
from briki.processors.reader.schema import RECLUSTERED

_SECTORS = 64
_PARTICLES_AT_ONCE = 50_000  # FastJet keeps some hundred bytes for each


@njit(cache=True)
def _sector_sums(offsets: np.ndarray, pt: np.ndarray, phi: np.ndarray, sums: np.ndarray) -> None:
    for event in range(len(sums)):
        for i in range(offsets[event], offsets[event + 1]):
            sums[event, int((phi[i] + math.pi) * (_SECTORS / (2 * math.pi))) % _SECTORS] += pt[i]


def hardest_possible(flow: Sequence[Flat]) -> np.ndarray:
    """For each event, a pT in GeV that no jet can exceed, whatever the algorithm.

    A jet's pT is the sum of its particles' pT along its axis, so at most the sum of all positive projections
    on that axis. Each angle between two sectors is taken at its smallest.
    """
    sums = np.zeros((len(flow[0].offsets) - 1, _SECTORS))
    for part in flow:
        _sector_sums(part.offsets, part.values("pt"), part.values("phi"), sums)
    apart = np.abs(np.subtract.outer(np.arange(_SECTORS), np.arange(_SECTORS)))
    angle = np.maximum(np.minimum(apart, _SECTORS - apart) - 1, 0) * (2 * math.pi / _SECTORS)
    return np.einsum("es,sa->ea", sums, np.maximum(np.cos(angle), 0)).max(axis=1)


@njit(cache=True)
def _cartesian(offsets: np.ndarray, polar: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and (px, py, pz, E, place in `polar`) of the particles of `events`, from every row of `offsets`."""
    joined = np.zeros(len(events) + 1, np.int64)
    momenta = np.empty((5, (offsets[:, events + 1] - offsets[:, events]).sum()))
    filled = 0
    for place, event in enumerate(events):
        for source in range(len(offsets)):
            for i in range(offsets[source, event], offsets[source, event + 1]):
                pt, phi, mass = np.float64(polar[0, i]), np.float64(polar[2, i]), np.float64(polar[3, i])
                growth = math.exp(np.float64(polar[1, i]))
                pz = pt * (growth - 1 / growth) / 2
                momenta[0, filled], momenta[1, filled] = pt * math.cos(phi), pt * math.sin(phi)
                momenta[2, filled], momenta[3, filled] = pz, math.sqrt(pt**2 + pz**2 + mass**2)
                momenta[4, filled] = i
                filled += 1
        joined[place + 1] = filled
    return joined, momenta


def _clustered(offsets: np.ndarray, momenta: np.ndarray, algorithm: str, radius: float) -> Any:
    import fastjet

    fields = [ak.contents.NumpyArray(np.ascontiguousarray(row)) for row in momenta[:4]]
    particles = ak.contents.RecordArray(fields, ["px", "py", "pz", "E"])
    lists = ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(offsets), particles))
    return fastjet.ClusterSequence(lists, fastjet.JetDefinition(getattr(fastjet, f"{algorithm}_algorithm"), radius))


def _jets(
    offsets: np.ndarray, momenta: np.ndarray, homes: np.ndarray, slots: np.ndarray, taus: Callable[[], np.ndarray]
) -> ak.Array:
    """Jets from their (px, py, pz, E), and a function that gives their τ1, τ2 and τ3."""
    p4: Any = vector.array(dict(zip(("px", "py", "pz", "E"), momenta, strict=True)))
    taus = cache(taus)

    def ratio(n: int) -> np.ndarray:
        above, below = taus()[:, n - 1], taus()[:, n - 2]
        return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)

    def coordinate(name: str) -> Field:
        return Field(lambda: np.asarray(getattr(p4, name)), float)

    fields = {name: coordinate(name) for name in ("pt", "eta", "phi", "mass")}
    fields |= {"tau21": Field(lambda: ratio(2), float), "tau32": Field(lambda: ratio(3), float)}
    fields |= {"home": Field(lambda: homes, homes.dtype), "slot": Field(lambda: slots, np.int64)}
    return lazy.lists(offsets, fields, "PtEtaPhiMLorentzVector")


def _constituents(flow: list[Flat], events: np.ndarray, settings: FatJets) -> Iterator[tuple[np.ndarray, ...]]:
    """For a few events at a time: the jets in each, the particles in each jet, and their `_cartesian` rows."""
    yield np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((5, 0))
    polar = np.stack([np.concatenate([p.values(name) for p in flow]) for name in ("pt", "eta", "phi", "mass")])
    sources = Flat.stacked_offsets(flow)
    step = 1 + _PARTICLES_AT_ONCE * sources.shape[1] // (1 + polar.shape[1])
    for start in range(0, len(events), step):
        offsets, momenta = _cartesian(sources, polar, events[start : start + step])
        if not np.isfinite(momenta).all():
            row = events[start + row_of(offsets, np.isfinite(momenta).all(axis=0).argmin())]
            raise BadEventError(row, "a particle-flow momentum is not finite")
        members = _clustered(offsets, momenta, "antikt", settings.radius).constituent_index(settings.pt)
        counts, by_jet = ak.to_numpy(ak.num(members)), Flat.of(ak.flatten(members))
        sizes = np.diff(by_jet.offsets)
        yield counts, sizes, momenta[:, by_jet.values() + np.repeat(np.repeat(offsets[:-1], counts), sizes)]


class Clusters(NamedTuple):
    """Anti-kT jets before trimming: where each event's start, their (px, py, pz, E), and their ranks in pT.

    `particles` has the `_cartesian` rows of their members, and those of each jet begin at `starts`.
    """

    offsets: np.ndarray
    momenta: np.ndarray
    slots: np.ndarray
    starts: np.ndarray
    particles: np.ndarray

    @classmethod
    def of(cls, collections: Sequence[ak.Array], settings: FatJets) -> "Clusters":
        """The jets of some particles that are above `settings.pt`, in no set order."""
        flow = [Flat.of(particles) for particles in collections]
        counts = np.zeros(len(collections[0]), np.int64)
        events = np.flatnonzero(~(hardest_possible(flow) < settings.pt))
        parts = zip(*_constituents(flow, events, settings), strict=True)
        counts[events], sizes, particles = (np.concatenate(part, axis=-1) for part in parts)
        offsets, starts = (np.concatenate([[0], np.cumsum(part)]) for part in (counts, sizes))
        momenta = np.add.reduceat(particles[:4], starts[:-1], axis=1)
        event = np.repeat(np.arange(len(counts)), counts)
        slots = np.argsort(np.lexsort((-np.hypot(momenta[0], momenta[1]), event))) - offsets[event]
        return cls(offsets, momenta, slots, starts, particles)

    def members(self, events: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the members of some jets start, and the place of each among all the collections end to end."""
        by_rank = np.argsort(np.repeat(self.offsets[:-1], np.diff(self.offsets)) + self.slots)
        starts, items = take_lists(self.starts, by_rank[self.offsets[events] + slots])
        return starts, self.particles[4, items].astype(np.int64)


def trimmed(clusters: Clusters, settings: FatJets) -> ak.Array:
    """The jets of `clusters`, trimmed if the settings say so."""
    jet_offsets, jets, slots, offsets, momenta = clusters
    pt, homes = np.hypot(jets[0], jets[1]), np.full(len(slots), RECLUSTERED, np.int32)
    if not len(slots):
        return _jets(jet_offsets, jets, homes, slots, lambda: np.zeros((0, 3)))

    subjets = _clustered(offsets, momenta, "kt", settings.trim_radius)
    if settings.trimmed:
        found = Flat.of(subjets.inclusive_jets(settings.trim_fraction * settings.pt))
        owner = np.repeat(np.arange(len(pt)), np.diff(found.offsets))
        xyzt = [found.values(name) for name in ("px", "py", "pz", "E")]
        kept = np.hypot(xyzt[0], xyzt[1]) >= settings.trim_fraction * pt[owner]
        jets = np.array([np.bincount(owner, part * kept, len(pt)) for part in xyzt], float)
    return _jets(
        jet_offsets, jets, homes, slots, lambda: ak.to_numpy(subjets.njettiness(njets=[1, 2, 3], R0=settings.radius))
    )


def from_stored(jets: ak.Array, settings: FatJets, leaf: Callable[[str, str], np.ndarray]) -> ak.Array:
    """A file's own jets. `leaf` gives a leaf of theirs that the named Delphes setting must have filled."""
    flat = Flat.of(jets)
    if settings.trimmed:
        momenta = leaf("TrimmedP4", "ComputeTrimming")[:, 0].T
    else:
        p4: Any = vector.array({name: flat.values(name).astype(float) for name in ("pt", "eta", "phi", "mass")})
        momenta = np.array([p4.px, p4.py, p4.pz, p4.E])
    return _jets(
        flat.offsets,
        momenta,
        flat.values("home"),
        flat.values("slot"),
        lambda: leaf("Tau", "ComputeNsubjettiness").astype(float),
    )
