"""Results that a notebook shows as tables and figures. In all else they are the plain dict, list or path."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import PosixPath
from typing import TYPE_CHECKING, Any

from briki.errors import BrikiError

if TYPE_CHECKING:
    from briki.analysis.card import Card
    from briki.analysis.report.page import Section
    from briki.analysis.results import Cutflow, Limit
    from briki.analysis.store import Store


def as_html(sections: Iterable[Section]) -> str:
    """Sections of the report as a part of a notebook. Give a generator, so that they are drawn in its style."""
    from briki.analysis.report.figures import styled
    from briki.analysis.report.page import render

    with styled():
        return render(list(sections))[0]


def _yields(cutflow: Cutflow) -> Iterator[Section]:
    from briki.analysis.report.page import Section
    from briki.analysis.report.selection import add_cutflow

    for region, rows in cutflow.items():
        add_cutflow(section := Section(f"Selection in {region}"), rows)
        yield section


def _is_stored(events: Store) -> bool:
    """Whether a store still holds the same events. A later run may have replaced it."""
    try:
        now, then = events.open(events.root, "select").index, events.index
    except BrikiError:
        return False
    return (now.search, now.definitions) == (then.search, then.definitions) and all(
        name in now.samples and now.samples[name].files == sample.files for name, sample in then.samples.items()
    )


class ShownCutflow(dict[str, dict[str, list[dict[str, Any]]]]):
    """A cutflow. It shows as tables, with the distributions and images of the `events` that it sums up."""

    def __init__(self, cutflow: Cutflow, card: Card | None = None, events: Store | None = None) -> None:
        super().__init__(cutflow)
        self._card, self._events = card, events

    def __reduce__(self) -> tuple[type, tuple[Cutflow]]:
        return dict, (dict(self),)

    def _repr_html_(self) -> str:
        from briki.analysis.n_minus_one import open_n_minus_one
        from briki.analysis.report.selection import region_section

        card, events = self._card, self._events
        if card and events and _is_stored(events):
            more = open_n_minus_one(card, events.root.parent)
            return as_html(region_section(card, events, region, rows, more) for region, rows in self.items())
        return as_html(_yields(self))


class ShownLimits(list["Limit"]):
    """Limits. With their `card`, they show as the report's figures and tables."""

    def __init__(self, limits: Iterable[Limit], card: Card | None = None) -> None:
        super().__init__(limits)
        self._card = card

    def __reduce__(self) -> tuple[type, tuple[list[Limit]]]:
        return list, (list(self),)

    def _sections(self) -> Iterator[Section]:
        from briki.analysis.report.reach import limits_section

        if self._card and self:
            yield limits_section(self._card, self)

    def _repr_html_(self) -> str | None:
        return as_html(self._sections()) if self._card and self else None


class ShownReport(PosixPath):
    """The path of a report. It shows as the page, without the links that lead nowhere from a notebook."""

    def _repr_html_(self) -> str | None:
        if self.name != "report.html" or not self.is_file():  # such as its parent, which is of this class too
            return None
        body = self.read_text("utf-8").partition("<body>")[2].rpartition("</body>")[0]
        return re.sub(r'<nav>.*?</nav>|<a class="file".*?</a>', "", body)


def outcome_html(cutflow: Cutflow, limits: list[Limit], report: object) -> str:
    """What a run found, in short: its limits and yields."""
    from briki.analysis.report.page import Section

    rest = Section("")
    rest.text(f"Distributions, networks and provenance are in {report}. Its .report shows that page here.")
    return as_html(chain(limits._sections() if isinstance(limits, ShownLimits) else (), _yields(cutflow), [rest]))
