"""Every stage that is out of date, in order."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from briki.analysis.card import Card, load_card
from briki.analysis.display import ShownCutflow, ShownLimits, ShownReport
from briki.analysis.finished import Sources, is_finished, mark_finished, settings_of
from briki.analysis.freshness import content_fingerprint, is_current
from briki.analysis.limits import limits
from briki.analysis.n_minus_one import fill_n_minus_one, require_n_minus_one
from briki.analysis.networks import load_network, network_paths, require_compatible
from briki.analysis.results import Outcome, stored_outcome
from briki.analysis.scan import Resources
from briki.analysis.score import open_scores, score, scored_outputs
from briki.analysis.select import open_events, select, selected_outputs
from briki.analysis.store import Store
from briki.analysis.summary import publish
from briki.analysis.train import require_torch, train
from briki.atomic import owning
from briki.condor import Cluster, Pool
from briki.errors import BrikiError, OutOfDateError
from briki.mirror import accepting_urls

if TYPE_CHECKING:
    from distributed import Client


def _current_scores(card: Card, output: Path, events: Store) -> Store | None:
    """The stored scores, if they are those of exactly these events."""
    try:
        scores = open_scores(card, output)
    except OutOfDateError:
        return None
    for name, plan in card.networks.items():
        samples = [sample for sample, names in scored_outputs(card).items() if name in names]
        columns = events.record(plan.region, samples[0]).columns
        require_compatible(card, name, load_network(card, output, name), columns)
        if content_fingerprint(scores, plan.region, samples) != content_fingerprint(events, plan.region, samples):
            return None
    return scores


def _after_selection(card: Card, output: Path, events: Store, pool: Pool) -> None:
    from briki.analysis.report import report  # matplotlib is slow to import

    if card.networks:
        train(card, output, cluster=pool)
    scores = _current_scores(card, output, events) if card.networks else None
    if scores or not card.networks:
        publish(card, output, events, scores)
    else:
        score(card, output, from_store=True, cluster=pool)
    try:
        results = limits(card, output)
    except BrikiError:
        report(card, output)  # with the cause in place of the limits, and of any earlier card's
        raise
    report(card, output, results)


@accepting_urls
def run(
    card: str | Path | Card,
    output: str | Path,
    *,
    workers: int | None = None,
    client: Client | None = None,
    cluster: Cluster | Pool | None = None,
    task_size: int | None = None,
    skip_bad_files: bool = False,
    n_minus_one: bool = False,
) -> Outcome:
    """Bring the folder `output` up to date with the card. The options are as for `select`.

    The ROOT files are read at most once, and not at all if only cross sections or the luminosity changed.
    """
    given, card, output = card, load_card(card), Path(output).expanduser()
    settings = settings_of(card)
    sources = None if given is card else Sources.of(card)  # a Card may have been changed since it was loaded
    card.require_hypotheses()
    if n_minus_one:
        require_n_minus_one(card)
    with owning(output), Pool.of(output, workers, client, cluster) as pool:
        for name, plan in () if is_finished(settings, output) else card.networks.items():  # fail before the long stages
            if plan.settings.file:
                load_network(card, output, name)
            elif not all(path.exists() for path in network_paths(card, output, name)):
                require_torch(pool)
        if not is_current(card, output / "events", "select", selected_outputs(card)):
            select(card, output, cluster=pool, task_size=task_size, skip_bad_files=skip_bad_files)
        if n_minus_one:
            fill_n_minus_one(card, output, Resources(pool, task_size, skip_bad_files))
        events = open_events(card, output)
        if not is_finished(settings, output):
            _after_selection(card, output, events, pool)
        whole = not any(record.left_out for record in events.index.samples.values())  # the others are tried again
        mark_finished(settings, output, sources if whole else None, n_minus_one)
        found = stored_outcome(output)
    cutflow, results = ShownCutflow(found.cutflow, card, events), ShownLimits(found.limits, card)
    return Outcome(cutflow, results, ShownReport(found.report))
