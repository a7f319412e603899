"""Seeded batches of events: which are done, which are missing, and making one."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from briki.atomic import replacing, write_json
from briki.delivery import Delivery
from briki.errors import BrikiError
from briki.simulation import lhe, madgraph, madspin
from briki.simulation.definitions import Recipe, Sample
from briki.simulation.programs import failure
from briki.simulation.shower import OUTPUT, Tallies, detect, shower
from briki.simulation.tools import Tools, plain_path, prepare_tools

RECORD_FORMAT = 1
# Both generators take seeds up to 9e8. The modulus is prime, so a sample's seeds never repeat.
# MadGraph adds a channel's number to the seed, so neighbours are kept far apart.
_SEEDS, _STRIDE = 899_999_963, 100_003


@dataclass(frozen=True)
class Batch:
    """The hard events `first` to `first + events` of a sample, to be written to `path`."""

    path: Path
    recipe: Recipe
    identity: dict[str, object]
    first: int
    events: int
    seed: int


@dataclass(frozen=True)
class Record:
    """A finished batch, the core `seconds` it took, and the generator's cross section in fb before matching."""

    first: int
    events: int
    seed: int
    seconds: float
    cross_section: float
    tallies: Tallies
    identity: dict[str, object]
    format: int = RECORD_FORMAT


def batch_seed(name: str, seed: int, first: int) -> int:
    """The generators' seed for the batch of the sample `name` that starts at event `first`."""
    start = int.from_bytes(hashlib.sha256(f"{name}/{seed}".encode()).digest())
    return 1 + (start + first * _STRIDE) % _SEEDS


def user_files(recipe: Recipe) -> dict[str, str]:
    """The user's files and folders that a recipe names, by their keys."""
    named = {key: getattr(recipe, key) for key in ("lhe", "hepmc", "detector", "model")}
    return {key: str(path) for key, path in named.items() if path and Path(path).is_absolute()}


def _identity(recipe: Recipe) -> dict[str, object]:
    """The recipe, with the user's files known by their content, so that they may be moved."""
    identity = recipe.model_dump(mode="json")
    for key, name in user_files(recipe).items():
        path = Path(name)
        files = [path] if path.is_file() else []
        if key == "model":
            folder = path.parent if files else path
            files += sorted([*folder.glob("*.py"), *folder.glob("restrict_default.dat")])
        digest = hashlib.sha256()
        for file in files:
            with file.open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        identity[key] = digest.hexdigest()
    return identity


def finished(folder: Path) -> dict[Path, Record]:
    """The finished batches of a sample, by their Delphes file."""
    records = {}
    for path in sorted(folder.glob("[0-9]*.json")):
        try:
            content = json.loads(path.read_text())
            if content["format"] > RECORD_FORMAT:
                raise BrikiError(f"{path}: was written by a newer briki (format {content['format']}). Upgrade briki.")
            records[path.with_suffix(".root")] = Record(**content | {"tallies": Tallies(**content["tallies"])})
        except (ValueError, TypeError, KeyError):
            raise BrikiError(f"{path}: is damaged. Delete it to make this batch again.") from None
    return {path: record for path, record in records.items() if path.exists()}


def plan(name: str, sample: Sample, folder: Path) -> list[Batch]:
    """The batches that the sample still lacks. Each is named for its first event, which sets its seed."""
    recipe = sample.recipe()
    identity = _identity(recipe)
    done = {record.first: record for record in finished(folder).values()}
    for record in done.values():
        if changed := [key for key in identity if identity[key] != record.identity.get(key)]:
            raise BrikiError(
                f"{folder}: holds events made with another '{changed[0]}'. "
                "Delete this folder to start again, or give the sample a new name."
            )
    wanted = sample.events or 1
    if sample.hepmc:
        wanted = 1  # one batch, of the whole file
    elif sample.lhe:
        available = lhe.count_events(Path(sample.lhe))
        wanted = min(sample.events or available, available)

    batches, first = [], 0
    while first < wanted:
        if first in done:
            first += done[first].events
            continue
        end = min(wanted, first + sample.batch, *(start for start in done if start > first))
        seed = batch_seed(name, recipe.seed, first)
        batches.append(Batch(folder / f"{first:09d}.root", recipe, identity, first, end - first, seed))
        first = end
    return batches


def _core_seconds() -> float:
    """The processor time of this process and of its finished children."""
    return sum(os.times()[:4])


def _make(batch: Batch, tools: Tools, scratch: Path, log: Path) -> tuple[float, Tallies]:
    recipe = batch.recipe
    if recipe.hepmc:
        return 0, detect(recipe, batch.seed, tools, scratch, log)
    if recipe.lhe:
        source, first = Path(recipe.lhe), batch.first
    else:
        source, first = madgraph.generate(recipe, batch.events, batch.seed, tools, scratch, log), 0
    if recipe.decays or recipe.spin_correlations:
        source = madspin.decay(recipe, source, batch.seed, tools, scratch, log)
    header, events = lhe.read_header(source), scratch / "events.lhe"
    lhe.write_events(events, *lhe.read_events(source, first, batch.events))
    tallies = shower(recipe, header, events, batch.seed, tools, scratch, log)
    if tallies.events < 0.99 * lhe.count_events(events) - 10:
        raise failure(f"Pythia could use only {tallies.events} of the events", log)
    return header.cross_section, tallies


def run_batch(tools: Tools, batch: Batch) -> None:
    """Make one batch. Its record is written last, and marks it as finished."""
    started = _core_seconds()
    record, log = batch.path.with_suffix(".json"), batch.path.with_suffix(".log")
    log.parent.mkdir(parents=True, exist_ok=True)
    log.write_text("")
    record.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(prefix="briki-") as folder:
        scratch = plain_path(Path(folder), "TMPDIR")
        try:
            cross_section, tallies = _make(batch, tools, scratch, log)
        except BrikiError as error:
            raise BrikiError(f"sample {batch.path.parent.name}: {error}") from None
        with replacing(batch.path) as draft:
            shutil.move(scratch / OUTPUT, draft)
    seconds = _core_seconds() - started
    made = Record(batch.first, batch.events, batch.seed, seconds, cross_section, tallies, batch.identity)
    write_json(record, asdict(made))


def deliver_batch(given: Mapping[str, Path | None], delivery: Delivery, batch: Batch) -> dict[str, Any]:
    """Make one batch in the samples' folder, or where that cannot be seen, return its files."""
    tools = prepare_tools(**given)
    if delivery.is_direct():
        run_batch(tools, batch)
        return {"files": {}}
    name = batch.path.relative_to(delivery.folder)
    with tempfile.TemporaryDirectory(prefix="briki-") as folder:
        run_batch(tools, replace(batch, path=folder / name))
        made = [name.with_suffix(suffix) for suffix in (".log", ".root", ".json")]
        return {"files": delivery.send({str(file): folder / file for file in made})}
