"""The last stage: one self-contained HTML page of all that the output folder holds for the card."""

from pathlib import Path

from briki import __version__
from briki.analysis.card import Card, load_card
from briki.analysis.channels import discriminants
from briki.analysis.display import ShownReport
from briki.analysis.limits import compute_limits
from briki.analysis.n_minus_one import open_n_minus_one
from briki.analysis.networks import load_network
from briki.analysis.report.exports import write_files
from briki.analysis.report.figures import styled
from briki.analysis.report.networks import networks_section
from briki.analysis.report.page import Section, render
from briki.analysis.report.provenance import files_left_out, provenance_section
from briki.analysis.report.reach import limits_section
from briki.analysis.report.selection import region_section, samples_section
from briki.analysis.results import Limit
from briki.analysis.score import open_scores
from briki.analysis.select import open_events
from briki.analysis.summary import cutflow_of
from briki.atomic import owning, replacing
from briki.errors import BrikiError, OutOfDateError
from briki.mirror import accepting_urls


@accepting_urls
def report(card: str | Path | Card, output: str | Path, limits: list[Limit] | None = None) -> Path:
    """Write `report.html` in the folder `output`. Where a stage has no result for this card, the page says why.

    Its figures also go into `report/figures` as PDF, and its tables into `report/tables` as CSV and LaTeX.
    The limits are computed again, unless the result of `briki.limits` is passed.
    """
    card, output = load_card(card), Path(output).expanduser()
    with owning(output), styled():
        events = scores = sources = None
        gaps: list[BrikiError] = []
        try:
            events = open_events(card, output)
        except OutOfDateError as error:
            gaps.append(error)
        try:
            card.require_hypotheses()
            scores = open_scores(card, output) if card.networks else None
            sources = [source for source in discriminants(card, scores, events) if source.channels]
            limits = limits or compute_limits(card, scores, events)
        except BrikiError as error:
            gaps.append(error)
        store = events or scores
        if store is None:
            raise gaps[0]

        sections: list[Section] = [limits_section(card, limits)] if limits else []
        records = {name: load_network(card, output, name).records for name in card.networks} if scores else {}
        if scores and sources:
            sections.append(networks_section(card, scores, records, sources, limits or []))
        if events:
            n_minus_one = open_n_minus_one(card, output)
            sections += [
                region_section(card, events, region, rows, n_minus_one)
                for region, rows in cutflow_of(card, events).items()
            ]
        sections += [samples_section(card, store), provenance_section(card, output, store, records)]
        notes = [f"Left out: {gap}" for gap in gaps]
        if skipped := len(files_left_out(store)):
            notes.append(
                f"Bad files were skipped ({skipped:,}, listed under Provenance). Yields are normalised to the rest."
            )
        subtitle = f"{card.luminosity:g} fb⁻¹ · {card.path.name} · briki {__version__}"
        page, files = render(sections, card.search.rpartition(":")[2], subtitle, notes)
        write_files(output, files)
        with replacing(output / "report.html") as draft:
            draft.write_text(page, "utf-8")
    return ShownReport(output / "report.html")
