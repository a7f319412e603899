"""The report on the selection: cutflows, distributions, mean images and the samples."""

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import hist
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from briki.analysis.card import Card
from briki.analysis.crossings import axes_for
from briki.analysis.events import Events
from briki.analysis.histograms import distributions, feature_histograms
from briki.analysis.report.figures import (
    SMALL,
    Sums,
    add_legend,
    literal,
    mark,
    new_axes,
    new_figure,
    plain_log_labels,
    some_signals,
    stacked,
)
from briki.analysis.report.page import Section
from briki.analysis.store import Store
from briki.analysis.tables import TextTable, cutflow_table, describe, number, with_error
from briki.processors.n_minus_one import has_n_minus_one
from briki.processors.search import ALL_EVENTS

_SHOWN_BY_DEFAULT = 12
_TOTAL = "all backgrounds"

Cutflows = Mapping[str, list[dict[str, Any]]]


def _sums(histograms: Sequence[hist.Hist], merged: int) -> Sums:
    """The sum of histograms, with what lies outside their range in the outer bins."""
    sums = np.sum([(h.values(flow=True), h.variances(flow=True)) for h in histograms], axis=0)
    return np.add.reduceat(sums, [0, *range(1 + merged, sums.shape[1] - 1, merged)], axis=1)


def _distribution(card: Card, region: str, of: Callable[[str], hist.Hist], merged: int = 1) -> Figure:
    """A variable in the stacked backgrounds and in some signals, given the histogram `of` each sample."""
    axis = of(card.samples_in(region)[0]).axes[0]
    figure, axes = new_axes(SMALL, xlabel=literal(axis.label))
    backgrounds = {sample: _sums([of(sample)], merged) for sample in card.backgrounds(region)}
    signals = {
        label: _sums([*map(of, samples)], merged) for label, samples in some_signals(card.hypotheses(region)).items()
    }
    stacked(axes, axis.edges[::merged], backgrounds, signals)
    add_legend(axes, "upper right")
    return figure


def distributions_section(card: Card, events: Store, region: str) -> Section:
    """The region's shown features, after all cuts."""
    section = Section("Distributions after all cuts")
    histograms = {sample: feature_histograms(events, region, sample) for sample in card.samples_in(region)}
    known = next(iter(histograms.values()))
    if names := [name for name in card.regions[region].shown if name in known] or list(known)[:_SHOWN_BY_DEFAULT]:
        section.text(
            "Backgrounds are stacked, and the hatching is their statistical error. The outer bins hold what lies "
            "beyond them. histograms.root has every feature of every sample."
        )
    for name in names:
        figure = _distribution(
            card, region, {sample: found[name] for sample, found in histograms.items()}.__getitem__, 2
        )
        section.figure(name, figure, name)
    return section


def _declared_section(title: str, stem: str, card: Card, store: Store, region: str) -> Section:
    """The histograms that the search declares, from the store of selected events or that of N−1 distributions."""
    section = Section(title, stem)
    found = {sample: distributions(store, region, sample) for sample in card.samples_in(region)}
    for name, (first, after, without, marks) in next(iter(found.values())).items():
        figure = _distribution(card, region, {sample: own[name].histogram for sample, own in found.items()}.__getitem__)
        axes, widths = figure.axes[0], first.axes[0].widths
        for place in marks:
            if first.axes[0].edges[0] <= place <= first.axes[0].edges[-1]:
                mark(axes, place)
        axes.set_ylabel("expected entries" + " in each bin" * (not np.allclose(widths, widths[0])))
        if without:
            when = f"with all cuts but {' and '.join(f'“{cut}”' for cut in without)}"
        else:
            when = (
                "after all cuts" if after is None else "before any cut" if after == ALL_EVENTS else f"after “{after}”"
            )
        section.figure(name, figure, f"{name}, {when}.")
    return section


def _mean_image(label: str, image: np.ndarray, geometry: Mapping[str, Any], scale: LogNorm) -> Figure:
    """A mean image, with its channels side by side."""
    figure = new_figure((max(6.1, 3.2 * len(image) + 1.6), 3.5), wspace=0.06)
    figure.subplots_adjust(right=1 - 0.95 / figure.get_figwidth())
    eta, phi = geometry["window"]
    for place, (channel, pixels) in enumerate(zip(geometry["channels"], image, strict=True)):
        axes = figure.add_subplot(1, len(image), place + 1, title=literal(f"{label}: {channel}"), xlabel="η − η₀")
        extent = -eta, eta, -phi, phi
        drawn = axes.imshow(pixels.T, norm=scale, aspect="auto", interpolation="none", origin="lower", extent=extent)
        if place:
            axes.set_yticks([])
    figure.axes[0].set_ylabel("φ − φ₀")
    box, inch = axes.get_position(), 1 / figure.get_figwidth()
    bar = figure.add_axes((box.x1 + 0.1 * inch, box.y0, 0.15 * inch, box.height))
    figure.colorbar(drawn, bar, label="mean pT [GeV]", format="{x:g}").minorticks_off()
    return figure


def _images_section(card: Card, events: Store, region: str, cutflow: Cutflows) -> Section:
    section = Section("Mean images", "image")
    groups = {sample: [sample] for sample in card.backgrounds(region)} | some_signals(card.hypotheses(region))
    means = {}
    for label, samples in groups.items():
        if (yields := np.array([cutflow[sample][-1]["yield"] for sample in samples])).sum() > 0:
            images = [Events(events, region, sample).mean_image() for sample in samples]
            means[label] = np.average(images, axis=0, weights=yields)
    lit = np.concatenate([[], *(mean[mean > 0] for mean in means.values())])
    faint, bright = np.quantile(lit, [0.005, 1]) if len(lit) else (0, 1)
    scale = LogNorm(np.clip(faint, bright / 1e5, bright / 10), bright)
    geometry = Events(events, region, card.samples_in(region)[0]).image_geometry
    for label, mean in means.items():
        simulated = sum(cutflow[sample][-1]["events"] for sample in groups[label])
        figure = _mean_image(label, mean, geometry, scale)
        section.figure(label, figure, f"Mean image of {label}, from {simulated:,} simulated events.")
    return section


def _with_total(cutflow: Cutflows, backgrounds: Sequence[str]) -> Cutflows:
    """The backgrounds, their sum if there are several, and the signals."""
    if len(backgrounds) < 2 or _TOTAL in cutflow:
        return cutflow
    total = [
        {
            "cut": rows[0]["cut"],
            "yield": sum(r["yield"] for r in rows),
            "error": math.hypot(*(r["error"] for r in rows)),
        }
        for rows in zip(*(cutflow[name] for name in backgrounds), strict=True)
    ]
    return {**{name: cutflow[name] for name in backgrounds}, _TOTAL: total, **cutflow}


def add_cutflow(section: Section, cutflow: Cutflows, backgrounds: Sequence[str] = ()) -> Section:
    """Add the yields, and return the folded section that has the other tables."""
    more = Section("Efficiencies and simulated events", folded=True)
    section.table("yields", "Yields", cutflow_table(_with_total(cutflow, backgrounds)))
    more.table(
        "efficiencies", "Efficiencies, relative to the events in the files", cutflow_table(cutflow, "efficiency")
    )
    more.table("simulated events", "Simulated events", cutflow_table(cutflow, "events"))
    section.section(more)
    return more


def region_section(
    card: Card, events: Store, region: str, cutflow: Cutflows, n_minus_one: Store | None = None
) -> Section:
    """One region's cutflow, distributions and mean images."""
    section = Section(f"Selection in {region}", region)
    rows = [
        [
            name,
            number(last["yield"] / (card.expected_events(name) / forced), ".3g"),
            number(last["yield"] / card.luminosity, ".3g"),
            with_error(last["yield"], last["error"]),
        ]
        for name, (*_, last) in cutflow.items()
        for forced in [card.samples[name].branching_fraction * card.samples[name].filter_efficiency]
    ]
    table = TextTable(["sample", "efficiency", "cross section [fb]", "events"], rows)
    title = "After all cuts, with branching fractions and filters in the efficiency"
    add_cutflow(section, cutflow, card.backgrounds(region)).table("after all cuts", title, table)
    section.section(distributions_section(card, events, region))
    section.section(_declared_section("The search's own histograms", "histogram", card, events, region))
    if n_minus_one:
        section.section(_declared_section("N−1 distributions", "n-1", card, n_minus_one, region))
    elif has_n_minus_one(card.regions[region]):
        section.text("N−1 distributions cost a second pass over the files. Ask for them with --n-minus-one.")
    if card.regions[region].image:
        section.section(_images_section(card, events, region, cutflow))
    return section


def _cross_sections(card: Card) -> Iterator[Figure]:
    """Signal cross sections against their parameter. Samples whose names differ only in digits share a line."""
    signals = {name: sample for name, sample in card.samples.items() if sample.signal}
    for axis in axes_for([sample.signal for sample in signals.values() if sample.signal]) if signals else ():
        if axis.parameter and len(axis.signals) > 1:
            figure, axes = new_axes(xlabel=literal(axis.parameter), ylabel="cross section [fb]", yscale="log")
            axes.set_title(literal(describe(axis.fixed)))
            lines: dict[str, list[tuple[float, float]]] = {}
            for name, sample in signals.items():
                if (x := axis.place(sample.signal or {})) is not None:
                    lines.setdefault(re.sub(r"[\d.]+", "*", name), []).append(
                        (x, sample.cross_section * sample.k_factor)
                    )
            for label, points in lines.items():
                axes.plot(*np.transpose(sorted(points)), "o-", markersize=4, label=literal(label))
            plain_log_labels(axes.yaxis)
            add_legend(axes)
            yield figure


def samples_section(card: Card, store: Store) -> Section:
    """The samples and their normalisation."""
    rows = []
    for name, record in store.index.samples.items():
        s = card.samples[name]
        factors = map(number, (s.cross_section, s.k_factor, s.branching_fraction, s.filter_efficiency))
        counts = number(len(record.files), ","), number(record.total[0], ",")
        rows.append([name, describe(s.signal or {}), *counts, *factors])
    headings = ["sample", "signal", "files", "events", "σ [fb]", "K", "branching fraction", "filter efficiency"]
    section = Section("Samples")
    section.table("samples", "Inputs and normalisation", TextTable(headings, rows, labels=2))
    for figure in _cross_sections(card):
        section.figure("cross sections", figure, "Production cross sections, as the card gives them.")
    return section
