"""Fat jets, top-tagging and the boosted region."""

import awkward as ak
import numpy as np
import pytest
import uproot
import vector
from hypothesis import given
from hypothesis import strategies as st

import briki
import plain_loop
from briki import processors as p
from briki.processors.fatjets import hardest_possible
from briki.processors.lazy import Flat
from briki.processors.objects import BadEventError
from samples import DATA, EXTRA, FOUR_TOPS, TTBAR, having, one_sample_card, refusal, search_of

BOOSTED = DATA / "boosted.root"
WIDE_OPEN = {"pt": 200, "eta": 10}


@pytest.mark.parametrize(
    ("path", "radius"), [(BOOSTED, 1.0), *((path, 0.8) for path in having(EXTRA, "FatJet.PT", "EFlowTrack.Mass"))]
)
def test_reclustered_jets_equal_delphes_own(path, radius, tmp_path):
    tree = uproot.open(path)["Delphes"]
    stored = ak.zip(
        {leaf: tree[f"FatJet.{leaf}"].array() for leaf in ("PT", "Mass", "Tau[5]", "TrimmedP4[5]")}, depth_limit=2
    )
    whole = search_of(tmp_path, path, objects={"fat_jets": WIDE_OPEN | {"radius": radius, "trimmed": False}}).fat_jets
    assert ak.count(stored.PT) > 200
    assert ak.num(whole).tolist() == ak.num(stored).tolist()
    tau = stored["Tau[5]"][stored.Mass > 30]
    for ours, theirs, tolerance in (
        (whole.pt, stored.PT, 1e-3),
        (whole.mass[stored.Mass > 30], stored.Mass[stored.Mass > 30], 1e-3),
        (whole.tau21[stored.Mass > 30], tau[..., 1] / tau[..., 0], 1e-5),
        (whole.tau32[stored.Mass > 30], tau[..., 2] / tau[..., 1], 1e-5),
    ):
        np.testing.assert_allclose(ak.flatten(ours), ak.flatten(theirs), rtol=0, atol=tolerance)

    trimmed = search_of(tmp_path, path, objects={"fat_jets": WIDE_OPEN | {"radius": radius}}).fat_jets
    theirs = ak.flatten(stored["TrimmedP4[5]"][:, :, 0][trimmed.slot])
    assert ak.count(trimmed.pt) == ak.sum(
        np.hypot(*(stored["TrimmedP4[5]"][:, :, 0].fP[k] for k in ("fX", "fY"))) > 200
    )
    for ours, expected in ((trimmed.px, theirs.fP.fX), (trimmed.pz, theirs.fP.fZ), (trimmed.energy, theirs.fE)):
        np.testing.assert_allclose(ak.flatten(ours), expected, rtol=1e-6, atol=1e-3)


def test_no_jet_is_harder_than_the_bound_that_skips_events():
    events = briki.read_events(BOOSTED)
    bound = hardest_possible([Flat.of(events[name]) for name in ("EFlowTrack", "EFlowPhoton", "EFlowNeutralHadron")])
    ratio = ak.drop_none(ak.max(events.FatJet.pt, axis=1) / bound)
    assert 0.85 < ak.max(ratio) <= 1


@pytest.mark.parametrize("fat_jets", ["reclustered", "stored"])
def test_boosted_equals_a_plain_loop(fat_jets, tmp_path):
    objects = {"b_tag": "stored", "top_tag": "substructure", "fat_jets": fat_jets}
    briki.select(one_sample_card(tmp_path, BOOSTED, regions=["boosted"], objects=objects), tmp_path)
    events, expected = (
        briki.load_events(tmp_path, "boosted", "sample"),
        plain_loop.selected(BOOSTED, plain_loop.boosted_event),
    )
    assert events.entry.tolist() == list(expected)
    assert len(expected) > 25
    for name, width in {"low-level": 15, "all": 25}.items():
        values = np.reshape([event[name] for event in expected.values()], (-1, width))
        np.testing.assert_allclose(events.features(name), values, rtol=2e-5, atol=2e-5)


def test_the_extended_features_equal_a_plain_loop(tmp_path):
    briki.select(one_sample_card(tmp_path, BOOSTED, regions=["boosted"]), tmp_path)
    events, raw = briki.load_events(tmp_path, "boosted", "sample"), uproot.open(BOOSTED)["Delphes"]
    assert len(events.feature_names("extended")) == 31
    for row, (entry, objects) in enumerate(zip(events.entry[:6], events.objects(), strict=False)):
        value = {name: events.feature(name)[row] for name in events.feature_names("all")}
        pt, eta, phi, pid, *charges = (
            raw[leaf].array(entry_start=entry, entry_stop=entry + 1, library="np")[0]
            for leaf in (*(f"EFlowTrack.{n}" for n in ("PT", "Eta", "Phi", "PID")), "Electron.Charge", "Muon.Charge")
        )

        def apart(name, eta, phi, value=value):
            return np.hypot(eta - value[f"{name}_eta"], (phi - value[f"{name}_phi"] + np.pi) % (2 * np.pi) - np.pi)

        kept, to_top = (pt > 0.5) & ~np.isin(abs(pid), (11, 13)), apart("top", eta, phi)
        outside = kept & (to_top > 1) & (apart("jet", eta, phi) > 0.5)
        kind, jet_pt, *direction, _ = objects[np.isin(objects[:, 0], (2, 3))].T
        in_top = apart("top", *direction) < 1
        expected = {
            "cos_theta_top": np.concatenate(charges)[0] * value["cos_theta_tl"],
            "lepton_share": value["lepton_pt"] / (value["lepton_pt"] + value["jet_pt"]),
            "tagged_share": jet_pt[in_top & (kind == 2)].sum() / value["top_pt"],
            "further_jets": (~in_top).sum() - 1,
            "tracks_in_top": (kept & (to_top < 1)).sum(),
            "tracks_around_top": (outside & (to_top < 1.6)).sum(),
            "pt_outside_tops": pt[outside].sum(),
        }
        assert {name: events.feature(name)[row] for name in expected} == pytest.approx(expected, rel=1e-5)


def test_an_event_in_both_regions_goes_to_boosted(tmp_path):
    def entries(region, *regions, **sample):
        samples = {"s": {"files": BOOSTED, "cross_section": "1 pb", **sample}}
        briki.select(one_sample_card(tmp_path, None, regions=regions, samples=samples), tmp_path)
        return set(briki.load_events(tmp_path, region, "s").entry)

    resolved, boosted = entries("resolved", "resolved"), entries("boosted", "boosted")
    assert len(resolved & boosted) > 10
    assert entries("boosted", "resolved", "boosted") == boosted
    assert entries("resolved", "resolved", "boosted") == resolved - boosted
    assert entries("resolved", "resolved", "boosted", regions=["resolved"]) == resolved - boosted


def test_a_file_may_serve_two_regions_through_two_samples(tmp_path):
    samples = {name: {"files": BOOSTED, "cross_section": "1 pb", "regions": name} for name in ("resolved", "boosted")}
    cutflow = briki.select(one_sample_card(tmp_path, None, regions=list(samples), samples=samples), tmp_path)
    assert {region: list(found) for region, found in cutflow.items()} == {name: [name] for name in samples}


def test_hadronic_tops_are_those_whose_w_was_forced_to_quarks():
    particles = briki.read_events(BOOSTED).Particle
    found = p.hadronic_tops(particles)
    assert found.pid.tolist() == [[-6]] * len(particles)
    assert found.pt.tolist() == particles.pt[(particles.pid == -6) & (particles.Status == 62)].tolist()
    with pytest.raises(BadEventError, match="daughters are missing"):
        p.hadronic_tops(particles[:, :12])


def test_top_tags_follow_the_truth_at_their_rates(tmp_path):
    search = search_of(tmp_path, BOOSTED, objects={"fat_jets": WIDE_OPEN, "top_tag": {"top": 1, "other": 0}})
    particles, jets = search.collection("Particle"), search.fat_jets
    top = particles[(particles.pid == -6) & (particles.Status == 62)][:, 0]
    matched = np.hypot(jets.eta - top.eta, p.wrap(jets.phi - top.phi)) < 1
    assert jets.toptag.tolist() == matched.tolist()
    drawn = [search_of(tmp_path, BOOSTED, objects={"fat_jets": WIDE_OPEN}, seed=i).fat_jets.toptag for i in range(4)]
    assert np.mean([ak.mean(tags[matched]) for tags in drawn]) == pytest.approx(0.8, abs=0.05)
    assert np.mean([ak.mean(tags[~matched]) for tags in drawn]) == pytest.approx(0.2, abs=0.05)


@pytest.mark.parametrize(
    ("path", "objects", "parts"),
    [
        (FOUR_TOPS, {}, ["no branch Particle", "top_tag: substructure"]),
        (TTBAR, {}, ["no branch EFlowTrack", "fat_jets: stored"]),
        (TTBAR, {"fat_jets": "stored"}, ["no branch FatJet", "fat_jets: reclustered"]),
        (TTBAR, {"fat_jets": "stored", "collections": {"FatJet": "Jet"}}, ["Jet.TrimmedP4", "trimmed: false"]),
        (
            TTBAR,
            {
                "fat_jets": {"method": "stored", "trimmed": False},
                "collections": {"FatJet": "Jet"},
                "top_tag": "substructure",
            },
            ["Jet.Tau is never filled", "ComputeNsubjettiness"],
        ),
    ],
)
def test_a_file_without_what_boosted_needs_names_the_way_out(path, objects, parts, tmp_path, capsys):
    message = refusal(
        capsys, "select", one_sample_card(tmp_path, path, regions=["boosted"], objects=objects), "-o", tmp_path
    )
    assert all(part in message for part in [path.name, *parts])


@given(st.integers(0, 10**6))
def test_angles_equal_explicit_boosts(seed):
    random = np.random.default_rng(seed)
    tops = [
        vector.obj(**dict(zip(("px", "py", "pz"), random.normal(0, 500, 3), strict=True)), mass=random.uniform(0, 300))
        for _ in "pk"
    ]
    mass, cos_theta, _, phi, _, *mustraal = plain_loop.pair_variables(
        *(np.array([t.E, t.px, t.py, t.pz]) for t in tops)
    )
    assert p.pair_angles(*tops) == pytest.approx((mass, cos_theta, phi, *mustraal), abs=1e-7)


def test_angles_of_a_pair_at_rest_are_those_in_the_laboratory():
    top = vector.obj(px=30, py=40, pz=120, mass=173)
    angles = p.pair_angles(top, vector.obj(px=-30, py=-40, pz=-120, mass=173))
    assert angles[1:] == pytest.approx((12 / 13, top.phi, 12 / 13, 12 / 13))
