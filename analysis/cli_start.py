"""The commands that come before a run. Like the others, they import what they need only when called."""

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer

from briki.errors import BrikiError


def init(
    folders: Annotated[
        list[Path] | None,
        typer.Argument(metavar="FOLDER", help="Folders of Delphes files, or MadGraph's output.", show_default=False),
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="CARD", help="The card to write.")] = Path(
        "card.yaml"
    ),
    search: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="doubly-charged, ttbar-resonance, or FILE.py:CLASS, which is written if absent."
        ),
    ] = "my_search.py:MySearch",
) -> None:
    """Write a commented card that lists your samples, and a search to edit."""
    from briki.analysis.init import init

    started = init(folders or (), output, search=search)
    for line in (*started.notes, *(f"Wrote {path}" for path in started.written)):
        typer.echo(line)
    if started.samples:
        typer.echo(f"Samples: {', '.join(started.samples)}")
    typer.echo(
        f"Fill in the card's empty values and mark its signals. Then: briki check {shlex.quote(str(started.card))}"
    )


def check(
    card: Annotated[
        str, typer.Argument(metavar="CARD", help="The YAML card, or one Delphes file.", show_default=False)
    ],
    every_file: Annotated[bool, typer.Option("--every-file", help="Open all files, not a few hundred.")] = False,
) -> None:
    """Show what the files hold, what the search lacks, and what a run will cost."""
    from briki.analysis.check import check
    from briki.analysis.terminal import print_table

    findings = check(card, every_file=every_file)
    for title, table in findings.tables.items():
        print_table(title, table)
    for line in (*findings.summary, *(f"\nwarning: {warning}" for warning in findings.warnings)):
        typer.echo(line)
    if findings.problems:
        typer.echo()
        raise BrikiError("\nerror: ".join(findings.problems))


def schema(
    card: Annotated[Path | None, typer.Argument(metavar="CARD", help="A card that names the search.")] = None,
) -> None:
    """Print the card's JSON schema, for editors."""
    from briki.analysis.schema import schema

    typer.echo(json.dumps(schema(card), indent=1))
