"""Planning batches and normalising the card, from records written by hand."""

from dataclasses import asdict

import pytest

import briki
from briki.atomic import write_json
from briki.simulation.batches import Record, plan
from briki.simulation.definitions import read_definitions
from briki.simulation.shower import Tallies

TOPS = {"process": "p p > t t~", "events": 100, "batch": 100}


def missing(path, name="a"):
    return plan(name, read_definitions(path).samples[name], path.parent / "out/samples" / name)


def finish(batch, cross_section=1000, forced=1, matched=1, written=1):
    n = batch.events
    tallies = Tallies(n, n, n, n * forced, n, n * matched, n * written)
    batch.path.parent.mkdir(parents=True, exist_ok=True)
    batch.path.touch()
    record = Record(batch.first, n, batch.seed, 1, cross_section, tallies, batch.identity)
    write_json(batch.path.with_suffix(".json"), asdict(record))


def card_samples(path):
    return briki.load_card(briki.simulate(path, path.parent / "out")).samples


def test_only_missing_batches_are_planned(definitions):
    batches = missing(definitions({"a": TOPS | {"events": 250}}))
    assert [(batch.first, batch.events) for batch in batches] == [(0, 100), (100, 100), (200, 50)]
    finish(batches[0]), finish(batches[2])
    batches[1].path.touch()  # interrupted before its record was written
    assert missing(definitions({"a": TOPS | {"events": 250}})) == [batches[1]]
    more = missing(definitions({"a": TOPS | {"events": 700, "batch": 400}}))
    assert [(batch.first, batch.events) for batch in more] == [(100, 100), (250, 400), (650, 50)]


def test_no_two_batches_share_a_seed(definitions):
    many = TOPS | {"events": 100_000}
    path = definitions({"a": many, "b": many | {"signal": {"mass": 1}}})
    seeds = [batch.seed for name in "ab" for batch in missing(path, name)]
    seeds += [batch.seed for batch in missing(definitions({"a": many | {"seed": 2}}))]
    assert len(set(seeds)) == 3000
    assert 0 < min(seeds) <= max(seeds) <= 900_000_000


def test_events_of_different_recipes_are_never_mixed(definitions, tmp_path):
    (tmp_path / "mine.tcl").write_text("source briki/doubly-charged.tcl")
    sample = TOPS | {"detector": "mine.tcl"}
    finish(*missing(definitions({"a": sample})))
    assert missing(definitions({"a": sample | {"k_factor": 2, "regions": "same-sign"}})) == []
    with pytest.raises(briki.BrikiError, match="another 'energy'"):
        missing(definitions({"a": sample | {"energy": "13 TeV"}}))
    (tmp_path / "mine.tcl").write_text("source briki/ttbar-resonance.tcl")
    with pytest.raises(briki.BrikiError, match="another 'detector'"):
        missing(definitions({"a": sample}))


def test_matching_lowers_the_cross_section_and_decays_do_not(definitions):
    path = definitions({"a": TOPS | {"events": 150, "force": "semileptonic"}})
    for batch, cross_section in zip(missing(path), (1000, 1300), strict=True):
        finish(batch, cross_section, forced=0.3, matched=0.5, written=0.15)
    sample = card_samples(path)["a"]
    assert (sample.cross_section, sample.branching_fraction, sample.filter_efficiency) == (550, 0.3, 1)
    assert len(sample.files) == 2


def test_signals_carry_their_k_factor_in_the_cross_section(definitions):
    sample = TOPS | {"k_factor": 1.5, "filter": {"jets": 6}, "force": "same-sign"}
    path = definitions({"a": sample, "b": sample | {"signal": {"mass": 400}}})
    for name in "ab":
        finish(*missing(path, name), forced=0.2, written=0.05)
    a, b = card_samples(path).values()
    assert (a.cross_section, a.k_factor, a.branching_fraction, a.filter_efficiency) == (1000, 1.5, 0.2, 0.25)
    assert (b.cross_section, b.k_factor, b.signal) == (1500, 1, {"mass": 400})


def test_a_slice_takes_the_k_factor_of_the_whole(definitions):
    whole = TOPS | {"cross_section": "2 pb", "regions": "resolved"}
    part = TOPS | {"run": {"ptheavy": 200}, "k_factor_from": "a", "regions": "boosted"}
    path = definitions({"a": whole, "b": part}, search="ttbar-resonance", regions="resolved")
    finish(*missing(path, "a"), 1600, matched=0.5, written=0.5)
    finish(*missing(path, "b"), 100, matched=0.4, written=0.4)
    card = briki.simulate(path, path.parent / "out").read_text()
    assert "cross_section: 40 fb\n    k_factor: 2.5\n    regions:\n    - boosted" in card


def test_a_newer_record_is_not_called_damaged(definitions):
    path = definitions({"a": TOPS})
    finish(batch := missing(path)[0])
    write_json(batch.path.with_suffix(".json"), {"format": 2, "more": 1})
    with pytest.raises(briki.BrikiError, match="newer briki"):
        missing(path)
