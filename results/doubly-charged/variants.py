"""The built-in search with more inputs, each of which holds one part of what the images have over the kinematics."""

from dataclasses import replace

import awkward as ak

from briki import processors as p
from briki.analysis.searches.doubly_charged import DoublyCharged

REGION = DoublyCharged.regions["same-sign"]


class Variants(DoublyCharged):
    def further_jets(self) -> list[p.Feature]:
        """The number and summed pT of the jets beyond the leading three of each kind."""
        return [
            feature
            for name, jets in (("b", self.b_jets[:, 3:]), ("j", self.other_jets[:, 3:]))
            for feature in (
                p.Feature(f"further_{name}", ak.num(jets), (0, 8)),
                p.Feature(f"further_{name}_pt", ak.sum(jets.pt, axis=1), (0, 500), "GeV"),
            )
        ]

    regions = {  # noqa: RUF012
        "same-sign": replace(
            REGION,
            features={
                **REGION.features,
                "kinematics+jets": lambda s: s.kinematics() + s.further_jets(),
                "kinematics+tracks": lambda s: s.kinematics() + s.tracks(),
                "kinematics+jets+tracks": lambda s: s.kinematics() + s.further_jets() + s.tracks(),
            },
        )
    }
