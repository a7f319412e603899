"""The fourth stage: scores to expected limits."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from briki.analysis.card import Card, load_card
from briki.analysis.channels import Discriminant, discriminants
from briki.analysis.cls import cls_fit, workspace
from briki.analysis.counting import count
from briki.analysis.crossings import crossings
from briki.analysis.display import ShownLimits
from briki.analysis.fits import binned_fit, unbinned_fit
from briki.analysis.names import safe_name
from briki.analysis.results import RESULTS_FORMAT, BinnedFit, Cls, Counting, Fit, Hypothesis, Limit
from briki.analysis.score import open_scores
from briki.analysis.scored import Channel, roc_curve
from briki.analysis.select import open_events
from briki.analysis.store import Store
from briki.atomic import owning, write_json
from briki.mirror import accepting_urls

Result = TypeVar("Result", Counting, Cls, BinnedFit, Fit)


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
        elif field.name == "calculator":
            changes[field.name] = " and ".join(sorted(set(values)))
    return replace(results[0], **changes)


def _fitted(card: Card, output: Path | None, limit: Limit, regions: dict[str, list[Channel]]) -> Limit:
    """`limit` with the card's fits to these regions together. The first training's workspace goes into `output`."""
    settings, repeats = card.limits, list(zip(*regions.values(), strict=True))
    if "cls" in settings.methods:
        cls = _over_repeats([cls_fit(channels, settings) for channels in repeats])
        if output and (found := cls.limit_fb):
            words = [limit.network, limit.region, *(f"{k}-{v}" for k, v in limit.signal.items()), limit.scenario]
            cls = replace(cls, workspace=f"workspaces/{safe_name('_'.join(filter(None, words)))}.json")
            content = workspace(list(regions), repeats[0], settings, found / limit.cross_section_fb)
            write_json(output / str(cls.workspace), content)
        limit = replace(limit, cls=cls)
    if "binned" in settings.methods:
        limit = replace(limit, binned=_over_repeats([binned_fit(channels, settings) for channels in repeats]))
    if "unbinned" in settings.methods:
        limit = replace(limit, unbinned=_over_repeats([unbinned_fit(channels, settings) for channels in repeats]))
    return limit


def _in_region(source: Discriminant, signal: Hypothesis, channels: list[Channel], scenario: str | None) -> Limit:
    """The AUC and the counting limit."""
    card = source.card
    limit = Limit(signal, source.entry, source.region, channels[0].cross_section_fb, len(channels), scenario)
    curves = [roc_curve(c.signal, c.background) for c in channels if source.network or source.feature]
    if areas := [np.trapezoid(*curve) for curve in curves if curve]:
        limit = replace(
            limit, auc=float(np.mean(areas)), auc_spread=float(np.std(areas, ddof=1)) if areas[1:] else None
        )
    if "counting" in card.limits.methods and source.feature is None:
        target = card.networks[source.output].settings.background_events if source.network else None
        limit = replace(limit, counting=_over_repeats([count(channel, target) for channel in channels]))
    return limit


def _scenario_limits(
    card: Card, scenario: str | None, scores: Store | None, events: Store | None, output: Path | None
) -> Iterator[Limit]:
    groups: dict[frozenset[Any], dict[str, list[tuple[Limit, list[Channel]]]]] = {}
    for source in discriminants(card, scores, events):
        for signal, channels in source.channels:
            group = groups.setdefault(frozenset(signal.items()), {}).setdefault(source.entry, [])
            group.append((_in_region(source, signal, channels, scenario), channels))
    for group in (group for by_entry in groups.values() for group in by_entry.values()):
        yield from (_fitted(card, output, limit, {limit.region: channels}) for limit, channels in group)
        if len(group) > 1:
            regions = {limit.region: channels for limit, channels in group}
            together = replace(group[0][0], region="+".join(regions), auc=None, auc_spread=None, counting=None)
            yield _fitted(card, output, together, regions)


def compute_limits(card: Card, scores: Store | None, events: Store | None, output: Path | None = None) -> list[Limit]:
    """A limit for each scenario, hypothesis, score and region, and fits to the regions of each combined."""
    cards = {None: card} | {name: card.in_scenario(name) for name in card.limits.scenarios}
    results = (
        limit for name, changed in cards.items() for limit in _scenario_limits(changed, name, scores, events, output)
    )
    return [limit for limit in results if limit.cls or limit.counting or limit.binned or limit.unbinned]


def limits_of(card: Card, output: Path, with_workspaces: bool = False) -> list[Limit]:
    """The limits from the stores in the folder `output` that they need."""
    card.require_hypotheses()
    scores = open_scores(card, output) if card.networks else None
    events = open_events(card, output) if card.limits.baseline or not scores else None
    return compute_limits(card, scores, events, output if with_workspaces else None)


@accepting_urls
def limits(card: str | Path | Card, output: str | Path) -> list[Limit]:
    """Set expected limits from the folder `output`, and replace `limits.json` and the workspaces there.

    A card without networks needs only `briki.select` to have run.
    """
    card, output = load_card(card), Path(output).expanduser()
    card.require_hypotheses()
    with owning(output):
        (output / "limits.json").unlink(missing_ok=True)
        results = limits_of(card, output, with_workspaces=True)
        content = {
            "format": RESULTS_FORMAT,
            "luminosity_per_fb": card.luminosity,
            "settings": card.limits.model_dump(mode="json", exclude={"published"}),
            "results": [asdict(result) for result in results],
            "reach": [asdict(reach) for reach in crossings(results)],
        }
        write_json(output / "limits.json", content)
    return ShownLimits(results, card)
