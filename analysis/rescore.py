"""Scoring the event store, a part at a time. Parts that a network has scored before are kept."""

import shutil
from collections import deque
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from briki.analysis.card import Card
from briki.analysis.freshness import Outputs, new_index
from briki.analysis.ledger import link
from briki.analysis.store import (
    OutputRecord,
    Store,
    part_folder,
    part_identity,
    read_part,
    require_replaceable,
    work_folder,
)
from briki.atomic import replacing
from briki.condor import Pool, available_cores
from briki.delivery import Delivery
from briki.errors import BrikiError
from briki.fingerprints import fingerprint
from briki.processors.batches import input_columns
from briki.processors.pieces import encode
from briki.processors.scoring import Network
from briki.processors.table import IDENTITY
from briki.processors.tasks import MODULES
from briki.progress import progress_bar

_BYTES_PER_PROCESS = 100e6  # of parts, below which a process does not repay its start


@dataclass(frozen=True)
class _Task:
    """A part, its weight columns, and the file to make for each network."""

    part: Path
    weights: list[str]
    targets: dict[str, str]
    content: bytes | None = None


class _Travelling(_Task):
    """A task for a worker that cannot see its part, which is read only as the task leaves."""

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return _Task, (self.part, self.weights, self.targets, self.part.read_bytes())


@dataclass(frozen=True)
class _Scorer:
    """`files` names each UUID in messages."""

    networks: Mapping[str, Network]
    files: Mapping[str, str]
    delivery: Delivery

    def __call__(self, task: _Task) -> dict[str, Any]:
        inputs = [column for name in task.targets for column in input_columns(self.networks[name].record)]
        table = read_part(task.part, [*IDENTITY, *task.weights, *inputs], task.content)
        scored = {file: encode(self.networks[name].scored(table, self.files)) for name, file in task.targets.items()}
        return {"files": self.delivery.send(scored)}


def _run(pool: Pool, name: str, scorer: _Scorer, tasks: list[_Task]) -> None:
    size = sum(task.part.stat().st_size * len(task.targets) for task in tasks)
    processes = max(1, min(len(tasks), pool.workers or available_cores(), int(size / _BYTES_PER_PROCESS)))
    if pool.by_hand or not pool.prove([*MODULES, "onnxruntime"], scorer.delivery.is_direct):
        tasks = [_Travelling(task.part, task.weights, task.targets) for task in tasks]
    with (
        progress_bar("Scoring", len(tasks)) as advance,
        closing(pool.run(name, scorer, deque(tasks), processes, bulky=True)) as results,
    ):
        for _, result in results:
            scorer.delivery.receive(result["files"])
            advance(1)


def score_store(
    card: Card, networks: Mapping[str, Network], wanted: Outputs, root: Path, events: Store, pool: Pool
) -> Store:
    """Score each sample's stored events with the networks `wanted` for it, into a store at `root`."""
    require_replaceable(root)
    delivery, label = Delivery.to(work_folder(root)), f"{root.name}-from-store"
    for result in pool.leftovers(label):
        delivery.receive(result["files"])
    earlier = {part_identity(p.name): p for p in (*root.glob("*/*/*.parquet"), *delivery.folder.glob("*.parquet"))}
    identities = {name: network.identity for name, network in networks.items()}

    def scored_before(identity: str) -> Path | None:
        with suppress(KeyError, BrikiError):
            read_part(earlier[identity])
            return earlier[identity]
        return None

    samples, sources = {}, {}
    tasks: dict[Path, _Task] = {}
    for sample, names in wanted.items():
        record, outputs, setup = events.index.samples[sample], {}, card.setup_for(sample)
        for name in names:
            for source, target in zip(setup.shifted(networks[name].region), setup.shifted(name), strict=True):
                stored, parts = events.record(source, sample), []
                for part in stored.parts:
                    identity = fingerprint([part_identity(part), name, identities[name]])
                    parts.append(part.replace(part_identity(part), identity))
                    made, before = delivery.folder / f"{identity}.parquet", scored_before(identity)
                    sources[parts[-1]] = before or made
                    if before is None:
                        path = part_folder(events.root, source, sample).absolute() / part
                        task = tasks.setdefault(path, _Task(path, stored.columns["weights"], {}))
                        task.targets[name] = made.name
                outputs[target] = OutputRecord(columns=networks[name].layout, cutflow={}, parts=parts)
        variations = {name: record.variations[name] for name in setup.variations}
        samples[sample] = record.model_copy(update={"outputs": outputs, "variations": variations})
    if tasks:
        files = {file.uuid: file.name for record in samples.values() for file in record.files}
        _run(pool, label, _Scorer(networks, files, delivery), list(tasks.values()))

    index = new_index(card, samples, identities)
    with replacing(root) as draft:
        for sample, record in samples.items():
            for output, content in record.outputs.items():
                part_folder(draft, output, sample).mkdir(parents=True)
                for part in content.parts:
                    link(sources[part], part_folder(draft, output, sample) / part)
        Store(draft, index).write_index()
    shutil.rmtree(delivery.folder, ignore_errors=True)
    return Store(root, index)
