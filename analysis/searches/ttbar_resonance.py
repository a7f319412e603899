"""A broad ttbar resonance, in events with one lepton and jets (arXiv:1906.02810)."""

import awkward as ak
import numpy as np

from briki import processors as p


class TtbarResonance(p.Search):
    """Section 3.2 of the paper."""

    class Objects(p.Objects):
        leptons: p.Acceptance = p.Acceptance(pt=25, eta=2.5)
        jets: p.Acceptance = p.Acceptance(pt=25, eta=2.5)
        isolation: p.Isolation = p.Isolation(method="stored")
        b_tag: p.BTag = p.BTag(method="rates", b=0.77, c=1 / 6, other=1 / 134)

    class Cuts(p.Settings):
        lepton_pt: p.GeV = 30
        met: p.GeV = 20
        met_plus_mtw: p.GeV = 60

    def one_lepton(self) -> ak.Array:
        hard = p.pick(self.leptons, self.leptons.pt > self.cuts.lepton_pt)
        return (ak.num(self.leptons) == 1) & (ak.num(hard) == 1)

    def leptonic_w(self) -> np.ndarray:
        pt, phi = (p.leading(self.leptons, 1, name)[:, 0] for name in ("pt", "phi"))
        met, met_phi = ak.to_numpy(self.met.pt), ak.to_numpy(self.met.phi)
        transverse_mass = np.sqrt(2 * pt * met * (1 - np.cos(phi - met_phi)))
        return (met > self.cuts.met) & (met + transverse_mass > self.cuts.met_plus_mtw)

    def lepton_and_met(self) -> list[p.Feature]:
        lepton = p.momentum_features("lepton", p.leading_momenta(self.leptons, 1)[:, 0], "E pt eta phi", 500)
        return [
            *lepton,
            p.Feature("met", self.met.pt, (0, 500), "GeV"),
            p.Feature("met_phi", self.met.phi, p.PHI),
        ]

    def resolved_low_level(self) -> list[p.Feature]:
        jets, tags = p.leading_momenta(self.jets, 4), p.leading(self.jets, 4, "btag")
        features = self.lepton_and_met()
        for i in range(4):
            features += p.momentum_features(f"j{i + 1}", jets[:, i], "E pt eta phi", 750 / (i + 1))
            features.append(p.Feature(f"j{i + 1}_b", tags[:, i], (-0.5, 1.5)))
        return features

    regions = {
        "resolved": p.Region(
            cuts={
                "one lepton": one_lepton,
                "missing pT and W transverse mass": leptonic_w,
                "four jets": lambda s: ak.num(s.jets) >= 4,
                "a b-tag among the leading four": lambda s: s.b_tags(tagged=1, among_leading=4),
            },
            features={"low-level": resolved_low_level},
            network={
                "name": "resolved-low-level",
                "architecture": "dense",
                "features": "low-level",
                "feature_layers": [200] * 4,
                "dropout": 0.1,
                "batch_size": 1000,
                "learning_rate": 1e-3,
                "weight_decay": 0,
            },
        )
    }
