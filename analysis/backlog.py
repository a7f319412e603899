"""Cutting files into tasks without counting their entries. Only speed depends on anything here."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from briki.processors.tasks import BATCH_FILES, END, Span, Task

TASK_EVENTS = 300_000
_SMALLEST_TASK = 10_000
_THREADS_PER_UNIT = 16


def expected_events(span: Span, density: float) -> int:
    """A span's entries, guessed from its file's size where its end is not known."""
    return max(1, (round(span.file.bytes * density) if span.stop == END else span.stop) - span.start)


def task_events(events: int, threads: int) -> int:
    """The size of a task, so that each thread gets several."""
    return TASK_EVENTS if threads == 1 else min(TASK_EVENTS, max(_SMALLEST_TASK, events // (4 * threads)))


def group_spans(spans: Iterable[Span], density: float, size: int) -> Iterator[list[Span]]:
    """Cover the spans, in order, with groups of about `size` events, given the entries in a byte."""
    group: list[Span] = []
    events = 0
    for span in spans:
        expected = expected_events(span, density)
        pieces = -(-expected // size)
        starts = [span.start + piece * expected // pieces for piece in range(pieces)]
        for start, stop in zip(starts, [*starts[1:], span.stop], strict=True):
            if group and (events + expected // pieces > size or len(group) == BATCH_FILES):
                yield group
                group, events = [], 0
            group.append(span._replace(start=start, stop=stop))
            events += expected // pieces
    if group:
        yield group


class Backlog(deque[Task]):
    """Tasks that leave joined into longer ones as a cluster grows, so that the scheduler's load does not grow."""

    def __init__(self, tasks: Iterable[Task], threads: Callable[[], int]) -> None:
        super().__init__(tasks)
        self._threads = threads

    def popleft(self) -> Task:
        """The next task, with more of its kind, one for every 16 threads and at least two, while enough are left."""
        threads, task = self._threads(), super().popleft()
        spans = list(task.spans)
        for _ in range(min(max(2, threads // _THREADS_PER_UNIT), len(self) // (3 * threads)) if threads > 1 else 0):
            if (self[0].sample, self[0].failures) != (task.sample, task.failures):
                break
            spans += super().popleft().spans
        return replace(task, spans=spans)
