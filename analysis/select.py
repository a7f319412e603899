"""The first stage: Delphes files to a cutflow, histograms and the event store."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from briki.analysis.card import Card, load_card
from briki.analysis.display import ShownCutflow
from briki.analysis.freshness import Outputs, open_matching
from briki.analysis.n_minus_one import fill_n_minus_one, require_n_minus_one
from briki.analysis.results import Cutflow
from briki.analysis.scan import Resources, scan
from briki.analysis.store import Store
from briki.analysis.summary import publish
from briki.atomic import owning
from briki.condor import Cluster, Pool
from briki.mirror import accepting_urls
from briki.processors.selection import SelectProcessor

if TYPE_CHECKING:
    from distributed import Client


def selected_outputs(card: Card) -> Outputs:
    """The regions of each sample."""
    return {sample: card.regions_of(sample) for sample in card.samples}


def open_events(card: Card, output: Path) -> Store:
    """The event store in `output`, which must match the card."""
    return open_matching(card, output / "events", "select", selected_outputs(card))


@accepting_urls
def select(
    card: str | Path | Card,
    output: str | Path,
    *,
    workers: int | None = None,
    client: Client | None = None,
    cluster: Cluster | Pool | None = None,
    task_size: int | None = None,
    skip_bad_files: bool = False,
    n_minus_one: bool = False,
) -> Cutflow:
    """Select the card's events into the folder `output`, and return the cutflow.

    Tasks of about `task_size` events run on `client`, on the `cluster` that is named, or else on `workers` local
    processes. Entries that `output` already has results for are not read again. `n_minus_one` fills the
    search's N−1 distributions too, in a second pass.
    """
    card, output = load_card(card), Path(output).expanduser()
    processors = {
        sample: SelectProcessor(card.setup_for(sample), regions) for sample, regions in selected_outputs(card).items()
    }
    if n_minus_one:
        require_n_minus_one(card)
    with owning(output), Pool.of(output, workers, client, cluster) as pool:
        resources = Resources(pool, task_size, skip_bad_files)
        events = scan(card, processors, output / "events", resources, "Selecting")
        if n_minus_one:
            fill_n_minus_one(card, output, resources)
        return ShownCutflow(publish(card, output, events), card, events)
