"""From a definitions file to Delphes files and their card."""

from __future__ import annotations

import shutil
from collections import deque
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from briki.atomic import owning, replacing
from briki.condor import available_cores, run_tasks
from briki.errors import BrikiError, nearest
from briki.progress import progress_bar
from briki.simulation.batches import plan, run_batch
from briki.simulation.card import write_card
from briki.simulation.definitions import built_in, read_definitions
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


def simulate(
    definitions: str | Path, output: str | Path, *, workers: int | None = None, client: Client | None = None
) -> Path:
    """Simulate the samples of a definitions file into the folder `output`, and return their card.

    `definitions` may also name a built-in campaign, `doubly-charged` or `ttbar-resonance`, of which
    `output` gets a copy to edit. Batches that `output` already holds are kept. The rest run on `client`,
    or else on `workers` local processes, by default one for each core.
    """
    source, output = _locate(definitions), Path(output).expanduser().absolute()
    campaign = read_definitions(source)
    if source.resolve() == (output / "card.yaml").resolve():
        raise BrikiError(f"{source}: the card would be written over these definitions. Rename them.")
    try:
        output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BrikiError(f"{output}: {error.strerror}. Choose another output folder.") from None
    with owning(output):
        if source != Path(definitions) and not (output / "definitions.yaml").exists():
            with replacing(output / "definitions.yaml") as draft:
                shutil.copyfile(source, draft)
        missing = [plan(name, sample, output / "samples" / name) for name, sample in campaign.samples.items()]
        # Every sample's first batch comes early, so that a mistake shows early.
        queue = deque(sorted((batch for batches in missing for batch in batches), key=lambda b: b.first))
        if queue:
            job = partial(run_batch, prepare_tools(**campaign.tools))
            workers = min(available_cores() if workers is None else workers, len(queue))
            with (
                progress_bar("Simulating", sum(batch.events for batch in queue)) as advance,
                closing(run_tasks(job, queue, workers, client)) as results,
            ):
                for batch, _ in results:
                    advance(batch.events)
        return write_card(campaign, output)
