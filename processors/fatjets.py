"""Large-radius jets: reclustered from particle flow with FastJet and trimmed, or as the file stores them.

Either way a jet has the fields `pt`, `eta`, `phi`, `mass`, `tau21`, `tau32`, `home` and `slot`. As in Delphes,
the momentum is that after trimming, and N-subjettiness is that of the whole jet (one-pass kT axes, β = 1).
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
import vector
from numba import njit

from briki.processors import lazy
from briki.processors.definitions import FatJets, TopTag
from briki.processors.lazy import Field, Flat
from briki.processors.objects import BadEventError, row_of
from briki.processors.reader.rows import take_lists
from briki.processors.reader.schema import RECLUSTERED
from briki.processors.vectors import POLAR, four_momenta

_SECTORS = 64
_PARTICLES_AT_ONCE = 50_000  # FastJet keeps some hundred bytes for each
_SMALL_RADIUS, _FEW_PARTICLES = 0.3, 100  # below both, laying out tiles costs FastJet more than they save

Taus = Callable[[np.ndarray, list[int]], np.ndarray]  # for some jets, τN for some N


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
def _gathered(sources: np.ndarray, events: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where each of `events` starts, and the places of their particles from every row of offsets in `sources`."""
    offsets = np.zeros(len(events) + 1, np.int64)
    places, filled = np.empty((sources[:, events + 1] - sources[:, events]).sum(), np.int64), 0
    for number, event in enumerate(events):
        for source in sources:
            for place in range(source[event], source[event + 1]):
                places[filled] = place
                filled += 1
        offsets[number + 1] = filled
    return offsets, places


def _clustered(offsets: np.ndarray, momenta: np.ndarray, algorithm: str, radius: float) -> Any:
    import fastjet

    fields = [ak.contents.NumpyArray(np.ascontiguousarray(row)) for row in momenta.T]
    particles = ak.contents.RecordArray(fields, ["px", "py", "pz", "E"])
    lists = ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(offsets), particles))
    few = radius < _SMALL_RADIUS and np.square(np.diff(offsets)).mean() < _FEW_PARTICLES**2
    strategy = fastjet.N2Plain if few else fastjet.Best
    # Without the last argument, the number of parameters, the bindings take the scheme for a second one.
    definition = fastjet.JetDefinition(
        getattr(fastjet, f"{algorithm}_algorithm"), radius, fastjet.E_scheme, strategy, 1
    )
    return fastjet.ClusterSequence(lists, definition)


def _jets(offsets: np.ndarray, momenta: np.ndarray, homes: np.ndarray, slots: np.ndarray, taus: Taus) -> ak.Array:
    """Jets from rows of their (px, py, pz, E)."""
    p4: Any = vector.array(dict(zip(("px", "py", "pz", "E"), momenta.T, strict=True)))

    def ratio(n: int, jets: np.ndarray) -> np.ndarray:
        below, above = taus(jets, [n - 1, n]).T
        return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)

    def coordinate(name: str) -> Field:
        return Field(lambda: np.asarray(getattr(p4, name)), float)

    fields = {name: coordinate(name) for name in ("pt", "eta", "phi", "mass")}
    fields |= {f"tau{n}{n - 1}": Field.dear(partial(ratio, n), len(slots), float) for n in (2, 3)}
    fields |= {"home": Field(lambda: homes, homes.dtype), "slot": Field(lambda: slots, np.int64)}
    return lazy.lists(offsets, fields, "PtEtaPhiMLorentzVector")


def _constituents(flow: list[Flat], events: np.ndarray, settings: FatJets) -> Iterator[tuple[np.ndarray, ...]]:
    """For a few events at a time: the jets in each, the particles in each jet, and their places and momenta."""
    yield np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros((0, 4))
    polar = [np.concatenate([part.values(name) for part in flow]) for name in POLAR]
    sources = Flat.stacked_offsets(flow)
    step = 1 + _PARTICLES_AT_ONCE * sources.shape[1] // (1 + len(polar[0]))
    for start in range(0, len(events), step):
        offsets, places = _gathered(sources, events[start : start + step])
        momenta = four_momenta(*(values[places] for values in polar))
        if not np.isfinite(momenta).all():
            row = events[start + row_of(offsets, np.isfinite(momenta).all(axis=1).argmin())]
            raise BadEventError(row, "a particle-flow momentum is not finite")
        found = _clustered(offsets, momenta, "antikt", settings.radius).constituent_index(settings.pt)
        counts, by_jet = ak.to_numpy(ak.num(found)), Flat.of(ak.flatten(found))
        sizes = np.diff(by_jet.offsets)
        members = by_jet.values() + np.repeat(np.repeat(offsets[:-1], counts), sizes)
        yield counts, sizes, places[members], momenta.take(members, axis=0)


class Clusters(NamedTuple):
    """Anti-kT jets before trimming: where each event's start, their (px, py, pz, E), and their ranks in pT.

    Their members have `places` among all the collections end to end, and the momenta `particles`. Those of each jet
    begin at `starts`.
    """

    offsets: np.ndarray
    momenta: np.ndarray
    slots: np.ndarray
    starts: np.ndarray
    places: np.ndarray
    particles: np.ndarray

    @classmethod
    def of(cls, collections: Sequence[ak.Array], settings: FatJets) -> "Clusters":
        """The jets of some particles that are above `settings.pt`, in no set order."""
        flow = [Flat.of(particles) for particles in collections]
        counts = np.zeros(len(collections[0]), np.int64)
        events = np.flatnonzero(~(hardest_possible(flow) < settings.pt))
        parts = zip(*_constituents(flow, events, settings), strict=True)
        counts[events], sizes, places, particles = map(np.concatenate, parts)
        offsets, starts = (np.concatenate([[0], np.cumsum(part)]) for part in (counts, sizes))
        momenta = np.add.reduceat(particles, starts[:-1])
        event = np.repeat(np.arange(len(counts)), counts)
        slots = np.argsort(np.lexsort((-np.hypot(momenta[:, 0], momenta[:, 1]), event))) - offsets[event]
        return cls(offsets, momenta, slots, starts, places, particles)

    def members(self, events: np.ndarray, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Where the members of some jets start, and their `places`."""
        by_rank = np.argsort(np.repeat(self.offsets[:-1], np.diff(self.offsets)) + self.slots)
        starts, items = take_lists(self.starts, by_rank[self.offsets[events] + slots])
        return starts, self.places[items]


def _subjettiness(clusters: Clusters, settings: FatJets) -> Taus:
    """Each τN of a jet takes twice as long as trimming it, so it is computed once, and only if it is asked for."""
    known = np.full((len(clusters.slots), 4), np.nan)

    def taus(jets: np.ndarray, numbers: list[int]) -> np.ndarray:
        unknown = np.isnan(known[jets][:, numbers])
        if unknown.any():
            new, wanted = jets[unknown.any(axis=1)], np.compress(unknown.any(axis=0), numbers).tolist()
            offsets, items = take_lists(clusters.starts, new)
            # FastJet's Python interface measures only what it has clustered, and this merges nothing.
            unmerged = _clustered(offsets, clusters.particles.take(items, axis=0), "cambridge", 1e-6)
            known[np.ix_(new, wanted)] = ak.to_numpy(unmerged.njettiness(njets=wanted, R0=settings.radius))
        return known[jets][:, numbers]

    return taus


def trimmed(clusters: Clusters, settings: FatJets) -> ak.Array:
    """The jets of `clusters`, trimmed if the settings say so."""
    momenta, homes = clusters.momenta, np.full(len(clusters.slots), RECLUSTERED, np.int32)
    if settings.trimmed and len(momenta):
        subjets = _clustered(clusters.starts, clusters.particles, "kt", settings.trim_radius)
        found = Flat.of(subjets.inclusive_jets(settings.trim_fraction * settings.pt))
        owner = np.repeat(np.arange(len(momenta)), np.diff(found.offsets))
        xyzt = [found.values(name) for name in ("px", "py", "pz", "E")]
        kept = np.hypot(xyzt[0], xyzt[1]) >= settings.trim_fraction * np.hypot(momenta[:, 0], momenta[:, 1])[owner]
        momenta = np.stack([np.bincount(owner, part * kept, len(momenta)) for part in xyzt], axis=1, dtype=float)
    return _jets(clusters.offsets, momenta, homes, clusters.slots, _subjettiness(clusters, settings))


def from_stored(jets: ak.Array, settings: FatJets, leaf: Callable[[str, str], np.ndarray]) -> ak.Array:
    """A file's own jets. `leaf` gives a leaf of theirs that the named Delphes setting must have filled."""
    flat = Flat.of(jets)
    momenta = leaf("TrimmedP4", "ComputeTrimming")[:, 0] if settings.trimmed else four_momenta(*map(flat.values, POLAR))

    def taus(jets: np.ndarray, numbers: list[int]) -> np.ndarray:
        return leaf("Tau", "ComputeNsubjettiness")[jets][:, np.subtract(numbers, 1)].astype(float)

    return _jets(flat.offsets, momenta, flat.values("home"), flat.values("slot"), taus)


def substructure_tags(jets: Flat, settings: TopTag) -> Field:
    """Whether each jet is heavy and has three prongs."""

    def tagged(places: np.ndarray) -> np.ndarray:
        tags = jets.values("mass")[places] > settings.mass
        tags[tags] = jets.fields(places[tags])["tau32"].make() < settings.tau32
        return tags

    return Field.dear(tagged, int(jets.offsets[-1]), bool)
