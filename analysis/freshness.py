"""Whether stored results still answer the card, and if not, what differs."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from briki import __version__
from briki.analysis.card import Card
from briki.analysis.inputs import find_files
from briki.analysis.store import INDEX, Index, SampleRecord, Store
from briki.condor.shipment import code_version
from briki.errors import MissingInputError, OutOfDateError
from briki.fingerprints import fingerprint
from briki.processors.selection import SearchProcessor
from briki.urls import public

Outputs = Mapping[str, list[str]]


def differences(recorded: Mapping[str, Any], current: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    """A sentence for each recorded setting that has another value now. Settings added since do not count.

    >>> list(differences({"jets": {"pt": 25, "eta": 2.5}}, {"jets": {"pt": 30, "eta": 2.5}, "new": 1}))
    ['jets.pt is 25 there and 30 here']
    """
    for key, then in recorded.items():
        now = current.get(key)
        if isinstance(then, dict) and isinstance(now, dict) and then.keys() <= now.keys() and key != "collections":
            yield from differences(then, now, f"{prefix}{key}.")
        elif then != now:
            yield f"{prefix}{key} is {json.dumps(then)} there and {json.dumps(now)} here"


def _search(card: Card) -> str:
    """A built-in search by its name, and a user's by its class and text."""
    code = card.setup.code
    return card.search if code.source is None else f"{code.name} {code.fingerprint}"


def new_index(card: Card, samples: dict[str, SampleRecord], networks: Mapping[str, str]) -> Index:
    """The index of a store made now from this card."""
    return Index(
        briki=__version__,
        search=_search(card),
        definitions=card.definitions(),
        networks=dict(networks),
        samples=samples,
    )


def piece_key(card: Card, sample: str, processor: SearchProcessor, networks: Mapping[str, str]) -> str:
    """A hash of all that a sample's results depend on, apart from its files. `networks` has each one's identity."""
    setup = card.setup_for(sample)
    variations = {name: variation.model_dump(mode="json") for name, variation in setup.variations.items()}
    used = {name: networks[name] for name in getattr(processor, "networks", ())}
    code = [code_version(), type(processor).__name__, _search(card)]
    return fingerprint([code, card.definitions(), setup.isolation_chosen, processor.regions, variations, used])


def _changes(card: Card, index: Index, outputs: Outputs, need_files: bool) -> Iterator[str]:
    if index.search != _search(card):
        yield "the search has changed"
    yield from differences(index.definitions, card.definitions())
    for sample, names in outputs.items():
        record = index.samples.get(sample)
        if record is None or not set(names) <= set(record.outputs):
            yield f"sample {sample} is not there for {', '.join(names)}"
        elif lacking := [
            name
            for name, variation in card.setup_for(sample).variations.items()
            if record.variations.get(name) != variation.model_dump(mode="json")
        ]:
            yield f"systematics.{lacking[0]} is new or has changed"
        elif record.patterns != tuple(map(public, card.samples[sample].files)):
            yield f"samples.{sample}.files has changed"
        elif record.left_out and need_files:
            yield f"{record.left_out[0].file} was left out"
        else:
            try:
                found = find_files(card, sample, lenient=bool(record.left_out), urls=need_files)
            except MissingInputError as error:
                if need_files:
                    yield str(error)
                continue
            left_out = {file.file for file in record.left_out}
            now = {(file.name, file.bytes, file.stamp) for file in found if file.name not in left_out}
            then = {(file.name, file.bytes, file.stamp) for file in record.files}
            if changed := (now ^ then if need_files else now - then):
                yield f"{min(changed)[0]} is new or has changed"


def _normalised(card: Card, store: Store, outputs: Outputs) -> Store:
    """The store as the card sees it: only these samples and outputs, with the card's cross sections."""
    samples = {}
    for sample, names in outputs.items():
        record = store.index.samples[sample]
        kept = {key: record.outputs[key] for name in names for key in card.setup_for(sample).shifted(name)}
        samples[sample] = record.model_copy(update={"expected_events": card.expected_events(sample), "outputs": kept})
    return Store(store.root, store.index.model_copy(update={"samples": samples}))


def open_matching(card: Card, root: Path, stage: str, outputs: Outputs) -> Store:
    """Open the store of a stage, which must have these outputs for each sample. Its ROOT files may be gone."""
    store = Store.open(root, stage)
    if change := next(_changes(card, store.index, outputs, need_files=False), None):
        raise OutOfDateError(
            f"{root}: does not match {card.path}: {change}. Run 'briki {stage}' again, or 'briki run'."
        )
    return _normalised(card, store, outputs)


def is_current(card: Card, root: Path, stage: str, outputs: Outputs) -> bool:
    """Whether running a stage again would give the store at `root`, apart from normalisation."""
    if not (root / INDEX).exists():
        return False
    index = Store.open(root, stage).index
    return index.briki == __version__ and not any(_changes(card, index, outputs, need_files=True))


def content_fingerprint(store: Store, region: str, samples: list[str]) -> str:
    """A hash of what decides the events that a store holds of these samples."""
    index = store.index
    files = {sample: [file.uuid for file in index.samples[sample].files] for sample in samples}
    return fingerprint([index.search, index.definitions, region, files])
