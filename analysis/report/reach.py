"""The report on limits: their tables, and limits against a parameter of the signal."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from briki.analysis.blocks import Hypothesis
from briki.analysis.card import Card
from briki.analysis.limits import Limit
from briki.analysis.report.page import Section, add_legend, literal, new_axes
from briki.analysis.tables import describe, limit_notes, limit_tables

# For each method, the limits that it gives and a caption.
_METHODS = {
    "counting": (("exclusion", "discovery"), "Cross sections for exclusion (Z = 1.64) and discovery (Z = 5)"),
    "binned": (("limit",), "Expected 95% upper limit from the binned fit"),
    "unbinned": (("limit",), "Expected 95% upper limit from the unbinned fit"),
}


@dataclass(frozen=True)
class _Axis:
    """Hypotheses along an axis: by the value of `parameter`, or else one after another."""

    signals: list[Hypothesis]
    parameter: str | None = None

    def place(self, signal: Hypothesis) -> float | None:
        """Where a hypothesis lies, if it belongs here."""
        if self.parameter is None:
            return self.signals.index(signal) if signal in self.signals else None
        value = signal.get(self.parameter)
        return value if isinstance(value, int | float) and signal == self.signals[0] | {self.parameter: value} else None

    @property
    def title(self) -> str:
        """What its hypotheses share."""
        return describe({k: v for k, v in self.signals[0].items() if k != self.parameter}) if self.parameter else ""


def _axes_for(signals: list[Hypothesis]) -> list[_Axis]:
    """An axis in the last numeric parameter that varies, for each value of the others."""
    numeric = [key for key in signals[0] if all(isinstance(signal.get(key), int | float) for signal in signals)]
    varying = [key for key in numeric if len({signal[key] for signal in signals}) > 1]
    if not varying:
        return [_Axis(signals)]
    axes: list[_Axis] = []
    for signal in signals:
        if own := next((axis for axis in axes if axis.place(signal) is not None), None):
            own.signals.append(signal)
        else:
            axes.append(_Axis([signal], varying[-1]))
    return axes


def _series(axis: _Axis, limits: Sequence[Limit], method: str) -> Iterator[tuple[str, list[Limit]]]:
    """Each network's limits along the axis. A combination stands in for its regions."""
    own = [limit for limit in limits if getattr(limit, method) and axis.place(limit.signal) is not None]
    combined = {(limit.network, describe(limit.signal)) for limit in own if limit.auc is None and "+" in limit.region}
    shown = [lim for lim in own if (lim.network, describe(lim.signal)) not in combined or "+" in lim.region]
    for network, region in dict.fromkeys((limit.network, limit.region) for limit in shown):
        points = [limit for limit in shown if (limit.network, limit.region) == (network, region)]
        several = len({limit.region for limit in shown}) > 1
        yield network + f" in {region}" * several, sorted(points, key=lambda limit: axis.place(limit.signal) or 0)


def _figure(card: Card, axis: _Axis, limits: Sequence[Limit], method: str) -> Figure:
    figure, axes = new_axes(ylabel="cross section [fb]", yscale="log", title=literal(axis.title))
    series, names = list(_series(axis, limits, method)), _METHODS[method][0]
    for number, (label, points) in enumerate(series):
        x = np.array([axis.place(limit.signal) for limit in points], float)
        for name, marker, line in zip(names, "v^", ("-", ":"), strict=False):
            value, error, spread = (
                np.array([getattr(getattr(limit, method), f"{name}{part}_fb") for limit in points], float)
                for part in ("", "_error", "_spread")
            )
            text, colour = literal(label + f", {name}" * (len(names) > 1)), f"C{number}"
            axes.errorbar(
                x, value, error, fmt=marker + line * bool(axis.parameter), color=colour, capsize=3, label=text
            )
            axes.vlines(x, value - spread, value + spread, color=colour, linewidth=9, alpha=0.3)
    theory = sorted(
        {(axis.place(limit.signal) or 0, limit.cross_section_fb) for _, points in series for limit in points}
    )
    axes.plot(*np.transpose(theory), "ks" + "--" * bool(axis.parameter), markersize=5, label="the card's cross section")
    published = [point for point in card.limits.published if axis.place(point.signal) is not None]
    for number, label in enumerate(dict.fromkeys(point.label for point in published)):
        places = np.array(
            [(axis.place(point.signal), point.limit) for point in published if point.label == label], float
        )
        axes.plot(
            *places.T, "oD*X"[number % 4], color="0.35", markerfacecolor="none", markersize=8, label=literal(label)
        )

    if axis.parameter:
        axes.set_xlabel(literal(axis.parameter))
        if len(axis.signals) == 1:
            axes.set_xticks([theory[0][0]])
    else:
        labels = [literal(describe(signal)) for signal in axis.signals]
        axes.set_xticks(range(len(labels)), labels, rotation=30 * (len(labels) > 3))
        axes.set_xticks([], minor=True)
        axes.set_xlim(-0.5, len(labels) - 0.5)
    low, high = axes.get_ylim()
    axes.set_ylim(low / 1.3, high * (high / low) ** 0.3 * 1.5)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
    add_legend(axes)
    return figure


def limits_section(card: Card, limits: Sequence[Limit]) -> Section:
    """The limits as tables and figures, with what went into them."""
    section, settings = Section("Expected limits"), card.limits
    for title, table in limit_tables(limits).items():
        section.table(title, table)
    for note in limit_notes(limits):
        section.note(note)
    explanation = ["Errors are the simulation's statistical errors. A spread is that of repeated trainings."]
    if "counting" in settings.methods:
        explanation.append("S and B are the yields after the cut on the score. Counting includes no systematic error.")
    if "binned" in settings.methods:
        reading = "in each bin" if settings.correlation == "per-bin" else "on its normalisation"
        explanation.append(
            f"The binned fit gives the background an error of {settings.background_error:.0%} {reading}."
        )
    if "unbinned" in settings.methods:
        explanation.append(f"The unbinned fit gives it {settings.background_error:.0%} on its normalisation alone.")
    explanation += [
        f"The background in {r} is scaled by {f:g}."
        for r, f in settings.background_factors.items()
        if r in card.regions
    ]
    section.text(" ".join(explanation))
    signals = list({describe(dict(sorted(limit.signal.items()))): limit.signal for limit in limits}.values())
    for method in settings.methods:
        for axis in _axes_for(signals):
            section.figure(_figure(card, axis, limits, method), f"{_METHODS[method][1]}.")
    return section
