"""The card's `objects`: what counts as a lepton, a photon, a tau, a jet, a b jet and a top jet."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from briki.settings import Settings
from briki.units import GeV, share

Probability = Annotated[float, BeforeValidator(share), Field(ge=0, le=1)]
Seed = Annotated[int, Field(ge=0, lt=2**32)]

StockCollection = Literal[
    "Event",
    "Electron",
    "Muon",
    "Photon",
    "Jet",
    "FatJet",
    "MissingET",
    "EFlowTrack",
    "EFlowPhoton",
    "EFlowNeutralHadron",
    "Particle",
]


class Acceptance(Settings):
    """Objects must have more than `pt` and less than `eta` in |η|."""

    pt: GeV
    eta: float = Field(gt=0)


class Taus(Acceptance):
    """The jets that have one `bit` of the stored `TauTag` mask."""

    bit: int = Field(default=0, ge=0, lt=32)


class Isolation(Settings):
    """Leptons as `stored`, or `recomputed`: pT / (pT + Σ) > `threshold`.

    Σ sums the particle flow above `min_pt` within ΔR < `cone`, without electrons and muons.
    """

    method: Literal["stored", "recomputed"] = "stored"
    cone: float = Field(default=0.3, gt=0)
    threshold: Probability = 0.7
    min_pt: GeV = 0.5

    @classmethod
    def spelled_out(cls, given: Any) -> Any:
        return {"method": "recomputed"} | given if isinstance(given, dict) else _method(given)


class BTag(Settings):
    """One `bit` of the stored mask, or tags drawn with the rates for `b`, `c` and `other` jets."""

    method: Literal["stored", "rates", "weighted"] = "stored"
    bit: int = Field(default=0, ge=0, lt=32)
    b: Probability = 0.77
    c: Probability = 1 / 6
    other: Probability = 1 / 134

    @classmethod
    def spelled_out(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {"method": "stored" if "bit" in given else "rates"} | given
        return {"method": "stored", "bit": given} if str(given).isdigit() else _method(given)


class FatJets(Acceptance):
    """Anti-kT jets of `radius`, `reclustered` from particle flow, or the file's `stored` FatJet.

    Trimming drops the kT subjets of `trim_radius` that have under `trim_fraction` of the jet's pT.
    """

    method: Literal["reclustered", "stored"] = "reclustered"
    radius: float = Field(default=1.0, gt=0, le=3)
    trimmed: bool = True
    trim_radius: float = Field(default=0.2, gt=0, le=3)
    trim_fraction: Probability = 0.05

    @classmethod
    def spelled_out(cls, given: Any) -> Any:
        return given if isinstance(given, dict) else _method(given)


class TopTag(Settings):
    """Tags drawn at the rate `top` where a hadronic top lies within ΔR < `cone`, and at `other` elsewhere.

    Or the `substructure` working point: more than `mass`, and less than `tau32`.
    """

    method: Literal["rates", "substructure"] = "rates"
    top: Probability = 0.8
    other: Probability = 0.2
    cone: float = Field(default=1.0, gt=0)
    mass: GeV = 100
    tau32: float = Field(default=0.75, gt=0)

    @classmethod
    def spelled_out(cls, given: Any) -> Any:
        if isinstance(given, dict):
            return {"method": "substructure" if given.keys() & {"mass", "tau32"} else "rates"} | given
        return _method(given)


class Constituents(Settings):
    """How many of the hardest particle-flow particles join each event's list of objects."""

    charged: int = Field(default=0, ge=0, le=256)
    neutral: int = Field(default=0, ge=0, le=256)


def _method(given: Any) -> Any:
    return given if isinstance(given, Settings) else {"method": given}


class Objects(Settings):
    """Object definitions. A search subclasses this to give its own defaults, or more keys."""

    leptons: Acceptance = Acceptance(pt=20, eta=2.5)
    jets: Acceptance = Acceptance(pt=25, eta=2.5)
    photons: Acceptance = Acceptance(pt=20, eta=2.5)
    taus: Taus = Taus(pt=20, eta=2.5)
    isolation: Isolation = Isolation()
    b_tag: BTag = BTag()
    fat_jets: FatJets = FatJets(pt=200, eta=2.5)
    top_tag: TopTag = TopTag()
    constituents: Constituents = Constituents()
    collections: dict[StockCollection, str] = Field(default_factory=dict)

    def in_effect(self) -> dict[str, Any]:
        """The settings that shape the objects. Drawn and weighted tags at equal rates are the same tagger."""
        settings = self.model_dump(mode="json")
        stored_tags = self.b_tag.method == "stored"
        settings["b_tag"] = self.b_tag.model_dump(include={"bit"} if stored_tags else {"b", "c", "other"})
        if self.isolation.method == "stored":
            settings["isolation"] = {"method": "stored"}
        settings["collections"] = {stock: name for stock, name in self.collections.items() if name != stock}
        return settings
