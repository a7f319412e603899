"""Results as tables on a terminal."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from briki.analysis.tables import TextTable, cutflow_table, limit_notes, limit_tables

if TYPE_CHECKING:
    from briki.analysis.results import Cutflow, Limit, Outcome

_SAMPLES_SIDE_BY_SIDE = 3


def _console() -> Console:
    return Console(markup=False, highlight=False, emoji=False)


def print_table(title: str, text: TextTable) -> None:
    table = Table(title=title, box=box.SIMPLE_HEAD, title_justify="left", pad_edge=False)
    for place, heading in enumerate(text.headings):
        table.add_column(heading, justify="left" if place < text.labels else "right", overflow="fold")
    for row in text.rows:
        table.add_row(*row)
    console = _console()
    console.width = max(console.width, console.measure(table, options=console.options.update(width=1000)).maximum)
    console.print(table)


def print_cutflow(cutflow: Cutflow) -> None:
    """Print the yields after each cut."""
    for region, samples in cutflow.items():
        names = list(samples)
        for start in range(0, len(names), _SAMPLES_SIDE_BY_SIDE):
            some = {name: samples[name] for name in names[start : start + _SAMPLES_SIDE_BY_SIDE]}
            print_table(f"Yields in {region}", cutflow_table(some))


def print_limits(limits: list[Limit]) -> None:
    """Print the limits, and what to know about them."""
    for title, table in limit_tables(limits).items():
        print_table(title, table)
    for note in limit_notes(limits):
        _console().print(note)


def print_outcome(outcome: Outcome) -> None:
    """Print all that a run found."""
    print_cutflow(outcome.cutflow)
    print_limits(outcome.limits)
    _console().print(f"Report: {outcome.report}", soft_wrap=True)
