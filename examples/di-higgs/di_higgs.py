"""X → hh → bbWW with two leptons, against top pairs."""

from functools import cached_property

import awkward as ak

from briki import processors as p


class DiHiggs(p.Search):
    class Cuts(p.Settings):  # the card's `cuts` can change these
        m_ll: p.GeV = 75

    @cached_property
    def jets(self):  # overlap removal
        return p.away_from(super().jets, self.leptons, 0.4)

    @cached_property
    def b(self):
        return self.jets[self.jets.btag][:, :2]

    @cached_property
    def bb(self):
        return self.b[:, 0] + self.b[:, 1]

    @cached_property
    def ll(self):
        return self.leptons[:, 0] + self.leptons[:, 1]

    def kinematics(self):
        return [
            *p.momentum_features("bb", self.bb, "mass pt", 500),
            *p.momentum_features("ll", self.ll, "mass pt", 300),
            p.Feature("m_bbll", (self.bb + self.ll).mass, (0, 1000), "GeV"),
            p.Feature("met", self.met.pt, (0, 300), "GeV"),
            p.Feature("dR_bb", self.b[:, 0].delta_r(self.b[:, 1]), (0, 5)),
            p.Feature("dphi_ll_met", abs(self.ll.delta_phi(self.met)), (0, 3.2)),
        ]

    regions = {
        "bbll": p.Region(
            cuts={
                "opposite leptons": lambda s: (ak.num(s.leptons) == 2) & (ak.sum(s.leptons.charge, axis=1) == 0),
                "below the Z": lambda s: s.ll.mass < s.cuts.m_ll,
                "two b jets": lambda s: s.b_tags(tagged=2),
            },
            features={"kinematics": kinematics},
            histograms={
                "jet_pt": p.Histogram(lambda s: s.jets.pt, [25, 40, 60, 100, 200, 500], unit="GeV"),
                "m_ll": p.Histogram(lambda s: s.ll.mass, 30, (0, 300), "GeV", without="below the Z", marks="m_ll"),
            },
            image=p.Image(
                origin=lambda s: s.bb,
                channels={"charged": lambda s: s.charged_hadrons, "neutral": lambda s: s.neutral_particles},
            ),
        )
    }
    networks = {"cnn": {"architecture": "cnn", "features": "kinematics"}}
