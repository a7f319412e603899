"""What a page is made of, and how it becomes HTML with a file for each figure and table."""

import base64
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import count
from typing import Any

import jinja2
from matplotlib.figure import Figure

from briki.analysis.report.exports import FOLDER, as_csv, as_latex
from briki.analysis.report.figures import USUAL, saved
from briki.analysis.tables import TextTable

_MOST_ROWS = 100
_MOST_CHARACTERS = 20_000


@dataclass
class Section:
    """A heading and what stands under it. One that is `folded` opens on a click.

    The files of its figures and tables are named after its `stem`, those of the sections around it, and their own.
    """

    title: str
    stem: str = ""
    folded: bool = False
    parts: list[tuple[str, Any]] = field(default_factory=list)

    def text(self, text: str) -> None:
        """Add a line of explanation."""
        self.parts.append(("text", text))

    def note(self, text: str) -> None:
        """Add something that the reader must not miss."""
        self.parts.append(("note", text))

    def table(self, stem: str, title: str, table: TextTable, most_rows: int = _MOST_ROWS) -> None:
        """Add a table. The page shows its first rows, and its files hold all."""
        self.parts.append(("table", {"stem": stem, "title": title, "text": table, "rows": table.rows[:most_rows]}))

    def listing(self, name: str, text: str) -> None:
        """Add the start of a text. All of it goes into a file of that `name`."""
        self.parts.append(("listing", {"name": name, "text": text, "start": text[:_MOST_CHARACTERS]}))

    def figure(self, stem: str, figure: Figure, caption: str) -> None:
        """Add a figure. Those of one size that follow each other share rows."""
        width = figure.get_figwidth()
        size = "small" if width < USUAL[0] else "usual" if width == USUAL[0] else "wide"
        if not self.parts or self.parts[-1][0] != "figures" or self.parts[-1][1]["size"] != size:
            self.parts.append(("figures", {"size": size, "pictures": []}))
        self.parts[-1][1]["pictures"].append({"stem": stem, "figure": figure, "caption": caption})

    def section(self, section: "Section") -> None:
        """Add a section within this one, unless it is empty."""
        if section.parts:
            self.parts.append(("section", section))


def _items(section: Section, stems: Sequence[str] = ()) -> Iterator[tuple[str, dict[str, Any], str]]:
    """The kind of each table, listing and figure, its content, and a plain stem for its files."""
    stems = [*stems, section.stem]
    for kind, part in section.parts:
        if kind == "section":
            yield from _items(part, stems)
        elif kind in ("table", "listing", "figures"):
            for item in part["pictures"] if kind == "figures" else [part]:
                words = re.findall(r"[\w+]+(?:\.\d+)?", " ".join([*stems, item.get("stem", "")]), re.ASCII)
                yield kind, item, "-".join(words)[:120] or "unnamed"


@cache
def _templates() -> jinja2.Environment:
    loader = jinja2.PackageLoader("briki.analysis", "report")
    return jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)


def render(
    sections: Sequence[Section], title: str = "", subtitle: str = "", notes: Sequence[str] = ()
) -> tuple[str, dict[str, bytes]]:
    """HTML with all text escaped, and the files that it links to, by name. The sections' figures are used up.

    Without a `title` it is a part for another page, such as a notebook, and there are no files.
    """
    files: dict[str, bytes] = {}
    taken: set[str] = set()
    for kind, item, wanted in (found for section in sections for found in _items(section)):
        made = saved(item.pop("figure"), ("svg", "pdf") if title else ("svg",)) if kind == "figures" else {}
        if made:
            item["svg"] = base64.b64encode(made.pop("svg")).decode()
        if title and kind == "table":
            made = {"csv": as_csv(item["text"]).encode(), "tex": as_latex(item["title"], item["text"]).encode()}
        stems = (wanted + f"-{number}" * (number > 1) for number in count(1))
        stem = next(stem for stem in stems if f"{kind}/{stem.lower()}" not in taken)  # some disks ignore case
        taken.add(f"{kind}/{stem.lower()}")
        own = {f"{'tables' if kind == 'table' else kind}/{stem}.{suffix}": data for suffix, data in made.items()}
        if title and kind == "listing":
            own = {item["name"]: item["text"].encode()}
        item["links"] = {name.rpartition(".")[2]: f"{FOLDER}/{name}" for name in own}
        files |= own
    template = _templates().get_template("page.html")
    return template.render(title=title, subtitle=subtitle, notes=notes, sections=sections), files
