import json
import shutil

import numpy as np
import pytest
import uproot

import briki
from briki.atomic import owning
from samples import DATA, SIGNAL, TTBAR, altered, copy_of, one_sample_card, refusal


def written(data):
    return lambda path: path.write_bytes(data)


def with_tree(name, **branches):
    def write(path):
        with uproot.recreate(path) as file:
            file.mktree(name, dict.fromkeys(branches, float)).extend(branches)

    return write


def damaged_basket(path):
    data = bytearray((DATA / "zlib.root").read_bytes())
    data[int(uproot.open(DATA / "zlib.root")["Delphes"]["Jet.PT"].member("fBasketSeek")[1]) + 300] ^= 1
    path.write_bytes(data)


def without_entries(path):
    key, data = uproot.open(TTBAR).key("Delphes"), bytearray(TTBAR.read_bytes())
    at = data.index((1500).to_bytes(8), key.fSeekKey + key.fKeylen)
    data[at : at + 8] = bytes(8)
    path.write_bytes(data)


def changing(branch, change):
    return lambda path: altered(path, {branch: change})


BAD_FILES = {
    "missing": (lambda path: None, "does not exist"),
    "empty": (written(b""), "is empty"),
    "text": (written(b"<LesHouchesEvents>" * 50), "not a ROOT file"),
    "stub": (written(TTBAR.read_bytes()[:40]), "corrupt"),
    "cut off": (written(TTBAR.read_bytes()[:500_000]), "cut off"),
    "corrupt": (damaged_basket, "corrupt or unreadable in branch Jet.PT"),
    "no entries": (without_entries, "holds no events"),
    "no tree": (lambda path: uproot.recreate(path).close(), "no tree named Delphes"),
    "other tree": (with_tree("Events", x=np.ones(3)), "it holds Events"),
    "flat tree": (with_tree("Delphes", x=np.ones(3)), "no Delphes collections"),
    "no jets": (
        lambda path: shutil.copy(DATA / "other-card.root", path),
        "no branch Jet. If it has another name",
    ),
    "weight": (
        changing("Event.Weight", lambda w: np.where(np.arange(1500) == 77, np.nan, w)),
        "entry 77: Event.Weight",
    ),
    "feature": (changing("Jet.Mass", lambda mass: mass + np.inf), "the feature j1_E is not finite"),
    "folder": (lambda path: path.mkdir(), "is a folder"),
}


@pytest.mark.parametrize("case", BAD_FILES)
def test_a_bad_file_is_named_and_earlier_results_are_kept(case, tmp_path, capsys):
    make, cause = BAD_FILES[case]
    output = tmp_path / "out"
    briki.select(one_sample_card(tmp_path, DATA / "lz4.root"), output)
    before = {path: path.read_bytes() for path in output.rglob("*") if path.is_file()}
    make(tmp_path / "bad.root")
    message = refusal(capsys, "select", one_sample_card(tmp_path, [DATA / "lz4.root", "bad.root"]), "-o", output)
    assert "bad.root" in message
    assert cause in message
    after = {path: path.read_bytes() for path in output.rglob("*") if path.is_file()}
    assert {path: content for path, content in after.items() if ".events.work" not in path.parts} == before


def test_an_error_on_a_worker_reads_the_same(tmp_path, capsys):
    damaged_basket(tmp_path / "bad.root")
    message = refusal(capsys, "select", one_sample_card(tmp_path, "bad.root"), "-o", tmp_path / "out", "--workers", 2)
    assert "bad.root: is corrupt" in message


@pytest.mark.parametrize(
    ("branch", "change", "b_tag", "cause"),
    [
        ("Event.Weight", lambda w: (-1.0) ** np.arange(1500), "stored", "sum of Event.Weight is 0"),
        ("Jet.BTag", lambda mask: mask, 3, "bit 3 of Jet.BTag is never set"),
        ("Jet.Flavor", np.zeros_like, "rates", "Jet.Flavor is never set"),
    ],
)
def test_a_useless_sample_is_named(branch, change, b_tag, cause, tmp_path, capsys):
    card = one_sample_card(tmp_path, altered(tmp_path / "bad.root", {branch: change}), objects={"b_tag": b_tag})
    message = refusal(capsys, "select", card, "-o", tmp_path / "out", "--task-size", 400)
    assert all(part in message for part in ("samples.sample", "bad.root", cause))


def test_a_small_sample_may_have_no_tag(tmp_path):
    cutflow = briki.select(one_sample_card(tmp_path, DATA / "zlib.root", objects={"b_tag": 3}), tmp_path)
    assert cutflow["resolved"]["sample"][-1]["events"] == 0


@pytest.mark.parametrize(
    ("path", "search", "objects", "parts"),
    [
        (TTBAR, "doubly-charged", {}, ["ttbar.root", "EFlowTrack", "isolation: stored"]),
        (
            DATA / "other-card.root",
            "ttbar-resonance",
            {"collections": {"Jet": "JetPUPPI"}},
            ["JetPUPPI.Flavor", "b_tag: stored"],
        ),
        (
            DATA / "other-card.root",
            "doubly-charged",
            {"collections": {"Jet": "JetPUPPI"}, "b_tag": 0},
            ["Rho", "isolation"],
        ),
        (TTBAR, "ttbar-resonance", {"collections": {"Jet": "Jte"}}, ["no branch Jte", "Did you mean 'Jet'"]),
    ],
)
def test_a_request_that_a_file_cannot_serve_names_the_way_out(path, search, objects, parts, tmp_path, capsys):
    message = refusal(capsys, "select", one_sample_card(tmp_path, path, search, objects=objects), "-o", tmp_path)
    assert all(part in message for part in parts)


@pytest.mark.parametrize("isolation", ["stored", {"cone": 0.3}])
def test_pile_up_files_run_with_an_explicit_isolation(isolation, tmp_path):
    objects = {"collections": {"Jet": "JetPUPPI"}, "b_tag": "stored", "isolation": isolation}
    cutflow = briki.select(
        one_sample_card(tmp_path, DATA / "other-card.root", "doubly-charged", objects=objects), tmp_path
    )
    assert cutflow["same-sign"]["sample"][0]["events"] == 40


def test_a_glob_that_matches_nothing(tmp_path, capsys):
    message = refusal(capsys, "select", one_sample_card(tmp_path, "runs/*.root"), "-o", tmp_path)
    assert "samples.sample.files" in message
    assert "runs/*.root matches no file" in message


@pytest.mark.parametrize(
    "layout", [{"a": ["x.root", "y.root"]}, {"a": ["x.root", "x.root"]}, {"a": "x.root", "b": "y.root"}]
)
def test_the_same_file_twice(layout, tmp_path, capsys):
    for name in ("x.root", "y.root"):
        shutil.copy(DATA / "zlib.root", tmp_path / name)
    samples = {name: {"files": files, "cross_section": "1 pb"} for name, files in layout.items()}
    message = refusal(capsys, "select", one_sample_card(tmp_path, None, samples=samples), "-o", tmp_path / "out")
    assert "x.root" in message
    assert "are the same file" in message


def test_repeated_events_under_another_uuid_can_be_selected(tmp_path):
    card = one_sample_card(tmp_path, [SIGNAL, copy_of(SIGNAL, tmp_path / "again.root")], "doubly-charged")
    briki.select(card, tmp_path)
    events = briki.load_events(tmp_path, "same-sign", "sample")
    np.testing.assert_array_equal(events.entry[events.file == 0], events.entry[events.file == 1])


def test_a_users_own_events_folder_is_left_alone(tmp_path, capsys):
    (tmp_path / "events").mkdir()
    shutil.copy(TTBAR, tmp_path / "events/mine.root")
    assert "is in the way" in refusal(capsys, "select", one_sample_card(tmp_path, "events/*.root"), "-o", tmp_path)
    assert (tmp_path / "events/mine.root").exists()


def test_an_output_folder_that_cannot_be_made(tmp_path, capsys):
    card = one_sample_card(tmp_path, TTBAR)
    assert "card.yaml" in refusal(capsys, "select", card, "-o", card)


def test_two_runs_cannot_share_a_folder(tmp_path):
    from concurrent.futures import ThreadPoolExecutor

    with (
        owning(tmp_path),
        ThreadPoolExecutor() as other,
        pytest.raises(briki.BrikiError, match="another briki run"),
    ):
        other.submit(briki.select, one_sample_card(tmp_path, TTBAR), tmp_path).result()


def test_a_damaged_or_newer_store_is_refused(tmp_path):
    briki.select(one_sample_card(tmp_path, TTBAR), tmp_path)
    with pytest.raises(briki.BrikiError, match="Did you mean 'sample'"):
        briki.load_events(tmp_path, "resolved", "sampel")
    (part,) = tmp_path.rglob("*.parquet")
    data = bytearray(part.read_bytes())
    data[data.index(briki.load_events(tmp_path, "resolved", "sample").entry.tobytes()) + 8] ^= 1
    part.write_bytes(data)
    with pytest.raises(briki.BrikiError, match=f"{part.name}: is missing or damaged"):
        len(briki.load_events(tmp_path, "resolved", "sample"))
    index = tmp_path / "events/index.json"
    index.write_text(json.dumps(json.loads(index.read_text()) | {"format": 99}))
    with pytest.raises(briki.BrikiError, match="newer briki"):
        briki.load_events(tmp_path, "resolved", "sample")
