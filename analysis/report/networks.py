"""The report on networks: how they were trained, how well they separate, and what they learned."""

from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.special import kolmogorov

from briki.analysis.card import Card
from briki.analysis.channels import Discriminant
from briki.analysis.counting import count
from briki.analysis.histograms import score_histogram
from briki.analysis.report.figures import (
    USUAL,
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
from briki.analysis.results import Limit
from briki.analysis.scored import Channel, roc_curve, summed
from briki.analysis.store import Store
from briki.analysis.tables import TextTable, describe, number, with_error

Record = Mapping[str, Any]


def _layers(recipe: Record) -> str:
    widths = recipe["feature_layers"]
    if recipe["architecture"] != "dense" or not widths:
        return recipe["architecture"]
    return f"{len(widths)}×{widths[0]}" if len(set(widths)) == 1 else ", ".join(map(str, widths))


def _summary(records: Mapping[str, Sequence[Record]]) -> TextTable:
    """Each network's settings and accuracy. With repeats, the epoch is the first's and the accuracy their mean."""
    rows = []
    for name, (first, *_) in records.items():
        recipe, planing = first["recipe"], first["planing"]
        window = planing and f"{'flat' if planing['flatten'] else 'window'} in {planing['variable']}"
        accuracy = 100 * float(np.mean([record["test_accuracy"] for record in records[name]]))
        features = first["feature_set"] or (first["features"] and f"{len(first['features'])} features")
        words = [
            name,
            " + ".join(filter(None, [features, *first["channels"]])),
            window or "",
            _layers(recipe),
        ]
        numbers = [recipe["dropout"], recipe["batch_size"], first["best_epoch"]]
        events = number(first["events"]["training"], ",")
        rows.append(
            [
                *words,
                number(rate, "g") if (rate := recipe["learning_rate"]) else "by layer",
                *(number(n, "g") for n in numbers),
                events,
                with_error(accuracy, 100 * first["test_accuracy_error"]),
            ]
        )
    headings = ["network", "inputs", "planing", "layers", "learning rate", "dropout", "batch", "kept epoch"]
    return TextTable([*headings, "training events", "test accuracy [%]"], rows, labels=4)


def _roc(title: str, curves: Sequence[tuple[str, list[Channel], Limit | None]]) -> Figure:
    """Background rejection against signal efficiency, with a dot at a counting limit's cut."""
    figure, axes = new_axes(xlabel="signal efficiency", ylabel="background rejection", yscale="log", xlim=(0, 1))
    axes.set_title(literal(title))
    signal = np.linspace(0, 1, 501)
    for label, channels, limit in curves:
        if found := [curve for channel in channels if (curve := roc_curve(channel.signal, channel.background))]:
            passing = np.array([np.interp(signal, np.maximum.accumulate(s), b) for s, b in found])
            _, (total,), (squares,) = summed(channels[0].background, np.array([-np.inf]))
            seen = passing.min(axis=0) >= squares / total**2  # one effective event
            mean, spread = (
                np.log(passing[:, seen]).mean(axis=0),
                np.log(passing[:, seen]).std(axis=0, ddof=len(found) > 1),
            )
            text = literal(f"{label} (AUC {np.mean([np.trapezoid(*curve) for curve in found]):.3f})")
            (line,) = axes.plot(signal[seen], np.exp(-mean), label=text)
            axes.fill_between(
                signal[seen],
                np.exp(-mean - spread),
                np.exp(spread - mean),
                color=line.get_color(),
                alpha=0.25,
                linewidth=0,
            )
            if limit and (c := limit.counting):
                point = c.signal_yield / c.signal_before_cut, c.background_before_cut / c.background_yield
                axes.plot(*point, "o", color=line.get_color())
    plain_log_labels(axes.yaxis)
    add_legend(axes, "upper right")
    return figure


def _against_background(title: str, curves: Sequence[tuple[str, list[Channel], Limit | None]]) -> Figure:
    """The cross section for discovery at every cut that the simulation supports, in steps of two."""
    figure, axes = new_axes(xlabel="background events after the cut", ylabel="cross section for discovery [fb]")
    axes.set(title=literal(title), xscale="log", yscale="log")
    for label, (channel, *_), limit in curves:
        if limit and limit.counting:
            targets = limit.counting.background_before_cut * 0.5 ** np.arange(-1, 20)
            counts = [count(channel, target) for target in targets if target >= 1]
            points = sorted({(c.background_yield, c.discovery_fb) for c in counts if c.discovery_fb})
            axes.plot(*np.reshape(points, (-1, 2)).T, "o-", markersize=4, label=literal(label))
    plain_log_labels(axes.xaxis)
    plain_log_labels(axes.yaxis)
    add_legend(axes)
    return figure


def _add_comparisons(section: Section, sources: Sequence[Discriminant], limits: Sequence[Limit]) -> None:
    """Figures for each hypothesis that compare the scores; or with one score, figures that compare hypotheses."""
    found = {(limit.network, limit.region, describe(limit.signal)): limit for limit in limits if not limit.scenario}
    compare_scores = len({source.entry for source in sources}) > 1
    figures: dict[str, list[tuple[str, list[Channel], Limit | None]]] = {}
    for source in sources:
        for signal, channels in source.channels:
            words = describe(signal)
            title, label = (words, source.entry) if compare_scores else (source.entry, words)
            limit = found.get((source.entry, source.region, words))
            figures.setdefault(f"{source.region}: {title}", []).append((label, channels, limit))
    more = Section(f"The other {len(figures) - 1} comparisons", folded=True)
    for place, (title, curves) in enumerate(figures.items()):
        part = more if place and len(figures) > 3 else section
        counted = any(limit and limit.counting and limit.counting.discovery_fb for _, _, limit in curves)
        part.figure(
            f"ROC {title}",
            _roc(title, curves),
            "ROC curves on held-out events." + " A dot is the counting limit's cut." * counted,
        )
        if counted:
            part.figure(
                f"other cuts {title}",
                _against_background(title, curves),
                "Reach by counting, for other background counts.",
            )
    section.section(more)


def _scores(card: Card, scores: Store, name: str, cut: float | None) -> Figure:
    """Stacked backgrounds, each signal, and the cut."""
    plan, edges = card.networks[name], np.linspace(0, 1, 26)

    def sums(samples: list[str]) -> np.ndarray:
        filled = [score_histogram(scores, name, sample) for sample in samples]
        return np.sum([(h.values(), h.variances()) for h in filled], axis=0).reshape(2, len(edges) - 1, -1).sum(axis=2)

    figure, axes = new_axes()
    backgrounds = {sample: sums([sample]) for sample in card.backgrounds(plan.region)}
    stacked(
        axes,
        edges,
        backgrounds,
        {label: sums(samples) for label, samples in some_signals(plan.signals).items()},
        log=True,
    )
    if cut:
        mark(axes, cut)
    axes.set_xlabel("score")
    add_legend(axes, "upper center")
    return figure


def agreement(one: np.ndarray, other: np.ndarray) -> float | None:
    """The Kolmogorov-Smirnov p-value of two histograms of Σw and Σw², with their effective numbers of events."""
    if not min(one[0].sum(), other[0].sum()) > 0:
        return None
    distance = np.abs(one[0].cumsum() / one[0].sum() - other[0].cumsum() / other[0].sum()).max()
    return float(kolmogorov(distance / np.sqrt(sum(h[1].sum() / h[0].sum() ** 2 for h in (one, other)))))


def _train_against_test(scores: Record) -> Figure:
    figure, axes = new_axes(xlabel="score", ylabel="share of events", xlim=(0, 1))
    edges = np.linspace(0, 1, 21)
    for name, colour in (("background", "0.4"), ("signal", "C0")):
        training, test = (np.array(scores[split][name]) for split in ("training", "test"))
        if (p := agreement(training, test)) is not None:
            (trained, _), (tested, variances) = (h.reshape(2, 20, -1).sum(axis=2) for h in (training, test))
            axes.stairs(trained / trained.sum(), edges, fill=True, color=colour, alpha=0.3, label=f"{name}, training")
            shares, errors = tested / tested.sum(), np.sqrt(variances) / tested.sum()
            label = f"{name}, test (p = {p:.2g})"
            axes.errorbar(edges[1:] - 0.025, shares, errors, fmt="o", markersize=3.5, color=colour, label=label)
    axes.set_ylim(0, 1.35 * axes.get_ylim()[1])
    add_legend(axes, "upper center")
    return figure


def _learning_curves(record: Record) -> Figure:
    figure = new_figure(USUAL, hspace=0.08)
    epochs = np.arange(1, len(record["history"]) + 1)
    for axes, measure in zip(figure.subplots(2, sharex=True), ("loss", "accuracy"), strict=True):
        for split in ("training", "validation"):
            axes.plot(
                epochs, [epoch[f"{split}_{measure}"] for epoch in record["history"]], ".-", markersize=3, label=split
            )
        axes.axvline(record["best_epoch"], color="black", linestyle="--", linewidth=1, label="kept")
        axes.set_ylabel(measure, loc="center")
    figure.axes[0].legend(ncols=3, loc="lower center", bbox_to_anchor=(0.5, 0.97))
    figure.axes[1].set_xlabel("epoch")
    figure.axes[1].locator_params("x", integer=True)
    return figure


def _importance(record: Record) -> Figure:
    figure = new_figure((12.5 if len(record["features"]) > 20 else USUAL[0], USUAL[1]), hspace=0.08)
    places, names = np.arange(len(record["features"])), map(literal, record["features"])
    measures = {"first_layer_weights": "first-layer weight", "permutation_importance": "rise in loss"}
    for axes, (key, label) in zip(figure.subplots(2, sharex=True), measures.items(), strict=True):
        axes.bar(places, record["learned"][key])
        axes.set(xlim=(-1, len(places)), xticks=[])
        axes.set_ylabel(label, loc="center")
    below, size = axes.get_xaxis_transform(), min(10, 750 / len(places))
    for place, name in enumerate(names):  # far quicker than as many ticks
        axes.text(place, -0.03, name, transform=below, rotation=90, fontsize=size, ha="center", va="top")
    return figure


def _details(card: Card, scores: Store, name: str, record: Record, limits: Sequence[Limit]) -> Section:
    plan, section = card.networks[name], Section(name, name, folded=len(card.networks) > 2)
    own = [
        limit for limit in limits if (limit.scenario, limit.network, limit.region) == (None, plan.entry, plan.region)
    ]
    cuts = [lim.counting.score_cut for lim in own if lim.counting and lim.signal in (s for s, _ in plan.signals)]
    cut = cuts[0] if cuts else None
    caption = "Scores of all events." if plan.settings.unseen else "Scores of test events, scaled to the whole yield."
    caption += " The dashed line is the counting cut." * bool(cut)
    if not record.get("recipe"):
        section.note(
            "This network was made elsewhere, so briki cannot know what it was trained on. "
            "If that was any of these events, its limits are too good."
        )
    section.figure("scores", _scores(card, scores, name, cut), caption)
    if any(other.stem == plan.stem for other in takewhile(lambda other: other is not plan, card.networks.values())):
        return section  # a conditioned network, whose training has been shown
    if record.get("scores"):
        caption = (
            "Training against test events. A small p (Kolmogorov-Smirnov) shows overtraining. That costs reach, "
            "but does not bias the limits, which use no training event."
        )
        section.figure("training against test", _train_against_test(record["scores"]), caption)
    if record.get("history"):
        section.figure("learning curves", _learning_curves(record), "Learning curves. The classes have equal weight.")
    if learned := record.get("learned"):
        caption = "Each input's weight in the first layer, and how much the validation loss rises when it is shuffled."
        section.figure("importance", _importance(record), caption)
        rows = [
            [f"at the {when}", *(number(v, ".3g") for v in learned[f"speeds_at_{when}"])] for when in ("start", "end")
        ]
        headings = ["", *(f"layer {i}" for i in range(1, len(rows[0])))]
        section.table(
            "learning speed",
            "Learning speed: the gradient of the loss in each layer's biases",
            TextTable(headings, rows),
        )
    if scan := sorted(record.get("scan", ()), key=lambda point: point["validation_loss"]):
        rows = [
            [number(value) if isinstance(value, float) else str(value) for value in point.values()] for point in scan
        ]
        points = Section(f"The {len(scan)} points of the scan", folded=True)
        points.table("scan", "Best first", TextTable([key.replace("_", " ") for key in scan[0]], rows, labels=0))
        section.section(points)
    return section


def networks_section(
    card: Card,
    scores: Store,
    records: Mapping[str, Sequence[Record]],
    sources: Sequence[Discriminant],
    limits: Sequence[Limit],
) -> Section:
    """All networks side by side, then each in detail. The details are those of a network's first training."""
    section = Section("Networks", "networks")
    if trained := {card.networks[name].stem: found for name, found in records.items() if found[0].get("recipe")}:
        section.table("settings", "Settings and accuracy", _summary(trained))
    _add_comparisons(section, sources, limits)
    for name, (first, *_) in records.items():
        section.section(_details(card, scores, name, first, limits))
    return section
