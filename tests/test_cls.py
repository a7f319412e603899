import cabinetry
import numpy as np
import pyhf
import pytest
from scipy.optimize import brentq
from scipy.stats import norm, poisson

import test_fits
from briki.analysis.blocks import LimitSettings
from briki.analysis.cls import asymptotic_limits, cls_fit, experimental_limits, templates, workspace
from briki.analysis.likelihood import Experiments, Model
from briki.analysis.scored import Channel
from test_fits import simulated

pytestmark = pytest.mark.filterwarnings("ignore:jsonschema.RefResolver")


@pytest.fixture(autouse=True)
def precise_pyhf():
    pyhf.set_backend("numpy", pyhf.optimize.minuit_optimizer(tolerance=1e-3))
    yield
    pyhf.set_backend("numpy", "scipy")


def channel(*arguments, **options):
    made = test_fits.channel(*arguments, **options)
    return made._replace(signal={"s": made.signal["x"]})


def counting(background, noise=1e-6):
    none = np.empty((0, 2, 1))
    return Model(
        np.array([[1.0], [background]]), np.array([True, False]), np.empty((0, 2)), none, none, np.array([noise])
    )


@pytest.mark.parametrize(("background", "asymptotic", "exact"), [(5, 5.7465, 6.328), (50, 15.1683, 15.656)])
def test_the_signal_needed_over_a_known_background(background, asymptotic, exact):
    assert asymptotic_limits(counting(background))[2] == pytest.approx(asymptotic, rel=3e-5)  # tabulated for Z = 1.96
    assert experimental_limits(counting(background), 4000)[2] == pytest.approx(exact, rel=1e-3)


def test_the_bands_of_pseudo_experiments_are_those_of_exact_poisson_counts():
    def exact(n):
        return brentq(lambda s: poisson.cdf(n, s + 5) / poisson.cdf(n, 5) - 0.05, 0, 50)

    expected = [exact(n) for n in poisson.ppf(norm.cdf([-2, -1, 0, 1, 2]), 5)]
    assert experimental_limits(counting(5), 4000) == pytest.approx(expected, rel=0.01)


def region(total, events=3000, seed=0, cross_section=10):
    """Two backgrounds and a signal, with two normalisations and a lopsided shape systematic."""
    random = np.random.default_rng(seed)

    def drawn(name, share, mean):
        return {name: simulated(events, share * total, mean, random)["x"]}

    validation, test = (drawn("a", 0.7, 0) | drawn("b", 0.3, 0.5) for _ in range(2))
    signal = {"s": simulated(events, cross_section, 1.5, random)["x"]}

    def tilted(slope):
        return {
            name: s._replace(weight=s.weight * (1 + slope * s.score))
            for name, s in (signal | test).items()
            if name != "b"
        }

    normalisations = {"luminosity": dict.fromkeys("sab", 0.03), "theory": {"b": 0.3}}
    return Channel(validation, test, signal, cross_section, normalisations, {"tilt": (tilted(0.15), tilted(-0.07))})


@pytest.mark.parametrize(
    ("channels", "settings"),
    [
        ([region(5e4, 400)], LimitSettings()),
        ([region(5e4, 300), region(2e4, 200, 1, 20)], LimitSettings(background_error=0.12)),
        ([region(5e4, 300), region(2e4, 200, 1)], LimitSettings(background_error=0.12, correlation="normalisation")),
    ],
)
def test_the_workspace_gives_the_same_limits_in_pyhf_and_loads_in_cabinetry(channels, settings):
    fit = cls_fit(channels, settings)
    assert fit.calculator == "asymptotic"
    spec = workspace(["one", "two"][: len(channels)], channels, settings, fit.limit_fb / 10)
    pyhf.set_backend("numpy", pyhf.optimize.minuit_optimizer(tolerance=1e-2, strategy=1))  # rounding upsets a finer one
    model, data = cabinetry.model_utils.model_and_data(spec)
    for place, fb in enumerate((fit.minus_2_fb, fit.minus_1_fb, fit.limit_fb, fit.plus_1_fb, fit.plus_2_fb)):
        expected = pyhf.infer.hypotest(fb / 10, data, model, return_expected_set=True)[1]
        assert expected[place] == pytest.approx(0.05, rel=0.005)


def test_fits_to_low_counts_equal_pyhf():
    channels, settings = [region(40, 300)], LimitSettings()
    ours, _, systematics, _ = templates(channels, settings)
    theirs = pyhf.Workspace(workspace(["one"], channels, settings, 5)).model()
    data = ours.experiments(500, mu=0.2).at(np.arange(12))
    assert (data.counts == 0).any()
    found = Experiments(ours, data).statistic(0.7)
    for counts, alphas, gammas, q in zip(*data, found, strict=True):
        measured = dict(zip(systematics, alphas[:, None], strict=True)) | {"staterror_one": gammas[::-1]}
        observed = np.concatenate([counts[::-1], *(measured[name] for name in theirs.config.auxdata_order)])
        start = theirs.config.suggested_init()
        start[theirs.config.poi_index] = 0.3
        bounds, fixed = theirs.config.suggested_bounds(), theirs.config.suggested_fixed()
        assert q == pytest.approx(
            pyhf.infer.test_statistics.qmu_tilde(0.7, observed, theirs, start, bounds, fixed), abs=5e-3
        )


def test_each_bin_has_enough_simulation_and_the_calculator_suits_its_counts():
    for total, calculator in ((100, "pseudo-experiments"), (1e5, "asymptotic")):
        thin = channel(total, events=1000, random=np.random.default_rng(0))
        fit = cls_fit([thin], LimitSettings())
        assert fit.calculator == calculator
        assert 5 <= len(fit.edges[0]) - 1 <= 7
        assert all(np.histogram(part["x"].score, fit.edges[0])[0].min() >= 10 for part in thin[:2])
        assert fit.minus_2_fb < fit.minus_1_fb < fit.limit_fb < fit.plus_1_fb < fit.plus_2_fb


def test_without_shape_information_the_limit_is_the_counting_one():
    # Measurements of the nuisances smooth out the steps between whole counts, which are what parts the two ends.
    assert 0.99 * 15.1683 < cls_fit([channel(50, shift=0)], LimitSettings()).limit_fb < 1.01 * 15.656
    flat = templates([channel(50, shift=0)], LimitSettings()).model
    assert flat.nominal.shape[1] > 3
    assert 10 * asymptotic_limits(flat)[2] == pytest.approx(15.1683, rel=1e-3)


def test_the_limit_covers_and_is_the_median():
    model = templates([region(30, 300)], LimitSettings()).model
    limits = experimental_limits(model, 4000)
    calibration = Experiments(model, model.experiments(4000))

    def excluded(mu, truth):
        observed = Experiments(model, model.experiments(3000, truth, seed=1)).statistic(mu)
        return np.mean(calibration.cls(mu, observed) < 0.05)

    assert excluded(limits[2], 0) == pytest.approx(0.5, abs=0.04)
    assert excluded(limits[1], 0) == pytest.approx(0.16, abs=0.03)
    wrongly = [excluded(mu, mu) for mu in (limits[0], limits[2], 1.2 * limits[4])]
    assert max(wrongly) < 0.05 + 0.01
    assert wrongly[-1] > 0.025  # far from the background, CLs is no longer conservative


def test_systematics_and_thin_simulation_weaken_the_limit():
    full = region(3000)
    limits = [
        cls_fit([c], LimitSettings()).limit_fb for c in (Channel(*region(3000, 100_000)[:4]), Channel(*full[:4]), full)
    ]
    assert limits == sorted(limits)
    assert limits[2] > 1.2 * limits[0]
