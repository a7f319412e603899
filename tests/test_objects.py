import math

import awkward as ak
import numpy as np
import pytest
import vector
from hypothesis import given
from hypothesis import strategies as st

import briki
from briki import processors as p
from briki.processors import lazy
from briki.processors.images import ImageStack
from briki.processors.lazy import Field
from briki.processors.objects import of_events
from briki.processors.vectors import BEHAVIOR, POLAR
from samples import TTBAR


def collection(events):
    columns = np.array([o for event in events for o in event], float).reshape(-1, 3).T.copy()
    fields = dict(zip(("pt", "eta", "phi"), columns, strict=True)) | {"mass": 0 * columns[0]}
    flat = ak.zip(fields, with_name="PtEtaPhiMLorentzVector", behavior=BEHAVIOR)
    return ak.unflatten(flat, [len(event) for event in events])


OBJECT = st.tuples(st.floats(0.1, 100), st.floats(-3, 3), st.floats(-3.14, 3.14))
COLLECTIONS = st.lists(st.lists(OBJECT, max_size=6), min_size=4, max_size=4).map(collection)


@given(COLLECTIONS, st.floats(0, 100))
def test_pick_equals_a_mask(objects, threshold):
    for some in (objects, objects[[3, 1]], objects[1:, 1:], objects[objects.eta > 0]):
        assert p.pick(some, some.pt > threshold).tolist() == some[some.pt > threshold].tolist()


@given(COLLECTIONS, COLLECTIONS)
def test_by_falling_pt_equals_concatenate_and_sort(one, other):
    both = ak.concatenate([one, other], axis=1)
    expected = [sorted(event, key=lambda o: -o["pt"]) for event in both.tolist()]
    assert p.by_falling_pt(one, other).tolist() == expected


@given(COLLECTIONS, COLLECTIONS)
def test_cone_sums_equal_a_table_of_distances(centres, particles):
    distance, (_, around) = centres.metric_table(particles, return_combinations=True)
    expected = ak.sum(around.pt[(distance < 1.2345) & (around.pt > 5)], axis=2)
    assert ak.almost_equal(p.cone_sums(centres, particles, 1.2345, 5), expected)


@given(st.integers(0, 2**32))
def test_a_dear_field_is_made_only_for_the_objects_that_are_left(seed):
    random, asked = np.random.default_rng(seed), []
    offsets = np.cumsum([0, *random.integers(0, 4, 20)])
    fields = {name: Field(random.uniform(0, 3, offsets[-1]).copy, float) for name in POLAR}
    fields["dear"] = Field.dear(lambda places: asked.append(places.tolist()) or 10 * places, offsets[-1], np.int64)
    jets, events = lazy.lists(offsets, fields, "PtEtaPhiMLorentzVector"), np.flatnonzero(random.random(20) < 0.5)
    left = of_events(p.by_falling_pt(p.within(jets, 1, 2)), events).dear.tolist()
    assert asked == [[value // 10 for event in left for value in event]]
    kept = jets[(jets.pt > 1) & (jets.eta < 2)]
    assert left == kept.dear[ak.argsort(kept.pt, ascending=False)][events].tolist()


def test_long_lists_are_sorted_too_and_equals_keep_their_order():
    pt = ak.unflatten(np.random.default_rng(0).integers(0, 50, 1505).astype(float), [3, 1000, 0, 500, 2])
    objects = ak.zip({"pt": pt, "eta": pt * 0, "phi": pt * 0, "mass": pt * 0, "place": ak.local_index(pt)})
    assert p.by_falling_pt(objects).place.tolist() == ak.argsort(-pt, stable=True).tolist()


def test_leading_needs_enough_objects():
    with pytest.raises(ValueError, match="fewer than 2"):
        p.leading(collection([[(1, 0, 0)], [(1, 0, 0)] * 2]), 2, "pt")


def test_an_image_wraps_in_phi_and_includes_its_edges():
    particles = collection([[(1, 3.5, 3), (2, -1.5, 3), (4, 3.51, 3), (8, 1.05, -3), (16, 1.06, -3)], []])
    image = p.Image(origin=lambda _: (1, 3), channels={"empty": lambda _: [], "all": lambda _: [particles]})
    dense = ImageStack([image.of(particles)], image.shape).dense(np.arange(2))
    column = int((2 * math.pi - 6 + math.pi) / (2 * math.pi) * 50)
    lit = {tuple(place): dense[tuple(place)] for place in np.argwhere(dense).tolist()}
    assert lit == {(0, 1, 49, 25): 1, (0, 1, 0, 25): 2, (0, 1, 25, column): 24}


@pytest.mark.parametrize(
    ("settings", "message"),
    [({"grid": (5000, 5000)}, "limit"), ({"grid": (50.5, 50)}, "grid"), ({"window": (1, math.nan)}, "window")],
)
def test_an_impossible_image_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        p.Image(origin=lambda _: (0, 0), channels={"all": list}, **settings)


def test_an_image_takes_vectors_nested_lists_and_single_objects():
    particles = collection([[(1, 0.5, 1), (2, 0.55, 1.2), (4, 0.3, 0.7)], [(8, -1, -3), (16, -1.2, 3.1)]])
    channels = {
        "plain": lambda s: [s],
        "nested": lambda s: ak.singletons(ak.pad_none(s, 4), axis=1),
        "one by one": lambda s: [ak.pad_none(s, 3)[:, i] for i in range(3)],
    }
    image = p.Image(origin=lambda s: s[:, 0] + s[:, 1], channels=channels, window=(0.5, 0.5), grid=(5, 4))
    dense = ImageStack([image.of(particles)], image.shape).dense(np.arange(2))
    for event, objects in zip(dense, particles, strict=True):
        centre = objects[0] + objects[1]
        places = np.array([objects.eta - centre.eta, p.wrap(objects.phi - centre.phi)])
        expected = np.histogram2d(*places, (5, 4), [(-0.5, 0.5)] * 2, weights=objects.pt.tolist())[0]
        assert expected.sum() == ak.sum(objects.pt)
        np.testing.assert_array_equal(event, [expected] * 3)


def test_any_two_objects_add_in_double_precision():
    events = briki.read_events(TTBAR)
    events = events[(ak.num(events.Muon) > 0) & (ak.num(events.Jet) > 0)]
    muon, jet, met = events.Muon[:, 0], events.Jet[:, 0], events.MissingET
    one, other = (vector.array({key: np.array(o[key], float) for key in POLAR}) for o in (muon, jet))
    missing = vector.array({key: np.array(met[key], float) for key in ("pt", "phi")})
    np.testing.assert_allclose((muon + jet).mass, (one + other).mass, rtol=1e-9)
    np.testing.assert_allclose((jet - muon).pz, (other - one).pz, rtol=1e-9)
    np.testing.assert_allclose((jet + muon + met).pt, ((one + other).to_xy() + missing).pt, rtol=1e-9)
    assert (muon + muon).charge.tolist() == (2 * muon.Charge).tolist() == (-2 * muon.pid // 13).tolist()


def test_the_functions_take_sums_and_concatenations():
    events = briki.read_events(TTBAR, 0, 200)
    mixed = ak.concatenate([events.Electron, events.Jet], axis=1)
    assert p.within(mixed, 50, 1).phi.tolist() == mixed.phi[(mixed.pt > 50) & (abs(mixed.eta) < 1)].tolist()
    pairs = np.add(*ak.unzip(ak.combinations(events.Jet, 2)))
    expected = ak.sort(ak.concatenate([pairs.pt, events.Muon.pt], axis=1), ascending=False)
    assert ak.almost_equal(p.by_falling_pt(pairs, events.Muon).pt, expected)
    close = ak.fill_none(events.Jet.delta_r(ak.firsts(pairs)) < 1, [], axis=0)
    assert ak.num(p.near(events.Jet, ak.firsts(pairs), 1)).tolist() == ak.sum(close, axis=1).tolist()
