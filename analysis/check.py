"""A look before a long run: what the files hold, what the search lacks, and what the run will cost."""

import math
import os
import re
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import numpy as np

from briki.analysis.card import Card, load_card
from briki.analysis.contents import Held, collections_table, contents_of, describe_weights, tags_table, weights_of
from briki.analysis.display import as_html
from briki.analysis.inputs import find_files
from briki.analysis.networks import load_network, require_compatible
from briki.analysis.tables import TextTable, describe, number, with_error
from briki.analysis.train import require_torch
from briki.analysis.trial import Trial, try_search
from briki.errors import BrikiError
from briki.processors.hashing import FRACTIONS, Split
from briki.processors.reader.file import DelphesFile
from briki.processors.reader.remote import FILES_AT_ONCE, concurrently
from briki.processors.reader.rows import Rows
from briki.processors.tasks import Input
from briki.progress import progress_bar
from briki.urls import is_url, public

_FILES_OPENED = 300
_FILES_KEPT = 40
_TRIAL_SECONDS = 2
_SIMILAR = 0.03
_MOST_ALIKE = 3

_Glimpse = tuple[DelphesFile, float, bytes | None] | BrikiError


@dataclass
class Findings:
    """`tables` and a `summary` of the cost; `warnings` to think over; and `problems` that would stop a run."""

    tables: dict[str, TextTable] = field(default_factory=dict)
    summary: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)

    def _repr_html_(self) -> str:
        from briki.analysis.report.page import Section

        section = Section("")
        for title, table in self.tables.items():
            section.table("", title, table)
        section.text(" ".join(self.summary))
        for line in (*(f"Warning: {w}" for w in self.warnings), *(f"Problem: {p}" for p in self.problems)):
            section.note(line)
        return as_html([section])


@dataclass
class _Sample:
    """What is learnt of one sample. `layouts` has some files of each kind, and `contents` those of the first kind."""

    name: str
    files: list[Input]
    layouts: list[list[DelphesFile]] = field(default_factory=list)
    opened: int = 0
    counted: bool = True
    events: float = 0
    seconds_to_open: float = 0
    weights: np.ndarray | None = None
    contents: dict[str, Held] = field(default_factory=dict)
    trial: Trial = field(default_factory=Trial)


def _chosen(files: Sequence[Input], count: int) -> list[Input]:
    """About `count` files: spread evenly, and the smallest, which are the likeliest to be of failed jobs."""
    if len(files) <= count:
        return list(files)
    spread = np.linspace(0, len(files) - 1, count - count // 4).astype(int)
    smallest = np.argsort([file.bytes for file in files], kind="stable")[: count // 4]
    return [files[place] for place in sorted({*spread, *smallest})]


def _glimpse(file: Input) -> _Glimpse:
    """A file, the core-seconds that opening it took, and what tells its events from all others whatever its UUID."""
    try:
        start, opened = time.thread_time(), DelphesFile(file.path)
        seconds, values = time.thread_time() - start, np.zeros(1)
        if opened.entries >= 3 and "MissingET" in opened.layout and "MET" in opened.layout["MissingET"].leaves:
            values = Rows.of([(opened, 0, 3)]).values("MissingET", "MET")
    except BrikiError as error:
        return error
    return opened, seconds, values.tobytes() if values.all() else None


def _glimpses(files: Sequence[Input]) -> Iterator[tuple[Input, _Glimpse]]:
    for start in range(0, len(files), FILES_AT_ONCE):
        some = files[start : start + FILES_AT_ONCE]
        yield from zip(some, concurrently(_glimpse, some) if is_url(some[0].path) else map(_glimpse, some), strict=True)


class _Survey:
    """Opens files, and notes those that are bad or would count twice."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._seen: dict[tuple[str, object], tuple[str, int, str]] = {}

    def _earlier(self, identity: object, regions: Sequence[str], sample: str, place: int, name: str) -> str | None:
        firsts = [self._seen.setdefault((region, identity), (sample, place, name)) for region in regions]
        first = next((first for first in firsts if first[:2] != (sample, place)), None)
        return first and f"{name} (sample {sample}) and {first[2]} (sample {first[0]})"

    def _open(self, sample: _Sample, regions: Sequence[str], count: int) -> Iterator[DelphesFile]:
        places, repeated = {file: place for place, file in enumerate(sample.files)}, set()
        for place, file in enumerate(sample.files):
            if pair := self._earlier(os.path.normpath(file.path), regions, sample.name, place, file.name):
                repeated.add(file)
                self._findings.problems.append(f"{pair} are the same file, so it would count twice. List it once.")
        for file, glimpse in _glimpses(_chosen(sample.files, count)):
            if isinstance(glimpse, BrikiError):
                self._findings.problems.append(str(glimpse))
                continue
            opened, seconds, events = glimpse
            sample.seconds_to_open = min(sample.seconds_to_open or math.inf, seconds)
            whose = regions, sample.name, places[file], file.name
            same_file, same_events = self._earlier(opened.uuid, *whose), events and self._earlier(events, *whose)
            if same_file and file not in repeated:
                self._findings.problems.append(f"{same_file} are copies, with one UUID. Take one off the card.")
            elif same_events and not same_file:
                self._findings.warnings.append(
                    f"{same_events} start with the same events. Give each job its own seed, "
                    "and do not list a merged file beside its parts."
                )
            yield opened

    def look_at(self, sample: _Sample, regions: Sequence[str], count: int, event_branch: str = "Event") -> None:
        """Fill in all that needs no search, from about `count` of a sample's files."""
        entries = size = 0
        for file in self._open(sample, regions, count):
            sample.opened, entries, size = sample.opened + 1, entries + file.entries, size + file.bytes
            alike = next((files for files in sample.layouts if files[0].layout == file.layout), None)
            if alike is None:
                sample.layouts.append([file])
            elif len(alike) < _FILES_KEPT and not file.remote:  # each read of those is a wait
                alike.append(file)
        if not sample.layouts:
            return
        sample.layouts.sort(key=len, reverse=True)
        whole = sample.counted = len(sample.files) <= count
        sample.events = (
            entries if whole else entries / size * sum(file.bytes or size / sample.opened for file in sample.files)
        )
        kept = [file for files in sample.layouts for file in files]
        try:
            sample.contents = contents_of(sample.layouts[0])
            weights = [weights_of(file, 6000 // len(kept) + 1, event_branch) for file in kept]
        except BrikiError as error:
            self._findings.problems.append(str(error))
            return
        if stored := [part for part in weights if part is not None]:
            sample.weights = np.concatenate(stored)
            if not sample.weights.sum() > 0:
                self._findings.problems.append(
                    f"Sample {sample.name}: Event.Weight sums to {sample.weights.sum():.3g} in its first events, "
                    "so yields cannot be normalised. Simulate it again with weights whose sum is positive."
                )
        sizes = [1 if part is None else float(np.abs(part).mean()) for part in weights]
        if max(sizes) > 10 * min(sizes):
            light, heavy = (public(kept[int(pick(sizes))].path) for pick in (np.argmin, np.argmax))
            self._findings.warnings.append(
                f"Sample {sample.name}: the weights are about {max(sizes):.2g} in {heavy} and {min(sizes):.2g} in "
                f"{light}, whose events will hardly count. If they are different processes, list them as two samples."
            )
        if len(sample.layouts) > 1:
            one, other = (public(files[0].path) for files in sample.layouts[:2])
            self._findings.warnings.append(
                f"Sample {sample.name}: {one} and {other} have different branches. "
                "Check that one detector card made both."
            )


def _size(count: float) -> str:
    power = int(np.clip(math.log10(max(count, 1)) // 3, 1, 4))
    return f"{float(f'{count / 1000**power:.3g}'):g} {'kMGT'[power - 1]}B"


def _duration(seconds: float) -> str:
    unit, length = ("hours", 3600) if seconds > 7200 else ("minutes", 60) if seconds > 120 else ("seconds", 1)
    return f"{float(f'{seconds / length:.2g}'):g} {unit}"


def _estimate(value: float, exact: bool) -> str:
    return number(round(value), ",") if exact else f"≈ {float(f'{value:.2g}'):,.0f}"


def _add_contents(findings: Findings, samples: Sequence[_Sample]) -> None:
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
    groups: dict[frozenset[str], list[_Sample]] = {}
    for sample in (sample for sample in samples if sample.contents):
        groups.setdefault(frozenset(sample.contents), []).append(sample)
    for first, *rest in groups.values():
        pooled = {name: sum((s.contents[name] for s in rest), held) for name, held in first.contents.items()}
        used = {name for sample in (first, *rest) for name in sample.trial.used}
        whose = f" of {_names([s.name for s in (first, *rest)])}" * (len(groups) > 1)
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


def _names(names: Sequence[str]) -> str:
    return ", ".join(names[:4]) + f" and {len(names) - 4} more" * (len(names) > 4)


def _looser_than_stored(card: Card, sample: _Sample) -> Iterator[tuple[str, float, str]]:
    """Each threshold of the card that the detector card has already passed: words before and after the stored one."""
    objects = card.setup.objects
    for key, stocks in {"leptons": ("Electron", "Muon"), "jets": ("Jet",), "photons": ("Photon",)}.items():
        for name in (objects.collections.get(stock, stock) for stock in stocks):  # type: ignore[call-overload]
            if name not in sample.trial.used or name not in sample.contents or not hasattr(objects, key):
                continue
            held, wanted = sample.contents[name], getattr(objects, key)
            if name == "Photon" and "EFlowPhoton" in sample.trial.used:
                continue  # they may serve only to be taken out of the particle flow
            if stored := held.stops_short_of("pt", -1, wanted.pt):
                yield f"{name} starts at pT", stored, f"GeV, but objects.{key}.pt is {wanted.pt:g}"
            if stored := held.stops_short_of("eta", 1, wanted.eta):
                yield f"{name} ends at |η|", stored, f"but objects.{key}.eta is {wanted.eta:g}"
            if key == "leptons" and objects.isolation.method == "recomputed" and objects.isolation.threshold:
                loosest = 1 / objects.isolation.threshold - 1
                if stored := held.stops_short_of("isolation", 1, loosest):
                    yield f"{name} is isolated to ΣpT/pT <", stored, f"but objects.isolation allows {loosest:.2g}"


def _threshold_warnings(card: Card, samples: Sequence[_Sample]) -> Iterator[str]:
    found: dict[tuple[str, str], dict[str, float]] = {}
    for sample in samples:
        for before, stored, after in _looser_than_stored(card, sample):
            found.setdefault((before, after), {})[sample.name] = stored
    for (before, after), ends in found.items():
        value = f"{np.median(list(ends.values())):.2g}" + "," * after.startswith("but")
        yield (
            f"In {_names(list(ends))}, {before} {value} {after}. What the detector card or a filter dropped is gone, "
            "so the tighter cut is the one in effect."
        )


def _shared_cross_sections(card: Card) -> Iterator[str]:
    """Decay channels of one signal that each carry all its cross section."""
    for region in card.regions:
        for signal, names in card.hypotheses(region):
            forced = {name: s for name in names if (s := card.samples[name]).branching_fraction < 1}
            for (first, one), (second, other) in combinations(forced.items(), 2):
                if abs(one.cross_section / other.cross_section - 1) < _SIMILAR:
                    yield (
                        f"Samples {first} and {second} add up to the signal {describe(signal)}, and have about the "
                        "same cross section. If they are decay channels of one process, its yield is right, but limits "
                        "are quoted on the sum of their cross sections, which counts it more than once. Give each a "
                        "share of the cross section, and divide its branching_fraction by that share."
                    )
                    break


def _add_forecast(findings: Findings, card: Card, samples: Sequence[_Sample]) -> dict[tuple[str, str], float]:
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
    findings: Findings, card: Card, samples: Sequence[_Sample], selected: dict[tuple[str, str], float]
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
        alike.setdefault(
            message.partition(". ")[2] + re.sub(r"\S*[\d/.]\S*|\(.*?\)", "", message.partition(". ")[0]), []
        ).append(message)
    return [
        message + f" ({len(group) - _MOST_ALIKE:,} more like this.)" * (place == _MOST_ALIKE - 1 < len(group) - 1)
        for group in alike.values()
        for place, message in enumerate(group[:_MOST_ALIKE])
    ]


def _check_card(card: Card, findings: Findings, every_file: bool) -> None:
    samples, survey = [], _Survey(findings)
    count = max(8, _FILES_OPENED // len(card.samples))
    with progress_bar("Checking", len(card.samples)) as advance:
        for name in card.samples:
            samples.append(sample := _Sample(name, []))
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
    findings.warnings = [*_shared_cross_sections(card), *_threshold_warnings(card, samples), *_fewer(findings.warnings)]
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
        sample = _Sample(Path(path.partition("?")[0]).stem, [Input(path, public(path), DelphesFile(path).bytes)])
        _Survey(findings).look_at(sample, [], 1)
        _add_contents(findings, [sample])
    else:
        _check_card(load_card(card), findings, every_file)
    findings.problems = _fewer(findings.problems)
    return findings
