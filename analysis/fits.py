"""Expected 95% limits from the shape of a score, in one region or several (arXiv:1906.02810, section 3.4)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from briki.analysis.blocks import LimitSettings
from briki.analysis.results import BinnedFit, Fit
from briki.analysis.scored import (
    MAX_RELATIVE_ERROR,
    Background,
    Channel,
    Samples,
    merged,
    open_ended,
    quantiles,
    require_supported,
    summed,
)

CHI2_95 = 3.84
_GRID = 400
_TINY = 1e-7  # the nearest that a single-precision score comes to 1


class Bins(NamedTuple):
    """The signal yield per fb and the background yield in each bin, with the simulation's variances.

    `sharing` is the number of neighbouring bins over which smoothing has averaged each bin's fluctuation.
    """

    s: np.ndarray
    s_variance: np.ndarray
    b: np.ndarray
    b_variance: np.ndarray
    sharing: np.ndarray


def _joined(parts: Sequence[Bins]) -> Bins:
    return Bins(*map(np.concatenate, zip(*parts, strict=True)))


def _filled(channel: Channel, cuts: np.ndarray) -> Bins:
    """The test events between successive falling `cuts`."""
    _, s, s_variance = np.diff(summed(channel.signal, cuts), axis=1)
    b, variances = Background(channel.background, cuts).between(np.arange(len(cuts) - 1), np.arange(1, len(cuts)))
    return Bins(
        s / channel.cross_section_fb,
        s_variance / channel.cross_section_fb**2,
        b,
        variances.sum(axis=0),
        np.ones(len(b)),
    )


def merged_cuts(channel: Channel, bins: int, binning: str) -> np.ndarray:
    """Falling edges of equal widths or equal background, merged until the simulation supports each bin."""
    shares = np.arange(1, bins) / bins
    return merged(channel, open_ended(shares if binning == "uniform" else quantiles(channel.validation, shares)))


def _chi2(bins: Bins, error: float, correlated: bool, exact_shape: bool) -> tuple[float, float]:
    """sᵀV⁻¹s for 1 fb, and the simulation's variance of it. V is diag(b + Σw²) plus the systematic error."""
    s, b = bins.s, bins.b
    diagonal = b + (0 if exact_shape else bins.b_variance) + (0 if correlated else (error * b) ** 2)
    x = s / diagonal
    if correlated:  # V also has error² b bᵀ, which the Sherman-Morrison formula inverts
        x -= b / diagonal * error**2 * (b @ x) / (1 + error**2 * (b @ (b / diagonal)))
    slope_in_b = x**2 + 2 * error**2 * x * (x @ b if correlated else x * b)
    return s @ x, (2 * x) ** 2 @ bins.s_variance + slope_in_b**2 @ bins.b_variance


def _chi2_limit(
    regions: Sequence[Bins], error: float, correlated: bool, exact_shape: bool = False
) -> tuple[float, float]:
    """The cross section at which the regions' χ² add up to 3.84, and its relative statistical error."""
    chi2, variance = np.sum([_chi2(bins, error, correlated, exact_shape) for bins in regions], axis=0)
    return float(np.sqrt(CHI2_95 / chi2)), float(np.sqrt(variance) / (2 * chi2))


def binned_fit(channels: Sequence[Channel], settings: LimitSettings) -> BinnedFit:
    """The χ² limit. Per bin, χ² = μ² Σ s² / (b + δ² b² + Σw²); or δ is the error on each region's normalisation."""
    cuts = [merged_cuts(channel, settings.bins, settings.binning) for channel in channels]
    edges = tuple(np.clip(some[::-1], 0, 1).tolist() for some in cuts)
    regions = [_filled(*pair) for pair in zip(channels, cuts, strict=True)]
    if _joined(regions).s.sum() <= 0:
        return BinnedFit(None, None, edges=edges)
    per_bin, normalisation = (_chi2_limit(regions, settings.background_error, reading) for reading in (False, True))
    limit, error = per_bin if settings.correlation == "per-bin" else normalisation
    return BinnedFit(limit, limit * error, None, per_bin[0], normalisation[0], edges)


def _kernel_grid(samples: Samples) -> tuple[np.ndarray, float]:
    """Falling cuts, even in logit(score), over the background's range; and Silverman's bandwidth in their steps."""
    low, q1, q3, high = scipy.special.logit(
        np.clip(quantiles(samples, np.array([1, 0.75, 0.25, 1e-12])), _TINY, 1 - _TINY)
    )
    if not q3 > q1:
        return open_ended(np.empty(0)), 0
    _, (total,), (squares,) = summed(samples, np.array([-np.inf]))
    bandwidth = 0.9 * (q3 - q1) / 1.34 * (total**2 / squares) ** -0.2
    points = int(np.clip(5 * (high - low) / bandwidth, _GRID, 10 * _GRID))
    return open_ended(scipy.special.expit(np.linspace(low, high, points))), bandwidth * (points - 1) / (high - low)


def densities(channel: Channel) -> Bins:
    """Gaussian kernel estimates in logit(score), as many narrow bins. Signal and background share one kernel.

    They reach only as far as the kernel covers ten effective background events. Each tail beyond is one bin.
    """
    require_supported(channel.background)
    cuts, width = _kernel_grid(channel.validation)
    last, sharing = len(cuts) - 1, 2 * np.sqrt(np.pi) * width
    inner, usable = np.arange(1, last - 1), np.ones(max(last - 2, 0), bool)
    for samples in (channel.validation, channel.background) if len(inner) else ():
        _, total, squares = np.diff(summed(samples, cuts[1:-1]), axis=1)
        local = scipy.ndimage.gaussian_filter1d(total, width, mode="constant")
        noise = scipy.ndimage.gaussian_filter1d(squares, width / np.sqrt(2), mode="constant") / sharing
        tails = Background(samples, cuts)
        usable &= np.sqrt(np.abs(noise)) < MAX_RELATIVE_ERROR * local
        usable &= tails.supported(0, inner) & tails.supported(inner + 1, last)
    starts, stops = np.flatnonzero(np.diff(usable, prepend=False, append=False)).reshape(-1, 2).T + 1
    if not len(starts):
        return _filled(channel, cuts[[0, last]])

    # A stretch between two smooth ones is one bin too, and takes in the next if it is too thin alone.
    tested = Background(channel.background, cuts)
    parts, done = [], 0
    for start, stop in zip(starts, stops, strict=True):
        if tested.supported(done, start)[0] and tested.supported(start, stop)[0]:
            fine = cuts[start : stop + 1]
            raw = _filled(channel, fine)
            raw = raw._replace(b_variance=np.diff(summed(channel.background, fine)[2]))
            smooth = Bins(*(scipy.ndimage.gaussian_filter1d(part, width, mode="reflect") for part in raw))
            smooth = smooth._replace(sharing=np.full(stop - start, sharing))
            if (smooth.b > 0).all():
                parts += [_filled(channel, cuts[[done, start]]), smooth]
                done = stop
    return _joined([*parts, _filled(channel, cuts[[done, last]])])


def asimov_statistic(signal: np.ndarray, background: np.ndarray, error: float) -> float:
    """−2 ln of the extended likelihood ratio on background-only Asimov data, profiled over its normalisation θ.

    It is the least of 2 ∫ [s + (θ − 1) b − b ln(θ + s/b)] + ((θ − 1) / `error`)².
    """

    def statistic(shift: float) -> float:
        excess = signal / background + shift
        return float(2 * background @ (excess - np.log1p(excess)) + ((shift / error) ** 2 if error else 0))

    if not error:
        return statistic(0)
    return float(
        scipy.optimize.minimize_scalar(statistic, bounds=(-1 + 1e-9, 0), method="bounded", options={"xatol": 1e-12}).fun
    )


def _without_noise(bins: Bins) -> Bins:
    """The signal's shape drawn towards the background's, by the share of their difference that noise can explain.

    Data can be far more precise than the simulation, whose fluctuations would then pass for a difference in shape.
    What they would give to Σ (s − b S/B)² / b if the shapes were equal is taken at its mean plus three deviations.
    """
    ratio = bins.s.sum() / bins.b.sum()
    flat = ratio * bins.b
    noise = (bins.s_variance.sum() / bins.b.sum() + ratio**2 * bins.b_variance / bins.b) / bins.sharing
    allowance = noise.sum() + 3 * np.sqrt(2 * noise**2 @ np.maximum(1, bins.sharing / np.sqrt(2)))
    difference = np.sum((bins.s - flat) ** 2 / bins.b)
    real = np.sqrt(1 - allowance / difference) if difference > allowance else 0
    return bins._replace(s=np.maximum(flat + real * (bins.s - flat), 0))


def unbinned_fit(channels: Sequence[Channel], settings: LimitSettings) -> Fit:
    """The cross section at which the regions' `asimov_statistic` add up to 3.84."""
    regions, error = [densities(channel) for channel in channels], settings.background_error
    if _joined(regions).s.sum() <= 0:
        return Fit(None, None)
    regions = [_without_noise(bins) for bins in regions]

    def statistic(fb: float) -> float:
        return sum(asimov_statistic(fb * bins.s, bins.b, error) for bins in regions)

    guess, relative_error = _chi2_limit(regions, error, correlated=True, exact_shape=True)
    limit = scipy.optimize.brentq(lambda fb: statistic(fb) - CHI2_95, 0, 1e3 * guess, rtol=1e-9)
    return Fit(float(limit), float(limit * relative_error))
