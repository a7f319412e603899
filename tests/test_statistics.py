import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu, poisson

from briki import BrikiError, discovery_significance, exclusion_significance
from briki.analysis.counting import choose_cut, count
from briki.analysis.scored import Channel, Scored, roc_curve
from briki.analysis.significance import required_signal


@given(st.integers(1, 500), st.integers(1, 500))
def test_significances_are_poisson_likelihood_ratios(s, b):
    assert exclusion_significance(s, b) ** 2 == pytest.approx(2 * (poisson.logpmf(b, b) - poisson.logpmf(b, s + b)))
    assert discovery_significance(s, b) ** 2 == pytest.approx(
        2 * (poisson.logpmf(s + b, s + b) - poisson.logpmf(s + b, b))
    )


def test_significances_at_the_edges():
    assert exclusion_significance([0, 0, 2], [5, 0, 0]).tolist() == [0, 0, 2]
    assert discovery_significance([0, 0, 2], [5, 0, 0]).tolist() == [0, 0, np.inf]
    assert exclusion_significance(1e4, 1e12) == pytest.approx(0.01, rel=1e-6)
    with pytest.raises(BrikiError, match="not negative"):
        discovery_significance(1, -1)


@pytest.mark.parametrize(("b", "exclusion", "discovery"), [(5, 4.613400, 14.836574), (50, 12.509885, 39.313656)])
def test_required_signal(b, exclusion, discovery):
    assert required_signal(exclusion_significance, 1.64, b) == pytest.approx(exclusion, abs=1e-6)
    assert required_signal(discovery_significance, 5, b) == pytest.approx(discovery, abs=1e-6)


def flat(events, total, top=1.0):
    """Equal weights, with scores evenly spread below `top`."""
    return Scored(
        top * (np.arange(events) + 0.5) / max(events, 1),
        np.full(events, total / max(events, 1)),
        total / max(events, 1),
    )


def test_the_cut_is_fixed_on_validation_and_counted_on_test():
    validation, test = {"b": flat(16384, 512)}, {"b": flat(20000, 600)}
    cut, notes = choose_cut(validation, test, 5)
    assert (cut, notes) == (pytest.approx(1 - 5 / 512, abs=1e-4), [])
    result = count(Channel(validation, test, {"s": flat(10_000, 1000), "t": flat(100, 50, 0.5)}, 2.0), 5)
    assert (result.signal_before_cut, result.background_before_cut) == pytest.approx((1050, 600))
    assert (result.signal_yield, result.background_yield) == pytest.approx((1000 * 5 / 512, 600 * 5 / 512), rel=0.01)
    for limit, significance, z in (
        (result.exclusion_fb, exclusion_significance, 1.64),
        (result.discovery_fb, discovery_significance, 5),
    ):
        assert significance(result.signal_yield * limit / 2, result.background_yield) == pytest.approx(z)


def test_thin_simulation_gives_the_tightest_cut_with_ten_events():
    validation, test = {"b": flat(160, 500)}, {"b": flat(200, 500)}
    cut, (note,) = choose_cut(validation, test, 5)
    assert np.sum(validation["b"].score >= cut) == 10
    assert "too thin" in note


def test_a_background_without_survivors_widens_the_error_and_is_named():
    samples = {"b": flat(16384, 512), "low": flat(100, 100, 0.5)}
    result = count(Channel(samples, samples, {"s": flat(1000, 100)}, 1), 5)
    assert result.background_error == pytest.approx(np.hypot(5 / 160**0.5, 1))
    assert result.backgrounds_without_survivors == ["low"]
    assert "low" in result.notes[0]


def test_a_sample_too_thin_for_any_cut_is_named():
    samples = {"fine": flat(5000, 500), "ttbar": flat(0, 1e5)}
    with pytest.raises(BrikiError, match=r"samples\.ttbar: needs more simulated events"):
        choose_cut(samples, samples, 5)


def test_less_background_than_asked_for_means_no_cut():
    cut, (note,) = choose_cut({"b": flat(100, 2)}, {"b": flat(100, 2)}, 5)
    assert cut == 0
    assert "not cut on" in note


def test_a_signal_without_survivors_has_no_limit():
    result = count(Channel({"b": flat(1000, 50)}, {"b": flat(1000, 50)}, {"s": flat(10, 1, 0.5)}, 1), 5)
    assert (result.exclusion_fb, result.discovery_fb) == (None, None)


def test_the_limits_error_is_its_spread_over_simulations():
    random = np.random.default_rng(3)

    def simulated(events, weight):
        score = random.random(random.poisson(events))
        return {"x": Scored(score, np.full(len(score), weight), weight)}

    results = [
        count(Channel({"x": flat(400, 400)}, simulated(400, 1), simulated(3000, 0.03), 1), 40) for _ in range(400)
    ]
    spread = np.std([result.exclusion_fb for result in results])
    assert np.mean([result.exclusion_error_fb for result in results]) == pytest.approx(spread, rel=0.12)


def test_the_area_under_the_roc_curve_is_the_mann_whitney_statistic():
    random = np.random.default_rng(4)
    s, b = random.beta(3, 2, 300).round(1), random.beta(2, 3, 500).round(1)
    curve = roc_curve({"s": Scored(s, np.ones(300), 1)}, {"b": Scored(b, np.full(500, 7.0), 7)})
    assert np.trapezoid(*curve) == pytest.approx(mannwhitneyu(s, b).statistic / 300 / 500)
