"""What a page is made of, and the style of its figures. Nothing here touches matplotlib's global state."""

import base64
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import jinja2
import matplotlib.style
import mplhep
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from briki.analysis.tables import TextTable

_STYLE = {
    "font.size": 13,
    "axes.labelsize": 13,
    "axes.linewidth": 1,
    "axes.titlesize": 13,
    "legend.fontsize": 11,
    "lines.linewidth": 1.6,
    **{
        f"{axis}tick.{key}": size
        for axis in "xy"
        for key, size in (("labelsize", 12), ("major.size", 7), ("minor.size", 3.5))
    },
}
BACKGROUND_COLOURS = ("#b9c3cf", "#e3d3b4", "#b7d3bd", "#d8bcd0", "#8fa0b3", "#c9b48a")


@dataclass
class Section:
    """A heading and what stands under it. One that is `folded` opens on a click."""

    title: str
    folded: bool = False
    parts: list[tuple[str, Any]] = field(default_factory=list)

    def text(self, text: str) -> None:
        """Add a line of explanation."""
        self.parts.append(("text", text))

    def note(self, text: str) -> None:
        """Add something that the reader must not miss."""
        self.parts.append(("note", text))

    def table(self, title: str, table: TextTable) -> None:
        """Add a table."""
        self.parts.append(("table", {"title": title, "text": table}))

    def figure(self, figure: Figure, caption: str) -> None:
        """Add a figure. Narrow ones that follow each other share a row."""
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=110)
        picture = {
            "png": base64.b64encode(buffer.getvalue()).decode(),
            "caption": caption,
            "wide": figure.get_figwidth() > 9,
        }
        if not self.parts or self.parts[-1][0] != "figures":
            self.parts.append(("figures", []))
        self.parts[-1][1].append(picture)

    def section(self, section: "Section") -> None:
        """Add a section within this one."""
        self.parts.append(("section", section))


def render(title: str, subtitle: str, notes: list[str], sections: list[Section]) -> str:
    """The page, with all text escaped."""
    loader = jinja2.PackageLoader("briki.analysis", "report")
    template = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined).get_template(
        "page.html"
    )
    return template.render(title=title, subtitle=subtitle, notes=notes, sections=sections)


@contextmanager
def styled() -> Iterator[None]:
    """The style within which figures are drawn and saved."""
    with matplotlib.style.context([mplhep.style.CMS, _STYLE]):
        yield


def literal(text: str) -> str:
    """Users' text, kept from being read as a formula or as a hidden label."""
    return (" " if text.startswith("_") else "") + text.replace("$", r"\$")


def new_axes(**settings: Any) -> tuple[Figure, Axes]:
    """A figure with one pair of axes."""
    figure = Figure((6.4, 4.8), layout="constrained")
    return figure, figure.add_subplot(**settings)


def plain_log_labels(axis: Axis) -> None:
    """Label a logarithmic axis with plain numbers, and between powers of ten if it is short."""
    low, high = axis.get_view_interval()
    between = (2, 3, 4, 6) if high < 12 * low else (2, 5) if high < 120 * low else ()
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(lambda value, _: f"{value:g}" if int(f"{value:.0e}"[0]) in between else "")


def add_legend(axes: Axes) -> None:
    """A legend inside the axes, or below them if it is long."""
    entries = len(axes.get_legend_handles_labels()[1])
    if entries > 5:
        axes.figure.legend(loc="outside lower center", ncols=2, fontsize=10)
    elif entries:
        axes.legend()
