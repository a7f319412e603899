"""The report on limits: their tables, and limits against a parameter of the signal."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from briki.analysis.blocks import Published
from briki.analysis.card import Card
from briki.analysis.crossings import QUANTITIES, Axis, axes_for, values_of
from briki.analysis.report.figures import USUAL, add_legend, literal, new_axes, plain_log_labels
from briki.analysis.report.page import Section
from briki.analysis.results import Limit
from briki.analysis.tables import describe, limit_notes, limit_tables

_BANDS = (2, "#f5d76e"), (1, "#7fc97f")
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


def _published(card: Card) -> list[Published]:
    return [point for point in card.limits.published if point.luminosity in (None, card.luminosity)]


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
        for sigmas, colour in _BANDS:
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
    published = [point for point in _published(card) if axis.place(point.signal) is not None]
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


def _overview(card: Card, limits: Sequence[Limit]) -> Figure | None:
    """Every kind of limit on a lone hypothesis, one below the other."""
    rows = [(q, limit) for q in QUANTITIES for limit in limits if np.isfinite(values_of([limit], q)[0])]
    if not rows:
        return None
    size = USUAL[0] + 0.01, 1.5 + 0.32 * len(rows)
    figure, axes = new_axes(size, xlabel="cross section [fb]", xscale="log", title=literal(describe(limits[0].signal)))
    labels = []
    for place, (quantity, limit) in enumerate(rows):
        value, error, spread = (values_of([limit], quantity, part)[0] for part in ("", "_error", "_spread"))
        for sigmas, colour in _BANDS if quantity == "CLs" else ():
            ends = np.array([getattr(limit.cls, f"{side}_{sigmas}_fb") for side in ("minus", "plus")], float)
            axes.fill_between(ends, place - 0.35, place + 0.35, color=colour, alpha=0.7, linewidth=0)
        axes.fill_between([value - spread, value + spread], place - 0.15, place + 0.15, color="C0", alpha=0.3)
        axes.errorbar(
            value, place, xerr=None if np.isnan(error) else error, fmt="o", markersize=4, color="C0", capsize=3
        )
        told = [getattr(limit, key) for key in ("network", "region") if len({getattr(one, key) for one in limits}) > 1]
        labels.append(literal(", ".join([quantity, *told])))
    axes.axvline(limits[0].cross_section_fb, color="black", linestyle="--", linewidth=1)
    for place, point in enumerate(point for point in _published(card) if point.signal == limits[0].signal):
        axes.axvline(point.limit, color="0.5", linestyle=(":", "-.")[place % 2], label=literal(point.label))
    axes.set_yticks(range(len(rows)), labels)
    low, high = axes.get_xlim()
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlim=(low / 1.3, high * 1.3))
    plain_log_labels(axes.xaxis)
    add_legend(axes)
    return figure


def _add_figures(section: Section, card: Card, limits: Sequence[Limit]) -> None:
    if all(limit.signal == limits[0].signal for limit in limits):
        if figure := _overview(card, limits):
            bands = " The bands on CLs are ±1σ and ±2σ." * any(limit.cls for limit in limits)
            section.figure(
                "overview", figure, f"The expected limits. The dashed line is the card's cross section.{bands}"
            )
        return
    for quantity in QUANTITIES:
        for axis in axes_for([limit.signal for limit in limits]):
            if series := list(_series(axis, limits, quantity)):
                stem = f"{quantity} {describe(axis.fixed)}"
                section.figure(stem, _figure(card, axis, series, quantity), _CAPTIONS[quantity])


def limits_section(card: Card, limits: Sequence[Limit]) -> Section:
    """The limits as tables and figures, with what went into them."""
    section, settings = Section("Expected limits", "limits"), card.limits
    explanation = ["Errors are the simulation's statistical errors."]
    if any(limit.trainings > 1 for limit in limits):
        explanation.append("A spread, or a shade around a line, is that of repeated trainings.")
    if "cls" in settings.methods:
        sources = [
            "the simulation's statistical error",
            *card.systematics,
            *["the background error"] * bool(settings.background_error),
        ]
        listed = " and ".join(filter(None, [", ".join(sources[:-1]), sources[-1]]))
        explanation.append(f"The CLs fit includes {listed}.")
    if "counting" in settings.methods:
        cuts = "the cut on the score" if card.networks else "all cuts"
        explanation.append(f"S and B are the yields after {cuts}. Counting includes no systematic error.")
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
        part = Section(f"Scenario: {scenario}", scenario, folded=True) if scenario else section
        _add_figures(part, card.in_scenario(scenario) if scenario else card, own)
        for title, table in limit_tables(own).items():
            kind = next((word for word in ("CLs", "counting", "fits") if word in title.split(",")[0]), "reach")
            part.table(kind, title, table)
        for note in limit_notes(own):
            part.note(note)
        if scenario:
            section.section(part)
    return section
