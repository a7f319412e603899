"""A look at some of a sample's files: their events and weights, and those that are bad or would count twice."""

import math
import os
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from briki.analysis.contents import Held, contents_of, weights_of
from briki.analysis.display import as_html
from briki.analysis.tables import TextTable
from briki.analysis.trial import Trial
from briki.errors import BrikiError
from briki.processors.reader.file import DelphesFile
from briki.processors.reader.remote import FILES_AT_ONCE, concurrently
from briki.processors.reader.rows import Rows
from briki.processors.tasks import Input
from briki.urls import is_url, public

_FILES_KEPT = 40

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
class Surveyed:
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


class Survey:
    """Opens files, and notes those that are bad or would count twice."""

    def __init__(self, findings: Findings) -> None:
        self._findings = findings
        self._seen: dict[tuple[str, object], tuple[str, int, str]] = {}

    def _earlier(self, identity: object, regions: Sequence[str], sample: str, place: int, name: str) -> str | None:
        firsts = [self._seen.setdefault((region, identity), (sample, place, name)) for region in regions]
        first = next((first for first in firsts if first[:2] != (sample, place)), None)
        return first and f"{name} (sample {sample}) and {first[2]} (sample {first[0]})"

    def _open(self, sample: Surveyed, regions: Sequence[str], count: int) -> Iterator[DelphesFile]:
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

    def look_at(self, sample: Surveyed, regions: Sequence[str], count: int, event_branch: str = "Event") -> None:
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
