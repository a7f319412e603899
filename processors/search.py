"""The interface that every search is written against, the built-in ones included."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import awkward as ak
import numpy as np

from briki.errors import BrikiError, nearest
from briki.processors import btag, definitions, hashing
from briki.processors.features import Feature
from briki.processors.images import Image
from briki.processors.lazy import Field, Flat
from briki.processors.objects import by_falling_pt, cone_sums, pick, with_fields, within
from briki.processors.reader import schema
from briki.processors.reader.rows import Rows
from briki.settings import Settings

if TYPE_CHECKING:
    from briki.processors.loading import Setup


@dataclass(frozen=True)
class Region:
    """Named cuts in the order they apply, named sets of features, and an optional image.

    Each is a function of the search. A cut gives, for each event that passed the cuts before it, whether
    it passes or the probability that it does. Put cuts that need particle flow last: it is then read only
    where an event survives. `network` holds the settings of the network that a card gets by default.
    """

    cuts: Mapping[str, Callable[[Any], Any]]
    features: Mapping[str, Callable[[Any], Sequence[Feature]]] = field(default_factory=dict)
    image: Image | None = None
    network: Mapping[str, Any] | None = None


@dataclass
class Tagging:
    """What a region's cuts have asked of b-tagging so far."""

    used: bool = False
    requirement: btag.Requirement | None = None


class Search:
    """A search, looking at some events. After each cut a new instance looks at the survivors.

    Subclasses set `regions`, may subclass `Objects` and `Cuts` to declare the card's keys and their defaults,
    and define objects as `functools.cached_property`.
    """

    regions: ClassVar[Mapping[str, Region]]
    Objects: ClassVar[type[definitions.Objects]] = definitions.Objects
    Cuts: ClassVar[type[Settings]] = Settings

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
        return type(self)(self.rows.take(index), self.setup, self.tagging)

    def has(self, name: str, leaf: str | None = None) -> bool:
        """Whether the files hold a collection, or that leaf of it."""
        stored = self.rows.layout.get(self.objects.collections.get(name, name))
        return stored is not None and (leaf is None or leaf in stored.leaves)

    def require(self, name: str, leaf: str | None = None, remedy: str = "") -> str:
        """The files' name for a collection. If they lack it, or its `leaf`, stop and offer the `remedy`."""
        stored = self.objects.collections.get(name, name)
        if not self.has(name):
            rename = f"If it has another name, set 'objects: {{collections: {{{name}: NAME}}}}'."
            raise schema.missing_branch(self.rows, stored, f"{rename} {nearest(stored, self.rows.layout)} {remedy}")
        if not self.has(name, leaf):
            raise schema.missing_branch(self.rows, f"{stored}.{leaf}", remedy)
        return stored

    def collection(self, name: str, remedy: str = "") -> ak.Array:
        """Any Delphes collection of these events, by its stock name or its name in the files."""
        return schema.collection(self.rows, self.require(name, remedy=remedy))

    @cached_property
    def met(self) -> ak.Array:
        """Missing transverse momentum."""
        return self.collection("MissingET")

    @cached_property
    def keys(self) -> np.ndarray:
        """The 64 bits by which each event is known."""
        if not self.has("MissingET"):
            return hashing.event_keys(self.rows, np.zeros(len(self)), np.zeros(len(self)))
        return hashing.event_keys(self.rows, ak.to_numpy(self.met.pt), ak.to_numpy(self.met.phi))

    def draws(self, objects: ak.Array, purpose: str) -> ak.Array:
        """A uniform random number for each object. It depends only on the event, object, purpose and seed."""
        flat = Flat.of(objects)
        keys = np.repeat(self.keys, np.diff(flat.offsets))
        return flat.unflatten(hashing.uniform(keys, self.setup.seed, purpose, flat.values("slot")))

    @cached_property
    def lepton_candidates(self) -> ak.Array:
        """Electrons and muons in the card's acceptance, before any isolation is recomputed."""
        leptons = by_falling_pt(self.collection("Electron"), self.collection("Muon"))
        return within(leptons, self.objects.leptons.pt, self.objects.leptons.eta)

    @cached_property
    def leptons(self) -> ak.Array:
        """Isolated electrons and muons."""
        candidates, isolation = self.lepton_candidates, self.objects.isolation
        if isolation.method == "stored":
            return candidates
        if not self.setup.isolation_chosen and any(c.stored_class == "Rho" for c in self.rows.layout.values()):
            raise BrikiError(
                f"{self.rows.files[0].path}: has pile-up (a Rho branch), which recomputed isolation does not "
                "subtract. Set 'objects: {isolation: stored}', or give a cone and threshold to recompute anyway."
            )
        return pick(
            candidates,
            candidates.pt / (candidates.pt + self.isolation_sums(candidates)) > isolation.threshold,
        )

    def isolation_sums(self, centres: ak.Array) -> ak.Array:
        """The pT in GeV of the particle flow around each centre, without electrons and muons."""
        for name in ("EFlowTrack", "EFlowPhoton", "EFlowNeutralHadron"):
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
    def jets(self) -> ak.Array:
        """Jets in the card's acceptance. Their field `btag` says which are b-tagged."""
        jets = within(self.collection("Jet"), self.objects.jets.pt, self.objects.jets.eta)
        jets = by_falling_pt(jets)
        return with_fields(jets, btag=Field(lambda: self._tags(Flat.of(jets)), bool))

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
        return btag.weighted_tags(jets.offsets, rates, draws, self.tagging.requirement)[1]

    def _rates_and_draws(self, jets: Flat) -> tuple[np.ndarray, np.ndarray]:
        self.require("Jet", "Flavor", "Set 'objects: {b_tag: stored}' to use the file's own tags.")
        draws = self.draws(jets.unflatten(jets.content), "b-tag")
        return btag.tag_rates(jets.values("Flavor"), self.objects.b_tag), Flat.of(draws).values()
