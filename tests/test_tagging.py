from itertools import product

import awkward as ak
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare, kstest

import briki
from briki.processors import btag, hashing
from samples import FOUR_TOPS, TTBAR, altered, one_sample_card, search_of


def test_a_stored_tag_is_one_bit_of_the_mask(tmp_path):
    path = altered(tmp_path / "masks.root", {"Jet.BTag": lambda mask: np.arange(len(mask)) % 8})
    for setting, bit in (("stored", 0), (1, 1), ({"bit": 2}, 2)):
        jets = search_of(tmp_path, path, objects={"b_tag": setting}).jets
        assert jets.btag.tolist() == (jets.BTag // 2**bit % 2 == 1).tolist()


def test_drawn_tags_have_their_flavours_rates(tmp_path):
    jets = ak.flatten(search_of(tmp_path, TTBAR, objects={"b_tag": {"b": 0.6, "c": "1/3", "other": 0.1}}).jets)
    for chosen, rate in (
        (jets.Flavor == 5, 0.6),
        (jets.Flavor == 4, 1 / 3),
        ((jets.Flavor < 4) | (jets.Flavor > 5), 0.1),
    ):
        assert ak.mean(jets.btag[chosen]) == pytest.approx(rate, abs=3.5 * (rate * (1 - rate) / ak.sum(chosen)) ** 0.5)


def test_a_jets_draw_depends_on_the_seed_and_not_on_other_jets(tmp_path):
    loose = search_of(tmp_path, TTBAR, objects={"b_tag": "rates"}).jets
    central = search_of(tmp_path, TTBAR, objects={"b_tag": "rates", "jets": {"eta": 1}}).jets
    assert central.btag.tolist() == loose.btag[abs(loose.eta) < 1].tolist()
    assert search_of(tmp_path, TTBAR, objects={"b_tag": "rates"}, seed=1).jets.btag.tolist() != loose.btag.tolist()


def assignments(rates, requirement):
    """The probability of each assignment of tags that meets the requirement."""
    found = {}
    for tags in product([False, True], repeat=len(rates)):
        first = tags[: requirement.among]
        if sum(first) >= requirement.tagged and len(first) - sum(first) >= requirement.untagged:
            found[tags] = np.prod(np.where(tags, rates, 1 - rates))
    return found


REQUIREMENTS = st.builds(btag.Requirement, st.integers(0, 3), st.integers(0, 3), st.sampled_from([4, btag.ALL_JETS]))


@given(st.lists(st.sampled_from([0, 0.01, 0.2, 0.8, 1]), max_size=8), REQUIREMENTS, st.integers(0, 999))
def test_the_weight_is_the_probability_of_passing(rates, requirement, seed):
    rates, offsets = np.array(rates, float), np.array([0, len(rates)])
    (weight,), tags = btag.weighted_tags(offsets, rates, np.random.default_rng(seed).random(len(rates)), requirement)
    possible = assignments(rates, requirement)
    assert weight == pytest.approx(sum(possible.values()))
    assert weight == 0 or possible[tuple(tags)] > 0
    assert btag.meets(offsets, tags, requirement)[0] == (weight > 0)


def test_weighted_tags_are_drawn_given_that_the_event_passes():
    rates, requirement, events = np.array([0.8, 0.1, 0.2, 0.8, 0.3]), btag.Requirement(2, 1, 4), 100_000
    draws = np.random.default_rng(2).random(5 * events)
    _, tags = btag.weighted_tags(5 * np.arange(events + 1), np.tile(rates, events), draws, requirement)
    seen, counts = np.unique(tags.reshape(-1, 5), axis=0, return_counts=True)
    possible = assignments(rates, requirement)
    assert set(map(tuple, seen)) == set(possible)
    expected = np.array([possible[tuple(tags)] for tags in seen])
    assert chisquare(counts, events * expected / expected.sum()).pvalue > 0.001


def test_drawn_and_weighted_yields_agree(tmp_path):
    def last_row(method, seed):
        card = one_sample_card(tmp_path, FOUR_TOPS, "doubly-charged", objects={"b_tag": method}, seed=seed)
        return briki.select(card, tmp_path)["same-sign"]["sample"][-1]

    weighted, drawn = last_row("weighted", 0), [last_row("rates", seed) for seed in range(4)]
    assert weighted["events"] > drawn[0]["events"]
    assert np.mean([row["yield"] for row in drawn]) == pytest.approx(weighted["yield"], abs=drawn[0]["error"] * 1.5)


def test_the_split_has_its_fractions_and_is_independent_of_tags():
    keys = np.arange(200_000, dtype=np.uint64) << np.uint64(9)
    split = hashing.split(keys, 0)
    assert chisquare(np.bincount(split), 200_000 * np.array([0.64, 0.16, 0.2])).pvalue > 0.001
    assert kstest(hashing.uniform(keys[split == 2], 0, "b-tag"), "uniform").pvalue > 0.001
    assert np.mean(split == hashing.split(keys, 1)) == pytest.approx(0.64**2 + 0.16**2 + 0.2**2, abs=0.005)


def test_the_split_never_changes():
    """Stored networks know which events they trained on only through it."""
    assert "".join(map(str, hashing.split(np.arange(30, dtype=np.uint64), 7))) == "020000000210020120201010000000"


def test_events_without_missing_pt_are_known_by_file_and_entry(tmp_path):
    path = altered(tmp_path / "balanced.root", {"MissingET.MET": np.zeros_like, "MissingET.Phi": np.zeros_like})
    search = search_of(tmp_path, path)
    assert len(set(search.keys)) == 1500
    np.testing.assert_array_equal(search.narrowed(np.arange(700, 900)).keys, search.keys[700:900])
