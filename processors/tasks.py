"""A task: many small files or slices of large ones, processed in large batches within a memory budget."""

import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from briki.delivery import Delivery
from briki.errors import BadFileError
from briki.processors.memory import swept
from briki.processors.pieces import Covered, files_of
from briki.processors.reader.file import DelphesFile
from briki.processors.reader.header import Leaf
from briki.processors.reader.local import kept_open
from briki.processors.reader.remote import FILES_AT_ONCE, concurrently
from briki.processors.reader.rows import Rows, TooManyRowsError
from briki.processors.selection import SearchProcessor
from briki.processors.tally import Tally
from briki.urls import is_url

MODULES = ("awkward", "coffea", "deflate", "fastjet", "numba", "pyarrow", "pydantic", "uproot")  # that workers need
END = 2**62
BATCH_FILES = 200
LEAF_BUDGET = 4e6
OUTPUT_BUDGET = 32e6
FETCH_BUDGET = 256e6
RETRIES = 3
FIRST_DELAY = 1.0  # seconds, doubled at each retry
_LIGHT = 64  # bytes an entry, below which a leaf is fetched before it is known to be needed


class Input(NamedTuple):
    """A file: where it is, its `name` relative to the card, and the size and `stamp` that show a change.

    One that could not be found has neither.
    """

    path: str
    name: str
    bytes: int = 0
    stamp: str = ""

    @property
    def identity(self) -> str:
        """What a piece knows it by."""
        return f"{self.name} {self.bytes} {self.stamp}"


class Span(NamedTuple):
    """The entries from `start` to `stop` of a file. They may reach past its end."""

    file: Input
    start: int = 0
    stop: int = END


@dataclass(frozen=True)
class Task:
    """Spans of one sample, in order, the most events to process at once, and how often they have failed before."""

    sample: str
    spans: Sequence[Span]
    batch_events: int
    failures: int = 0


def open_input(file: Input) -> DelphesFile | BadFileError:
    """The file, or why it cannot be opened."""
    try:
        opened = DelphesFile(file.path)
    except BadFileError as error:
        return error
    if opened.bytes != file.bytes:
        cause = f"has {opened.bytes} bytes where it is read, but had {file.bytes} when the run began"
        return BadFileError(file.path, f"{file.path}: {cause}. Wait until it is written, and check the workers' view.")
    return opened


class _Reading:
    """A task's spans on their way into batches. A file that fails is set aside."""

    def __init__(self, spans: Sequence[Span]) -> None:
        self.pending = deque(spans)
        self.files: dict[Input, DelphesFile] = {}
        self.failed: list[tuple[Span, BadFileError]] = []

    def set_aside(self, error: BadFileError) -> None:
        self.failed += [(span, error) for span in self.pending if span.file.path == error.path]
        self.pending = deque(span for span in self.pending if span.file.path != error.path)

    def first(self) -> DelphesFile | None:
        """The file of the next span. Those behind URLs are opened many at once."""
        while self.pending and self.pending[0].file not in self.files:
            ahead = islice(self.pending, FILES_AT_ONCE if is_url(self.pending[0].file.path) else 1)
            closed = list({span.file for span in ahead} - self.files.keys())
            for file, opened in zip(closed, concurrently(open_input, closed), strict=True):
                if isinstance(opened, BadFileError):
                    self.set_aside(opened)
                else:
                    self.files[file] = opened
        return self.files[self.pending[0].file] if self.pending else None

    def take(self, events: int) -> list[Span]:
        """Take up to `events` entries of files with one layout."""
        batch: list[Span] = []
        while events and len(batch) < BATCH_FILES and (file := self.first()):
            if batch and file.layout != self.files[batch[0].file].layout:
                break
            span = self.pending.popleft()
            end = min(span.stop, file.entries)
            stop = min(end, span.start + events)
            if stop < end:
                self.pending.appendleft(span._replace(start=stop, stop=end))
            if stop > span.start:
                batch.append(span._replace(stop=stop))
                events -= stop - span.start
        return batch

    def forget_finished(self) -> None:
        waiting = {span.file for span in islice(self.pending, BATCH_FILES + FILES_AT_ONCE)}
        self.files = {key: file for key, file in self.files.items() if key in waiting}


def _leaves_by_cut(processor: SearchProcessor, file: DelphesFile) -> list[list[Leaf]]:
    """The leaves that a run on no events reads, grouped by the cut after which they are first read."""
    rows = Rows.of([(file, 0, 0)])
    processor.tally(rows)
    return [[rows.layout[name].leaves[leaf] for name, leaf in step] for step in rows.leaves_read()]


def _fetch_ahead(steps: Sequence[Sequence[Leaf]], ranged: tuple[DelphesFile, int, int]) -> None:
    """Fetch every light leaf in one request, and have each cut's heavy ones come in another, for its survivors."""
    file, start, stop = ranged
    file.expect(steps)
    file.hold([leaf for step in steps for leaf in step if file.bytes_per_entry(leaf) < _LIGHT], np.arange(start, stop))


@dataclass(frozen=True)
class Scanner:
    """Runs tasks, given each sample's processor and the key of its pieces."""

    processors: Mapping[str, SearchProcessor]
    keys: Mapping[str, str]
    delivery: Delivery
    _plans: dict[str, tuple[Any, list[list[Leaf]]]] = field(default_factory=dict)

    def _plan(self, sample: str, file: DelphesFile) -> list[list[Leaf]]:
        if not file.remote:
            return []
        if sample not in self._plans or self._plans[sample][0] != file.layout:
            self._plans[sample] = file.layout, _leaves_by_cut(self.processors[sample], file)
        return self._plans[sample][1]

    def _batches(self, task: Task, reading: _Reading) -> Iterator[tuple[list[Covered], Tally]]:
        events = task.batch_events
        while first := reading.first():
            plan = self._plan(task.sample, first)
            affordable = int(FETCH_BUDGET / (1 + sum(map(first.bytes_per_entry, chain(*plan)))))
            if not (batch := reading.take(max(1, min(events, affordable)))):
                continue
            ranges = [(reading.files[span.file], span.start, span.stop) for span in batch]
            try:
                concurrently(partial(_fetch_ahead, plan), [ranged for ranged in ranges if plan and ranged[0].remote])
                with swept(), kept_open(file.local for file, _, _ in ranges if not file.remote):
                    tally = self.processors[task.sample].tally(Rows.of(ranges, LEAF_BUDGET))
            except TooManyRowsError as error:
                reading.pending.extendleft(reversed(batch))
                events = error.fewer(sum(span.stop - span.start for span in batch))
                continue
            except BadFileError as error:
                reading.pending.extendleft(reversed(batch))
                reading.set_aside(error)
                continue
            finally:
                for file, _, _ in ranges:
                    file.expect([])
            covered = [
                Covered(span.file.identity, file.uuid, file.entries, start, stop)
                for span, (file, start, stop) in zip(batch, ranges, strict=True)
            ]
            reading.forget_finished()
            yield covered, tally

    def _pieces(self, task: Task, reading: _Reading) -> Iterator[dict[str, bytes]]:
        """The files of a piece, each time that the selected events fill the output budget, and at the end."""
        covered: list[Covered] = []
        tally, size = None, 0
        for more, part in self._batches(task, reading):
            covered, tally = covered + more, part if tally is None else tally + part
            size += sum(table.nbytes for output in part.outputs.values() for table in output.tables)
            if size >= OUTPUT_BUDGET:
                yield files_of(self.keys[task.sample], covered, tally)
                covered, tally, size = [], None, 0
        if tally is not None:
            yield files_of(self.keys[task.sample], covered, tally)

    def __call__(self, task: Task) -> dict[str, Any]:
        """Process a task's spans.

        The result names the new `pieces`. Where they cannot be delivered directly it holds the `files` of one, and
        the spans `left` for later. Spans that failed are there to `retry`, or else their files are `bad`.
        """
        if task.failures:
            time.sleep(FIRST_DELAY * 2 ** (task.failures - 1))
        reading, pieces, undelivered = _Reading(task.spans), [], {}
        for files in self._pieces(task, reading):
            pieces.append(list(files)[-1])
            if undelivered := self.delivery.send(files):
                break
        again = task.failures < RETRIES
        return {
            "sample": task.sample,
            "pieces": pieces,
            "files": undelivered,
            "left": list(reading.pending),
            "retry": [span for span, error in reading.failed if error.passing and again],
            "bad": {span.file.identity: str(error) for span, error in reading.failed if not (error.passing and again)},
        }


def follow_ups(task: Task, result: Mapping[str, Any]) -> Iterator[Task]:
    """Tasks for what a task left, in two halves so that more workers can join in, and for what it should retry."""
    left = result["left"]
    if len(left) == 1 and left[0].stop != END and (middle := (left[0].start + left[0].stop) // 2) > left[0].start:
        left = [left[0]._replace(stop=middle), left[0]._replace(start=middle)]
    yield from (replace(task, spans=half) for half in (left[: len(left) // 2], left[len(left) // 2 :]) if half)
    if result["retry"]:
        yield replace(task, spans=result["retry"], failures=task.failures + 1)


def entries_per_byte(candidates: Mapping[str, Sequence[Input]]) -> dict[str, float | str | None]:
    """For each sample, the density of the first of its candidates that opens.

    If none does, that is None where they are damaged, and the reason where they cannot be reached.
    """

    def density(files: Sequence[Input]) -> float | str | None:
        for failures in range(RETRIES + 1):
            errors = []
            for file in files:
                if isinstance(opened := open_input(file), DelphesFile):
                    return opened.entries / opened.bytes
                errors.append(opened)
            if not errors or not all(error.passing for error in errors):
                return None
            time.sleep(FIRST_DELAY * 2**failures * (failures < RETRIES))
        return str(errors[0])

    return dict(zip(candidates, concurrently(density, list(candidates.values())), strict=True))
