"""Constituents, generator particles, mothers and daughters, against uproot's reading of the same references."""

import awkward as ak
import numpy as np
import pytest

import briki
import plain_loop
from briki import processors as p
from briki.processors.reader import references
from briki.processors.reader.rows import Rows
from samples import DATA, FOUR_TOPS, search_of

WHOLE, BOOSTED = DATA / "every-branch.root", DATA / "boosted.root"
FLOW = ("EFlowTrack", "EFlowPhoton", "EFlowNeutralHadron")


def pointed_at(branch, *targets):
    file = plain_loop.File(WHOLE)
    known = [plain_loop.by_number(file, entry, *targets) for entry in range(3)]
    return [
        [[known[entry][n].pt for n in numbers] for numbers in plain_loop.references(file, branch, entry)]
        for entry in range(3)
    ]


@pytest.mark.parametrize(("name", "targets"), [("Jet", FLOW), ("GenJet", ["Particle"])])
def test_constituents_equal_a_plain_loop(name, targets, tmp_path):
    search = search_of(tmp_path, WHOLE)
    assert search.constituents(search.collection(name)).pt.tolist() == pointed_at(f"{name}.Constituents", *targets)


def test_constituents_add_up_to_their_jet(tmp_path):
    search = search_of(tmp_path, WHOLE)
    jets = search.collection("Jet")
    parts = search.constituents(jets)
    assert ak.all(parts.sum().delta_r(jets) < 1e-3)
    assert ak.sum(parts.charge != 0, axis=2).tolist() == jets.NCharged.tolist()


@pytest.mark.parametrize("branch", ["EFlowTrack.Particle", "EFlowPhoton.Particles", "Jet.Particles"])
def test_generator_particles_equal_a_plain_loop(branch, tmp_path):
    search = search_of(tmp_path, WHOLE)
    assert search.generated(search.collection(branch.split(".")[0])).pt.tolist() == pointed_at(branch, "Particle")


def test_references_survive_cuts_sorting_merging_and_nesting(tmp_path):
    search = search_of(tmp_path, WHOLE).narrowed(np.array([0, 2]))
    jets, others = search.collection("Jet"), search.collection("GenJet")
    stored = ak.Array(pointed_at("Jet.Constituents", *FLOW))[[0, 2]]
    order = ak.argsort(jets.eta)
    assert search.constituents(jets[order][:, 1:]).pt.tolist() == stored[order][:, 1:].tolist()
    assert search.constituents(jets[:, 1]).pt.tolist() == stored[:, 1].tolist()
    assert search.constituents(ak.pad_none(jets, 9)).pt.tolist() == ak.pad_none(stored, 9).tolist()
    assert search.constituents(jets[:, :0]).tolist() == [[], []]
    both = ak.concatenate([stored, search.constituents(others).pt], axis=1)
    order = ak.argsort(ak.concatenate([jets.pt, others.pt], axis=1), ascending=False)
    assert search.constituents(p.by_falling_pt(jets, others)).pt.tolist() == both[order].tolist()
    parts = search.constituents(jets)
    tracks = parts[parts.charge != 0]
    assert search.generated(tracks)[:, :, :, 0].pid.tolist() == tracks.pid.tolist()
    nobody = search.narrowed(np.zeros(0, int))
    assert nobody.generated(nobody.constituents(nobody.jets)).pt.tolist() == []


def test_reclustered_jets_have_constituents_after_a_cut(tmp_path):
    search = search_of(tmp_path, BOOSTED, objects={"fat_jets": {"trimmed": False, "pt": 200}})
    search = search.narrowed(np.flatnonzero(ak.num(search.fat_jets) > 1)[::3])
    jets = search.fat_jets[:, ::-1]
    parts = search.constituents(jets)
    px, py, pz = (ak.sum(getattr(parts, name), axis=2) for name in ("px", "py", "pz"))
    assert len(search) > 20
    assert ak.all(abs(px - jets.px) + abs(py - jets.py) + abs(pz - jets.pz) < 0.01)


def test_mothers_and_daughters_equal_a_plain_loop(tmp_path):
    search, file = search_of(tmp_path, WHOLE), plain_loop.File(WHOLE)
    mothers, daughters = (relatives(search.particles).slot.tolist() for relatives in (search.mothers, search.daughters))
    for entry in range(3):
        for slot, o in enumerate(file.objects("Particle", entry, "M1 M2 D1 D2")):
            assert mothers[entry][slot] == [m for m in dict.fromkeys([o.m1, o.m2]) if m >= 0]
            run = range(o.d1, o.d2 + 1) if 0 <= o.d1 <= o.d2 else [d for d in (o.d1, o.d2) if d >= 0]
            assert daughters[entry][slot] == list(run)


def test_last_copies_are_the_particles_that_decay(tmp_path):
    search = search_of(tmp_path, BOOSTED)
    tops = search.last_copies(6)
    assert ak.all(ak.num(tops) == 2)
    products = search.daughters(tops)
    bosons = products[abs(products.pid) == 24]
    assert ak.all(ak.num(bosons, axis=2) == 1)
    assert ak.all(np.sign(bosons.pid) == np.sign(tops.pid))


def test_what_a_file_cannot_serve_is_explained(tmp_path):
    search = search_of(tmp_path, FOUR_TOPS)
    with pytest.raises(briki.BrikiError, match=r"four-tops.root: has no branch Jet.Constituents"):
        search.constituents(search.jets)
    search = search_of(tmp_path, WHOLE)
    with pytest.raises(ValueError, match="objects of the files themselves"):
        search.constituents(search.jets[:, 0] + search.jets[:, 1])
    with pytest.raises(ValueError, match="only the particles of Particle"):
        search.mothers(search.jets)
    search.rows.layout = {name: c for name, c in search.rows.layout.items() if name not in (*FLOW, "Tower")}
    with pytest.raises(briki.BrikiError, match="entry 0: a jet's constituent is in none"):
        search.constituents(search.collection("Jet"))


def test_a_filtered_record_is_not_followed(tmp_path, monkeypatch):
    search = search_of(tmp_path, WHOLE)
    values = Rows.values
    monkeypatch.setattr(
        Rows, "values", lambda rows, *key: values(rows, *key) * (1 + (key == ("Particle", "fUniqueID")))
    )
    with pytest.raises(briki.BrikiError, match="Particle was filtered"):
        search.last_copies(6)
    with pytest.raises(briki.BrikiError, match="does not hold the particles that objects point to"):
        search.generated(search.jets)


def test_the_top_byte_of_a_number_is_ignored_and_events_do_not_mix():
    ids = np.array([0x01000007, 5, 9, 0x02000005], np.uint32)
    assert references.join(np.array([0, 0, 1, 1]), np.array([5, 7, 7, 5]), np.array([0, 2, 4]), ids).tolist() == [
        1,
        0,
        -1,
        3,
    ]
