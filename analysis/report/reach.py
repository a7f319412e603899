"""The report on limits: their tables, and limits against a parameter of the signal."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from briki.analysis.card import Card
from briki.analysis.crossings import QUANTITIES, Axis, axes_for, values_of
from briki.analysis.limits import Limit
from briki.analysis.report.page import Section, add_legend, literal, new_axes, plain_log_labels
from briki.analysis.tables import describe, limit_notes, limit_tables

_CAPTIONS = {
    "CLs": "Expected 95% CLs limit. The best score has its ±1σ and ±2σ bands.",
    "exclusion": "Cross section for exclusion by counting (Z = 1.64).",
    "discovery": "Cross section for discovery by counting (Z = 5).",
    "binned": "Expected 95% limit from the χ² fit.",
    "unbinned": "Expected 95% limit from the unbinned fit.",
}


def _series(axis: Axis, limits: Sequence[Limit], quantity: str) -> Iterator[tuple[str, np.ndarray, list[Limit]]]:
    """Each score's limits along the axis. A combination stands in for its regions."""
    own = [limit for limit in axis.along(limits)[1] if np.isfinite(values_of([limit], quantity)[0])]
    combined = {(limit.network, describe(limit.signal)) for limit in own if "+" in limit.region}
    shown = [lim for lim in own if (lim.network, describe(lim.signal)) not in combined or "+" in lim.region]
    for network, region in dict.fromkeys((limit.network, limit.region) for limit in shown):
        several = len({limit.region for limit in shown}) > 1
        points = axis.along([limit for limit in shown if (limit.network, limit.region) == (network, region)])
        yield network + f" in {region}" * several, *points


def _band(
    axes: Axes, x: np.ndarray, low: np.ndarray, high: np.ndarray, joined: bool, colour: str, alpha: float
) -> None:
    if joined:
        axes.fill_between(x, low, high, color=colour, alpha=alpha, linewidth=0)
    else:
        axes.vlines(x, low, high, color=colour, alpha=alpha, linewidth=18, capstyle="butt", zorder=1)


def _figure(card: Card, axis: Axis, series: list[tuple[str, np.ndarray, list[Limit]]], quantity: str) -> Figure:
    title = ", ".join(filter(None, [series[0][2][0].scenario, describe(axis.fixed)]))
    figure, axes = new_axes(ylabel="cross section [fb]", yscale="log", title=literal(title))
    joined = bool(axis.parameter) and len(axis.signals) > 1
    theory = sorted(
        {(place, p.cross_section_fb) for _, x, points in series for place, p in zip(x, points, strict=True)}
    )
    if not axis.parameter:  # side by side, where lines do not tell them apart
        series = [
            (label, x + 0.7 * (i + 0.5) / len(series) - 0.35, points) for i, (label, x, points) in enumerate(series)
        ]
    if quantity == "CLs":
        _, x, points = min(series, key=lambda one: (-len(one[1]), np.log(values_of(one[2], quantity)).mean()))
        for sigmas, colour in ((2, "#f5d76e"), (1, "#7fc97f")):
            low, high = (
                np.array([getattr(p.cls, f"{side}_{sigmas}_fb") for p in points], float) for side in ("minus", "plus")
            )
            _band(axes, x, low, high, joined, colour, 0.7)
    for number, (label, x, points) in enumerate(series):
        value, error, spread = (values_of(points, quantity, part) for part in ("", "_error", "_spread"))
        errors = None if np.isnan(error).all() else error
        axes.errorbar(
            x, value, errors, fmt="o" + "-" * joined, markersize=4, color=f"C{number}", capsize=3, label=literal(label)
        )
        _band(axes, x, value - spread, value + spread, joined, f"C{number}", 0.3)
    axes.plot(*np.transpose(theory), "ks" + "--" * joined, markersize=5, label="the card's cross section")
    published = [
        p for p in card.limits.published if axis.place(p.signal) is not None and p.luminosity in (None, card.luminosity)
    ]
    for number, label in enumerate(dict.fromkeys(point.label for point in published if quantity != "discovery")):
        places = np.array(
            [(axis.place(point.signal), point.limit) for point in published if point.label == label], float
        )
        axes.plot(
            *places.T, "oD*X"[number % 4], color="0.35", markerfacecolor="none", markersize=8, label=literal(label)
        )

    if axis.parameter:
        axes.set_xlabel(literal(axis.parameter))
        if not joined:
            axes.set_xticks([theory[0][0]])
    else:
        labels = [literal(describe(signal)) for signal in axis.signals]
        axes.set_xticks(range(len(labels)), labels, rotation=30 * (len(labels) > 3))
        axes.set_xticks([], minor=True)
        axes.set_xlim(-0.5, len(labels) - 0.5)
    bottom, top = axes.get_ylim()
    axes.set_ylim(bottom / 1.3, top * (top / bottom) ** 0.25 * 1.3)
    plain_log_labels(axes.yaxis)
    add_legend(axes)
    return figure


def limits_section(card: Card, limits: Sequence[Limit]) -> Section:
    """The limits as tables and figures, with what went into them."""
    section, settings = Section("Expected limits"), card.limits
    explanation = ["Errors are the simulation's statistical errors."]
    explanation += ["A spread, or a shade around a line, is that of repeated trainings."]
    if "cls" in settings.methods:
        sources = [
            "the simulation's statistical error",
            *card.systematics,
            *["the background error"] * bool(settings.background_error),
        ]
        explanation.append(f"The CLs fit includes {', '.join(sources)}.")
    if "counting" in settings.methods:
        explanation.append("S and B are the yields after the cut on the score. Counting includes no systematic error.")
    if "binned" in settings.methods:
        reading = "in each bin" if settings.correlation == "per-bin" else "on its normalisation"
        explanation.append(f"The χ² fit gives the background an error of {settings.background_error:.0%} {reading}.")
    if "unbinned" in settings.methods:
        explanation.append(f"The unbinned fit gives it {settings.background_error:.0%} on its normalisation alone.")
    explanation += [
        f"The background in {r} is scaled by {f:g}."
        for r, f in settings.background_factors.items()
        if r in card.regions
    ]
    section.text(" ".join(explanation))
    for scenario in dict.fromkeys(limit.scenario for limit in limits):
        own = [limit for limit in limits if limit.scenario == scenario]
        part = Section(f"Scenario: {scenario}", folded=True) if scenario else section
        for quantity in QUANTITIES:
            for axis in axes_for([limit.signal for limit in own]):
                if series := list(_series(axis, own, quantity)):
                    figure = _figure(card.in_scenario(scenario) if scenario else card, axis, series, quantity)
                    part.figure(figure, _CAPTIONS[quantity])
        for title, table in limit_tables(own).items():
            part.table(title, table)
        for note in limit_notes(own):
            part.note(note)
        if scenario:
            section.section(part)
    return section
