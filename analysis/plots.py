"""The report's figures, drawn with mplhep. They touch no global state of matplotlib."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import hist
import matplotlib.style
import mplhep
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from briki.analysis.limits import Limit
from briki.analysis.tables import describe

_STYLE = {
    "font.size": 13,
    "axes.labelsize": 13,
    "axes.linewidth": 1,
    "axes.titlesize": 13,
    "legend.fontsize": 11,
    "xtick.labelsize": 12,
    "ytick.labelsize": 12,
    "xtick.major.size": 7,
    "ytick.major.size": 7,
    "xtick.minor.size": 3.5,
    "ytick.minor.size": 3.5,
}
_SIZE = (6.4, 4.8)
_GREYS = ("#b9c3cf", "#e3d3b4", "#b7d3bd", "#d8bcd0", "#8fa0b3", "#c9b48a")


@contextmanager
def styled() -> Iterator[None]:
    """The style within which figures are drawn and saved."""
    with matplotlib.style.context([mplhep.style.CMS, _STYLE]):
        yield


def png(figure: Figure) -> bytes:
    """A figure as a PNG file."""
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()


def _literal(text: str) -> str:
    """Users' text, kept from being read as a formula or as a hidden label."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def _axes(**settings: Any) -> tuple[Figure, Axes]:
    figure = Figure(_SIZE, layout="constrained")
    return figure, figure.add_subplot(**settings)


def _legend(axes: Axes) -> None:
    entries = len(axes.get_legend_handles_labels()[1])
    if entries > 6:
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize=9)
    elif entries:
        axes.legend()


def mean_images(sample: str, image: np.ndarray, geometry: Mapping[str, Any], brightest: np.ndarray) -> Figure:
    """A sample's mean image. Each channel's colours reach to its entry in `brightest`."""
    figure = Figure((4.1 * len(image), 3.5), layout="constrained")
    eta, phi = (
        np.linspace(-half, half, bins + 1) for half, bins in zip(geometry["window"], geometry["grid"], strict=True)
    )
    for axes, channel, pixels, top in zip(
        figure.subplots(1, len(image), squeeze=False)[0], geometry["channels"], image, brightest, strict=True
    ):
        scale = LogNorm((top or 1) / 1e3, top or 1)
        mesh = mplhep.hist2dplot(pixels, eta, phi, ax=axes, cbar=False, norm=scale, flow=None).pcolormesh
        figure.colorbar(mesh, label="mean $p_T$ [GeV]")
        axes.set(title=_literal(f"{sample}: {channel}"), xlabel=r"$\eta - \eta_0$", ylabel=r"$\phi - \phi_0$")
    return figure


def score_distributions(backgrounds: Mapping[str, hist.Hist], signals: Mapping[str, Any], cut: float | None) -> Figure:
    """Stacked backgrounds, each signal, and the cut."""
    figure, axes = _axes()
    coarse = {name: filled[:: hist.rebin(2)] for name, filled in backgrounds.items()}
    if coarse:
        colours = [_GREYS[i % len(_GREYS)] for i in range(len(coarse))]
        labels = [_literal(name) for name in coarse]
        mplhep.histplot(
            list(coarse.values()),
            ax=axes,
            stack=True,
            histtype="fill",
            label=labels,
            color=colours,
            flow="none",
        )
    for place, (name, filled) in enumerate(signals.items()):
        signal: Any = filled[:: hist.rebin(2)]
        errors = np.sqrt(np.asarray(signal.variances()))
        mplhep.histplot(signal, ax=axes, yerr=errors, label=_literal(name), color=f"C{place}", flow="none")
    if cut:
        axes.axvline(cut, color="black", linestyle="--", linewidth=1, label="cut")
    axes.set(xlabel="score", ylabel="expected events", xlim=(0, 1))
    if any(filled.values().max() > 0 for filled in (*backgrounds.values(), *signals.values())):
        axes.set_yscale("log")
        axes.set_ylim(top=5 * axes.get_ylim()[1])
    _legend(axes)
    return figure


def roc_curves(curves: Sequence[tuple[Limit, tuple[np.ndarray, np.ndarray]]]) -> Figure:
    """Background rejection against signal efficiency, with a dot at the cut."""
    figure, axes = _axes(xlabel="signal efficiency", ylabel="background rejection", yscale="log", xlim=(0, 1))
    for limit, (signal, background) in curves:
        seen = background > 0
        label = _literal(f"{describe(limit.signal)} (AUC {limit.auc:.3f})")
        (line,) = axes.plot(signal[seen], 1 / background[seen], label=label)
        c = limit.counting
        axes.plot(
            c.signal_yield / c.signal_before_cut,
            c.background_before_cut / c.background_yield,
            "o",
            color=line.get_color(),
        )
    _legend(axes)
    return figure


def reach(limits: Sequence[Limit]) -> Figure:
    """The cross sections for exclusion and discovery beside the card's, against the parameter that varies."""
    figure, axes = _axes(ylabel="cross section [fb]", yscale="log")
    keys = {key for limit in limits for key in limit.signal}
    varying = [key for key in keys if len({limit.signal.get(key) for limit in limits}) > 1]
    is_scan = len(varying) == 1 and all(isinstance(limit.signal.get(varying[0]), int | float) for limit in limits)
    if is_scan:
        limits = sorted(limits, key=lambda limit: limit.signal[varying[0]])
        x = np.array([limit.signal[varying[0]] for limit in limits])
        axes.set_xlabel(_literal(varying[0]))
    else:
        x = np.arange(len(limits))
        axes.set_xticks(x, [_literal(describe(limit.signal)) for limit in limits], rotation=30 * (len(limits) > 3))
        axes.set_xticks([], minor=True)
        axes.set_xlim(-0.5, len(limits) - 0.5)
    line = "-" if is_scan else ""
    for kind, label, marker in (
        ("discovery", "discovery (Z = 5)", "^"),
        ("exclusion", "exclusion (Z = 1.64)", "v"),
    ):
        values, errors = (
            np.array([getattr(limit.counting, f"{kind}{part}_fb") for limit in limits], float)
            for part in ("", "_error")
        )
        axes.errorbar(x, values, errors, fmt=marker + line, capsize=3, label=label)
    axes.plot(
        x,
        [limit.cross_section_fb for limit in limits],
        "ks" + 2 * line,
        markersize=5,
        label="the card's cross section",
    )
    low, high = axes.get_ylim()
    axes.set_ylim(low / 1.5, high * 2.5)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
    _legend(axes)
    return figure
