"""Whole files from Delphes' own program and its stock cards, through a search, against a plain loop."""

import math
import re
import subprocess

import awkward as ak
import numpy as np
import pytest
import uproot

import briki
import plain_loop
from briki.simulation.tools import prepare_tools
from samples import own_card, search_of

pytestmark = pytest.mark.generators

EVENTS = 24
CARDS = {
    "ATLAS": "delphes_card_ATLAS.tcl",
    "CMS": "delphes_card_CMS.tcl",
    "pile-up": "delphes_card_CMS_PileUp.tcl",
    "HL-LHC": "delphes_card_HLLHC.tcl",
    "FCC-hh": "FCC/FCChh.tcl",
}
# tth with h to photons or taus has every kind of object.
TTH = ["HiggsSM:gg2Httbar = on", "PhaseSpace:pTHatMin = 100", "24:onMode = off", "24:onPosIfAny = 11 13"]
TTH += ["24:onNegIfAny = 1 2 3 4", "25:oneChannel = 1 0.5 100 22 22", "25:addChannel = 1 0.5 100 15 -15"]
SEARCH = """
@cached_property
def jets(self):
    return p.away_from(super().jets, p.by_falling_pt(self.leptons, self.photons), 0.6)

regions = {
    "tops": p.Region({
        "a lepton": lambda s: ak.num(s.leptons) >= 1,
        "three jets": lambda s: ak.num(s.jets) >= 3,
        "missing pT": lambda s: s.met.pt > 40,
        "a b jet": lambda s: s.b_tags(tagged=1),
    }),
    "photons": p.Region({
        "two photons": lambda s: ak.num(s.photons) >= 2,
        "mass": lambda s: abs((s.photons[:, 0] + s.photons[:, 1]).mass - 125) < 3,
    }),
    "taus": p.Region({"a tau": lambda s: ak.num(s.taus) >= 1}),
    "soft": p.Region({"missing pT": lambda s: s.met.pt > 5}),
}
"""


def decisions(file, entry, jet_name):
    """For each region of `SEARCH`, whether the event passes each cut."""
    leptons = file.accepted(["Electron", "Muon"], entry, 20)
    photons = sorted(file.objects("Photon", entry, "PT Eta Phi"), key=lambda o: -o.pt)
    photons = [o for o in photons if o.pt > 20 and abs(o.eta) < 2.5]
    central = [j for j in file.objects(jet_name, entry, "PT Eta Phi BTag TauTag") if abs(j.eta) < 2.5]
    jets = [j for j in central if j.pt > 25 and all(plain_loop.delta_r(j, o) >= 0.6 for o in leptons + photons)]
    (met,) = file.objects("MissingET", entry)
    pair = len(photons) > 1 and plain_loop.mass(sum(map(plain_loop.four, photons[:2])))
    return {
        "tops": [len(leptons) >= 1, len(jets) >= 3, met.pt > 40, any(j.btag & 1 for j in jets)],
        "photons": [len(photons) >= 2, abs(pair - 125) < 3],
        "soft": [met.pt > 5],
        "taus": [any(j.pt > 20 and j.tautag & 1 for j in central)],
    }


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder, tools = tmp_path_factory.mktemp("stock"), prepare_tools(None, None, None)
    # Delphes 3.5.1's SimpleCalorimeter reads past the end of a vector, which under pile-up crashes on a tight heap.
    environment = tools.environment() | {"MALLOC_TOP_PAD_": str(2**26)}

    def run(program, *arguments):
        command = [tools.delphes / "bin" / program, *arguments]
        subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)

    def simulate(name, card, events, settings):
        lines = [f"Main:numberOfEvents = {events}", "Random:setSeed = on", "Random:seed = 1", *settings, ""]
        (folder / "pythia.cmnd").write_text("\n".join(lines))
        # Delphes looks for sourced files beside the card, and takes its seed from the clock unless given one.
        stock = tools.delphes / "cards" / card
        for neighbour in stock.parent.iterdir():
            (folder / neighbour.name).unlink(missing_ok=True)
            (folder / neighbour.name).symlink_to(neighbour)
        (folder / "seeded.tcl").write_text(f"source {stock.name}\nset RandomSeed 1\n")
        run("DelphesPythia8", "seeded.tcl", "pythia.cmnd", f"{name}.root")
        return folder / f"{name}.root"

    run(
        "root2pileup", "MinBias.pileup", simulate("minbias", "converter_card.tcl", 200, ["SoftQCD:nonDiffractive = on"])
    )
    energy = {name: f"Beams:eCM = {100_000 if name == 'FCC-hh' else 14_000}" for name in CARDS}
    made = {name: simulate(name, card, EVENTS, [*TTH, energy[name]]) for name, card in CARDS.items()}

    # Delphes' sample Les Houches file, with the weight of every third event turned negative.
    head, *events = (tools.delphes / "examples/Pythia8/events.lhe").read_text().split("<event>")
    events[::3] = [re.sub(r"^(\s*\S+\s+\S+\s+)\+?", r"\1-", event) for event in events[::3]]
    (folder / "signed.lhe").write_text("<event>".join([head, *events]))
    signed = simulate("signed", CARDS["CMS"], EVENTS, ["Beams:frameType = 4", "Beams:LHEF = signed.lhe"])
    return made | {"signed": signed}


@pytest.mark.parametrize(
    ("name", "jet_name"), [*((name, "Jet") for name in (*CARDS, "signed")), ("FCC-hh", "ParticleFlowJet04")]
)
def test_cutflows_equal_a_plain_loop(files, name, jet_name, tmp_path):
    card = own_card(tmp_path, files[name], SEARCH, objects={"collections": {"Jet": jet_name}})
    cutflow, file = briki.select(card, tmp_path, workers=1), plain_loop.File(files[name])
    weights = ak.to_numpy(file.tree["Event.Weight"].array()[:, 0]).astype(float)
    assert (weights < 0).sum() == math.ceil(len(weights) / 3) * (name == "signed")
    events = [decisions(file, entry, jet_name) for entry in range(len(weights))]
    if name == "signed":  # soft b pairs
        assert {np.sign(w) for w, event in zip(weights, events, strict=True) if all(event["soft"])} == {-1, 1}
    else:
        assert cutflow["tops"]["sample"][3]["events"] > 3
    for region in events[0]:
        passes = np.cumprod([[True, *event[region]] for event in events], axis=1).T
        rows = cutflow[region]["sample"]
        assert [row["events"] for row in rows] == passes.sum(axis=1).tolist()
        np.testing.assert_allclose([row["yield"] for row in rows], passes @ weights * 1000 / weights.sum(), atol=1e-9)


@pytest.mark.parametrize(
    ("name", "collection"),
    [("ATLAS", "Jet"), ("CMS", "FatJet"), ("HL-LHC", "Jet"), ("FCC-hh", "Jet"), ("FCC-hh", "CaloJet08")],
)
def test_constituents_equal_a_plain_loop(files, name, collection, tmp_path):
    search, file = search_of(tmp_path, files[name]), plain_loop.File(files[name])
    found = search.constituents(search.collection(collection)).pt.tolist()
    assert any(found)
    for entry in range(EVENTS):
        known = plain_loop.by_number(file, entry, "EFlowTrack", "EFlowPhoton", "EFlowNeutralHadron", "Tower", "Track")
        jets = plain_loop.references(file, f"{collection}.Constituents", entry)
        assert found[entry] == [[known[number].pt for number in numbers] for numbers in jets]


@pytest.mark.parametrize("name", CARDS)
def test_leptons_lead_back_to_their_mothers(files, name, tmp_path):
    search = search_of(tmp_path, files[name])
    leptons = search.leptons
    true = search.generated(leptons)[:, :, 0]
    assert true.pid.tolist() == leptons.pid.tolist()
    assert ak.all(true.delta_r(leptons) < 0.02)
    assert 24 in ak.flatten(search.mothers(true).pid, axis=None).tolist()


def test_the_pile_up_card_writes_no_constituents(files, tmp_path):
    assert ak.mean(ak.num(uproot.open(files["pile-up"])["Delphes"]["Vertex.Z"].array())) > 40
    search = search_of(tmp_path, files["pile-up"])
    with pytest.raises(briki.BrikiError, match="constituent is in none of the file's collections"):
        search.constituents(search.jets)
