"""The scalar search's numbers of jets, and its track features, against plain loops."""

import numpy as np
import pytest
import uproot

import briki
from samples import SIGNAL, one_sample_card


def selected(folder, **cuts):
    briki.select(one_sample_card(folder, SIGNAL, "doubly-charged", cuts=cuts), folder, workers=1)
    return briki.load_events(folder, "same-sign", "sample")


def column(name, entry):
    return uproot.open(SIGNAL)["Delphes"][name].array(entry_start=entry, entry_stop=entry + 1, library="np")[0]


def test_other_numbers_of_jets(tmp_path):
    loose = selected(tmp_path, b_jets=2, other_jets=1)
    kinds, entries = loose.objects()[..., 0], loose.entry
    b_jets, others = (kinds == 2).sum(axis=1), (kinds == 3).sum(axis=1)
    assert len(loose.feature_names("kinematics")) == 2 * 10 + 5 + 2
    assert others.min() < 3
    wanted = (b_jets >= 4) & (others >= 2) & (b_jets + others >= 8)
    assert 0 < wanted.sum() < len(wanted)
    assert selected(tmp_path, b_jets=4, other_jets=2, jets=8).entry.tolist() == entries[wanted].tolist()


def test_track_features(tmp_path):
    events = selected(tmp_path)
    for row, (entry, objects) in enumerate(zip(events.entry[:3], events.objects(), strict=False)):
        pt, eta, phi, pid = (column(f"EFlowTrack.{leaf}", entry) for leaf in ("PT", "Eta", "Phi", "PID"))
        kept = (pt > 0.5) & ~np.isin(abs(pid), (11, 13))
        apart = np.hypot(eta[kept] - objects[:, [2]], (phi[kept] - objects[:, [3]] + np.pi) % (2 * np.pi) - np.pi)
        pt, kind = pt[kept], objects[:, 0]
        outside = (apart[(kind == 2) | (kind == 3)] > 0.4).all(axis=0)
        expected = {
            "pt_outside_jets": pt[outside].sum(),
            "tracks_outside_jets": outside.sum(),
            "tracks_per_b": (apart[kind == 2] < 0.4).any(axis=0).sum() / (kind == 2).sum(),
            "core_share_j": np.mean((apart[kind == 3] < 0.1) @ pt / (1 + (apart[kind == 3] < 0.4) @ pt)),
            "l2_track_isolation": pt[apart[1] < 0.3].sum() / objects[1, 1],
        }
        assert {name: events.feature(name)[row] for name in expected} == pytest.approx(expected, rel=1e-5)
