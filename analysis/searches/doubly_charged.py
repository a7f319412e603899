"""Pairs of doubly charged scalars, S++ → W+ t b̄, with two leptons of equal charge (arXiv:2304.09195)."""

from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
from pydantic import Field

from briki import processors as p

_CHARGED = ["charged", "leptons"]
_PRETRAINED = str(Path(__file__).with_name("doubly-charged.onnx"))


class DoublyCharged(p.Search):
    """Sections 3 and 4 of the paper."""

    class Objects(p.Objects):
        leptons: p.Acceptance = p.Acceptance(pt=20, eta=2.5)
        jets: p.Acceptance = p.Acceptance(pt=25, eta=2.5)
        isolation: p.Isolation = p.Isolation(method="recomputed", cone=0.3, threshold=0.7)
        b_tag: p.BTag = p.BTag(method="rates", b=0.8, c=0.2, other=0.01)

    class Cuts(p.Settings):
        b_jets: int = Field(default=3, ge=2, le=8)
        other_jets: int = Field(default=3, ge=1, le=8)
        jets: int = Field(default=0, ge=0)  # of both kinds together
        met: p.GeV = 20
        st: p.GeV = 400

    @cached_property
    def st(self) -> ak.Array:
        """S_T: the scalar sum of the pT of all jets and both leptons."""
        return sum(ak.sum(ak.values_astype(part.pt, float), axis=1) for part in (self.jets, self.leptons))

    @cached_property
    def b_jets(self) -> ak.Array:
        return p.pick(self.jets, self.jets.btag)

    @cached_property
    def other_jets(self) -> ak.Array:
        return p.pick(self.jets, ~self.jets.btag)

    @cached_property
    def momenta(self) -> dict[str, Any]:
        """The two leptons, and as many of the leading b jets and other jets as the cuts ask for."""
        groups = (
            ("l", p.leading_momenta(self.leptons, 2)),
            ("b", p.leading_momenta(self.b_jets, self.cuts.b_jets)),
            ("j", p.leading_momenta(self.other_jets, self.cuts.other_jets)),
        )
        return {f"{kind}{i + 1}": group[:, i] for kind, group in groups for i in range(group.shape[1])}

    def same_sign_candidates(self) -> ak.Array:
        charge = self.lepton_candidates.charge
        return (ak.sum(charge > 0, axis=1) >= 2) | (ak.sum(charge < 0, axis=1) >= 2)

    def enough_jets(self) -> np.ndarray:
        return self.b_tags(self.cuts.b_jets, self.cuts.other_jets) * ak.to_numpy(ak.num(self.jets) >= self.cuts.jets)

    def two_same_sign_leptons(self) -> ak.Array:
        return (ak.num(self.leptons) == 2) & (ak.sum(self.leptons.charge, axis=1) != 0)

    @cached_property
    def pairs(self) -> list[p.Feature]:
        """K2 of Eq. 10: the mass and ΔR of every pair of the eight objects."""
        momenta, pairs = self.momenta, list(combinations(self.momenta, 2))
        xyzt = {name: momentum.to_xyzt() for name, momentum in momenta.items()}
        masses = [p.Feature(f"m_{a}{b}", (xyzt[a] + xyzt[b]).mass, (0, 1000), "GeV") for a, b in pairs]
        return masses + [p.Feature(f"dR_{a}{b}", momenta[a].deltaR(momenta[b]), (0, 6)) for a, b in pairs]

    def components(self, names: str) -> list[p.Feature]:
        return [f for name, momentum in self.momenta.items() for f in p.momentum_features(name, momentum, names, 500)]

    def kinematics(self) -> list[p.Feature]:
        """K of Eq. 6."""
        sums = [p.Feature("met", self.met.pt, (0, 600), "GeV"), p.Feature("st", self.st, (0, 3000), "GeV")]
        return self.pairs + self.components("pt") + sums

    def tracks(self) -> list[p.Feature]:
        """What a list of jets and leptons leaves out, from charged particles alone: radiation, isolation, charge."""
        tracks = p.pick(self.charged_hadrons, self.charged_hadrons.pt > 0.5)
        outside = p.away_from(tracks, self.jets, 0.4)
        features = [p.Feature("pt_outside_jets", ak.sum(outside.pt, axis=1), (0, 300), "GeV")]
        features.append(p.Feature("tracks_outside_jets", ak.num(outside), (0, 200)))
        for name, jets in (("b", self.b_jets), ("j", self.other_jets)):
            inside = ak.num(tracks) - ak.num(p.away_from(tracks, jets, 0.4))
            core = ak.sum(p.cone_sums(jets, tracks, 0.1) / (1 + p.cone_sums(jets, tracks, 0.4)), axis=1)
            features.append(p.Feature(f"tracks_per_{name}", inside / ak.num(jets), (0, 25)))
            features.append(p.Feature(f"core_share_{name}", core / ak.num(jets), (0, 1)))
        isolation = p.cone_sums(self.leptons, tracks, 0.3) / self.leptons.pt
        features += [p.Feature(f"l{i + 1}_track_isolation", isolation[:, i], (0, 0.5)) for i in range(2)]
        return [*features, p.Feature("charge", self.leptons.charge[:, 0], (-2, 2))]

    def between_the_leptons(self) -> tuple[np.ndarray, np.ndarray]:
        one, two = self.momenta["l1"], self.momenta["l2"]
        return (one.eta + two.eta) / 2, one.phi + p.wrap(two.phi - one.phi) / 2

    regions = {
        "same-sign": p.Region(
            cuts={
                "same-sign candidates": same_sign_candidates,
                "b jets and other jets": enough_jets,
                "missing pT": lambda s: s.met.pt > s.cuts.met,
                "two isolated same-sign leptons": two_same_sign_leptons,
                "ST": lambda s: s.st > s.cuts.st,
            },
            features={
                "kinematics": kinematics,
                "pairs": lambda s: s.pairs,
                "four-momenta": lambda s: s.components("E px py pz"),
                "four-momenta+pairs": lambda s: s.components("E px py pz") + s.pairs,
                "tracks": tracks,
            },
            histograms={
                "missing pT": p.Histogram(lambda s: s.met.pt, 30, (0, 300), "GeV", without="missing pT", marks="met"),
                "ST": p.Histogram(lambda s: s.st, 25, (0, 2500), "GeV", without="ST", marks="st"),
                "b jets": p.Histogram(
                    lambda s: ak.sum(s.jets.btag, axis=1), 7, (-0.5, 6.5), without="b jets and other jets"
                ),
            },
            image=p.Image(
                origin=between_the_leptons,
                channels={
                    "charged": lambda s: [s.charged_hadrons],
                    "neutral": lambda s: s.neutral_particles,
                    "leptons": lambda s: [s.leptons],
                },
            ),
            objects=p.USUAL_OBJECTS,
            shown=["l1_pt", "b1_pt", "j1_pt", "met", "st", "m_l1l2", "dR_l1l2", "m_b1b2"],
        )
    }
    networks = {
        "cnn-kinematics": {"architecture": "cnn", "features": "kinematics"},
        "cnn-charged-kinematics": {"architecture": "cnn", "features": "kinematics", "channels": _CHARGED},
        "cnn": {"architecture": "cnn"},
        "cnn-charged": {"architecture": "cnn", "channels": _CHARGED},
        **{
            f"dense-{name}": {"architecture": "dense", "features": name, "background_events": 50}
            for name in ("kinematics", "pairs", "four-momenta", "four-momenta+pairs")
        },
        "capsnet": {"architecture": "capsnet", "weight_decay": 2e-7},
        "capsnet-charged": {"architecture": "capsnet", "weight_decay": 2e-7, "channels": _CHARGED},
        "mpnn": {"architecture": "mpnn", "features": "four-momenta+pairs", "background_events": 50},
        "set": {"architecture": "set", "weight_decay": 0},
        "set-tracks": {"architecture": "set", "features": "tracks", "weight_decay": 0},
        "pretrained": {"file": _PRETRAINED, "condition": "mass", "unseen": True},
    }
    limits = {
        "published": [  # the recast of arXiv:2210.01826, as the paper's Fig. 7 shows it
            {"label": "recast, 139/fb", "luminosity": "139 /fb", "signal": {"mass": mass}, "limit": f"{limit} fb"}
            for mass, limit in zip(range(300, 1001, 100), (26.5, 8.07, 10.5, 7.19, 6.33, 5.21, 4.74, 3.37), strict=True)
        ]
    }
