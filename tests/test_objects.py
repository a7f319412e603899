import math

import awkward as ak
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from briki import BrikiError
from briki import processors as p
from briki.processors.images import ImageStack
from briki.processors.lazy import BEHAVIOR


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


def test_a_huge_image_is_refused():
    with pytest.raises(BrikiError, match="limit"):
        p.Image(origin=lambda _: (0, 0), channels={"all": list}, grid=(5000, 5000))
