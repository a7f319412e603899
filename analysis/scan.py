"""One pass of a processor over the card's files, into a store. Selecting and scoring both work this way.

Finished pieces are kept, in the store or beside it, so only entries that no piece covers are read.
"""

import math
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from briki.analysis.backlog import TASK_EVENTS, Backlog, expected_events, group_spans, task_events
from briki.analysis.card import Card
from briki.analysis.freshness import new_index, piece_key
from briki.analysis.inputs import find_files
from briki.analysis.ledger import Found, Ledger, earlier_pieces
from briki.analysis.store import (
    HISTOGRAMS,
    FileRecord,
    LeftOut,
    OutputRecord,
    SampleRecord,
    Store,
    part_folder,
    require_replaceable,
    work_folder,
)
from briki.atomic import replacing
from briki.condor import Pool, available_cores
from briki.delivery import Delivery
from briki.errors import BrikiError
from briki.processors.selection import SearchProcessor
from briki.processors.tally import Tally
from briki.processors.tasks import MODULES, Input, Scanner, Span, Task, entries_per_byte, follow_ups
from briki.progress import note, progress_bar
from briki.urls import modules_for, public

_JETS_THAT_MUST_HOLD_A_TAG = 5_000
_FILES_TRIED = 5
_USUAL_DENSITY = 1 / 20_000  # entries in a byte


@dataclass(frozen=True)
class Resources:
    """Where tasks run, about how many events each gets, and whether files that cannot be read are left out."""

    pool: Pool
    task_size: int | None = None
    skip_bad_files: bool = False

    def __post_init__(self) -> None:
        if self.task_size is not None and self.task_size < 1:
            raise BrikiError(f"task size: {self.task_size} is too small. Ask for at least 1.")


class _Identities:
    """Refuses a file that would count twice in one region."""

    def __init__(self, card: Card, files: Mapping[str, Sequence[Input]]) -> None:
        self._files, self._regions = files, {sample: card.regions_of(sample) for sample in files}
        self._seen: dict[tuple[str, str], tuple[str, int]] = {}
        for sample in files:
            for number, file in enumerate(files[sample]):
                self.claim(sample, file.identity, number)

    def claim(self, sample: str, identity: str, number: int) -> None:
        for region in self._regions[sample]:
            first = self._seen.setdefault((region, identity), (sample, number))
            if first != (sample, number):
                raise BrikiError(
                    f"{self._files[sample][number].path} (sample {sample}) and {self._files[first[0]][first[1]].path} "
                    f"(sample {first[0]}) are the same file, with one UUID, so its events would count twice. "
                    "Take one off the card."
                )


def _check_sample(card: Card, sample: str, files: Sequence[Input], tally: Tally) -> None:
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


def _record(card: Card, sample: str, ledger: Ledger, root: Path) -> SampleRecord:
    """Put a finished sample into the store at `root`, and describe it."""
    if not ledger.pieces:
        reason = next(iter(ledger.left_out.values()))
        raise BrikiError(f"{card.path}: samples.{sample}: none of its files can be read. {reason}")
    tally, outputs = ledger.assemble(root, sample), {}
    _check_sample(card, sample, ledger.files, tally)
    for name, output in tally.outputs.items():
        folder = part_folder(root, name, sample)
        folder.mkdir(parents=True, exist_ok=True)
        if output.histograms:
            np.save(folder / HISTOGRAMS, np.concatenate(list(output.histograms.values())))
        cutflow = {cut: tuple(sums.tolist()) for cut, sums in output.cutflow.items()}
        parts = sorted(path.name for path in folder.glob("*.parquet"))
        outputs[name] = OutputRecord(columns=output.columns, cutflow=cutflow, parts=parts)
    left_out = [(ledger.files[number], reason) for number, reason in sorted(ledger.left_out.items())]
    return SampleRecord(
        patterns=tuple(map(public, card.samples[sample].files)),
        files=[
            FileRecord(name=file.name, bytes=file.bytes, stamp=file.stamp, uuid=span.uuid, entries=span.entries)
            for file, span in ledger.finished_files()
        ],
        left_out=[
            LeftOut(file=file.name, reason=reason.removeprefix(f"{file.path}: ").replace(file.path, file.name))
            for file, reason in left_out
        ],
        total=tuple(tally.total.tolist()),
        expected_events=card.expected_events(sample),
        outputs=outputs,
        variations={name: v.model_dump(mode="json") for name, v in card.setup_for(sample).variations.items()},
        varied_totals=tally.varied_totals,
    )


@dataclass(frozen=True)
class _Pass:
    """Fills the ledgers' gaps."""

    name: str
    scanner: Scanner
    ledgers: dict[str, Ledger]
    resources: Resources
    modules: set[str]

    def resume(self, root: Path) -> None:
        """Take up the pieces that still hold, and free the space of unfinished runs' other pieces."""
        work, pool, failures = self.scanner.delivery.folder, self.resources.pool, []
        for result in pool.leftovers(self.name):
            self.scanner.delivery.receive(result.pop("files"))
            failures += [result] * (pool.by_hand and bool(result["bad"]))
        for result in failures:
            self._set_aside(result)
        by_key: dict[str, list[Ledger]] = {}
        for ledger in self.ledgers.values():
            by_key.setdefault(ledger.key, []).append(ledger)
        for found in earlier_pieces(root, work):
            taker = next((ledger for ledger in by_key.get(found.piece.key, ()) if ledger.wants(found.piece)), None)
            if taker and found.is_whole():
                taker.add(found)
            elif found.record.parent == work:
                for path in (found.record, *found.parts.values()):
                    path.unlink(missing_ok=True)

    def _set_aside(self, result: Mapping[str, Any]) -> None:
        ledger = self.ledgers.get(result["sample"])
        for identity, reason in result["bad"].items():
            if ledger and identity in ledger.numbers:
                if not self.resources.skip_bad_files:
                    raise BrikiError(f"{reason} To leave such files out, use --skip-bad-files.")
                ledger.leave_out(ledger.numbers[identity], reason)

    def _take(self, result: Mapping[str, Any], advance: Callable[[float], None]) -> None:
        delivery, ledger = self.scanner.delivery, self.ledgers[result["sample"]]
        delivery.receive(result["files"])
        for record in result["pieces"]:
            found = Found.beside(delivery.folder / record)
            if ledger.wants(found.piece):
                ledger.add(found)
                advance(sum(span.stop - span.start for span in found.piece.covered))
        self._set_aside(result)

    def _densities(self, gaps: Mapping[str, list[Span]]) -> dict[str, float]:
        """Have a worker prove that it can read each sample."""
        pool, tried = self.resources.pool, {}
        for sample, spans in gaps.items():
            tried[sample] = list(dict.fromkeys(span.file for span in spans if span.file.stamp))[:_FILES_TRIED]
        found = pool.prove(self.modules, partial(entries_per_byte, tried))
        for sample, answer in found.items():
            if isinstance(answer, str) and pool.remote and not self.ledgers[sample].pieces:
                raise BrikiError(
                    f"A worker cannot read sample {sample}: {answer} Workers do not get the files from here, so put "
                    "them on a disk that workers share, or give root:// or https:// URLs."
                )
        return {sample: answer if isinstance(answer, float) else _USUAL_DENSITY for sample, answer in found.items()}

    def fill(self, gaps: Mapping[str, list[Span]], label: str) -> None:
        pool, asked = self.resources.pool, self.resources.task_size
        density = self._densities(gaps)
        events = sum(expected_events(span, density[sample]) for sample in gaps for span in gaps[sample])
        processes = pool.workers or max(1, min(available_cores(), events // TASK_EVENTS))

        def threads() -> int:
            return pool.threads if pool.remote else processes

        size = asked or task_events(events, threads())
        tasks = (
            Task(sample, spans, min(size, TASK_EVENTS))
            for sample in gaps
            for spans in group_spans(gaps[sample], density[sample], size)
        )
        queue = Backlog(tasks, lambda: 1 if asked else threads())
        with (
            progress_bar(label, events) as advance,
            closing(pool.run(self.name, self.scanner, queue, processes, follow_ups, brief=True)) as results,
        ):
            for _, result in results:
                self._take(result, advance)

    def gaps(self) -> Iterator[tuple[str, list[Span]]]:
        return ((sample, spans) for sample, ledger in self.ledgers.items() if (spans := list(ledger.gaps())))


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
    files = {sample: find_files(card, sample, lenient=resources.skip_bad_files) for sample in processors}
    identities = _Identities(card, files)
    keys = {sample: piece_key(card, sample, processor, networks or {}) for sample, processor in processors.items()}
    ledgers = {sample: Ledger(keys[sample], files[sample], partial(identities.claim, sample)) for sample in files}
    for ledger in ledgers.values():
        for number in (number for number, file in enumerate(ledger.files) if not file.stamp):
            ledger.leave_out(number, "cannot be found.")
    modules = {*MODULES, *["onnxruntime"] * bool(networks)}
    modules.update(module for file in chain(*files.values()) for module in modules_for(file.path))

    work = _Pass(root.name, Scanner(processors, keys, Delivery.to(work_folder(root))), ledgers, resources, modules)
    work.resume(root)
    while gaps := dict(work.gaps()):  # a second time only for what shared a piece with a bad file
        work.fill(gaps, label)
    with replacing(root) as draft:
        samples = {sample: _record(card, sample, ledger, draft) for sample, ledger in ledgers.items()}
        index = new_index(card, samples, networks or {})
        Store(draft, index).write_index()
    shutil.rmtree(work_folder(root), ignore_errors=True)
    for sample, record in samples.items():
        if record.left_out:
            first, count = record.left_out[0], len(record.left_out)
            note(f"Left out {count} of {sample}'s files, which manifest.json lists. {first.file}: {first.reason}")
    return Store(root, index)
