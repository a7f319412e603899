"""The fourth stage: scores to expected limits."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from briki.analysis.blocks import Hypothesis
from briki.analysis.card import Card, load_card
from briki.analysis.channels import Discriminant, discriminants
from briki.analysis.counting import Counting, count
from briki.analysis.fits import BinnedFit, Fit, binned_fit, unbinned_fit
from briki.analysis.score import open_scores
from briki.analysis.scored import Channel, roc_curve
from briki.analysis.select import open_events
from briki.analysis.summary import RESULTS_FORMAT
from briki.atomic import owning, write_json

Result = TypeVar("Result", Counting, BinnedFit, Fit)


@dataclass(frozen=True)
class Limit:
    """The reach of one of the card's `networks`, or of its baseline, for one hypothesis.

    `region` is one region, or several joined by +. `cross_section_fb` is the sum over the hypothesis's samples.
    """

    signal: Hypothesis
    network: str
    region: str
    cross_section_fb: float
    trainings: int
    auc: float | None = None
    counting: Counting | None = None
    binned: BinnedFit | None = None
    unbinned: Fit | None = None


def _over_repeats(results: Sequence[Result]) -> Result:
    """The mean of each number, with the standard deviation of each limit as its spread. The rest is the first's."""
    if len(results) == 1:
        return results[0]
    changes: dict[str, Any] = {}
    for field in fields(results[0]):
        values = [getattr(result, field.name.replace("_spread", "")) for result in results]
        if None in values:
            changes[field.name] = None
        elif isinstance(values[0], float):
            changes[field.name] = float(np.std(values, ddof=1) if "_spread" in field.name else np.mean(values))
    return replace(results[0], **changes)


def _fitted(card: Card, limit: Limit, regions: Sequence[list[Channel]]) -> Limit:
    """`limit` with the card's fits to these regions together."""
    settings, repeats = card.limits, list(zip(*regions, strict=True))
    if "binned" in settings.methods:
        limit = replace(limit, binned=_over_repeats([binned_fit(channels, settings) for channels in repeats]))
    if "unbinned" in settings.methods:
        limit = replace(limit, unbinned=_over_repeats([unbinned_fit(channels, settings) for channels in repeats]))
    return limit


def compute_limits(card: Card, sources: Sequence[Discriminant]) -> list[Limit]:
    """A limit for each score, hypothesis and region, and fits to the regions of each combined."""
    groups: dict[tuple[frozenset[Any], str], list[tuple[Limit, list[Channel]]]] = {}
    for source in sources:
        for signal, channels in source.channels:
            curves = [roc_curve(channel.signal, channel.background) for channel in channels]
            auc = None if None in curves else float(np.mean([np.trapezoid(*curve) for curve in curves if curve]))
            limit = Limit(signal, source.entry, source.region, channels[0].cross_section_fb, len(channels), auc)
            if "counting" in card.limits.methods and source.feature is None:
                target = card.networks[source.output].settings.background_events
                limit = replace(limit, counting=_over_repeats([count(channel, target) for channel in channels]))
            key = frozenset(signal.items()), source.entry
            groups.setdefault(key, []).append((_fitted(card, limit, [channels]), channels))

    results = []
    for group in groups.values():
        results += [limit for limit, _ in group]
        if len(group) > 1:
            together = replace(
                group[0][0], region="+".join(limit.region for limit, _ in group), auc=None, counting=None
            )
            results.append(_fitted(card, together, [channels for _, channels in group]))
    order = list(dict.fromkeys(signal for signal, _ in groups))
    results = [limit for limit in results if limit.counting or limit.binned or limit.unbinned]
    return sorted(results, key=lambda limit: order.index(frozenset(limit.signal.items())))


def limits(card: str | Path | Card, output: str | Path) -> list[Limit]:
    """Set expected limits from the scores in the folder `output`, and write `limits.json`."""
    card, output = load_card(card), Path(output).expanduser()
    card.require_networks()
    with owning(output):
        scores, events = open_scores(card, output), open_events(card, output) if card.limits.baseline else None
        results = compute_limits(card, list(discriminants(card, scores, events)))
        content = {
            "format": RESULTS_FORMAT,
            "luminosity_per_fb": card.luminosity,
            "settings": card.limits.model_dump(mode="json", exclude={"published"}),
            "results": [asdict(result) for result in results],
        }
        write_json(output / "limits.json", content)
    return results
