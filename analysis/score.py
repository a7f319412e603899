"""The third stage: networks score the events that they did not train on."""

from __future__ import annotations

from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from briki.analysis.card import Card, load_card
from briki.analysis.freshness import Outputs, new_index, open_matching
from briki.analysis.networks import columns_from_files, load_network, require_compatible
from briki.analysis.scan import Resources, scan
from briki.analysis.select import open_events
from briki.analysis.store import OutputRecord, Store, part_folder, require_replaceable
from briki.analysis.summary import publish
from briki.atomic import owning, replacing
from briki.errors import BrikiError, MissingInputError, OutOfDateError
from briki.processors.batches import input_columns
from briki.processors.scoring import Network, ScoreProcessor
from briki.processors.table import IDENTITY
from briki.processors.tasks import encode
from briki.progress import progress_bar

if TYPE_CHECKING:
    from distributed import Client


def scored_outputs(card: Card) -> Outputs:
    """The networks that score each sample: those of its regions, and for a signal, those that set its limit."""
    outputs: dict[str, list[str]] = {}
    for name, plan in card.networks.items():
        for sample in chain(card.backgrounds(plan.region), *(samples for _, samples in plan.signals)):
            outputs.setdefault(sample, []).append(name)
    return {sample: outputs[sample] for sample in card.samples if sample in outputs}


def open_scores(card: Card, output: Path) -> Store:
    """The scores in `output`, which must be those of the card's events and networks."""
    scores = open_matching(card, output / "scores", "score", scored_outputs(card))
    for name in card.networks:
        if scores.index.networks.get(name) != load_network(card, output, name).identity:
            raise OutOfDateError(
                f"{scores.root}: network {name} has changed since. Run 'briki score' again, or 'briki run'."
            )
    return scores


def _score_files(card: Card, networks: dict[str, Network], root: Path, resources: Resources) -> Store:
    processors = {
        sample: ScoreProcessor(card.setup_for(sample), {name: networks[name] for name in names})
        for sample, names in scored_outputs(card).items()
    }
    try:
        for name, network in networks.items():
            require_compatible(card, name, network, columns_from_files(card, network.region))
        return scan(card, processors, root, resources, "Scoring", {name: n.identity for name, n in networks.items()})
    except MissingInputError as error:
        raise BrikiError(f"{error} If the files are gone, score the event store with --from-store.") from None


def _score_store(card: Card, networks: dict[str, Network], root: Path, events: Store) -> Store:
    for name, network in networks.items():
        require_compatible(
            card, name, network, events.record(network.region, card.samples_in(network.region)[0]).columns
        )
    require_replaceable(root)
    wanted, samples = scored_outputs(card), {}
    with replacing(root) as draft, progress_bar("Scoring", sum(map(len, wanted.values()))) as advance:
        for sample, names in wanted.items():
            record, outputs, setup = events.index.samples[sample], {}, card.setup_for(sample)
            files = {file.uuid: file.name for file in record.files}
            for name in names:
                network = networks[name]
                for source, target in zip(setup.shifted(network.region), setup.shifted(name), strict=True):
                    stored, folder = events.record(source, sample), part_folder(draft, target, sample)
                    folder.mkdir(parents=True)
                    columns = [*IDENTITY, *stored.columns["weights"], *input_columns(network.record)]
                    for part, table in zip(stored.parts, events.parts(source, sample, columns), strict=True):
                        (folder / part).write_bytes(encode(network.scored(table, files)))
                    outputs[target] = OutputRecord(columns=network.layout, cutflow={}, parts=stored.parts)
                advance(1)
            variations = {name: record.variations[name] for name in setup.variations}
            samples[sample] = record.model_copy(update={"outputs": outputs, "variations": variations})
        index = new_index(card, samples, {name: network.identity for name, network in networks.items()})
        Store(draft, index).write_index()
    return Store(root, index)


def score(
    card: str | Path | Card,
    output: str | Path,
    *,
    from_store: bool = False,
    workers: int | None = None,
    client: Client | None = None,
    task_size: int | None = None,
) -> Path:
    """Score the card's files, or the event store in `output`, and return the folder of scores.

    The two give the same result. `workers`, `client` and `task_size` are as for `select`.
    """
    card, output = load_card(card), Path(output).expanduser()
    if not card.networks:
        card.require_networks()
    with owning(output):
        networks = {name: load_network(card, output, name) for name in card.networks}
        events = None
        try:
            events = open_events(card, output)
        except OutOfDateError:
            if from_store:
                raise
        if from_store and events:
            scores = _score_store(card, networks, output / "scores", events)
        else:
            scores = _score_files(card, networks, output / "scores", Resources(workers, client, task_size))
        publish(card, output, events, scores)
    return scores.root
