import numpy as np
import pyhf
import pytest
from scipy.optimize import brentq, minimize_scalar
from scipy.special import expit, logit
from scipy.stats import norm

from briki.analysis.blocks import LimitSettings
from briki.analysis.fits import asimov_statistic, binned_fit, densities, merged_cuts, unbinned_fit
from briki.analysis.scored import Channel, Scored

SHIFT = 1.2  # logit(score) is a unit Gaussian, at zero for the background and here for the signal


def simulated(events, total, mean, random=None):
    """Events drawn at random, or else placed at their quantiles."""
    x = random.normal(mean, size=events) if random else norm.ppf((np.arange(events) + 0.5) / events, mean)
    return {"x": Scored(expit(x), np.full(events, total / events), total / events)}


def channel(background, events=200_000, shift=SHIFT, random=None):
    """A signal of one event for each fb."""
    validation, test = (simulated(events, background, 0, random) for _ in range(2))
    return Channel(validation, test, simulated(events, 10, shift, random), 10)


def true_yields(edges, background):
    return np.diff(norm.cdf(logit(edges), SHIFT)), background * np.diff(norm.cdf(logit(edges)))


def pyhf_limit(regions, modifiers, guess):
    """The median expected 95% CLs limit in fb."""
    channels = [
        {
            "name": f"region{i}",
            "samples": [
                {
                    "name": "s",
                    "data": list(s * guess),
                    "modifiers": [{"name": "mu", "type": "normfactor", "data": None}],
                },
                {"name": "b", "data": list(b), "modifiers": modifiers(i, b)},
            ],
        }
        for i, (s, b) in enumerate(regions)
    ]
    model = pyhf.Model({"channels": channels}, poi_name="mu")
    data = model.expected_data(
        np.where(np.arange(model.config.npars) == model.config.poi_index, 0, model.config.suggested_init())
    )
    return guess * brentq(
        lambda mu: pyhf.infer.hypotest(mu, data, model, return_expected=True)[1] - 0.05, 0.7, 1.4, xtol=2e-3
    )


def per_bin(i, b):
    return [{"name": f"shape{i}", "type": "staterror", "data": list(0.05 * b)}]


def normalisation(i, b):
    return [{"name": f"norm{i}", "type": "histosys", "data": {"hi_data": list(1.05 * b), "lo_data": list(0.95 * b)}}]


@pytest.mark.parametrize(("reading", "modifiers"), [("per-bin", per_bin), ("normalisation", normalisation)])
def test_the_binned_limit_of_two_regions_equals_pyhf(reading, modifiers):
    totals = (20_000, 8_000)
    settings = LimitSettings(background_error=0.05, bins=4, correlation=reading)
    fit = binned_fit([channel(total, 2_000_000) for total in totals], settings)
    regions = [true_yields(np.array(edges), total) for edges, total in zip(fit.edges, totals, strict=True)]
    assert fit.limit_fb == pytest.approx(pyhf_limit(regions, modifiers, fit.limit_fb), rel=0.02)
    assert fit.limit_fb == {"per-bin": fit.per_bin_fb, "normalisation": fit.normalisation_fb}[reading]


def test_the_binned_limit_is_the_papers_formula():
    thin = channel(5e4, events=3000)
    fit = binned_fit([thin], LimitSettings(background_error=0.12))
    (s, b, squares) = (
        np.histogram(part.score, fit.edges[0], weights=part.weight**power)[0]
        for part, power in ((thin.signal["x"], 1), (thin.background["x"], 1), (thin.background["x"], 2))
    )
    assert (fit.limit_fb / 10) ** 2 * np.sum(s**2 / (b + 0.12**2 * b**2 + squares)) == pytest.approx(3.84)


@pytest.mark.parametrize("binning", ["uniform", "quantiles"])
@pytest.mark.parametrize("seed", range(3))
def test_every_bin_keeps_ten_effective_events_in_both_splits(binning, seed):
    thin = channel(1e4, events=400, random=np.random.default_rng(seed))
    edges = merged_cuts(thin, 50, binning)[::-1]
    assert 12 < len(edges) < 40
    for samples in (thin.validation, thin.background):
        assert np.histogram(samples["x"].score, edges)[0].min() >= 10


def test_quantile_bins_do_not_care_how_the_score_is_scaled():
    plain = channel(1e5, events=5000, random=np.random.default_rng(1))
    squeezed = Channel(*({"x": part["x"]._replace(score=part["x"].score ** 40)} for part in plain[:3]), 10)
    limits = {
        binning: [
            binned_fit([c], LimitSettings(background_error=0.12, binning=binning)).limit_fb for c in (plain, squeezed)
        ]
        for binning in ("quantiles", "uniform")
    }
    assert limits["quantiles"][0] == pytest.approx(limits["quantiles"][1])
    assert limits["uniform"][0] != pytest.approx(limits["uniform"][1], rel=0.05)


@pytest.mark.parametrize("background", [300, 1e5])
def test_the_unbinned_limit_equals_a_finely_binned_one(background):
    fit = unbinned_fit([channel(background, random=np.random.default_rng(2))], LimitSettings(background_error=0.05))
    edges = expit(np.r_[-np.inf, np.linspace(-3, 4, 60), np.inf])
    assert fit.limit_fb == pytest.approx(
        pyhf_limit([true_yields(edges, background)], normalisation, fit.limit_fb), rel=0.03
    )


def test_the_unbinned_limit_is_the_median_of_pseudo_experiments():
    """At the expected limit, half of all background-only experiments have a likelihood ratio above 3.84."""
    total, error, random = 300, 0.12, np.random.default_rng(5)
    limit = unbinned_fit([channel(total)], LimitSettings(background_error=error)).limit_fb

    def ratio():
        x, measured = random.normal(size=random.poisson(total)), random.normal(1, error)
        signal, background = norm.pdf(x, SHIFT), total * norm.pdf(x)

        def profiled(s):
            def deviance(theta):
                return (
                    2 * (s + theta * total - np.log(s * signal + theta * background).sum())
                    + ((theta - measured) / error) ** 2
                )

            return minimize_scalar(deviance, bounds=(0.5, 1.5)).fun

        best = minimize_scalar(profiled, bounds=(0, limit), options={"xatol": 0.02})
        return profiled(limit) - best.fun

    ratios = np.array([ratio() for _ in range(400)])
    assert np.mean(ratios > 3.84) == pytest.approx(0.5, abs=0.07)


def test_without_shape_information_the_fits_give_the_counting_limit():
    flat, settings = channel(1e4, shift=0), LimitSettings(background_error=0.01, correlation="normalisation")
    counting = brentq(lambda s: asimov_statistic(np.array([s]), np.array([1e4]), 0.01) - 3.84, 0, 1e4)
    assert counting == pytest.approx((3.84 * (1e4 + 100**2)) ** 0.5, rel=0.01)
    assert unbinned_fit([flat], settings).limit_fb == pytest.approx(counting, rel=1e-3)
    assert binned_fit([flat], settings).limit_fb == pytest.approx(counting, rel=0.02)


@pytest.mark.parametrize("events", [100, 3000])
def test_the_simulations_noise_does_not_pass_for_a_shape(events):
    settings, counting = LimitSettings(background_error=0.12), 1.96 * 0.12 * 1e5
    random = np.random.default_rng(7)
    limits = [unbinned_fit([channel(1e5, events, shift=0, random=random)], settings).limit_fb for _ in range(40)]
    assert np.mean(np.isclose(limits, counting, rtol=0.01)) >= 0.9


def test_densities_stop_where_the_simulation_runs_out():
    """A signal beyond the last background event must not look background-free."""
    thin = channel(1000, events=200, shift=9, random=np.random.default_rng(3))
    bins = densities(thin)
    assert (bins.b.sum(), bins.s.sum()) == pytest.approx((1000, 1))
    assert bins.s[0] == pytest.approx(1)
    assert bins.b[0] >= 10 * 5


@pytest.mark.parametrize("fit", [binned_fit, unbinned_fit])
def test_a_fits_error_is_its_spread_over_simulations(fit):
    random, validation = np.random.default_rng(6), simulated(3000, 1e4, 0)
    settings = LimitSettings(background_error=0.12, bins=10)

    def drawn(mean, total):
        part = simulated(random.poisson(3000), total, mean, random)["x"]
        return {"x": part._replace(weight=np.full(len(part.score), total / 3000))}

    fits = [fit([Channel(validation, drawn(0, 1e4), drawn(SHIFT, 10), 10)], settings) for _ in range(100)]
    assert np.mean([f.limit_error_fb for f in fits]) == pytest.approx(np.std([f.limit_fb for f in fits]), rel=0.3)


def test_a_constant_score_is_one_bin_and_no_signal_is_no_limit():
    constant = {"x": Scored(np.full(100, 0.5), np.ones(100), 1)}
    nothing = {"x": Scored(np.empty(0), np.empty(0), 1)}
    for fit in (binned_fit, unbinned_fit):
        assert 0.19 < fit([Channel(constant, constant, constant, 1)], LimitSettings()).limit_fb < 0.29
        assert fit([Channel(constant, constant, nothing, 1)], LimitSettings()).limit_fb is None
