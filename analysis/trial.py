"""A search tried on the first events of a sample, to see what it lacks, keeps and costs."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from briki.analysis.card import Card
from briki.errors import BrikiError
from briki.processors.reader.file import DelphesFile
from briki.processors.reader.rows import Rows, TooManyRowsError
from briki.processors.selection import SelectProcessor
from briki.processors.tally import Tally
from briki.processors.tasks import LEAF_BUDGET

_FIRST_EVENTS = 200
_MOST_EVENTS = 300_000


@dataclass
class Trial:
    """The `tally` of the largest batch, the core-seconds that it took, the collections read, and what went wrong."""

    tally: Tally | None = None
    seconds: float = 0
    used: set[str] = field(default_factory=set)
    problems: list[str] = field(default_factory=list)


def _batch(files: Sequence[DelphesFile], events: int) -> Rows:
    ranges = []
    for file in files:
        if (taken := min(events, file.entries)) > 0:
            ranges.append((file, 0, taken))
            events -= taken
    return Rows.of(ranges, LEAF_BUDGET)


def _run(card: Card, sample: str, regions: list[str], files: Sequence[DelphesFile], events: int) -> Trial:
    """A trial on as many of `events` as fit in a worker's batch."""
    while True:
        rows, start = _batch(files, events), time.process_time()
        try:
            tally = SelectProcessor(card.setup_for(sample), regions).tally(rows)
        except TooManyRowsError as error:
            events = error.fewer(len(rows))
        except BrikiError as error:
            return Trial(problems=[str(error)])
        else:
            return Trial(tally, time.process_time() - start, {name for step in rows.leaves_read() for name, _ in step})


def _lacking(card: Card, region: str, file: DelphesFile) -> Iterator[str]:
    """What each part of a region lacks. A run stops at the first, but on no events each can be tried alone."""
    setup, parts = card.setup, card.regions[region]
    channels = parts.image.channels if parts.image else {}
    for part in (*parts.cuts.values(), *parts.features.values(), *channels.values()):
        try:
            part(setup.search(Rows.of([(file, 0, 0)]), setup))
        except BrikiError as error:
            yield str(error)
        except Exception:  # a fault of the search itself, which a run reports with its line
            continue


def try_search(card: Card, sample: str, files: Sequence[DelphesFile], seconds: float) -> Trial:
    """Try each region on files that share a layout, then all on ever more events, for about that many `seconds`."""
    regions = card.regions_of(sample)
    firsts = [_run(card, sample, [region], files, _FIRST_EVENTS) for region in regions]  # these also load the kernels
    if problems := [problem for first in firsts for problem in first.problems]:
        problems += [problem for region in regions for problem in _lacking(card, region, files[0])]
        return Trial(used={name for first in firsts for name in first.used}, problems=problems)
    events = 10 * _FIRST_EVENTS
    while True:
        start, trial = time.perf_counter(), _run(card, sample, regions, files, events)
        growth = min(10, seconds / max(time.perf_counter() - start if files[0].remote else trial.seconds, 1e-3))
        if trial.tally is None or trial.tally.total[0] < events or events >= _MOST_EVENTS or growth < 2:
            return trial
        events = min(_MOST_EVENTS, int(events * growth))
