"""The second stage: the event store to trained networks in ONNX."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from briki import __version__
from briki.analysis.card import Card, load_card
from briki.analysis.examples import TrainingSet, sample_groups
from briki.analysis.freshness import content_fingerprint
from briki.analysis.names import safe_name
from briki.analysis.networks import network_paths, training_paths
from briki.analysis.plans import Plan
from briki.analysis.select import open_events
from briki.analysis.store import Store
from briki.atomic import owning, replacing, write_json
from briki.condor import Cluster, Pool, available_cores
from briki.errors import BrikiError
from briki.fingerprints import fingerprint
from briki.mirror import accepting_urls
from briki.models.job import Job, Trained, run_job
from briki.models.recipe import Recipe
from briki.processors.scoring import METADATA_KEY, NETWORK_FORMAT, read_record
from briki.processors.tasks import MODULES
from briki.progress import progress_bar

if TYPE_CHECKING:
    from distributed import Client

_EXTRA = ("torch", "onnx", "onnxscript")
_LARGE_STORE = 500e6  # bytes


def require_torch(pool: Pool | None = None) -> None:
    """Stop if the `train` extra is not installed where the trainings would run."""
    if pool and pool.remote and not pool.by_hand:
        pool.prove(
            [*_EXTRA, *MODULES, "onnxruntime"], remedy=", or run 'briki train' on this machine, without a cluster"
        )
    elif missing := [name for name in _EXTRA if find_spec(name) is None]:
        raise BrikiError(
            f"Training needs {', '.join(missing)}. Install briki with its 'train' extra (in a clone: "
            "pip install '.[train]'), or give the card a trained network: 'networks: {NAME: {file: PATH}}'."
        )


def _fingerprint(card: Card, events: Store, plan: Plan) -> str:
    """A hash of all that training depends on. Luminosity and a lone sample's cross section are not in it."""
    groups = sample_groups(card, plan)
    mix = [
        {sample: f"{card.expected_events(sample) / sum(map(card.expected_events, group)):.9g}" for sample in group}
        for group in groups
    ]
    content = content_fingerprint(events, plan.region, [sample for group in groups for sample in group])
    inputs = plan.settings.model_dump(
        include={"features", "channels", "condition", "planing", "folds", "training_share"}
    )
    recipes = [recipe.model_dump() for recipe in plan.recipes]
    return fingerprint([content, mix, inputs, recipes, plan.code and plan.code.fingerprint])


@dataclass
class _Training:
    """What is left to do for one network: the `scan` until it is complete, and the `missing` repeats and folds."""

    label: str
    plan: Plan
    record: dict[str, Any]
    notes: Path  # the scan's losses so far
    missing: dict[Any, Path] = field(default_factory=dict)
    scan: dict[Any, float] = field(default_factory=dict)

    @classmethod
    def of(cls, card: Card, output: Path, events: Store, plan: Plan) -> _Training:
        objects = card.setup.objects.in_effect()
        if not plan.settings.uses_objects:
            del objects["constituents"]
        record = {
            "format": NETWORK_FORMAT,
            "briki": __version__,
            "region": plan.region,
            "objects": objects,
            "folds": plan.settings.folds,
            "split_seed": card.setup.seed,
            "trained_on": [signal for signal, _ in plan.trained_on],
            "planing": plan.settings.planing and plan.settings.planing.model_dump(),
            "fingerprint": _fingerprint(card, events, plan),
        }
        training = cls(
            f"{card.path}: network {plan.stem}", plan, record, output / "networks" / f"{safe_name(plan.stem)}.scan.json"
        )
        if (
            training.notes.exists()
            and (noted := json.loads(training.notes.read_bytes()))["of"] == record["fingerprint"]
        ):
            training.scan = dict(noted["losses"])
        for member, path in training_paths(output, plan).items():
            stored = read_record(str(path), path.read_bytes()) if path.exists() else {}
            if stored.get("fingerprint") == record["fingerprint"]:
                training.scan = dict(enumerate(point["validation_loss"] for point in stored["scan"]))
            else:
                training.missing[member] = path
        return training

    @property
    def points_left(self) -> int:
        return len(self.plan.recipes) - len(self.scan) if self.plan.settings.scan else 0

    def next_jobs(self, data: TrainingSet, threads: int | None) -> Iterator[tuple[Any, Job]]:
        """The scan's points by number, or once they are done, the best recipe for each missing repeat and fold."""
        job = partial(Job, self.label, record_key=METADATA_KEY, threads=threads, code=self.plan.code)
        recipes, splits = self.plan.recipes, cache(data.splits)
        if self.points_left:
            yield from (
                (point, job(recipe, splits(0))) for point, recipe in enumerate(recipes) if point not in self.scan
            )
            return
        scanned = set(self.plan.settings.scan)
        scan = [
            recipes[point].model_dump(include=scanned) | {"validation_loss": self.scan[point]}
            for point in sorted(self.scan)
        ]
        best: Recipe = recipes[min(sorted(self.scan), key=self.scan.__getitem__, default=0)]
        for repeat, fold in self.missing:
            recipe = best.model_copy(update={"seed": best.seed + repeat * self.plan.settings.folds + fold})
            record = self.record | data.record | {"scan": scan, "fold": fold}
            yield (repeat, fold), job(recipe, splits(fold), record=record, studied=repeat == fold == 0)


def _local_workers(events: Store, jobs: int, workers: int | None) -> tuple[int, int | None]:
    """The processes for some trainings, and the threads of each.

    Unless told otherwise, one process drives a GPU, and one holds a store too large to copy to each worker.
    """
    import torch

    cores = available_cores() if workers is None else workers
    alone = torch.cuda.is_available() or sum(p.stat().st_size for p in events.root.rglob("*.parquet")) > _LARGE_STORE
    processes = 1 if workers is None and alone else min(cores, jobs)
    return processes, max(1, cores // max(1, processes))


def _run(card: Card, events: Store, trainings: list[_Training], pool: Pool) -> None:
    """Run the trainings' jobs. A network's events are loaded only when its turn is near."""
    count = sum(training.points_left + len(training.missing) for training in trainings)
    processes, threads = (1, None) if pool.remote else _local_workers(events, count, pool.workers)
    waiting = deque(trainings)
    queue: deque[Job] = deque()
    origin: dict[int, tuple[_Training, TrainingSet, Any]] = {}

    def enqueue(training: _Training, data: TrainingSet) -> None:
        for number, job in training.next_jobs(data, threads):
            origin[id(job)] = training, data, number
            queue.append(job)

    def top_up() -> None:
        while waiting and len(queue) < (pool.threads + 1 if pool.remote else processes):
            training = waiting.popleft()
            enqueue(training, TrainingSet(card, events, training.plan))

    def finish(job: Job, trained: Trained) -> None:
        training, data, number = origin.pop(id(job))
        if job.record is None:
            training.scan[number] = trained.validation_loss
            write_json(training.notes, {"of": training.record["fingerprint"], "losses": list(training.scan.items())})
            if not training.points_left:
                enqueue(training, data)
        else:
            with replacing(training.missing[number]) as draft:
                draft.write_bytes(trained.model)
            training.notes.unlink(missing_ok=True)  # the network's record has them now

    top_up()
    with progress_bar("Training", count) as advance:
        here = processes == 1 and not pool.remote

        def watched(job: Job) -> Trained:
            return run_job(job, lambda: advance(1 / job.recipe.epochs))

        with closing(pool.run("networks", watched if here else run_job, queue, processes, bulky=True)) as results:
            for job, result in results:
                finish(job, trained := Trained(*result))
                advance(1 - here * trained.epochs / job.recipe.epochs)
                top_up()


@accepting_urls
def train(
    card: str | Path | Card,
    output: str | Path,
    *,
    workers: int | None = None,
    client: Client | None = None,
    cluster: Cluster | Pool | None = None,
) -> dict[str, list[Path]]:
    """Train the card's networks that are missing or out of date, and return the files of each network.

    Points of a scan and repeated trainings run on `client`, on the `cluster` that is named, or else on `workers` cores.
    """
    card, output = load_card(card), Path(output).expanduser()
    card.require_networks()
    with owning(output), Pool.of(output, workers, client, cluster) as pool:
        events = open_events(card, output)
        own = {plan.stem: plan for plan in card.networks.values() if not plan.settings.file}.values()
        if trainings := [t for plan in own if (t := _Training.of(card, output, events, plan)).missing]:
            require_torch(pool)
            _run(card, events, trainings, Pool(output, None, None, None) if pool.by_hand else pool)
    return {plan.stem: network_paths(card, output, name) for name, plan in card.networks.items()}
