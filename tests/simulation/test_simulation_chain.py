"""The real MadGraph, Pythia and Delphes, installed by briki."""

import json
import shutil

import awkward as ak
import numpy as np
import pytest
import uproot
import vector
import yaml
from scipy import stats
from scipy.integrate import cumulative_trapezoid

import briki
from briki.simulation.tools import prepare_tools
from briki.simulation.ufo import stage_model

pytestmark = pytest.mark.generators

SCALARS = {
    "model": "doubly-charged",
    "process": "p p > s++ s--",
    "decays": ["s++ > w+ t b~", "s-- > w- t~ b"],
    "parameters": {"MS": 500, "WT": "auto"},
    "k_factor": 1.15,
    "force": "same-sign",
    "events": 1000,
    "signal": {"mass": 500},
}
# The chances that one W boson decays to leptons, and to an electron or a muon, in Pythia.
LEPTONIC, LIGHT = 0.3245, 0.2163
SAME_SIGN = 1 - (1 - LEPTONIC**2) ** 2


def read(card, sample, *leaves):
    files = [card.parent / name for name in briki.load_card(card).samples[sample].files]
    return [ak.concatenate([uproot.open({file: "Delphes"})[leaf].array() for file in files]) for leaf in leaves]


def truth(card, sample):
    names = {"px": "Px", "py": "Py", "pz": "Pz", "E": "E", "id": "PID", "mother": "M1", "daughter": "D1"}
    leaves = read(card, sample, *(f"Particle.{leaf}" for leaf in names.values()))
    columns = dict(zip(names, leaves, strict=True))
    return vector.zip(columns | {key: ak.values_astype(columns[key], float) for key in ("px", "py", "pz", "E")})


def product(particles, parents, kinds):
    """The one daughter of each of `parents`, a mask, whose |PID| is among `kinds`."""
    wanted = sum(abs(particles.id) == kind for kind in kinds) > 0
    mask = wanted & (particles.mother >= 0) & parents[particles.mother]
    return mask, ak.flatten(particles[mask])


def decay_cosine(daughter, parent, grandparent):
    """The cosine of the daughter's angle to the parent's flight, in the parent's rest frame."""
    ours, backwards = (p.boostCM_of_p4(parent).to_Vector3D().unit() for p in (daughter, grandparent))
    return -ak.to_numpy(ours.dot(backwards))


@pytest.fixture(scope="module")
def scalars(tmp_path_factory):
    folder = tmp_path_factory.mktemp("my samples")
    content = {"search": "doubly-charged", "luminosity": "3000 /fb", "objects": {"b_tag": "weighted"}}
    sample = SCALARS | {"energy": "14 TeV", "detector": "doubly-charged"}
    (folder / "s.yaml").write_text(yaml.safe_dump(content | {"samples": {"spp": sample}}))
    return briki.simulate(folder / "s.yaml", folder / "out put", workers=1)


def test_from_a_process_to_a_cutflow(scalars, tmp_path):
    sample = briki.load_card(scalars).samples["spp"]
    assert sample.cross_section == pytest.approx(1.82, rel=0.05)  # an independent leading-order calculation
    assert sample.branching_fraction == pytest.approx(SAME_SIGN, rel=0.01)
    briki.select(scalars, tmp_path, workers=1)
    rows = json.loads((tmp_path / "cutflow.json").read_text())["same-sign"]["spp"]
    assert rows[0]["events"] == 1000
    assert 0.008 < rows[-1]["yield"] / (sample.cross_section * 3000) < 0.018
    charge = ak.sum(read(scalars, "spp", "Muon.Charge")[0], axis=1)
    assert stats.binomtest(ak.sum(charge == 2), ak.sum(abs(charge) == 2)).pvalue > 0.001


def test_the_three_body_decay_follows_its_matrix_element(scalars):
    particles = truth(scalars, "spp")
    is_scalar = abs(particles.id) == 9000002
    scalar = ak.flatten(particles[is_scalar])
    (is_w, w), (_, top) = product(particles, is_scalar, [24]), product(particles, is_scalar, [6])

    def kallen(a, b, c):
        return np.maximum((a - b - c) ** 2 - 4 * b * c, 0)

    # Each decay's m²(tb), as a quantile of its distribution at that decay's own W and top masses.
    m2, w2, t2, found = (ak.to_numpy(p.mass2)[:, None] for p in (scalar, w, top, scalar - w))
    b2 = 4.7**2
    s = np.linspace((t2**0.5 + b2**0.5) ** 2, (m2**0.5 - w2**0.5) ** 2, 400, axis=1)[..., 0]
    flat = np.sqrt(kallen(m2, w2, s) * kallen(s, t2, b2)) / s
    squared_amplitude = kallen(m2, w2, s) * (s - t2 - b2) / (s - m2) ** 2

    def p_value(density):
        cumulative = cumulative_trapezoid(density, s, initial=0)
        quantiles = [np.interp(x[0], grid, c / c[-1]) for x, grid, c in zip(found, s, cumulative, strict=True)]
        return stats.kstest(quantiles, "uniform").pvalue

    cosine = decay_cosine(product(particles, is_w, [1, 3, 5, 11, 13, 15])[1], w, scalar)
    longitudinal = stats.kstest(cosine, lambda x: (2 + 3 * x - x**3) / 4).pvalue
    figures = {"true": p_value(flat * squared_amplitude), "flat": p_value(flat), "sin²": longitudinal}
    print(f"p-values {figures}, longitudinal share {2 - 5 * np.mean(cosine**2):.3f}")  # noqa: T201
    assert figures["true"] > 0.001
    assert figures["flat"] < 1e-6
    assert longitudinal > 0.001
    assert stats.kstest(cosine, "uniform", (-1, 2)).pvalue < 1e-6


def test_a_users_model_gives_polarised_semileptonic_tops(definitions, tmp_path):
    tools = prepare_tools(None, None, None)
    shutil.move(stage_model("rho", tools.madgraph, tmp_path), tmp_path / "my model")
    sample = {
        "model": "my model-no_b_mass",
        "process": "p p > rho > t t~",
        "energy": "13 TeV",
        "parameters": {"mrho": 1000, "wrho": 400},
        "spin_correlations": True,
        "force": "semileptonic",
        "detector": "ttbar-resonance",
        "events": 500,
    }
    own = {"madgraph": str(tools.madgraph), "delphes": str(tools.delphes)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(tools.search_path[0]), prepend=":")
        card = briki.simulate(definitions({"rho": sample}, tools=own), tmp_path / "out", workers=1)
    entry = briki.load_card(card).samples["rho"]
    assert entry.cross_section == pytest.approx(59, rel=0.15)  # an independent leading-order calculation
    assert entry.branching_fraction == pytest.approx(2 * LIGHT * (1 - LEPTONIC), rel=0.01)

    particles = truth(card, "rho")
    is_top = abs(particles.id) == 6
    is_w, _ = product(particles, is_top, [24])
    assert ak.all(ak.sum(product(particles, is_w, [11, 13])[0], axis=1) == 1)
    assert ak.all(ak.sum(product(particles, is_w, [2, 4])[0], axis=1) == 1)
    # A right-handed top sends its lepton or down-type quark forwards: the mean cosine is a third of its helicity.
    tops = particles[is_top]
    pair = ak.flatten(tops + tops[:, ::-1])
    cosine = decay_cosine(product(particles, is_w, [1, 3, 5, 11, 13])[1], ak.flatten(tops), pair)
    assert 0.75 < 3 * cosine.mean() < 1.15


def test_matching_vetoes_events_and_lowers_the_cross_section(definitions, tmp_path):
    sample = {"process": ["p p > t t~", "p p > t t~ j"], "energy": "13 TeV", "events": 300}
    card = briki.simulate(definitions({"tt": sample}), tmp_path / "out", workers=1)
    assert 120 < len(read(card, "tt", "Event.Weight")[0]) < 200
    assert briki.load_card(card).samples["tt"].cross_section == pytest.approx(520e3, rel=0.25)  # tt alone, at LO


def test_the_filter_keeps_the_yield(definitions, toy_lhe, tmp_path):
    toy_lhe(1200)
    yields = []
    for name, changes in (("forced", {"force": "same-sign"}), ("filtered", {"filter": {"jets": 6}})):
        path = definitions({"toy": {"lhe": "toy.lhe"} | changes}, objects={"b_tag": "weighted"})
        briki.select(briki.simulate(path, tmp_path / name, workers=1), tmp_path / name / "selected", workers=1)
        yields.append(briki.load_events(tmp_path / name / "selected", "same-sign", "toy").weight)
    forced, filtered = yields
    errors = [np.sqrt(np.sum(weights**2)) for weights in yields]
    assert abs(forced.sum() - filtered.sum()) < 3 * np.hypot(*errors)
    assert errors[1] / filtered.sum() < errors[0] / forced.sum() < 0.1


def test_favouring_boosted_events_keeps_the_yield_of_all(definitions, toy_lhe, tmp_path):
    toy_lhe(1500)
    found = []
    for name, changes in (("plain", {"events": 400}), ("favoured", {"boosted": 400})):
        path = definitions({"toy": {"lhe": "toy.lhe", "force": "semileptonic"} | changes})
        card = briki.simulate(path, tmp_path / name, workers=1)
        particles, weight = truth(card, "toy"), ak.flatten(read(card, "toy", "Event.Weight")[0]).to_numpy()
        yields = weight * briki.load_card(card).expected_events("toy") / weight.sum()
        hardest = ak.max(particles[abs(particles.id) == 6].pt, axis=1).to_numpy()
        found.append([np.histogram(hardest, [0, 250, 350, 5000], weights=yields**power)[0] for power in range(3)])
    (counts, plain, variances), (favoured_counts, favoured, more) = found
    assert (abs(plain - favoured) < 3 * np.sqrt(variances + more)).all()
    assert favoured_counts[-1] / favoured_counts.sum() > 1.5 * counts[-1] / counts.sum()


def test_a_campaign_resumes_grows_and_repeats(definitions, toy_lhe, tmp_path):
    toy_lhe(30, "my events.lhe")

    def run(events, workers):
        path = definitions({"toy": {"lhe": "my events.lhe", "events": events, "batch": 10}})
        return briki.simulate(path, tmp_path / "out", workers=workers)

    before = read(run(20, 2), "toy", "MissingET.MET")[0]
    first, second = sorted((tmp_path / "out/samples/toy").glob("*.root"))
    written = first.stat().st_mtime_ns
    second.unlink()
    card = run(30, 1)
    met, x = read(card, "toy", "MissingET.MET", "Event.X1")
    assert first.stat().st_mtime_ns == written
    assert met[:20].tolist() == before.tolist()
    assert len(set(ak.flatten(x).tolist())) == 30
    assert briki.load_card(card).samples["toy"].cross_section == pytest.approx(12)


def test_hepmc_goes_straight_to_the_detector(definitions, tmp_path):
    lines = ["HepMC::Version 3.02.05", "HepMC::Asciiv3-START_EVENT_LISTING"]
    for number in range(20):
        lines += [f"E {number} 1 3", "U GEV MM", "W 2.5", "P 1 0 23 0 0 0 91 91 2"]
        lines += ["P 2 1 13 45.5 0 0 45.5 0 1", "P 3 1 -13 -45.5 0 0 45.5 0 1"]
    (tmp_path / "z bosons.hepmc").write_text("\n".join([*lines, "HepMC::Asciiv3-END_EVENT_LISTING", ""]))
    path = definitions({"z": {"hepmc": "z bosons.hepmc", "cross_section": "2 pb"}})
    card = briki.simulate(path, tmp_path / "out", workers=1)
    pt, weight = read(card, "z", "Muon.PT", "Event.Weight")
    assert weight.tolist() == [[2.5]] * 20
    assert ak.mean(pt) == pytest.approx(45.5, rel=0.02)
    assert briki.load_card(card).samples["z"].cross_section == 2000


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"process": "p p > t top"}, r"(?s)sample a: MadGraph.*The end of .*No particle top in model"),
        ({"parameters": {"MTOP": 170}}, "no free parameter 'MTOP'"),
        ({"model": "rho", "process": "p p > rho z", "decays": "rho > t t~"}, "rho has spin"),
        ({"run": {"ptheavvy": 1}}, "Did you mean 'ptheavy'"),
        ({"model": "sm-no_bmass"}, "Did you mean 'no_b_mass'"),
        ({"process": None, "lhe": "toy.lhe", "pythia": {"Tune:ppp": 1}}, r"(?s)Tune:ppp.*refused a setting"),
        ({"process": None, "lhe": "toy.lhe", "detector": "bad.tcl"}, 'invalid command name "sett"'),
    ],
)
def test_a_failing_generator_says_why(definitions, toy_lhe, tmp_path, changes, message):
    toy_lhe(2)
    (tmp_path / "bad.tcl").write_text("source briki/doubly-charged.tcl\nsett FastJetFinder::ParameterR 1\n")
    with pytest.raises(briki.BrikiError, match=message):
        briki.simulate(definitions({"a": {"process": "p p > t t~", "events": 2} | changes}), tmp_path / "out")
    assert not list((tmp_path / "out").rglob("*.root"))
