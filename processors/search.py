"""The interface that every search is written against, the built-in ones included."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import awkward as ak
import numpy as np

from briki.errors import BrikiError, nearest
from briki.processors import btag, definitions, fatjets, hashing, lazy, relations, tops
from briki.processors.features import Feature
from briki.processors.histograms import Histogram
from briki.processors.images import Image
from briki.processors.lazy import Field, Flat
from briki.processors.objects import BadEventError, accepted, away_from, cone_sums, of_events, pick, scaled
from briki.processors.particles import CONSTITUENTS
from briki.processors.reader import schema
from briki.processors.reader.rows import Rows
from briki.settings import Settings

if TYPE_CHECKING:
    from briki.processors.loading import Setup

ALL_EVENTS = "all events"
_PARTICLE_FLOW = ("EFlowTrack", "EFlowPhoton", "EFlowNeutralHadron")
USUAL_OBJECTS: dict[str, Callable[[Any], ak.Array]] = {
    "lepton": lambda s: s.leptons,
    "b jet": lambda s: pick(s.jets, s.jets.btag),
    "jet": lambda s: pick(s.jets, ~s.jets.btag),
    "missing pT": lambda s: s.met,
}


@dataclass(frozen=True)
class Region:
    """Named cuts in the order they apply, named sets of features, named histograms, and an optional image.

    Each is a function of the search. A cut gives, for each event that passed the cuts before it, whether it passes
    or the probability that it does. Put cuts that need particle flow last: it is then read only where an event
    survives. `objects` gives each kind of object that a network over sets sees, hardest first. If the card runs a
    region named in `yields_to`, an event that passes both goes there. `shown` names the features that the report draws.
    """

    cuts: Mapping[str, Callable[[Any], Any]]
    features: Mapping[str, Callable[[Any], Sequence[Feature]]] = field(default_factory=dict)
    image: Image | None = None
    objects: Mapping[str, Callable[[Any], ak.Array]] = field(default_factory=dict)
    yields_to: Sequence[str] = ()
    shown: Sequence[str] = ()
    histograms: Mapping[str, Histogram] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for part in ("cuts", "features", "objects", "histograms"):
            if not isinstance(named := getattr(self, part), Mapping) or not all(isinstance(k, str) for k in named):
                raise TypeError(f"a region's {part} must be a dictionary with a name for each")
            for name, value in named.items():
                if not (isinstance(value, Histogram) if part == "histograms" else callable(value)):
                    kind = "Histogram" if part == "histograms" else "function of the search, as in lambda s: ..."
                    raise TypeError(f"{name!r} in a region's {part} must be a {kind}")
        if ALL_EVENTS in self.cuts:
            raise ValueError(f"the cutflow starts with {ALL_EVENTS!r}, so give that cut another name")
        for name, histogram in self.histograms.items():
            for cut in histogram.dropped if histogram.after in (None, ALL_EVENTS) else [str(histogram.after)]:
                if cut not in self.cuts:
                    raise ValueError(f"the histogram {name!r} names no cut in {cut!r}. {nearest(cut, self.cuts)}")

    @property
    def kinds(self) -> list[str]:
        """The kinds of object in each event's list, if there is one."""
        return [*self.objects, *CONSTITUENTS] if self.objects else []


@dataclass
class Tagging:
    """What a region's cuts have asked of b-tagging so far."""

    used: bool = False
    requirement: btag.Requirement | None = None


def _places_among(some: Flat, objects: Flat) -> np.ndarray:
    """Where each of `some` is among the `objects` that they were taken from."""
    wanted, held = (
        np.repeat(np.arange(len(flat.offsets) - 1) << 32, np.diff(flat.offsets)) + flat.values("slot")
        for flat in (some, objects)
    )
    order = np.argsort(held, kind="stable")
    return order[np.searchsorted(held[order], wanted)]


class kept_property(cached_property[ak.Array]):
    """A `cached_property` that is worth keeping: after a cut it is sliced, and not computed again."""


class Search:
    """A search, looking at some events. After each cut a new instance looks at the survivors.

    Subclasses set `regions`, may subclass `Objects` and `Cuts` to declare the card's keys and their defaults,
    and define objects as `functools.cached_property`. `networks` holds settings that a card can ask
    for by name, of which the first is its default. `limits` holds the defaults of that block.
    """

    regions: ClassVar[Mapping[str, Region]]
    Objects: ClassVar[type[definitions.Objects]] = definitions.Objects
    Cuts: ClassVar[type[Settings]] = Settings
    networks: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    limits: ClassVar[Mapping[str, Any]] = {}

    def __init__(self, rows: Rows, setup: Setup, tagging: Tagging | None = None) -> None:
        self.rows = rows
        self.setup = setup
        self.tagging = tagging or Tagging()
        self.objects: Any = setup.objects
        self.cuts: Any = setup.cuts

    def __len__(self) -> int:
        return len(self.rows)

    def narrowed(self, index: np.ndarray) -> Self:
        """This search, looking at the events at the increasing positions `index`."""
        search = type(self)(self.rows.take(index), self.setup, self.tagging)
        for name, value in vars(self).items():
            if isinstance(getattr(type(self), name, None), kept_property):
                vars(search)[name] = of_events(value, index)
        return search

    def has(self, name: str, leaf: str | None = None) -> bool:
        """Whether the files hold a collection, or that leaf of it."""
        stored = self.rows.layout.get(self.objects.collections.get(name, name))
        return stored is not None and (leaf is None or leaf in stored.leaves)

    def require(self, name: str, leaf: str | None = None, remedy: str = "") -> str:
        """The files' name for a collection. If they lack it, or its `leaf`, stop and offer the `remedy`."""
        stored = self.objects.collections.get(name, name)
        if not self.has(name):
            rename = f"If it has another name, set 'objects: {{collections: {{{name}: NAME}}}}'."
            held = nearest(stored, self.rows.layout) if stored != name else f"It has {', '.join(self.rows.layout)}."
            raise schema.missing_branch(self.rows, stored, f"{remedy} {rename} {held}".strip())
        if not self.has(name, leaf):
            raise schema.missing_branch(self.rows, f"{stored}.{leaf}", remedy)
        return stored

    def collection(self, name: str, remedy: str = "") -> ak.Array:
        """Any Delphes collection of these events, by its stock name or its name in the files."""
        return schema.collection(self.rows, self.require(name, remedy=remedy))

    @contextmanager
    def locating_bad_events(self, remedy: str) -> Iterator[None]:
        """Name the file and entry of a `BadEventError`."""
        try:
            yield
        except BadEventError as error:
            raise BrikiError(f"{self.rows.locate(error.row)}: {error}. {remedy}") from None

    @cached_property
    def met(self) -> ak.Array:
        """Missing transverse momentum. It recoils against any change of the jet energy scale."""
        met = self.collection("MissingET")
        if self.setup.jet_scale == 1:
            return met
        jets = self.collection("Jet")
        x, y = (getattr(met, c) - (self.setup.jet_scale - 1) * ak.sum(getattr(jets, c), axis=1) for c in ("px", "py"))
        return ak.zip(
            {"pt": np.hypot(x, y), "phi": np.arctan2(y, x)}, with_name="PolarTwoVector", behavior=met.behavior
        )

    @cached_property
    def keys(self) -> np.ndarray:
        """The 64 bits by which each event is known."""
        if not self.has("MissingET"):
            return hashing.event_keys(self.rows, np.zeros(len(self)), np.zeros(len(self)))
        met = self.collection("MissingET")
        return hashing.event_keys(self.rows, ak.to_numpy(met.pt), ak.to_numpy(met.phi))

    def draws(self, objects: ak.Array, purpose: str) -> ak.Array:
        """A uniform random number for each object. It depends only on the event, object, purpose and seed."""
        flat = Flat.of(objects)
        keys = np.repeat(self.keys, np.diff(flat.offsets))
        index = flat.values("slot")
        if flat.has("pid"):  # an electron and a muon may have the same slot
            index = index + (np.abs(flat.values("pid").astype(np.int64)) << 32)
        return flat.unflatten(hashing.uniform(keys, self.setup.seed, purpose, index))

    @cached_property
    def lepton_candidates(self) -> ak.Array:
        """Electrons and muons in the card's acceptance, before any isolation is recomputed."""
        return accepted([self.collection("Electron"), self.collection("Muon")], self.objects.leptons)

    @cached_property
    def leptons(self) -> ak.Array:
        """Isolated electrons and muons."""
        candidates, isolation = self.lepton_candidates, self.objects.isolation
        if isolation.method == "stored":
            return candidates
        if not self.setup.isolation_chosen and any(c.stored_class == "Rho" for c in self.rows.layout.values()):
            raise BrikiError(
                f"{self.rows.first_file}: has pile-up (a Rho branch), which recomputed isolation does not "
                "subtract. Set 'objects: {isolation: stored}', or give a cone and threshold to recompute anyway."
            )
        return pick(candidates, self._isolated)

    @kept_property
    def _isolated(self) -> ak.Array:
        pt = self.lepton_candidates.pt
        return pt / (pt + self.isolation_sums(self.lepton_candidates)) > self.objects.isolation.threshold

    @cached_property
    def photons(self) -> ak.Array:
        """Photons in the card's acceptance, isolated as stored."""
        return accepted([self.collection("Photon")], self.objects.photons)

    @cached_property
    def taus(self) -> ak.Array:
        """Tau-tagged jets in the card's acceptance, with their `charge`. They are among `jets` too."""
        self.require("Jet", "TauTag", "Simulate with a Delphes card that runs TauTagging.")
        jets, settings = scaled(self.collection("Jet"), self.setup.jet_scale), self.objects.taus
        tagged = pick(jets, btag.stored_tags(jets.TauTag, settings.bit))
        taus = accepted([tagged], settings, charge=Field(lambda: Flat.of(taus).values("Charge"), np.int32))
        return taus

    def isolation_sums(self, centres: ak.Array) -> ak.Array:
        """The pT in GeV of the particle flow around each centre, without electrons and muons."""
        for name in _PARTICLE_FLOW:
            self.require(name, remedy="Isolation needs no particle flow with 'objects: {isolation: stored}'.")
        flow = (self.charged_hadrons, self.collection("EFlowPhoton"), self.collection("EFlowNeutralHadron"))
        isolation = self.objects.isolation
        return sum(cone_sums(centres, particles, isolation.cone, isolation.min_pt) for particles in flow)

    @cached_property
    def charged_hadrons(self) -> ak.Array:
        """Particle-flow tracks that are not electrons or muons."""
        tracks = self.collection("EFlowTrack", "Simulate with a Delphes card that writes particle flow.")
        kind = abs(tracks.pid)
        return pick(tracks, (kind != 11) & (kind != 13))

    @cached_property
    def neutral_particles(self) -> list[ak.Array]:
        """Particle-flow neutral hadrons, and the photons that are not isolated."""
        photons = away_from(self.collection("EFlowPhoton"), self.collection("Photon"), 0.001)
        return [self.collection("EFlowNeutralHadron"), photons]

    @cached_property
    def jets(self) -> ak.Array:
        """Jets in the card's acceptance. Their field `btag` says which are b-tagged."""
        stored = scaled(self.collection("Jet"), self.setup.jet_scale)
        jets = accepted([stored], self.objects.jets, btag=Field(lambda: self._tags(Flat.of(jets)), bool))
        return jets

    def b_tags(self, tagged: int, untagged: int = 0, among_leading: int = btag.ALL_JETS) -> np.ndarray:
        """The cut for at least `tagged` b jets and `untagged` other jets, among all jets or the leading few.

        With weighted tagging it gives the probability of passing, and from then on `jets.btag` is drawn
        given that the event passes. It must then be the region's first use of b-tags.
        """
        requirement, jets = btag.Requirement(tagged, untagged, among_leading), Flat.of(self.jets)
        if self.objects.b_tag.method != "weighted":
            return btag.meets(jets.offsets, jets.values("btag"), requirement)
        if self.tagging.used:
            raise BrikiError(
                "objects.b_tag: weighted tagging needs the search's one b_tags cut to come before any other use "
                "of b-tags. Move that cut up, or set 'b_tag: rates'."
            )
        self.tagging.used, self.tagging.requirement = True, requirement
        return btag.weighted_tags(jets.offsets, *self._rates_and_draws(jets), requirement)[0]

    def _tags(self, jets: Flat) -> np.ndarray:
        self.tagging.used = True
        if self.objects.b_tag.method == "stored":
            self.require("Jet", "BTag", "Set 'objects: {b_tag: rates}' to tag by flavour.")
            return btag.stored_tags(jets.values("BTag"), self.objects.b_tag.bit)
        rates, draws = self._rates_and_draws(jets)
        if self.tagging.requirement is None:
            return draws < rates
        tags, counted = draws < rates, Flat.of(self.jets)  # a subclass may have taken some away
        places = _places_among(counted, jets)
        tags[places] = btag.weighted_tags(counted.offsets, rates[places], draws[places], self.tagging.requirement)[1]
        return tags

    def _rates_and_draws(self, jets: Flat) -> tuple[np.ndarray, np.ndarray]:
        self.require("Jet", "Flavor", "Set 'objects: {b_tag: stored}' to use the file's own tags.")
        draws = self.draws(jets.unflatten(jets.content), "b-tag")
        return btag.tag_rates(jets.values("Flavor"), self.objects.b_tag), Flat.of(draws).values()

    @kept_property
    def fat_jets(self) -> ak.Array:
        """Large-radius jets in the card's acceptance, with `tau21`, `tau32`, and `toptag` for the top-tagged."""
        settings = self.objects.fat_jets
        if settings.method == "stored":
            stored = self.collection("FatJet", "Particle flow serves as well, with 'objects: {fat_jets: reclustered}'.")
            found = fatjets.from_stored(stored, settings, self._fat_jet_leaf)
        else:
            found = fatjets.trimmed(self._clusters, self._unscaled_fat_jets)
        jets = accepted([scaled(found, self.setup.jet_scale)], settings)
        flat = Flat.of(jets)
        if self.objects.top_tag.method == "substructure":
            tags = fatjets.substructure_tags(flat, self.objects.top_tag)
        else:
            tags = Field(lambda: Flat.of(self._drawn_top_tags(jets)).values(), bool)
        return lazy.lists(flat.offsets, flat.fields() | {"toptag": tags}, flat.name)

    @property
    def _unscaled_fat_jets(self) -> definitions.FatJets:
        return self.objects.fat_jets.model_copy(update={"pt": self.objects.fat_jets.pt / self.setup.jet_scale})

    @cached_property
    def _clusters(self) -> fatjets.Clusters:
        remedy = "Use the file's own with 'objects: {fat_jets: stored}', or regions without fat jets."
        with self.locating_bad_events("Simulate the file again, or take it off the card."):
            flow = [self.collection(name, remedy) for name in _PARTICLE_FLOW]
            return fatjets.Clusters.of(flow, self._unscaled_fat_jets)

    def _fat_jet_leaf(self, leaf: str, switch: str) -> np.ndarray:
        remedy = f"Set {switch} in the Delphes card, or 'objects: {{fat_jets: reclustered}}'."
        remedy += " For untrimmed jets, set 'fat_jets: {method: stored, trimmed: false}'." * (leaf == "TrimmedP4")
        name = self.require("FatJet", leaf, remedy)
        values = self.rows.values(name, leaf)
        if not values.any() and (self.rows.values(name, "Mass") > 1).any():  # one particle alone has τ = 0
            raise BrikiError(f"{self.rows.first_file}: {name}.{leaf} is never filled. {remedy}")
        return values

    def _drawn_top_tags(self, jets: ak.Array) -> ak.Array:
        settings = self.objects.top_tag
        remedy = "Top-tagging needs no generator record with 'objects: {top_tag: substructure}'."
        for leaf in ("D1", "D2"):
            self.require("Particle", leaf, remedy)
        with_jets = np.flatnonzero(ak.to_numpy(ak.num(jets)))  # the record is large, so read only theirs
        some = self.narrowed(with_jets)
        relations.require_unfiltered(some.rows, some.require("Particle"), remedy)
        with some.locating_bad_events(remedy):
            truth = tops.hadronic_tops(some.collection("Particle"))
        matched = Flat.of(cone_sums(jets[with_jets], truth, settings.cone)).values() > 0
        return self.draws(jets, "top-tag") < Flat.of(jets).unflatten(np.where(matched, settings.top, settings.other))

    def constituents(self, jets: ak.Array) -> ak.Array:
        """In the place of each jet, stored or reclustered, the list of particles that it is made of, untrimmed.

        They have `pt`, `eta`, `phi`, `mass`, `charge` and `pid`, and `D0`, `DZ`, `ErrorD0`, `ErrorDZ`, `Eem` and
        `Ehad` if the files do. What a particle's own collection does not store is zero.
        """

        def lists(places: relations.Places) -> Any:
            reclustered = places.home == schema.RECLUSTERED
            if not reclustered.any():
                return relations.constituent_lists(self.rows, relations.stored_constituents(self.rows, places))
            if not reclustered.all():
                raise ValueError("ask for the constituents of stored and of reclustered jets apart")
            members = self._clusters.members(places.event, places.slot)
            links = relations.Links.among(self.rows, list(map(self.require, _PARTICLE_FLOW)), *members)
            return relations.constituent_lists(self.rows, links)

        return relations.replacing_each(self.rows, jets, lists)

    @cached_property
    def particles(self) -> ak.Array:
        """The generator's record, in its own order. It is most of a file, so use it after the cheaper cuts."""
        return self.collection("Particle")

    def generated(self, objects: ak.Array) -> ak.Array:
        """In the place of each object, the list of generator particles that Delphes made it from.

        A lepton or a track has one. Pile-up is not in the record, so it is left out.
        """
        record = self.require("Particle", "fUniqueID")
        return relations.replacing_each(self.rows, objects, partial(relations.generated, self.rows, record))

    def mothers(self, particles: ak.Array) -> ak.Array:
        """In the place of each generator particle, the list of its mothers: `M1`, and `M2` if that is another."""
        return self._relatives(particles, "M")

    def daughters(self, particles: ak.Array) -> ak.Array:
        """In the place of each generator particle, the list of its daughters."""
        return self._relatives(particles, "D")

    def _relatives(self, particles: ak.Array, kind: str) -> ak.Array:
        record, _ = (self.require("Particle", f"{kind}{number}") for number in (1, 2))
        return relations.replacing_each(self.rows, particles, partial(relations.relatives, self.rows, record, kind))

    def last_copies(self, *pids: int) -> ak.Array:
        """The generator particles of these kinds and their antiparticles, as they decay or leave: after radiating."""
        record = Flat.of(self.particles)
        copies = pick(self.particles, record.unflatten(np.isin(np.abs(record.values("pid")), np.abs(pids))))
        return pick(copies, ~ak.any(self.daughters(copies).pid == copies.pid, axis=2))
