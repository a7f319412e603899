"""From a definitions file to Delphes files and their card."""

from __future__ import annotations

import os
import shutil
import socket
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from briki.atomic import owning, replacing
from briki.condor import Cluster, Pool, available_cores
from briki.delivery import Delivery
from briki.errors import BrikiError, nearest
from briki.mirror import accepting_urls
from briki.progress import progress_bar
from briki.simulation.batches import Batch, deliver_batch, plan, user_files
from briki.simulation.card import write_card
from briki.simulation.definitions import Definitions, built_in, read_definitions
from briki.simulation.tools import prepare_tools

if TYPE_CHECKING:
    from distributed import Client


def _locate(definitions: str | Path) -> Path:
    campaigns = built_in("campaigns", ".yaml")
    if Path(definitions).is_file():
        return Path(definitions)
    if str(definitions) in campaigns:
        return campaigns[str(definitions)]
    raise BrikiError(
        f"{definitions}: is neither a file nor a built-in campaign. {nearest(str(definitions), campaigns)}"
    )


def _require_visible(paths: Sequence[str]) -> None:
    if hidden := [path for path in paths if not os.access(path, os.R_OK)]:
        raise BrikiError(f"{hidden[0]}: cannot be read on {socket.gethostname()}. Put it on a disk that workers share.")


def _tools(given: Mapping[str, Path | None], inputs: Sequence[str]) -> None:
    _require_visible(inputs)
    prepare_tools(**given)


def _run(pool: Pool, campaign: Definitions, delivery: Delivery, queue: deque[Batch]) -> None:
    """Install the generators where they will run, and make the batches."""
    inputs = sorted({path for batch in queue for path in user_files(batch.recipe).values()})
    if not pool.by_hand:
        pool.prove(("pydantic", "rich", "yaml"), partial(_tools, campaign.tools, inputs))
    job, processes = (
        partial(deliver_batch, campaign.tools, delivery),
        min(pool.workers or available_cores(), len(queue)),
    )
    with (
        progress_bar("Simulating", sum(batch.events for batch in queue)) as advance,
        closing(pool.run("samples", job, queue, processes)) as results,
    ):
        for batch, result in results:
            delivery.receive(result["files"])
            advance(batch.events)


@accepting_urls
def simulate(
    definitions: str | Path,
    output: str | Path,
    *,
    workers: int | None = None,
    client: Client | None = None,
    cluster: Cluster | None = None,
) -> Path:
    """Simulate the samples of a definitions file into the folder `output`, and return their card.

    `definitions` may also name a built-in campaign, `doubly-charged` or `ttbar-resonance`, of which
    `output` gets a copy to edit. Batches that `output` already holds are kept. The rest run on `client`,
    on the `cluster` that is named, or else on `workers` local processes, by default one for each core.
    """
    source, output = _locate(definitions), Path(output).expanduser().absolute()
    campaign = read_definitions(source)
    if source.resolve() == (output / "card.yaml").resolve():
        raise BrikiError(f"{source}: the card would be written over these definitions. Rename them.")
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BrikiError(f"{output}: {error.strerror}. Choose another output folder.") from None
    with owning(output), Pool.of(output, workers, client, cluster) as pool:
        if source != Path(definitions) and not (output / "definitions.yaml").exists():
            with replacing(output / "definitions.yaml") as draft:
                shutil.copyfile(source, draft)
        delivery = Delivery.to(output / "samples")
        for result in pool.leftovers("samples"):
            delivery.receive(result["files"])
        missing = [plan(name, sample, output / "samples" / name) for name, sample in campaign.samples.items()]
        # Every sample's first batch comes early, so that a mistake shows early.
        queue = deque(sorted((batch for batches in missing for batch in batches), key=lambda b: b.first))
        if queue:
            _run(pool, campaign, delivery, queue)
        return write_card(campaign, output)
