"""The expected 95% CLs limit from a HistFactory fit to the shape of a score, and its workspace."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy

from briki.analysis.blocks import SIGNAL_NOISE, STRENGTH, LimitSettings
from briki.analysis.fits import merged_cuts
from briki.analysis.likelihood import Experiments, Model
from briki.analysis.results import Cls
from briki.analysis.scored import Background, Channel, Samples, merged, open_ended, quantiles, summed

LEVEL = 0.05
SIGMAS = np.array([-2, -1, 0, 1, 2])
_ASYMPTOTIC_FROM = 10  # expected background events in every bin


class Templates(NamedTuple):
    """A model with the names of its samples and systematics, and each region's falling bin edges."""

    model: Model
    samples: list[str]
    systematics: list[str]
    cuts: list[np.ndarray]


def halving_cuts(channel: Channel) -> np.ndarray:
    """Falling bin edges that halve the validation background again and again, down to about one event.

    Bins are then merged until the simulation supports each.
    """
    total = summed(channel.validation, np.array([-np.inf]))[1, 0]
    halvings = np.arange(1, int(np.log2(max(total, 1))) + 1)
    return merged(channel, open_ended(quantiles(channel.validation, 0.5**halvings)))


def templates(channels: Sequence[Channel], settings: LimitSettings) -> Templates:
    """The regions' bins side by side. At μ = 1 the signal has the first region's cross section."""
    cuts = [halving_cuts(c) if c.ranked else merged_cuts(c, settings.bins, settings.binning) for c in channels]
    signals = list(dict.fromkeys(name for channel in channels for name in channel.signal))
    samples = signals + list(dict.fromkeys(name for channel in channels for name in channel.background))
    is_signal = np.isin(samples, signals)

    def filled(parts: Sequence[Samples], row: int = 1) -> np.ndarray:
        """Samples × bins of Σw, or of Σw²."""
        regions = []
        for channel, part, edges in zip(channels, parts, cuts, strict=True):
            rows = [
                np.diff(part[name].above(edges)[row]) if name in part else np.zeros(len(edges) - 1) for name in samples
            ]
            scale = (channels[0].cross_section_fb / channel.cross_section_fb) ** row
            regions.append(np.where(is_signal, scale, 1)[:, None] * rows)
        return np.concatenate(regions, axis=1)

    central = [{**channel.signal, **channel.background} for channel in channels]
    nominal = filled(central)
    background = nominal[~is_signal].sum(axis=0)
    variance = np.concatenate(
        [
            Background(channel.background, edges)
            .between(np.arange(len(edges) - 1), np.arange(1, len(edges)))[1]
            .sum(axis=0)
            for channel, edges in zip(channels, cuts, strict=True)
        ]
    )
    per_bin = settings.background_error * (settings.correlation == "per-bin")

    shifts: dict[str, dict[str, float]] = {}
    for channel in channels:
        for name, found in channel.normalisations.items():
            shifts.setdefault(name, {}).update(found)
    if (signal := nominal[is_signal].sum()) > 0:
        shifts[SIGNAL_NOISE] = dict.fromkeys(signals, filled(central, 2)[is_signal].sum() ** 0.5 / signal)
    factors = {name: np.log1p([found.get(sample, 0) for sample in samples]) for name, found in shifts.items()}
    shapes = {}
    for name in dict.fromkeys(name for channel in channels for name in channel.shapes):
        parts = [
            [own | dict(moved) for moved in channel.shapes.get(name, ({}, {}))]
            for channel, own in zip(channels, central, strict=True)
        ]
        shapes[name] = [filled(direction) for direction in zip(*parts, strict=True)]
    if settings.background_error and not per_bin:
        region = np.repeat(np.arange(len(cuts)), [len(edges) - 1 for edges in cuts])
        for number in range(len(cuts)):
            shift = settings.background_error * np.outer(~is_signal, region == number)
            shapes[f"background error in region {number + 1}"] = [nominal * (1 + shift), nominal * (1 - shift)]

    names = [*factors, *shapes]
    log_factors = np.reshape([factors.get(name, np.zeros(len(samples))) for name in names], (-1, len(samples)))
    up, down = (
        np.reshape([shapes.get(name, [nominal] * 2)[side] for name in names], (-1, *nominal.shape)) for side in (0, 1)
    )
    noise = np.sqrt(variance / background**2 + per_bin**2)
    return Templates(Model(nominal, is_signal, log_factors, up, down, noise), samples, names, cuts)


def asymptotic_limits(model: Model) -> np.ndarray:
    """μ at each of `SIGMAS`, where √q̃ on the Asimov data is Φ⁻¹(1 − 0.05 Φ(N)) + N (arXiv:1007.1727)."""
    asimov = Experiments(model, model.asimov())
    signal, background = model.nominal[model.is_signal].sum(axis=0), asimov.data.counts[0]

    def limit(target: float) -> float:
        high = target / np.sqrt(np.sum(signal**2 / background))
        for _ in range(60):
            if asimov.statistic(high)[0] >= target**2:
                return float(
                    scipy.optimize.brentq(
                        lambda mu: asimov.statistic(mu)[0] ** 0.5 - target, 0, high, rtol=1e-6, xtol=1e-300
                    )
                )
            high *= 2
        return np.inf

    return np.array([limit(target) for target in scipy.special.ndtri(1 - LEVEL * scipy.special.ndtr(SIGMAS)) + SIGMAS])


def experimental_limits(model: Model, count: int) -> np.ndarray:
    """μ at each of `SIGMAS`, from `count` pseudo-experiments and a scan around the asymptotic limits."""
    experiments, guess = Experiments(model, model.experiments(count)), asymptotic_limits(model)
    scan: dict[float, np.ndarray] = {}

    def add(mu: float) -> np.ndarray:
        scan[mu] = np.log(np.maximum(experiments.cls(mu, shares=scipy.special.ndtr(SIGMAS)), 1e-300) / LEVEL)
        return scan[mu]

    mu = guess[0]
    while add(mu)[0] < 0:
        mu /= 1.3
    mu = 1.3 * guess[0]
    while add(mu)[-1] > 0 and mu < 100 * guess[-1]:
        mu *= 1.3
    grid = sorted(scan)
    curves = np.minimum.accumulate([scan[mu] for mu in grid]).T
    return np.array(
        [
            min(scipy.interpolate.PchipInterpolator(grid, curve).roots(extrapolate=False), default=np.inf)
            for curve in curves
        ]
    )


def cls_fit(channels: Sequence[Channel], settings: LimitSettings) -> Cls:
    """The limit with its bands. Pseudo-experiments are used unless every bin expects ten background events."""
    model, _, _, cuts = templates(channels, settings)
    edges = tuple(np.clip(some[::-1], 0, 1).tolist() for some in cuts)
    if model.nominal[model.is_signal].sum() <= 0:
        return Cls(None, edges=edges)
    limits = asymptotic_limits(model)
    asymptotic = model.asimov().counts.min() >= _ASYMPTOTIC_FROM
    if not asymptotic and np.isfinite(limits).all():
        limits = experimental_limits(model, settings.pseudo_experiments)
    low_2, low_1, median, high_1, high_2 = (
        float(fb) if np.isfinite(fb) else None for fb in limits * channels[0].cross_section_fb
    )
    return Cls(median, low_2, low_1, high_1, high_2, None, "asymptotic" if asymptotic else "pseudo-experiments", edges)


def workspace(
    regions: Sequence[str], channels: Sequence[Channel], settings: LimitSettings, mu: float
) -> dict[str, Any]:
    """The model as HistFactory JSON, with background-only Asimov data. Bins rise in score, and μ is near `mu`."""
    model, samples, systematics, cuts = templates(channels, settings)
    starts = np.cumsum([0, *(len(edges) - 1 for edges in cuts)])
    background = model.asimov().counts[0]

    def described(region: str, place: int, bins: np.ndarray, carries_noise: bool) -> dict[str, Any]:
        modifiers: list[tuple[str, str, Any]] = [(STRENGTH, "normfactor", None)]
        if not model.is_signal[place]:  # HistFactory adds the samples' errors in quadrature, so one can hold all
            modifiers = [
                (f"staterror_{region}", "staterror", (carries_noise * model.noise * background)[bins].tolist())
            ]
        for name, factors, up, down in zip(systematics, model.log_factors, model.up, model.down, strict=True):
            if factors[place]:
                modifiers.append((name, "normsys", {"hi": np.exp(factors[place]), "lo": np.exp(-factors[place])}))
            if ((up != model.nominal) | (down != model.nominal))[place, bins].any():
                modifiers.append(
                    (name, "histosys", {"hi_data": up[place, bins].tolist(), "lo_data": down[place, bins].tolist()})
                )
        listed = [{"name": name, "type": kind, "data": data} for name, kind, data in modifiers]
        return {"name": samples[place], "data": model.nominal[place, bins].tolist(), "modifiers": listed}

    content: dict[str, Any] = {"version": "1.0.0", "channels": [], "observations": []}
    for region, channel, start, stop in zip(regions, channels, starts, starts[1:], strict=False):
        bins, first = np.arange(start, stop)[::-1], next(iter(channel.background))
        own = [
            described(region, samples.index(name), bins, name == first)
            for name in (*channel.signal, *channel.background)
        ]
        content["channels"].append({"name": region, "samples": own})
        content["observations"].append({"name": region, "data": background[bins].tolist()})
    strength = {"name": STRENGTH, "inits": [mu], "bounds": [[0, 10 * mu]]}
    return content | {"measurements": [{"name": "limit", "config": {"poi": STRENGTH, "parameters": [strength]}}]}
