"""The selections one event at a time, with uproot and `math`. Nothing here comes from briki."""

import math
from itertools import combinations, permutations, product
from types import SimpleNamespace

import numpy as np
import uproot

LEAVES = {
    "Electron": "PT Eta Phi Charge",
    "Muon": "PT Eta Phi Charge",
    "Photon": "Eta Phi",
    "Jet": "PT Eta Phi Mass BTag",
    "MissingET": "MET Phi",
    "EFlowTrack": "PT Eta Phi PID",
    "EFlowPhoton": "ET Eta Phi",
    "EFlowNeutralHadron": "ET Eta Phi",
}


class File:
    def __init__(self, path):
        self.tree = uproot.open(path)["Delphes"]
        self.arrays = {}

    def objects(self, collection, entry, leaves=None):
        leaves = (leaves or LEAVES[collection]).split()
        for leaf in leaves:
            if (collection, leaf) not in self.arrays:
                self.arrays[collection, leaf] = self.tree[f"{collection}.{leaf}"].array(library="np")
        names = ["pt" if leaf in ("PT", "ET", "MET") else leaf.lower() for leaf in leaves]
        columns = [self.arrays[collection, leaf][entry].tolist() for leaf in leaves]
        return [
            SimpleNamespace(**{"mass": 0} | dict(zip(names, row, strict=True))) for row in zip(*columns, strict=True)
        ]

    def accepted(self, collections, entry, pt):
        found = [o for name in collections for o in self.objects(name, entry) if o.pt > pt and abs(o.eta) < 2.5]
        return sorted(found, key=lambda o: -o.pt)


def wrap(phi):
    return math.atan2(math.sin(phi), math.cos(phi))


def delta_r(a, b):
    return math.hypot(a.eta - b.eta, wrap(a.phi - b.phi))


def four(o):
    p = [o.pt * math.cos(o.phi), o.pt * math.sin(o.phi), o.pt * math.sinh(o.eta)]
    return np.array([math.sqrt(sum(x * x for x in p) + o.mass * abs(o.mass)), *p])


def mass(p):
    return math.sqrt(abs(p[0] ** 2 - p[1:] @ p[1:]))


def charged_and_neutral(file, entry):
    charged = [t for t in file.objects("EFlowTrack", entry) if abs(t.pid) not in (11, 13)]
    isolated = file.objects("Photon", entry)
    photons = [p for p in file.objects("EFlowPhoton", entry) if all(delta_r(p, q) >= 0.001 for q in isolated)]
    return charged, file.objects("EFlowNeutralHadron", entry) + photons


def image_of(centre, *channels):
    image = [
        np.histogram2d(
            [p.eta - centre[0] for p in channel],
            [wrap(p.phi - centre[1]) for p in channel],
            bins=50,
            range=[(-2.5, 2.5), (-math.pi, math.pi)],
            weights=[p.pt for p in channel],
        )[0]
        for channel in channels
    ]
    return np.array(image, np.float32)


def same_sign_event(file, entry):
    candidates = file.accepted(["Electron", "Muon"], entry, 20)
    jets = file.accepted(["Jet"], entry, 25)
    tagged, others = [j for j in jets if j.btag & 1], [j for j in jets if not j.btag & 1]
    (met,) = file.objects("MissingET", entry)
    if len(candidates) < 2 or len(tagged) < 3 or len(others) < 3 or met.pt <= 20:
        return None
    charged = [t for t in file.objects("EFlowTrack", entry) if abs(t.pid) not in (11, 13)]
    photons, hadrons = file.objects("EFlowPhoton", entry), file.objects("EFlowNeutralHadron", entry)
    leptons = []
    for lepton in candidates:
        cone = sum(p.pt for p in charged + photons + hadrons if p.pt > 0.5 and delta_r(p, lepton) < 0.3)
        if lepton.pt / (lepton.pt + cone) > 0.7:
            leptons.append(lepton)
    st = sum(o.pt for o in jets + leptons)
    if len(leptons) != 2 or leptons[0].charge != leptons[1].charge or st <= 400:
        return None

    eight = leptons + tagged[:3] + others[:3]
    pairs = [mass(four(a) + four(b)) for a, b in combinations(eight, 2)]
    pairs += [delta_r(a, b) for a, b in combinations(eight, 2)]
    momenta = [x for o in eight for x in four(o)]
    eta0 = (leptons[0].eta + leptons[1].eta) / 2
    phi0 = math.atan2(sum(math.sin(o.phi) for o in leptons), sum(math.cos(o.phi) for o in leptons))
    return {
        "kinematics": pairs + [o.pt for o in eight] + [met.pt, st],
        "pairs": pairs,
        "four-momenta": momenta,
        "four-momenta+pairs": momenta + pairs,
        "image": image_of((eta0, phi0), *charged_and_neutral(file, entry), leptons),
    }


def lepton_and_met(file, entry):
    leptons = file.accepted(["Electron", "Muon"], entry, 25)
    if len(leptons) != 1 or leptons[0].pt <= 30:
        return None
    (lepton,), (met,) = leptons, file.objects("MissingET", entry)
    if met.pt <= 20 or met.pt + math.sqrt(2 * lepton.pt * met.pt * (1 - math.cos(lepton.phi - met.phi))) <= 60:
        return None
    return lepton, met


def resolved_event(file, entry):
    leptonic, jets = lepton_and_met(file, entry), file.accepted(["Jet"], entry, 25)[:4]
    if not leptonic or len(jets) < 4 or not any(jet.btag & 1 for jet in jets):
        return None
    lepton, met = leptonic
    features = [four(lepton)[0], lepton.pt, lepton.eta, lepton.phi, met.pt, met.phi]
    for jet in jets:
        features += [four(jet)[0], jet.pt, jet.eta, jet.phi, jet.btag & 1]
    options = []
    for neutrino, (b, *hadronic) in product(neutrinos(lepton, met), permutations(map(four, jets))):
        w, tops = hadronic[0] + hadronic[1], (four(lepton) + neutrino + b, sum(hadronic))
        options.append((((mass(w) - 80.4) / 8.04) ** 2 + sum(((mass(top) - 173) / 17.3) ** 2 for top in tops), tops))
    return {"low-level": features, "all": features + pair_variables(*min(options, key=lambda option: option[0])[1])}


def neutrinos(lepton, met):
    """The roots of the quadratic (E + |p|)² − (p(l) + p)² = MW² in pz, smaller first."""
    energy, px, py, pz = four(lepton)
    x, y = met.pt * math.cos(met.phi), met.pt * math.sin(met.phi)
    a = 80.4**2 / 2 + px * x + py * y
    roots = np.roots([energy**2 - pz**2, -2 * a * pz, (energy * met.pt) ** 2 - a**2]).real
    return [np.array([math.hypot(met.pt, z), x, y, z]) for z in sorted(roots, key=abs)]


def seen_from(frame, p):
    """The direction of `p` after a boost into the rest frame of `frame`."""
    beta, gamma = frame[1:] / frame[0], frame[0] / mass(frame)
    boosted = p[1:] + beta * (gamma**2 / (1 + gamma) * (beta @ p[1:]) - gamma * p[0])
    return boosted / np.linalg.norm(boosted)


def pair_variables(leptonic, hadronic):
    """Mtt and the six angles, from explicit boosts of the tops and the beams."""
    pair = leptonic + hadronic
    side = math.copysign(1, pair[3])
    along, against = (seen_from(pair, np.array([1, 0, 0, z])) for z in (side, -side))
    z, x = along - against, -(along + against)
    z, x = z / np.linalg.norm(z), x / np.linalg.norm(x)
    one, other = seen_from(pair, leptonic), seen_from(pair, hadronic)
    phis = [math.atan2(top @ np.cross(z, x), top @ x) for top in (one, other)]
    return [mass(pair), one @ z, other @ z, *phis, one @ along, -one @ against]


def boosted_event(file, entry):
    """With Delphes' own fat jets and the substructure working point."""
    if not (leptonic := lepton_and_met(file, entry)):
        return None
    lepton, met = leptonic
    tops = []
    stored = (file.tree[f"FatJet.{leaf}[5]"].array()[entry].tolist() for leaf in ("TrimmedP4", "Tau"))
    for (p4, *_), tau in zip(*stored, strict=True):
        p = np.array([p4["fE"], p4["fP"]["fX"], p4["fP"]["fY"], p4["fP"]["fZ"]])
        pt = math.hypot(p[1], p[2])
        top = SimpleNamespace(pt=pt, eta=math.asinh(p[3] / pt), phi=math.atan2(p[2], p[1]), mass=mass(p), tau=tau)
        if pt > 300 and abs(top.eta) < 2 and abs(wrap(top.phi - lepton.phi)) > 2.3:
            tops += [top] if top.mass > 100 and tau[2] / tau[1] < 0.75 else []
    if len(tops) != 1:
        return None
    (top,) = tops
    jets = [j for j in file.accepted(["Jet"], entry, 25) if delta_r(j, top) > 1.5 and delta_r(j, lepton) < 1.5]
    if len(jets) != 1:
        return None
    (jet,) = jets
    features = [four(lepton)[0], lepton.pt, lepton.eta, lepton.phi, met.pt, met.phi]
    features += [four(jet)[0], jet.pt, jet.eta, jet.phi, jet.btag & 1, four(top)[0], top.pt, top.eta, top.phi]
    high = pair_variables(four(lepton) + neutrinos(lepton, met)[0] + four(jet), four(top))
    return {
        "low-level": features,
        "all": [*features, *high, top.mass, top.tau[1] / top.tau[0], top.tau[2] / top.tau[1]],
    }


def selected(path, event):
    """The result of `event` for each entry that passes."""
    file = File(path)
    return {entry: found for entry in range(file.tree.num_entries) if (found := event(file, entry))}


def references(file, branch, entry):
    """The numbers that each object of an event refers to."""
    (objects,) = file.tree[branch].array(entry_start=entry, entry_stop=entry + 1).tolist()
    return [[number & 0xFFFFFF for number in (o["refs"] if "refs" in o else [o["ref"]])] for o in objects]


def by_number(file, entry, *collections):
    """The objects of some collections by the number that references know them by. The first collection wins."""
    found = {}
    for name in reversed(collections):
        size = "ET" if f"{name}.ET" in file.tree else "PT"
        found |= {o.funiqueid & 0xFFFFFF: o for o in file.objects(name, entry, f"fUniqueID {size} Eta Phi")}
    return found


def di_higgs_event(file, entry, same_sign=False):
    """The example in examples/di-higgs."""
    leptons = file.accepted(["Electron", "Muon"], entry, 20)
    if len(leptons) != 2 or (leptons[0].charge == leptons[1].charge) != same_sign:
        return None
    if mass(ll := sum(map(four, leptons))) >= 75:
        return None
    jets = [j for j in file.accepted(["Jet"], entry, 25) if all(delta_r(j, lepton) >= 0.4 for lepton in leptons)]
    if len(b := [j for j in jets if j.btag & 1][:2]) < 2:
        return None
    bb, (met,) = sum(map(four, b)), file.objects("MissingET", entry)
    features = [mass(bb), math.hypot(*bb[1:3]), mass(ll), math.hypot(*ll[1:3]), mass(bb + ll), met.pt, delta_r(*b)]
    features.append(abs(wrap(math.atan2(ll[2], ll[1]) - met.phi)))
    centre = math.asinh(bb[3] / math.hypot(*bb[1:3])), math.atan2(bb[2], bb[1])
    return {"kinematics": features, "image": image_of(centre, *charged_and_neutral(file, entry))}
