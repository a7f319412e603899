"""Lazy events of both kinds. Those for dask-awkward run where it is installed, as in tests/clusters/run."""

from importlib.util import find_spec

import awkward as ak
import numpy as np
import pytest
import uproot

import briki
from briki.processors.reader.file import DelphesFile
from samples import DATA, TTBAR, copy_of, one_sample_card

with_dak = pytest.mark.skipif(not find_spec("dask_awkward"), reason="needs the dak extra")
MODES = ["virtual", pytest.param("dask", marks=with_dak)]


def computed(array):
    return array.compute(scheduler="sync") if hasattr(array, "compute") else array


@pytest.fixture
def files(tmp_path):
    return [copy_of(TTBAR, tmp_path / name) for name in ("a.root", "b.root")]


@pytest.mark.parametrize("mode", MODES)
def test_the_same_code_gives_uproots_values_and_reads_only_what_it_uses(mode, files, tmp_path, monkeypatch):
    read, branches = DelphesFile.read, set()
    monkeypatch.setattr(DelphesFile, "read", lambda f, leaf, *rest: branches.add(leaf.branch) or read(f, leaf, *rest))
    events = briki.open(tmp_path / "*.root", mode, partition_size=1100)
    jets = events.Jet[events.Jet.pt > 40]
    found = computed(jets[(ak.num(jets) >= 2) & (events.MissingET.pt > 30)].eta).to_list()
    assert branches == {"Jet.PT", "Jet.Eta", "MissingET.MET"}

    plain = uproot.concatenate(dict.fromkeys(files, "Delphes"), sorted(branches))
    eta = plain["Jet.Eta"][plain["Jet.PT"] > 40]
    assert found == eta[(ak.num(eta) >= 2) & (plain["MissingET.MET"][:, 0] > 30)].to_list()
    pairs = jets[ak.num(jets) >= 2]
    across = (pairs[:, 0] + pairs[:, 1] + events.MissingET[ak.num(jets) >= 2]).x
    plain = uproot.concatenate(dict.fromkeys(files, "Delphes"), ["Jet.PT", "Jet.Phi", "MissingET.MET", "MissingET.Phi"])
    x = (plain["Jet.PT"] * np.cos(plain["Jet.Phi"]))[plain["Jet.PT"] > 40]
    expected = ak.sum(x[:, :2], axis=1) + (plain["MissingET.MET"] * np.cos(plain["MissingET.Phi"]))[:, 0]
    np.testing.assert_allclose(computed(across), expected[ak.num(x) >= 2], atol=1e-3)


@pytest.mark.parametrize("mode", MODES)
def test_a_cards_objects_and_cuts_are_those_of_select(mode, files, tmp_path):
    card = one_sample_card(tmp_path, files)
    briki.select(card, tmp_path / "out")
    stored = briki.load_events(tmp_path / "out", "resolved", "sample")
    events = briki.open(files, mode, partition_size=1100)
    jets = briki.evaluate(card, events, lambda s: s.jets, "resolved")
    np.testing.assert_array_equal(computed(jets.pt[:, 0]), stored.feature("j1_pt"))

    some = briki.evaluate(card, events[events.MissingET.pt > 80], lambda s: s.jets.pt[:, 0], "resolved")
    high = stored.feature("met") > 80
    assert 0 < high.sum() < len(high)
    np.testing.assert_array_equal(computed(some), stored.feature("j1_pt")[high])

    one_lepton = briki.evaluate(card, events, lambda s: ak.num(s.leptons) == 1)
    assert ak.all(computed(ak.num(events[one_lepton].Electron) + ak.num(events[one_lepton].Muon)) >= 1)


@with_dak
def test_dask_awkward_knows_the_columns_and_runs_on_workers(files, tmp_path):
    import dask_awkward as dak

    from briki.condor.local import local_client

    events = briki.open(files, "dask", partition_size=1100)
    total = ak.sum(events.Jet.pt[events.Jet.eta > 0], axis=1)
    assert list(dak.necessary_columns(total).values()) == [{"Jet.pt", "Jet.eta"}]
    leptons = briki.evaluate(one_sample_card(tmp_path, files), events, lambda s: s.leptons.pt)
    with local_client(1) as client:
        assert client.compute(total).result().to_list() == computed(total).to_list()
        assert client.compute(leptons).result().to_list() == computed(leptons).to_list()


@pytest.mark.skipif(bool(find_spec("dask_awkward")), reason="needs the dak extra to be absent")
def test_the_missing_extra_is_named():
    with pytest.raises(briki.BrikiError, match="'dak' extra"):
        briki.open(TTBAR, "dask")


@pytest.mark.parametrize(
    ("files", "message"),
    [([TTBAR, DATA / "other-card.root"], "other-card.root: has other branches"), ("none*", "no file"), ([], "empty")],
)
def test_files_that_cannot_be_one_array_are_named(files, message):
    with pytest.raises(briki.BrikiError, match=message):
        briki.open(files)
