"""The style of figures, and the kinds that several sections draw. Nothing here touches matplotlib's global state.

matplotlib spends its time on ticks, once for each pass over a figure. So margins are fixed, not solved for.
"""

import gc
import io
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal

import matplotlib.style
import mplhep
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator
from matplotlib.transforms import Bbox

from briki.analysis.tables import describe

_STYLE = {
    "font.family": ["TeX Gyre Heros", "DejaVu Sans"],
    "font.size": 11,
    "axes.linewidth": 0.8,
    "axes.titlesize": 11,
    "axes.titley": 1,
    "axes.formatter.limits": (-4, 6),
    "hatch.linewidth": 0.4,
    "legend.fontsize": 9.5,
    "legend.labelspacing": 0.3,
    "legend.borderpad": 0.3,
    "lines.linewidth": 1.4,
    "svg.hashsalt": "briki",
    **{
        f"{axis}tick.{key}": value
        for axis in "xy"
        for key, value in (("labelsize", 10), ("major.size", 5), ("minor.size", 2.5), ("minor.visible", False))
    },
}
_UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
_BACKGROUND_COLOURS = ("#b9c3cf", "#e3d3b4", "#b7d3bd", "#d8bcd0", "#8fa0b3", "#c9b48a", "#8fb89a", "#b898ae")
_MOST_INSIDE = 5
_MOST_SIGNALS = 4
SMALL, USUAL = (4.1, 3.1), (6, 4.2)  # inches

Sums = np.ndarray  # Σw and Σw², as 2 × bins


@contextmanager
def styled() -> Iterator[None]:
    """The style within which figures are drawn and saved, whatever the user's own settings."""
    with matplotlib.style.context(["default", mplhep.style.CMS, _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        gc.freeze()  # or a quarter of the time goes to sweeping all that has been imported
        try:
            yield
        finally:
            gc.unfreeze()


def saved(figure: Figure, kinds: Sequence[str]) -> dict[str, bytes]:
    """A figure as "svg" or "pdf", on a sheet that grows to hold long labels. The same figure gives the same bytes."""
    sheet, files = Bbox.union([figure.bbox_inches, figure.get_tightbbox().padded(0.04)]), {}
    for kind in kinds:
        buffer = io.BytesIO()
        figure.savefig(buffer, format=kind, bbox_inches=sheet, metadata=_UNDATED[kind])
        files[kind] = buffer.getvalue()
    return files


def literal(text: str) -> str:
    """Users' text, kept from being read as a formula or as a hidden label."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def new_figure(size: tuple[float, float], **gaps: float) -> Figure:
    """A figure with room around its axes for the usual labels."""
    figure, (width, height) = Figure(size), size
    figure.subplots_adjust(0.75 / width, 0.55 / height, 1 - 0.22 / width, 1 - 0.3 / height, **gaps)
    return figure


def new_axes(size: tuple[float, float] = USUAL, **settings: Any) -> tuple[Figure, Axes]:
    """A figure with one pair of axes."""
    figure = new_figure(size)
    return figure, figure.add_subplot(**settings)


def plain_log_labels(axis: Axis) -> None:
    """Label a logarithmic axis with plain numbers, and between powers of ten if it is short."""
    low, high = axis.get_view_interval()
    if high > 1000 * low:
        axis.set_minor_locator(NullLocator())
        if low > 1e-4 and high < 1e5:
            axis.set_major_formatter("{x:g}")
        return
    if high < 3 * low:
        axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5]))
        axis.set_major_formatter("{x:g}")
        axis.set_minor_locator(NullLocator())
        return
    between = (1, 1.5, 2, 3, 4, 6) if high < 12 * low else (1, 2, 5) if high < 120 * low else (1,)
    axis.set_major_locator(LogLocator(subs=between))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def add_legend(axes: Axes, place: Literal["best", "upper right", "upper center"] = "best") -> None:
    """A legend inside the axes, or below them if it is long."""
    labels = axes.get_legend_handles_labels()[1]
    if len(labels) > _MOST_INSIDE or any(len(label) > 45 for label in labels):
        figure = axes.figure
        columns = max(1, int(14 * figure.bbox.width / figure.dpi) // (8 + max(map(len, labels))))
        axes.legend(loc="upper center", bbox_to_anchor=(0.55, 0), bbox_transform=figure.transFigure, ncols=columns)
    elif labels:
        axes.legend(loc=place)


def some_signals(signals: Sequence[tuple[Mapping[str, Any], list[str]]]) -> dict[str, list[str]]:
    """The samples of as many hypotheses as one figure can show, spread from the first to the last."""
    chosen = np.linspace(0, len(signals) - 1, min(len(signals), _MOST_SIGNALS)).round().astype(int)
    return {describe(signals[place][0]): signals[place][1] for place in chosen}


def mark(axes: Axes, place: float) -> None:
    """A cut, as a line that stops below the legend."""
    axes.axvline(place, ymax=0.72, color="black", linestyle="--", linewidth=1)


def _magnification(signal: float, background: float) -> float:
    """The round factor that brings a signal near the background.

    >>> _magnification(30, 100), _magnification(3, 100), _magnification(0.004, 100)
    (1, 20, 20000)
    """
    if not 0 < 5 * signal < background:
        return 1
    power = 10 ** math.floor(math.log10(background / signal))
    return max(step * power for step in (1, 2, 5) if step * power * signal <= background)


def stacked(
    axes: Axes, edges: np.ndarray, backgrounds: Mapping[str, Sums], signals: Mapping[str, Sums], log: bool | None = None
) -> None:
    """Backgrounds on top of each other, the smallest lowest, with their statistical error, and signals as lines.

    Unless told, the scale is logarithmic only for a steeply falling background. A signal too small to see is magnified.
    """
    total, colours = (
        np.zeros((2, len(edges) - 1)),
        dict(zip(backgrounds, _BACKGROUND_COLOURS * len(backgrounds), strict=False)),
    )
    layers = []
    for label in sorted(backgrounds, key=lambda label: backgrounds[label][0].sum()):
        layers.append((label, total[0], (total := total + backgrounds[label])[0]))
    for label, below, above in reversed(layers):
        axes.stairs(above, edges, baseline=below, fill=True, color=colours[label], linewidth=0, label=literal(label))
    error = np.sqrt(total[1])
    hatched: dict[str, Any] = {
        "fill": True,
        "facecolor": "none",
        "edgecolor": "0.45",
        "hatch": "//////",
        "linewidth": 0,
    }
    axes.stairs(total[0] + error, edges, baseline=total[0] - error, **hatched)

    filled = total[0][total[0] > 0]
    if log is None:
        log = len(filled) > 0 and np.quantile(filled, 0.3) < filled.max() / 100
    lines = [total[0]]
    for place, (label, (yields, _)) in enumerate(signals.items()):
        factor = _magnification(yields.max() * (100 if log else 1), total[0].max())
        lines.append(factor * yields)
        text = literal(label) + f" (×{factor:g})" * (factor > 1)
        axes.stairs(lines[-1], edges, color=f"C{place}", linewidth=1.4, label=text)

    axes.set(xlim=edges[[0, -1]], ylabel="expected events")
    every = np.concatenate(lines)
    if (every > 0).any():
        top = max(every.max(), (total[0] + error).max())
        entries = len(backgrounds) + len(signals)
        headroom = 0.12 + 0.1 * entries * (entries <= _MOST_INSIDE)
        if log:
            low = max(every[every > 0].min() / 2, top * 1e-8)
            axes.set(yscale="log", ylim=(low, top * (top / low) ** headroom))
            plain_log_labels(axes.yaxis)
        else:
            axes.set_ylim(min(0, every.min()), top * (1 + headroom))
