"""A look before a long run: what the files hold, what the search lacks, and what the run will cost."""

import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from briki.analysis.card import Card, load_card
from briki.analysis.contents import collections_table, describe_weights, tags_table
from briki.analysis.inputs import find_files
from briki.analysis.networks import load_network, require_compatible
from briki.analysis.survey import Findings, Survey, Surveyed
from briki.analysis.tables import TextTable, number, with_error
from briki.analysis.train import require_torch
from briki.analysis.traps import shared_cross_sections, some_names, threshold_warnings
from briki.analysis.trial import try_search
from briki.errors import BrikiError
from briki.processors.hashing import FRACTIONS, Split
from briki.processors.reader.file import DelphesFile
from briki.processors.tasks import Input
from briki.progress import progress_bar
from briki.urls import public

_FILES_OPENED = 300
_TRIAL_SECONDS = 2
_MOST_ALIKE = 3


def _size(count: float) -> str:
    power = int(np.clip(math.log10(max(count, 1)) // 3, 1, 4))
    return f"{float(f'{count / 1000**power:.3g}'):g} {'kMGT'[power - 1]}B"


def _duration(seconds: float) -> str:
    unit, length = ("hours", 3600) if seconds > 7200 else ("minutes", 60) if seconds > 120 else ("seconds", 1)
    return f"{float(f'{seconds / length:.2g}'):g} {unit}"


def _estimate(value: float, exact: bool) -> str:
    return number(round(value), ",") if exact else f"≈ {float(f'{value:.2g}'):,.0f}"


def _add_contents(findings: Findings, samples: Sequence[Surveyed]) -> None:
    """The tables of what the files hold. Samples with the same collections share them."""
    rows = [
        [
            s.name,
            describe_weights(s.weights) if s.contents else "",
            number(len(s.files), ","),
            _size(sum(file.bytes for file in s.files)),
            _estimate(s.events, s.counted),
        ]
        for s in samples
    ]
    findings.tables["Samples"] = TextTable(["sample", "weights", "files", "size", "events"], rows, 2)
    groups: dict[frozenset[str], list[Surveyed]] = {}
    for sample in (sample for sample in samples if sample.contents):
        groups.setdefault(frozenset(sample.contents), []).append(sample)
    for first, *rest in groups.values():
        pooled = {name: sum((s.contents[name] for s in rest), held) for name, held in first.contents.items()}
        used = {name for sample in (first, *rest) for name in sample.trial.used}
        whose = f" of {some_names([s.name for s in (first, *rest)])}" * (len(groups) > 1)
        findings.tables[f"Collections{whose}" + " (* is read by the search)" * bool(used)] = collections_table(
            pooled, used
        )
        if (tags := tags_table(pooled)).rows:
            findings.tables[f"Tag bits{whose}"] = tags
    opened, files = (sum(counts) for counts in zip(*((s.opened, len(s.files)) for s in samples), strict=True))
    how_many = (
        "Every file was tried"
        if all(s.counted for s in samples)
        else f"{opened:,} of {files:,} files were opened (--every-file opens all)"
    )
    findings.summary.append(f"{how_many}. Weights, collections and tags are from the first events of some.")


def _add_forecast(findings: Findings, card: Card, samples: Sequence[Surveyed]) -> dict[tuple[str, str], float]:
    """What selecting will keep and cost. Returns the events expected in each region and sample."""
    rows, selected, seconds, size = [], {}, 0.0, 0.0
    for sample in samples:
        if (tally := sample.trial.tally) is None:
            continue
        tried, total, _ = tally.total
        factor, scale = sample.events / tried, card.expected_events(sample.name) / (total or math.nan)
        seconds += factor * sample.trial.seconds + len(sample.files) * sample.seconds_to_open
        size += factor * sum(table.nbytes for output in tally.outputs.values() for table in output.tables)
        if tally.jets[0] >= 500 and not tally.jets[1]:
            b_tag = card.setup.objects.b_tag
            what = f"bit {b_tag.bit} of BTag" if b_tag.method == "stored" else "a Flavor"
            (findings.problems if tally.jets[0] * factor >= 5000 else findings.warnings).append(
                f"Sample {sample.name}: none of {tally.jets[0]:,} jets has {what}. Change objects.b_tag."
            )
        for region in card.regions_of(sample.name):
            passed, weight, squares = [tally.total, *tally.outputs[region].cutflow.values()][-1]
            selected[region, sample.name] = factor * passed
            kept = _estimate(factor * passed, factor == 1) if passed or factor == 1 else f"< {3 * factor:,.0f}"
            expected = with_error(scale * weight, scale * math.sqrt(squares)) if passed and total > 0 else ""
            rows.append([sample.name, region, number(int(tried), ","), number(int(passed), ","), kept, expected])
            effective = factor * (weight**2 / squares if squares else 3 * (factor > 1))
            tested = effective * (FRACTIONS[Split.TEST] if card.networks else 1)
            if tested < 10 and not card.samples[sample.name].signal:
                findings.warnings.append(
                    f"Sample {sample.name}: under 10 effective {'test ' * bool(card.networks)}events will pass in "
                    f"{region}. Unless its yield is negligible, a limit needs more simulated events of it."
                )
    if rows:
        headings = ["sample", "region", "tried", "passed", "will pass", "yield"]
        findings.tables["The search, on each sample's first events"] = TextTable(headings, rows, 2)
    if all(sample.trial.tally for sample in samples):
        findings.summary.append(
            f"Selecting will take about {_duration(seconds)} of one core, plus any wait for disks or servers, "
            f"and store about {_size(size)}."
        )
    return selected


def _add_networks(
    findings: Findings, card: Card, samples: Sequence[Surveyed], selected: dict[tuple[str, str], float]
) -> None:
    trainings, events = 0, []
    columns = {name: o.columns for s in samples if s.trial.tally for name, o in s.trial.tally.outputs.items()}
    for name, plan in {plan.stem: (name, plan) for name, plan in card.networks.items()}.values():
        try:
            if plan.settings.file:
                network = load_network(card, Path(), name)
                if plan.region in columns:
                    require_compatible(card, name, network, columns[plan.region])
                continue
            trainings += plan.settings.repeats * plan.settings.folds + len(plan.recipes) * bool(plan.settings.scan)
            used = [*card.backgrounds(plan.region), *(name for _, names in plan.trained_on for name in names)]
            events.append(FRACTIONS[Split.TRAINING] * sum(selected.get((plan.region, name), 0) for name in used))
            require_torch()
        except BrikiError as error:
            findings.problems.append(str(error))
    if trainings and selected:
        findings.summary.append(
            f"Then {trainings:,} {'trainings follow, each' if trainings > 1 else 'training follows,'} on "
            f"{'up to ' * (trainings > 1)}about {_estimate(max(events), False).removeprefix('≈ ')} events."
        )


def _fewer(messages: Sequence[str]) -> list[str]:
    """Each message once, and only a few of those that differ only in names and numbers."""
    alike: dict[str, list[str]] = {}
    for message in dict.fromkeys(messages):
        cause, _, remedy = message.partition(". ")
        alike.setdefault(remedy + re.sub(r"\S*[\d/.]\S*|\(.*?\)", "", cause), []).append(message)
    return [
        message + f" ({len(group) - _MOST_ALIKE:,} more like this.)" * (place == _MOST_ALIKE - 1 < len(group) - 1)
        for group in alike.values()
        for place, message in enumerate(group[:_MOST_ALIKE])
    ]


def _check_card(card: Card, findings: Findings, every_file: bool) -> None:
    samples, survey = [], Survey(findings)
    count = max(8, _FILES_OPENED // len(card.samples))
    with progress_bar("Checking", len(card.samples)) as advance:
        for name in card.samples:
            samples.append(sample := Surveyed(name, []))
            try:
                sample.files = find_files(card, name)
            except BrikiError as error:
                findings.problems.append(str(error))
            event_branch = card.setup.objects.collections.get("Event", "Event")
            survey.look_at(sample, card.regions_of(name), len(sample.files) if every_file else count, event_branch)
            for place, files in enumerate(sample.layouts):
                trial = try_search(card, name, files, 0 if place else min(0.5, _TRIAL_SECONDS / len(card.samples)))
                findings.problems += trial.problems
                sample.trial = sample.trial if place else trial
            advance(1)
    _add_contents(findings, samples)
    _add_networks(findings, card, samples, _add_forecast(findings, card, samples))
    findings.warnings = [*shared_cross_sections(card), *threshold_warnings(card, samples), *_fewer(findings.warnings)]
    try:
        card.require_hypotheses()
    except BrikiError as error:
        findings.warnings.append(f"Only 'briki select' and 'briki report' can run: {error}")


def check(card: str | Path | Card, *, every_file: bool = False) -> Findings:
    """Look at a card's files and try its search on some events. Given a ROOT file, only say what that holds.

    A few hundred files are opened, or with `every_file` all. What would stop a run is returned in `problems`.
    """
    findings = Findings()
    if not isinstance(card, Card) and str(card).partition("?")[0].endswith(".root"):
        path = os.path.expanduser(card)  # noqa: PTH111, since a Path would spoil a URL
        sample = Surveyed(Path(path.partition("?")[0]).stem, [Input(path, public(path), DelphesFile(path).bytes)])
        Survey(findings).look_at(sample, [], 1)
        _add_contents(findings, [sample])
    elif not isinstance(card, Card) and Path(card).is_dir():
        raise BrikiError(f"{card}: is a folder. Name one of its files, or a card, which 'briki init {card}' writes.")
    else:
        _check_card(load_card(card), findings, every_file)
    findings.problems = _fewer(findings.problems)
    return findings
