"""A task: many small files or a slice of a large one, processed in large batches within a memory budget."""

import gc
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from briki.processors.reader.file import DelphesFile
from briki.processors.reader.rows import Rows, TooManyRowsError
from briki.processors.reader.schema import nano_events
from briki.processors.selection import SearchProcessor
from briki.processors.tally import Tally

LEAF_BUDGET = 4e6
OUTPUT_BUDGET = 32e6


class Span(NamedTuple):
    """The entries from `start` to `stop` of a sample's file `number`. They may reach past its end."""

    number: int
    path: str
    start: int
    stop: int


@dataclass(frozen=True)
class Task:
    """Spans of one sample, in order, and the most events to process at once."""

    processor: SearchProcessor
    sample: str
    spans: Sequence[Span]
    batch_events: int


@dataclass(frozen=True)
class Result:
    """A task's tally, if it had events, with its tables as Parquet; and the spans that it left for later."""

    tally: Tally | None
    parquet: dict[str, bytes]
    remainder: list[Span]


def encode(table: pa.Table) -> bytes:
    """A table as a Parquet file with checksums. Floating-point columns hardly compress, so none is tried."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        table,
        sink,
        compression="none",
        use_dictionary=["file"],
        write_statistics=False,
        write_page_checksum=True,
    )
    return sink.getvalue().to_pybytes()


def _take_batch(pending: deque[Span], files: dict[str, DelphesFile], events: int) -> list[Span]:
    """Take up to `events` entries of files with one layout off the front of `pending`."""
    batch: list[Span] = []
    while pending and events:
        span = pending[0]
        if span.path not in files:
            files[span.path] = DelphesFile(span.path)
        file = files[span.path]
        if batch and file.layout is not files[batch[0].path].layout:
            break
        pending.popleft()
        end = min(span.stop, file.entries)
        stop = min(end, span.start + events)
        if stop < end:
            pending.appendleft(span._replace(start=stop, stop=end))
        if stop > span.start:
            batch.append(span._replace(stop=stop))
            events -= stop - span.start
    return batch


@contextmanager
def _swept() -> Iterator[None]:
    """Free a batch's arrays when it ends. Lazy arrays form cycles, which Python would keep for many batches.

    With the collector paused they all stay in its youngest generation, which is quick to sweep.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.collect(0)
        if was_enabled:
            gc.enable()


def run_task(task: Task) -> Result:
    """Process spans until they are done or the selected events fill the output budget."""
    pending, events = deque(task.spans), task.batch_events
    files: dict[str, DelphesFile] = {}
    tally = None
    output_bytes = 0
    while output_bytes < OUTPUT_BUDGET and (batch := _take_batch(pending, files, events)):
        ranges = [(files[span.path], span.start, span.stop) for span in batch]
        with _swept():
            try:
                metadata = {"dataset": task.sample}
                part = task.processor.process(nano_events(Rows.of(ranges, LEAF_BUDGET), metadata))[task.sample]
            except TooManyRowsError as error:
                pending.extendleft(reversed(batch))
                events = max(1, int(sum(span.stop - span.start for span in batch) / (1.5 * error.excess)))
                continue
        tally = part if tally is None else tally + part
        output_bytes += sum(table.nbytes for output in part.outputs.values() for table in output.tables)
        files = {span.path: files[span.path] for span in pending if span.path in files}
    if tally is None:
        return Result(None, {}, [])
    tables = {name: pa.concat_tables(output.tables) for name, output in tally.outputs.items()}
    outputs = {name: replace(output, tables=[]) for name, output in tally.outputs.items()}
    parquet = {name: encode(table) for name, table in tables.items() if len(table)}
    return Result(replace(tally, outputs=outputs), parquet, list(pending))
