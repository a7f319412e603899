"""One pass of a processor over the card's files, into a store. Selecting and scoring both work this way."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from briki.analysis.card import Card
from briki.analysis.freshness import new_index
from briki.analysis.inputs import END, Input, estimate_entries, find_files, group_spans
from briki.analysis.store import (
    HISTOGRAMS,
    FileRecord,
    OutputRecord,
    SampleRecord,
    Store,
    part_folder,
    require_replaceable,
)
from briki.atomic import replacing
from briki.condor import available_cores, run_tasks
from briki.errors import BrikiError
from briki.processors.selection import SearchProcessor
from briki.processors.tally import Tally
from briki.processors.tasks import Span, Task, run_task
from briki.progress import progress_bar

if TYPE_CHECKING:
    from distributed import Client

TASK_EVENTS = 300_000
_SMALLEST_TASK = 10_000
_JETS_THAT_MUST_HOLD_A_TAG = 5_000


@dataclass(frozen=True)
class Resources:
    """Where tasks run, and about how many events each gets. Results depend on none of these."""

    workers: int | None = None
    client: Client | None = None
    task_size: int | None = None

    def plan(self, events: int) -> tuple[int, int]:
        """The local workers and the task size for a job. A job too small to repay starting workers gets none."""
        for key, value in (("workers", self.workers), ("task size", self.task_size)):
            if value is not None and value < 1:
                raise BrikiError(f"{key}: {value} is too small. Ask for at least 1.")
        workers = self.workers or max(1, min(available_cores(), events // TASK_EVENTS))
        threads = workers if self.client is None else max(2, sum(self.client.nthreads().values()))
        balanced = TASK_EVENTS if threads == 1 else max(_SMALLEST_TASK, events // (4 * threads))
        return workers, self.task_size or min(TASK_EVENTS, balanced)


class _Identities:
    """Refuses a file that would count twice in one region."""

    def __init__(self, card: Card) -> None:
        self._card = card
        self._seen: dict[tuple[str, str], tuple[str, int, str]] = {}

    def claim(self, identity: str, sample: str, number: int, path: str) -> None:
        for region in self._card.regions_of(sample):
            first = self._seen.setdefault((region, identity), (sample, number, path))
            if first[:2] != (sample, number):
                raise BrikiError(
                    f"{path} (sample {sample}) and {first[2]} (sample {first[0]}) are the same file, with one UUID, "
                    "so its events would count twice. Take one off the card."
                )


def _check_sample(card: Card, sample: str, files: list[Input], tally: Tally) -> None:
    where = f"{card.path}: samples.{sample} ({files[0].path}{', ...' if files[1:] else ''})"
    events, total, squares = tally.total
    if not total > 1e-9 * math.sqrt(events * squares):
        raise BrikiError(
            f"{where}: the sum of Event.Weight is {total:.3g}, so yields cannot be normalised. "
            "Simulate it again with weights whose sum is positive."
        )
    for name, varied_total in tally.varied_totals.items():
        if not varied_total > 0:
            raise BrikiError(f"{where}: the sum of {name} is {varied_total:.3g}. Check the systematic's indices.")
    examined, marked = tally.jets
    if examined >= _JETS_THAT_MUST_HOLD_A_TAG and not marked:
        b_tag = card.setup.objects.b_tag
        if b_tag.method == "stored":
            cause = f"bit {b_tag.bit} of Jet.BTag is never set. Set objects.b_tag to another bit, or to rates"
        else:
            cause = "Jet.Flavor is never set. Add JetFlavorAssociation to the Delphes card, or set 'b_tag: stored'"
        raise BrikiError(f"{where}: among {examined} jets, {cause}.")


def _record(card: Card, sample: str, files: list[Input], tally: Tally, root: Path) -> SampleRecord:
    """Describe a finished sample, and save its histograms beside its parts."""
    outputs = {}
    for name, output in tally.outputs.items():
        folder = part_folder(root, name, sample)
        if output.histograms:
            np.save(folder / HISTOGRAMS, np.stack(list(output.histograms.values())))
        cutflow = {cut: tuple(sums.tolist()) for cut, sums in output.cutflow.items()}
        parts = sorted(path.name for path in folder.glob("*.parquet"))
        outputs[name] = OutputRecord(columns=output.columns, cutflow=cutflow, parts=parts)
    records = []
    for file in files:
        uuid, entries = tally.files[file.path]
        records.append(
            FileRecord(name=file.name, bytes=file.bytes, modified_ns=file.modified_ns, uuid=uuid, entries=entries)
        )
    return SampleRecord(
        patterns=card.samples[sample].files,
        files=records,
        total=tuple(tally.total.tolist()),
        expected_events=card.expected_events(sample),
        outputs=outputs,
        variations={name: v.model_dump(mode="json") for name, v in card.setup_for(sample).variations.items()},
        varied_totals=tally.varied_totals,
    )


def scan(
    card: Card,
    processors: Mapping[str, SearchProcessor],
    root: Path,
    resources: Resources,
    label: str,
    networks: Mapping[str, str] | None = None,
) -> Store:
    """Run each sample's processor over its files. The store at `root` is replaced only if all goes well."""
    require_replaceable(root)
    files = {sample: find_files(card, sample) for sample in processors}
    identities = _Identities(card)
    entries = {sample: estimate_entries(files[sample]) for sample in files}
    expected = sum(map(sum, entries.values()))
    workers, size = resources.plan(expected)
    queue = deque(
        Task(processors[sample], sample, spans, min(size, TASK_EVENTS))
        for sample in files
        for spans in group_spans(
            (Span(i, file.path, 0, END) for i, file in enumerate(files[sample])), entries[sample], size
        )
    )

    tallies: dict[str, Tally] = {}
    with replacing(root) as draft:
        with (
            progress_bar(label, expected) as advance,
            closing(run_tasks(run_task, queue, workers, resources.client)) as results,
        ):
            for task, result in results:
                sample, tally, first = task.sample, result.tally, task.spans[0]
                if tally is None:
                    continue
                for span in task.spans:
                    if span.path in tally.files:
                        identities.claim(tally.files[span.path][0], sample, span.number, span.path)
                for name in tally.outputs:
                    part_folder(draft, name, sample).mkdir(parents=True, exist_ok=True)
                for name, data in result.parquet.items():
                    (part_folder(draft, name, sample) / f"{first.number:07}-{first.start:012}.parquet").write_bytes(
                        data
                    )
                tallies[sample] = tallies[sample] + tally if sample in tallies else tally
                done = int(tally.total[0])
                queue.extend(
                    replace(task, spans=spans) for spans in group_spans(result.remainder, entries[sample], done)
                )
                advance(done)
        for sample in files:
            _check_sample(card, sample, files[sample], tallies[sample])
        samples = {sample: _record(card, sample, files[sample], tallies[sample], draft) for sample in files}
        index = new_index(card, samples, networks or {})
        Store(draft, index).write_index()
    return Store(root, index)
