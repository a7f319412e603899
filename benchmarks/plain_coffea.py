"""The selections as one would write them with coffea alone. Each returns the number of events that pass.

They cut as early as they can. `bbll` makes and stores what `briki select` does; the others only count.

    python benchmarks/plain_coffea.py REGION FILE...
"""

import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import awkward as ak
import fastjet
import hist
import numpy as np
from coffea.nanoevents import DelphesSchema, NanoEventsFactory

READ: list[int] = []


def _open(path: Path) -> ak.Array:
    events = NanoEventsFactory.from_root({str(path): "Delphes"}, schemaclass=DelphesSchema, mode="virtual").events()
    READ.append(len(events))
    return events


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


def di_higgs(path: Path) -> tuple[ak.Array, list[hist.Hist], list[tuple[float, float]]]:
    """What examples/di-higgs makes: the selected events with their features and images, histograms and a cutflow."""
    events = _open(path)
    weights = events.Event.Weight
    cutflow = [weights]
    leptons = _accepted(_joined(events.Electron, events.Muon, more=("Charge",)), 20)
    passes = (ak.num(leptons) == 2) & (ak.sum(leptons.Charge, axis=1) == 0)
    events, leptons = events[passes], leptons[passes]
    ll = leptons[:, 0] + leptons[:, 1]
    jets = _accepted(events.Jet, 25)
    jets = jets[ak.all(jets.metric_table(leptons) >= 0.4, axis=2)]
    b = jets[jets.BTag & 1 == 1]
    passes = (ll.mass < 75) & (ak.num(b) >= 2)
    cutflow += [events.Event.Weight, events.Event.Weight[ll.mass < 75], events.Event.Weight[passes]]
    events, ll, jets, b, weights = events[passes], ll[passes], jets[passes], _joined(b[passes]), cutflow[-1]

    bb, met = b[:, 0] + b[:, 1], events.MissingET
    met_angle = abs((ll.phi - met.Phi + np.pi) % (2 * np.pi) - np.pi)
    features = [bb.mass, bb.pt, ll.mass, ll.pt, (bb + ll).mass, met.MET, b[:, 0].delta_r(b[:, 1]), met_angle]
    histograms = [
        hist.Hist.new.Regular(50, 0, top).Weight().fill(values, weight=weights)
        for values, top in zip(features, (500, 500, 300, 300, 1000, 300, 5, 3.2), strict=True)
    ]
    jet_pt = hist.Hist.new.Variable([25, 40, 60, 100, 200, 500]).Weight()
    histograms.append(jet_pt.fill(ak.flatten(jets.pt), weight=np.repeat(weights, ak.num(jets))))

    tracks, photons = events.EFlowTrack, events.EFlowPhoton
    charged = tracks[(abs(tracks.PID) != 11) & (abs(tracks.PID) != 13)]
    photons = photons[ak.all(photons.metric_table(events.Photon) >= 0.001, axis=2)]
    images = hist.Hist(
        hist.axis.Integer(0, len(events), flow=False),
        hist.axis.Integer(0, 2, flow=False),
        hist.axis.Regular(50, -2.5, 2.5, flow=False),
        hist.axis.Regular(50, -np.pi, np.pi, flow=False),
    )
    for channel, particles in ((0, charged), (1, photons), (1, events.EFlowNeutralHadron)):
        event = np.repeat(np.arange(len(events)), ak.num(particles))
        eta, phi, pt = map(ak.flatten, (particles.eta - bb.eta, particles.delta_phi(bb), particles.pt))
        images.fill(event, channel, eta, phi, weight=pt)
    columns = {"features": np.stack(list(map(ak.to_numpy, features)), axis=1), "image": images.values().astype("f4")}
    return ak.Array(columns | {"weight": weights}), histograms, [(ak.sum(w), ak.sum(w**2)) for w in cutflow]


def bbll(path: Path) -> int:
    selected, _, _ = di_higgs(path)
    with TemporaryDirectory() as folder:
        np.savez(Path(folder, "events.npz"), **{name: ak.to_numpy(selected[name]) for name in selected.fields})
    return len(selected)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    region, *files = sys.argv[1:]
    selected = sum(map(globals()[region.replace("-", "_")], files))
    print(sum(READ), selected)
