"""The report on the selection: cutflows, distributions, mean images and the samples."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import mplhep
import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from briki.analysis.card import Card
from briki.analysis.crossings import axes_for
from briki.analysis.events import Events
from briki.analysis.report.page import BACKGROUND_COLOURS, Section, add_legend, literal, new_axes, plain_log_labels
from briki.analysis.store import Store
from briki.analysis.summary import feature_histograms
from briki.analysis.tables import TextTable, cutflow_table, describe, with_error

_COLUMNS = 4
_SHOWN_BY_DEFAULT = 12


def _distributions(card: Card, events: Store, region: str) -> Figure | None:
    """The shape of the region's shown features in the background and in each hypothesis."""
    histograms = {sample: feature_histograms(events, region, sample) for sample in card.samples_in(region)}
    known = next(iter(histograms.values()))
    names = [name for name in card.regions[region].shown if name in known] or list(known)[:_SHOWN_BY_DEFAULT]
    if not names:
        return None
    groups = [("background", card.backgrounds(region)), *((describe(s), n) for s, n in card.hypotheses(region))]
    rows = -(-len(names) // _COLUMNS)
    figure = Figure((3.4 * _COLUMNS, 2.6 * rows + 0.5), layout="constrained")
    for place, name in enumerate(names):
        axes, axis = figure.add_subplot(rows, _COLUMNS, place + 1), known[name].axes[0]
        for number, (label, samples) in enumerate(groups):
            yields = np.sum([histograms[sample][name].values(flow=True) for sample in samples], axis=0)
            if yields.sum() > 0:
                look = {"color": f"C{number - 1}"} if number else {"color": BACKGROUND_COLOURS[0], "fill": True}
                shares = yields[1:-1].reshape(-1, 2).sum(axis=1) / yields.sum()
                axes.stairs(shares, axis.edges[::2], label=None if place else literal(label), linewidth=1.3, **look)
        axes.set(
            xlabel=literal(axis.label), xlim=axis.edges[[0, -1]], ylabel="" if place % _COLUMNS else "share of yield"
        )
    if figure.axes[0].get_legend_handles_labels()[1]:
        figure.legend(loc="outside upper center", ncols=5)
    return figure


def _mean_image(sample: str, image: np.ndarray, geometry: Mapping[str, Any], brightest: np.ndarray) -> Figure:
    """A sample's mean image. Each channel's colours reach to its entry in `brightest`."""
    figure = Figure((4.3 * len(image), 3.6), layout="constrained")
    eta, phi = (
        np.linspace(-half, half, bins + 1) for half, bins in zip(geometry["window"], geometry["grid"], strict=True)
    )
    for place, (channel, pixels, top) in enumerate(zip(geometry["channels"], image, brightest, strict=True)):
        axes, scale = figure.add_subplot(1, len(image), place + 1), LogNorm(top / 1e3, top) if top > 0 else None
        mesh = mplhep.hist2dplot(pixels, eta, phi, ax=axes, cbar=False, norm=scale, flow=None).pcolormesh
        figure.colorbar(mesh, label="mean $p_T$ [GeV]")
        axes.set(title=literal(f"{sample}: {channel}"), xlabel=r"$\eta - \eta_0$", ylabel=r"$\phi - \phi_0$")
    return figure


def region_section(card: Card, events: Store, region: str, cutflow: Mapping[str, list[dict[str, Any]]]) -> Section:
    """One region's cutflow, distributions and mean images."""
    section, more = Section(f"Selection in {region}"), Section("Efficiencies and simulated events", folded=True)
    section.table("Yields", cutflow_table(cutflow))
    more.table("Efficiencies, relative to the events in the files", cutflow_table(cutflow, "efficiency"))
    more.table("Simulated events", cutflow_table(cutflow, "events"))
    rows = [
        [
            name,
            f"{last['yield'] / (card.expected_events(name) / forced):.3g}",
            f"{last['yield'] / card.luminosity:.3g}",
            with_error(last["yield"], last["error"]),
        ]
        for name, (*_, last) in cutflow.items()
        for forced in [card.samples[name].branching_fraction * card.samples[name].filter_efficiency]
    ]
    headings = ["sample", "efficiency", "cross section [fb]", "events"]
    more.table("After all cuts, with branching fractions and filters in the efficiency", TextTable(headings, rows))
    section.section(more)
    if figure := _distributions(card, events, region):
        section.figure(figure, "Distributions after all cuts. Every feature's histogram is in histograms.root.")
    if card.regions[region].image:
        samples = [Events(events, region, sample) for sample, rows in cutflow.items() if rows[-1]["events"]]
        means = [sample.mean_image() for sample in samples]
        for sample, mean in zip(samples, means, strict=True):
            figure = _mean_image(sample.sample, mean, sample.image_geometry, np.max(means, axis=(0, 2, 3)))
            section.figure(figure, f"Mean image of {sample.sample}, from {len(sample):,} events.")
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
        factors = (
            f"{number:.4g}" for number in (s.cross_section, s.k_factor, s.branching_fraction, s.filter_efficiency)
        )
        rows.append([name, describe(s.signal or {}), f"{len(record.files):,}", f"{record.total[0]:,}", *factors])
    headings = ["sample", "signal", "files", "events", "σ [fb]", "K", "branching fraction", "filter efficiency"]
    section = Section("Samples")
    section.table("Inputs and normalisation", TextTable(headings, rows, labels=2))
    for figure in _cross_sections(card):
        section.figure(figure, "Production cross sections, as the card gives them.")
    return section
