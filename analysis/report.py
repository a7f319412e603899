"""The last stage: one self-contained HTML page of all that the output folder holds for the card."""

import base64
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from briki import __version__
from briki.analysis import plots
from briki.analysis.card import Card, load_card
from briki.analysis.counting import roc_curve
from briki.analysis.events import Events
from briki.analysis.limits import Limit, compute_limits, scored_samples
from briki.analysis.score import open_scores
from briki.analysis.select import open_events
from briki.analysis.store import Store
from briki.analysis.summary import cutflow_of, score_histogram
from briki.analysis.tables import TextTable, cutflow_table, describe, limit_notes, limits_table
from briki.atomic import owning, replacing
from briki.errors import BrikiError, OutOfDateError
from briki.processors.hashing import Split


def _picture(figure: Figure, caption: str) -> dict[str, str]:
    return {"png": base64.b64encode(plots.png(figure)).decode(), "caption": caption}


def _region(card: Card, events: Store, region: str, cutflow: dict[str, Any]) -> dict[str, Any]:
    samples = [Events(events, region, sample) for sample, rows in cutflow.items() if rows[-1]["events"]]
    means = [(sample, sample.mean_image()) for sample in samples if card.regions[region].image]
    brightest = np.max([image.max(axis=(1, 2)) for _, image in means], axis=0) if means else np.empty(0)
    images = [
        _picture(
            plots.mean_images(s.sample, image, s.image_geometry, brightest),
            f"Mean image of {s.sample}, from {len(s):,} events.",
        )
        for s, image in means
    ]
    return {
        "name": region,
        "yields": cutflow_table(cutflow),
        "counts": cutflow_table(cutflow, counts=True),
        "images": images,
    }


def _network(card: Card, scores: Store, network: str, limits: list[Limit]) -> dict[str, Any]:
    region = card.networks[network].region
    hypotheses = card.hypotheses(region)
    backgrounds = {sample: score_histogram(scores, network, sample) for sample in card.backgrounds(region)}
    signals = {
        describe(signal): sum(score_histogram(scores, network, sample) for sample in samples)
        for signal, samples in hypotheses
    }
    cut = limits[0].counting.score_cut if limits else None
    figures = [
        _picture(
            plots.score_distributions(backgrounds, signals, cut),
            "Scores of test events, scaled to the whole yield.",
        )
    ]
    if limits:
        background = scored_samples(scores, network, card.backgrounds(region), Split.TEST)
        curves = [
            (limit, curve)
            for limit, (_, samples) in zip(limits, hypotheses, strict=True)
            if (curve := roc_curve(scored_samples(scores, network, samples, Split.TEST), background))
        ]
        figures.append(_picture(plots.roc_curves(curves), "ROC curve on test events. The dot is the cut."))
        caption = "Expected reach. Error bars are the simulation's statistical error."
        figures.insert(0, _picture(plots.reach(limits), caption))
    return {
        "name": network,
        "region": region,
        "table": limits_table(limits),
        "notes": limit_notes(limits),
        "figures": figures,
    }


def _samples_table(card: Card, store: Store) -> TextTable:
    headings = [
        "sample",
        "signal",
        "files",
        "events",
        "σ [fb]",
        "K",
        "branching fraction",
        "filter efficiency",
    ]
    rows = [
        [name, describe(s.signal or {}), f"{len(record.files):,}", f"{record.total[0]:,}"]
        + [f"{number:.4g}" for number in (s.cross_section, s.k_factor, s.branching_fraction, s.filter_efficiency)]
        for name, record in store.index.samples.items()
        for s in [card.samples[name]]
    ]
    return TextTable(headings, rows, labels=2)


def report(card: str | Path | Card, output: str | Path) -> Path:
    """Write `report.html` in the folder `output`. Where a stage has no result for this card, the page says why."""
    card, output = load_card(card), Path(output).expanduser()
    with owning(output), plots.styled():
        events = scores = None
        limits: list[Limit] = []
        gaps: list[BrikiError] = []
        try:
            events = open_events(card, output)
        except OutOfDateError as error:
            gaps.append(error)
        try:
            card.require_networks()
            scores = open_scores(card, output)
            limits = compute_limits(card, scores)
        except BrikiError as error:
            gaps.append(error)
        store = events or scores
        if store is None:
            raise gaps[0]
        templates = jinja2.Environment(
            loader=jinja2.PackageLoader("briki.analysis"), autoescape=True, undefined=jinja2.StrictUndefined
        )
        page = templates.get_template("report.html").render(
            card=card,
            version=__version__,
            gaps=gaps,
            samples=_samples_table(card, store),
            regions=[_region(card, events, region, rows) for region, rows in cutflow_of(events).items()]
            if events
            else [],
            networks=[
                _network(card, scores, name, [limit for limit in limits if limit.network == name])
                for name in card.networks
                if scores
            ],
        )
        with replacing(output / "report.html") as draft:
            draft.write_text(page, "utf-8")
    return output / "report.html"
