"""The third stage: networks score the events that they did not train on."""

from __future__ import annotations

from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

from briki.analysis.card import Card, load_card
from briki.analysis.freshness import Outputs, open_matching
from briki.analysis.networks import columns_from_files, load_network, require_compatible
from briki.analysis.rescore import score_store
from briki.analysis.scan import Resources, scan
from briki.analysis.select import open_events
from briki.analysis.store import Store
from briki.analysis.summary import publish
from briki.atomic import owning
from briki.condor import Cluster, Pool
from briki.errors import BrikiError, MissingInputError, OutOfDateError
from briki.mirror import accepting_urls
from briki.processors.scoring import Network, ScoreProcessor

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


def _columns(card: Card, events: Store | None, region: str) -> dict[str, Any]:
    return events.record(region, card.samples_in(region)[0]).columns if events else columns_from_files(card, region)


def _score_files(card: Card, networks: dict[str, Network], root: Path, resources: Resources) -> Store:
    processors = {
        sample: ScoreProcessor(card.setup_for(sample), {name: networks[name] for name in names})
        for sample, names in scored_outputs(card).items()
    }
    return scan(card, processors, root, resources, "Scoring", {name: n.identity for name, n in networks.items()})


@accepting_urls
def score(
    card: str | Path | Card,
    output: str | Path,
    *,
    from_store: bool = False,
    workers: int | None = None,
    client: Client | None = None,
    cluster: Cluster | Pool | None = None,
    task_size: int | None = None,
    skip_bad_files: bool = False,
) -> Path:
    """Score the card's files, or the event store in `output`, and return the folder of scores.

    The two give the same result. The other options are as for `select`.
    """
    card, output = load_card(card), Path(output).expanduser()
    if not card.networks:
        card.require_networks()
    with owning(output), Pool.of(output, workers, client, cluster) as pool:
        networks = {name: load_network(card, output, name) for name in card.networks}
        events = None
        try:
            events = open_events(card, output)
        except OutOfDateError:
            if from_store:
                raise
        try:
            columns = cache(partial(_columns, card, events))
            for name, network in networks.items():
                require_compatible(card, name, network, columns(network.region))
            if from_store and events:
                scores = score_store(card, networks, scored_outputs(card), output / "scores", events, pool)
            else:
                scores = _score_files(card, networks, output / "scores", Resources(pool, task_size, skip_bad_files))
        except MissingInputError as error:
            raise BrikiError(f"{error} If the files are gone, score the event store with --from-store.") from None
        publish(card, output, events, scores)
    return scores.root
