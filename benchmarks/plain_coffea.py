"""The three selections as one would write them with coffea alone. Each returns the number of events that pass.

They cut as early as they can and compute no features, so they do less than `briki select`.
"""

from pathlib import Path

import awkward as ak
import fastjet
import numpy as np
from coffea.nanoevents import DelphesSchema, NanoEventsFactory


def _open(path: Path) -> ak.Array:
    return NanoEventsFactory.from_root({str(path): "Delphes"}, schemaclass=DelphesSchema, mode="virtual").events()


def _joined(*collections: ak.Array, more: tuple[str, ...] = ()) -> ak.Array:
    parts = [ak.zip({key: c[key] for key in ("pt", "eta", "phi", "mass", *more)}) for c in collections]
    return ak.with_name(ak.concatenate(parts, axis=1), "PtEtaPhiMLorentzVector")


def _accepted(objects: ak.Array, pt: float) -> ak.Array:
    return objects[(objects.pt > pt) & (abs(objects.eta) < 2.5)]


def _with_a_lepton(path: Path) -> tuple[ak.Array, ak.Array]:
    events = _open(path)
    leptons = _accepted(_joined(events.Electron, events.Muon), 25)
    passes = (ak.num(leptons) == 1) & ak.all(leptons.pt > 30, axis=1)
    events, lepton = events[passes], leptons[passes][:, 0]
    met, phi = events.MissingET.MET, events.MissingET.Phi
    passes = (met > 20) & (met + np.sqrt(2 * lepton.pt * met * (1 - np.cos(lepton.phi - phi))) > 60)
    return events[passes], lepton[passes]


def resolved(path: Path) -> int:
    jets = _accepted(_with_a_lepton(path)[0].Jet, 25)
    return int(ak.sum((ak.num(jets) >= 4) & ak.any(jets.BTag[:, :4] & 1 == 1, axis=1)))


def boosted(path: Path) -> int:
    events, lepton = _with_a_lepton(path)
    flow = _joined(events.EFlowTrack, events.EFlowPhoton, events.EFlowNeutralHadron)
    flow = ak.zip({key: getattr(flow, key) for key in ("px", "py", "pz", "E")}, with_name="Momentum4D")
    members = fastjet.ClusterSequence(flow, fastjet.JetDefinition(fastjet.antikt_algorithm, 1.0)).constituents(300)
    counts, members = ak.num(members), ak.to_packed(ak.flatten(members))
    sequence = fastjet.ClusterSequence(members, fastjet.JetDefinition(fastjet.kt_algorithm, 0.2))
    subjets, tau = sequence.inclusive_jets(), sequence.njettiness(njets=[2, 3], R0=1.0)
    kept = subjets[subjets.pt > 0.05 * np.hypot(ak.sum(members.px, axis=1), ak.sum(members.py, axis=1))]
    sums = {key: ak.sum(getattr(kept, key), axis=1) for key in "xyzt"}
    tops = ak.zip(sums | {"tau32": tau[:, 1] / tau[:, 0]}, with_name="LorentzVector", behavior=events.behavior)
    tops = ak.unflatten(tops, counts)
    tops = tops[(tops.pt > 300) & (abs(tops.eta) < 2) & (abs(tops.delta_phi(lepton)) > 2.3)]
    tops = tops[(tops.mass > 100) & (tops.tau32 < 0.75)]
    passes = ak.num(tops) == 1
    jets, top, lepton = _accepted(events.Jet[passes], 25), tops[passes][:, 0], lepton[passes]
    return int(ak.sum(ak.sum((jets.delta_r(top) > 1.5) & (jets.delta_r(lepton) < 1.5), axis=1) == 1))


def same_sign(path: Path) -> int:
    events = _open(path)
    leptons = _accepted(_joined(events.Electron, events.Muon, more=("Charge",)), 20)
    jets = _accepted(events.Jet, 25)
    tagged = ak.sum(jets.BTag & 1, axis=1)
    passes = (ak.num(leptons) >= 2) & (tagged >= 3) & (ak.num(jets) - tagged >= 3) & (events.MissingET.MET > 20)
    events, leptons, jets = events[passes], leptons[passes], jets[passes]
    tracks = events.EFlowTrack[(abs(events.EFlowTrack.PID) != 11) & (abs(events.EFlowTrack.PID) != 13)]
    flow = _joined(tracks, events.EFlowPhoton, events.EFlowNeutralHadron)
    distance, (_, around) = leptons.metric_table(flow[flow.pt > 0.5], return_combinations=True)
    leptons = leptons[leptons.pt / (leptons.pt + ak.sum(around.pt[distance < 0.3], axis=2)) > 0.7]
    st = ak.sum(jets.pt, axis=1) + ak.sum(leptons.pt, axis=1)
    return int(ak.sum((ak.num(leptons) == 2) & (ak.sum(leptons.Charge, axis=1) != 0) & (st > 400)))
