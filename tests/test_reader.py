import json
import subprocess
import sys
import zlib
from functools import cache

import awkward as ak
import numpy as np
import pytest
import uproot
from hypothesis import given
from hypothesis import strategies as st

import briki
from briki.processors.reader import directory
from briki.processors.reader import file as file_module
from briki.processors.reader.baskets import inflate
from briki.processors.reader.file import DelphesFile
from briki.processors.reader.rows import Rows
from samples import DATA, EXTRA, FOUR_TOPS, TTBAR, copy_of, one_sample_card

SKIMS = [DATA / f"{name}.root" for name in ("ttbar", "zlib", "lz4", "zstd", "lzma", "hadd", "autosave")]


def whole(*paths):
    return Rows.of([(file, 0, file.entries) for file in map(DelphesFile, map(str, paths))])


@pytest.mark.parametrize("path", [*sorted(DATA.glob("*.root")), FOUR_TOPS, *EXTRA], ids=lambda path: path.name)
def test_every_numeric_leaf_equals_uproot_bit_for_bit(path):
    file, tree = DelphesFile(str(path)), uproot.open(path)["Delphes"]
    branches = {branch.name: branch for branch in reversed(tree.branches) if branch.branches}
    assert (file.entries, file.uuid, set(file.layout)) == (
        tree.num_entries,
        str(tree.file.uuid),
        set(branches),
    )
    for name, collection in file.layout.items():
        assert collection.stored_class == branches[name].member("fClonesName")
        readable = [b for b in branches[name].branches if "fBits" not in b.name]
        numeric = [b.name for b in readable if b.typename[0].islower() or "TLorentzVector" in b.typename]
        assert [leaf.branch for leaf in collection.leaves.values()] == numeric
        rows = whole(path)
        for key, leaf in collection.leaves.items():
            expected = branches[name][leaf.branch].array(array_cache=None)
            if leaf.padding:
                parts = (expected.fP.fX, expected.fP.fY, expected.fP.fZ, expected.fE)
                expected = ak.concatenate([part[..., None] for part in parts], axis=-1)
            ours, theirs = rows.values(name, key), ak.to_numpy(ak.flatten(expected))
            assert (ours.dtype, ours.shape, ours.tobytes()) == (theirs.dtype, theirs.shape, theirs.tobytes())
            np.testing.assert_array_equal(np.diff(rows.offsets(name)), ak.num(expected))


@pytest.mark.parametrize(("name", "codec"), [("zlib", "ZLIB"), ("lz4", "LZ4"), ("zstd", "ZSTD"), ("lzma", "LZMA")])
def test_the_files_really_use_each_codec(name, codec):
    basket = uproot.open(DATA / f"{name}.root")["Delphes"]["Jet.BTag"].basket(0)
    assert basket.block_compression_info[0][0] == codec


@cache
def all_jets(leaf):
    return ak.concatenate([uproot.open(path)["Delphes"][leaf].array() for path in SKIMS])


@given(
    st.integers(0, 2**32),
    st.lists(st.sampled_from([0, 0.003, 0.3, 0.95]), min_size=1, max_size=3),
    st.booleans(),
)
def test_subsets_of_many_files_equal_slices_of_the_whole(seed, shares, read_first):
    random, rows = np.random.default_rng(seed), whole(*SKIMS)
    kept = np.arange(len(rows))
    if read_first:
        rows.values("Jet", "PT")
    for share in shares:
        index = np.flatnonzero(random.random(len(rows)) < share)
        rows, kept = rows.take(index), kept[index]
    for key, leaf in (("Tau", "Jet.Tau[5]"), ("PT", "Jet.PT")):
        assert rows.values("Jet", key).tobytes() == ak.to_numpy(ak.flatten(all_jets(leaf)[kept])).tobytes()
    np.testing.assert_array_equal(np.diff(rows.offsets("Jet")), ak.num(all_jets("Jet.PT")[kept]))


@pytest.fixture
def inflated(monkeypatch):
    """The leaf of each basket that gets inflated, on the general path."""
    names = []

    def recording(record, limit):
        if b"TBasket" in record[:60]:
            at = record.index(b"TBasket") + 7
            names.append(record[at + 1 : at + 1 + record[at]].decode())
        return inflate(record, limit)

    monkeypatch.setattr(file_module, "inflate", recording)
    monkeypatch.setattr(file_module.direct, "AVAILABLE", False)
    return names


@pytest.mark.parametrize("name", ["zlib.root", "ttbar.root"])
def test_usual_baskets_take_the_direct_path(name, inflated, monkeypatch):
    general = whole(DATA / name).values("Jet", "Phi")
    assert inflated
    inflated.clear()
    monkeypatch.setattr(file_module.direct, "AVAILABLE", True)
    np.testing.assert_array_equal(whole(DATA / name).values("Jet", "Phi"), general)
    assert inflated == []


def test_a_kept_table_of_offsets_spares_inflating_it_and_is_not_trusted(tmp_path):
    source = DATA / "zlib.root"
    branch, intact = uproot.open(source)["Delphes"]["Jet.Eta"], whole(source).values("Jet", "Eta")
    end = int(branch.member("fBasketSeek")[0] + branch.member("fBasketBytes")[0])

    def after_pt(damaged_at=None, wrong_table=False):
        data = bytearray(source.read_bytes())
        if damaged_at:
            data[damaged_at] ^= 0x55
        (tmp_path / "a.root").write_bytes(data)
        rows = whole(tmp_path / "a.root")
        rows.values("Jet", "PT")
        (table,) = rows.files[0]._tables.values()
        table[10] += wrong_table << 26
        return rows.values("Jet", "Eta")

    np.testing.assert_array_equal(after_pt(wrong_table=True), intact)
    np.testing.assert_array_equal(after_pt(damaged_at=end - 40), intact)  # in the table, which is not reached
    with pytest.raises(briki.BrikiError, match="corrupt"):
        whole(tmp_path / "a.root").values("Jet", "Eta")
    with pytest.raises(briki.BrikiError, match="corrupt"):
        after_pt(damaged_at=end - 900)


def test_the_table_of_one_value_for_each_event_is_known_without_inflating_it(tmp_path, monkeypatch):
    source = DATA / "zlib.root"
    data, branch = bytearray(source.read_bytes()), uproot.open(source)["Delphes"]["MissingET.MET"]
    data[int(branch.member("fBasketSeek")[0] + branch.member("fBasketBytes")[0]) - 40] ^= 0x55
    (tmp_path / "a.root").write_bytes(data)
    np.testing.assert_array_equal(whole(tmp_path / "a.root").values("MissingET", "MET"), ak.flatten(branch.array()))
    monkeypatch.setattr(file_module.direct, "AVAILABLE", False)
    with pytest.raises(briki.BrikiError, match="corrupt"):
        whole(tmp_path / "a.root").values("MissingET", "MET")


def test_more_files_than_may_be_open_are_selected_and_none_stays_open(tmp_path):
    card = one_sample_card(tmp_path, [copy_of(DATA / "lz4.root", tmp_path / f"{n}.root") for n in range(100)])
    code = (
        "import resource, sys; resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64)); import briki, psutil;"
        "briki.select(*sys.argv[1:], workers=1); assert '.root' not in str(psutil.Process().open_files())"
    )
    subprocess.run([sys.executable, "-c", code, card, tmp_path / "out"], check=True, timeout=120)


def test_the_keys_of_a_file_over_2_gb_are_listed(tmp_path):
    with uproot.recreate(tmp_path / "a.root") as file:
        file.file._cascading.freesegments.allocate(2**31)  # a hole
        file["first"], file["n" * 300] = "text", "more"
    theirs = uproot.open(tmp_path / "a.root")
    assert theirs.file.is_64bit
    assert theirs.fSeekKeys > 2**31
    with (tmp_path / "a.root").open("rb") as stream:
        assert directory.parse_head(stream.read(100))[:2] == (str(theirs.file.uuid), theirs.file.fEND)
    with pytest.raises(briki.BrikiError, match=r"it holds first, n{300}\)"):
        DelphesFile(str(tmp_path / "a.root"))


def test_only_baskets_with_a_survivor_are_inflated(inflated):
    whole(TTBAR).take(np.array([3, 7, 1250])).values("Jet", "Phi")
    assert inflated == ["Jet.Phi"] * 2


def test_events_are_lazy(inflated):
    events = briki.read_events(DATA / "every-branch.root")
    assert inflated == []
    jets = events.Jet[events.Jet.pt > 30]
    assert ak.sum(jets.eta) != 0
    assert sorted(inflated) == ["Jet.Eta", "Jet.PT"]


def test_vector_behaviour_follows_the_stored_class():
    path = DATA / "other-card.root"
    events, tree = briki.read_events(path, 5, 30), uproot.open(path)["Delphes"]

    def stored(name):
        return tree[name].array(entry_start=5, entry_stop=30)

    assert ak.almost_equal(events.JetPUPPI.pz, stored("JetPUPPI.PT") * np.sinh(stored("JetPUPPI.Eta")), rtol=1e-4)
    assert ak.almost_equal(events.MissingET.px, (stored("MissingET.MET") * np.cos(stored("MissingET.Phi")))[:, 0])
    assert ak.array_equal(events.EFlowPhoton.pt, stored("EFlowPhoton.ET"))
    assert ak.all(events.EFlowTrack.mass == 0)  # as in files before Delphes 3.5.0, which store none
    assert ak.array_equal(events.Rho.Rho, stored("Rho.Rho"))  # one for each range of η, not one for each event
    assert events.Event.Weight.ndim == 1


def test_missing_pt_ignores_its_stored_eta():
    met = briki.read_events(DATA / "every-branch.root").MissingET
    assert ak.all(abs(met.Eta) > 0.01)
    np.testing.assert_allclose(np.hypot(met.px, met.py), met.MET, rtol=1e-6)


def test_a_record_of_several_blocks():
    parts = [b"a" * 0xFFFFFF, b"b" * 1000]
    blocks = b""
    for part in parts:
        packed = zlib.compress(part)
        blocks += b"ZL\x08" + len(packed).to_bytes(3, "little") + len(part).to_bytes(3, "little") + packed
    key = (16 + len(blocks)).to_bytes(4) + bytes(2) + sum(map(len, parts)).to_bytes(4) + bytes(4) + (16).to_bytes(2)
    assert inflate(key + blocks, 2**25) == b"".join(parts)


@pytest.mark.parametrize(
    ("old", "new"),
    [((1500).to_bytes(8), (2**40).to_bytes(8)), ((1500).to_bytes(8), (1400).to_bytes(8)), (b"u[5]", b"u[0]")],
)
def test_a_damaged_count_in_an_uncompressed_header_is_refused(old, new, tmp_path):
    key, data = uproot.open(TTBAR).key("Delphes"), TTBAR.read_bytes()
    start = key.fSeekKey + key.fKeylen
    (tmp_path / "bad.root").write_bytes(data[:start] + data[start:].replace(old, new, 1))
    with pytest.raises(briki.BrikiError, match=r"bad.root: is corrupt or unreadable in its header"):
        briki.read_events(tmp_path / "bad.root")


def test_damage_gives_no_crash_hang_or_huge_allocation_and_is_noticed_under_a_checksum():
    fuzzing = subprocess.run([sys.executable, DATA.with_name("fuzz.py"), "600"], capture_output=True, text=True)
    assert fuzzing.returncode == 0, fuzzing.stderr[-3000:]
    counts = json.loads(fuzzing.stdout)
    assert all(counts[f"{part} with a checksum: refused"] > 30 for part in ("header", "basket"))
    assert counts["basket: changed"] > 0  # where there is no checksum, so the comparison can tell
