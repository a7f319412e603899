"""A broad ttbar resonance, in events with one lepton and jets (arXiv:1906.02810)."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
from pydantic import Field

from briki import processors as p

_HIGH_LEVEL = ["m_tt", "cos_theta_tl", "cos_theta_th", "phi_tl", "phi_th", "cos_theta_1", "cos_theta_2"]
_UNORIENTED = ["met", "jet_b", "m_tt", "top_mass", "tau21", "tau32"]
_PRETRAINED = str(Path(__file__).with_name("ttbar-resonance.onnx"))
_DENSE = {
    "architecture": "dense",
    "one_per": ["mass", "width"],
    "feature_layers": [200] * 4,
    "dropout": 0.1,
    "batch_size": 256,
    "weight_decay": 0,
}
_WITHOUT_THE_W = {
    "missing pT": p.Histogram(
        lambda s: s.met.pt, 30, (0, 300), "GeV", without="missing pT and W transverse mass", marks="met"
    )
}


class TtbarResonance(p.Search):
    """Sections 3.2 and 4.1 of the paper."""

    class Objects(p.Objects):
        leptons: p.Acceptance = p.Acceptance(pt=25, eta=2.5)
        jets: p.Acceptance = p.Acceptance(pt=25, eta=2.5)
        isolation: p.Isolation = p.Isolation(method="stored")
        b_tag: p.BTag = p.BTag(method="rates", b=0.77, c=1 / 6, other=1 / 134)
        fat_jets: p.FatJets = p.FatJets(pt=300, eta=2.0, radius=1.0, trim_radius=0.2, trim_fraction=0.05)
        top_tag: p.TopTag = p.TopTag(method="rates", top=0.8, other=0.2)

    class Cuts(p.Settings):
        lepton_pt: p.GeV = 30
        b_jets: int = Field(default=1, ge=0, le=4)  # among the resolved region's leading four
        met: p.GeV = 20
        met_plus_mtw: p.GeV = 60
        top_lepton_dphi: float = 2.3
        jet_top_dr: float = 1.5
        jet_lepton_dr: float = 1.5
        most_selected_jets: int = 1  # with more, the hardest is used
        w_mass: p.GeV = Field(default=80.4, gt=0)
        top_mass: p.GeV = Field(default=173, gt=0)

    @cached_property
    def lepton(self) -> Any:
        return p.leading_momenta(self.leptons, 1)[:, 0]

    @cached_property
    def four_jets(self) -> Any:
        return p.leading_momenta(self.jets, 4)

    @cached_property
    def top_jets(self) -> ak.Array:
        jets = p.pick(self.fat_jets, abs(p.wrap(self.fat_jets.phi - self.lepton.phi)) > self.cuts.top_lepton_dphi)
        return p.pick(jets, jets.toptag)

    @cached_property
    def selected_jets(self) -> ak.Array:
        """Jets near the lepton and away from the top jet."""
        near = p.pick(self.jets, p.cone_sums(self.jets, self.leptons, self.cuts.jet_lepton_dr) > 0)
        return p.away_from(near, self.top_jets, self.cuts.jet_top_dr)

    def one_lepton(self) -> ak.Array:
        hard = p.pick(self.leptons, self.leptons.pt > self.cuts.lepton_pt)
        return (ak.num(self.leptons) == 1) & (ak.num(hard) == 1)

    def leptonic_w(self) -> np.ndarray:
        pt, phi = (p.leading(self.leptons, 1, name)[:, 0] for name in ("pt", "phi"))
        met, met_phi = ak.to_numpy(self.met.pt), ak.to_numpy(self.met.phi)
        transverse_mass = np.sqrt(2 * pt * met * (1 - np.cos(phi - met_phi)))
        return (met > self.cuts.met) & (met + transverse_mass > self.cuts.met_plus_mtw)

    def one_selected_jet(self) -> ak.Array:
        return (ak.num(self.selected_jets) >= 1) & (ak.num(self.selected_jets) <= self.cuts.most_selected_jets)

    def lepton_and_met(self) -> list[p.Feature]:
        met = [p.Feature("met", self.met.pt, (0, 500), "GeV"), p.Feature("met_phi", self.met.phi, p.PHI)]
        return p.momentum_features("lepton", self.lepton, "E pt eta phi", 500) + met

    @staticmethod
    def top_pair(leptonic: Any, hadronic: Any, heaviest: float) -> list[p.Feature]:
        """Mtt, the Collins-Soper angles of both tops, and the two Mustraal angles."""
        mass, cos_theta, phi, *mustraal = p.pair_angles(leptonic, hadronic)
        values = [cos_theta, -cos_theta, phi, p.wrap(phi + math.pi), *mustraal]
        return [p.Feature("m_tt", mass, (0, heaviest), "GeV")] + [
            p.Feature(name, value, p.PHI if "phi" in name else (-1, 1))
            for name, value in zip(_HIGH_LEVEL[1:], values, strict=True)
        ]

    @cached_property
    def resolved_low_level(self) -> list[p.Feature]:
        features, tags = self.lepton_and_met(), p.leading(self.jets, 4, "btag")
        for i in range(4):
            features += p.momentum_features(f"j{i + 1}", self.four_jets[:, i], "E pt eta phi", 750 / (i + 1))
            features.append(p.Feature(f"j{i + 1}_b", tags[:, i], (-0.5, 1.5)))
        return features

    def resolved_all(self) -> list[p.Feature]:
        roots = p.neutrinos(self.lepton, self.met, self.cuts.w_mass)
        leptonic, hadronic = p.assign_tops(self.lepton, roots, self.four_jets, self.cuts.w_mass, self.cuts.top_mass)
        return self.resolved_low_level + self.top_pair(leptonic, hadronic, 2500)

    @cached_property
    def selected_jet(self) -> Any:
        return p.leading_momenta(self.selected_jets, 1)[:, 0]

    @cached_property
    def top_jet(self) -> Any:
        return p.leading_momenta(self.top_jets, 1)[:, 0]

    @cached_property
    def leptonic_top(self) -> Any:
        neutrino = p.neutrinos(self.lepton, self.met, self.cuts.w_mass)[:, 0]
        return neutrino + self.lepton.to_xyzt() + self.selected_jet.to_xyzt()

    @cached_property
    def boosted_low_level(self) -> list[p.Feature]:
        return [
            *self.lepton_and_met(),
            *p.momentum_features("jet", self.selected_jet, "E pt eta phi", 1000),
            p.Feature("jet_b", p.leading(self.selected_jets, 1, "btag")[:, 0], (-0.5, 1.5)),
            *p.momentum_features("top", self.top_jet, "E pt eta phi", 2500),
        ]

    @cached_property
    def boosted_all(self) -> list[p.Feature]:
        shapes = [p.Feature(tau, p.leading(self.top_jets, 1, tau)[:, 0], (0, 1)) for tau in ("tau21", "tau32")]
        mass = p.Feature("top_mass", self.top_jet.mass, (0, 400), "GeV")
        return [*self.boosted_low_level, *self.top_pair(self.leptonic_top, self.top_jet, 6000), mass, *shapes]

    def spin(self) -> list[p.Feature]:
        """Which way the top flies, and how both tops share out their momentum: a right-handed one favours its W."""
        lepton, jet, leptonic, hadronic = self.lepton, self.selected_jet, self.leptonic_top, self.top_jet
        pair, inside = leptonic + hadronic, p.near(self.jets, self.top_jets, self.objects.fat_jets.radius)
        forward = p.leading(self.leptons, 1, "charge")[:, 0] * p.pair_angles(leptonic, hadronic).cos_theta
        shares = {
            "lepton_share": lepton.pt / (lepton.pt + jet.pt),
            "visible_share": (lepton.pt + jet.pt) / (lepton.pt + jet.pt + ak.to_numpy(self.met.pt)),
            "tagged_share": ak.sum(inside.pt * inside.btag, axis=1) / hadronic.pt,
            "hardest_share": ak.fill_none(ak.max(inside.pt, axis=1), 0) / hadronic.pt,
        }
        return [
            p.Feature("cos_theta_top", forward, (-1, 1)),
            p.Feature("pair_rapidity", abs(pair.rapidity), (0, 2)),
            p.Feature("rapidity_gap", abs(leptonic.rapidity - hadronic.rapidity), (0, 4)),
            p.Feature("m_lepton_jet", (lepton + jet).mass, (0, 300), "GeV"),
            p.Feature("leptonic_top_mass", leptonic.mass, (0, 500), "GeV"),
            p.Feature("leptonic_top_pt", leptonic.pt, (0, 2500), "GeV"),
            *(p.Feature(name, share, (0, 1.2)) for name, share in shares.items()),
        ]

    def beside_the_tops(self, objects: ak.Array) -> ak.Array:
        return p.away_from(p.away_from(objects, self.top_jets, self.objects.fat_jets.radius), self.selected_jets, 0.5)

    def radiation(self) -> list[p.Feature]:
        """Quarks that annihilate to a colourless state radiate less than gluons do, and elsewhere."""
        jets, top, leptonic = self.beside_the_tops(self.jets), self.top_jet, self.leptonic_top
        return [
            p.Feature("pair_pt", (leptonic + top).pt, (0, 600), "GeV"),
            p.Feature("acoplanarity", math.pi - abs(p.wrap(leptonic.phi - top.phi)), (0, 1)),
            p.Feature("further_jets", ak.num(jets), (-0.5, 7.5)),
            p.Feature("further_jets_pt", ak.sum(jets.pt, axis=1), (0, 600), "GeV"),
        ]

    def soft_radiation(self) -> list[p.Feature]:
        radius, tracks = self.objects.fat_jets.radius, p.pick(self.charged_hadrons, self.charged_hadrons.pt > 0.5)
        inside, outside = p.near(tracks, self.top_jets, radius), self.beside_the_tops(tracks)
        places = {
            "in_top": inside,
            "in_top_edge": p.away_from(inside, self.jets, 0.3),
            "around_top": p.near(outside, self.top_jets, 1.6 * radius),
            "outside_tops": outside,
        }
        return [p.Feature(f"tracks_{name}", ak.num(some), (0, 100)) for name, some in places.items()] + [
            p.Feature(f"pt_{name}", ak.sum(some.pt, axis=1), (0, 1000 if some is inside else 200), "GeV")
            for name, some in places.items()
        ]

    def extended(self) -> list[p.Feature]:
        """Not in the paper. Of its inputs, those go that change with the overall azimuth or the sign of η."""
        kept = [f for f in self.boosted_all if f.name.endswith("_pt") or f.name in _UNORIENTED]
        with_flow = self.objects.fat_jets.method == "reclustered"
        return kept + self.spin() + self.radiation() + (self.soft_radiation() if with_flow else [])

    regions = {
        "resolved": p.Region(
            cuts={
                "one lepton": one_lepton,
                "missing pT and W transverse mass": leptonic_w,
                "four jets": lambda s: ak.num(s.jets) >= 4,
                "a b-tag among the leading four": lambda s: s.b_tags(tagged=s.cuts.b_jets, among_leading=4),
            },
            features={"low-level": lambda s: s.resolved_low_level, "all": resolved_all},
            histograms=_WITHOUT_THE_W
            | {
                "jets": p.Histogram(lambda s: ak.num(s.jets), 10, (-0.5, 9.5), without="four jets", marks=3.5),
                "b-tags": p.Histogram(
                    lambda s: ak.sum(s.jets.btag[:, :4], axis=1),
                    5,
                    (-0.5, 4.5),
                    without="a b-tag among the leading four",
                    marks=0.5,
                ),
            },
            objects=p.USUAL_OBJECTS,
            yields_to=["boosted"],
            shown=["lepton_pt", "lepton_eta", "met", "j1_pt", "j1_eta", *_HIGH_LEVEL],
        ),
        "boosted": p.Region(
            cuts={
                "one lepton": one_lepton,
                "missing pT and W transverse mass": leptonic_w,
                "one top jet": lambda s: ak.num(s.top_jets) == 1,
                "one selected jet": one_selected_jet,
            },
            features={"low-level": lambda s: s.boosted_low_level, "all": lambda s: s.boosted_all, "extended": extended},
            histograms=_WITHOUT_THE_W
            | {
                "selected jets": p.Histogram(
                    lambda s: ak.num(s.selected_jets), 4, (-0.5, 3.5), without="one selected jet"
                )
            },
            objects=p.USUAL_OBJECTS | {"top jet": lambda s: s.top_jets},
            shown=[
                "lepton_pt",
                "lepton_eta",
                "met",
                "jet_pt",
                "top_pt",
                "top_eta",
                *_HIGH_LEVEL,
                "top_mass",
                "tau21",
                "tau32",
            ],
        ),
    }
    networks = {
        "low-level": _DENSE | {"features": "low-level"},
        "all": _DENSE | {"features": "all"},
        "set": {"architecture": "set", "one_per": ["mass"], "weight_decay": 0},
        "pretrained": {"file": _PRETRAINED, "region": "boosted", "unseen": True},
    }
    limits = {
        "methods": ["cls", "binned", "unbinned"],
        "background_error": 0.12,
        "background_factors": {"resolved": 1.23, "boosted": 1.14},
        "baseline": "m_tt",
        "published": [  # as the paper quotes them, for a Kaluza-Klein gluon
            {"label": f"ATLAS {kind}, 36.1/fb", "signal": {"mass": 1000, "width": width}, "limit": limit}
            for kind, width, limit in [
                ("expected", 0.1, "1.2 pb"),
                ("expected", 0.4, "2.7 pb"),
                ("observed", 0.1, "1.4 pb"),
                ("observed", 0.4, "4.7 pb"),
            ]
        ],
    }
