"""The mark that `run` leaves when it ends well, by which the next one sees that nothing is left to do.

The command line checks it before it loads the card, since importing a search takes longer than all the rest.
"""

from __future__ import annotations

import glob
import os
from collections.abc import Iterable, Iterator
from importlib.util import decode_source
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import BaseModel

from briki.analysis.names import matches
from briki.atomic import write_json
from briki.condor.shipment import code_version
from briki.document import read_text
from briki.errors import BrikiError
from briki.fingerprints import fingerprint
from briki.urls import is_url

if TYPE_CHECKING:
    from briki.analysis.card import Card

_MARK = ".finished.json"
_RESULTS = ("*.json", "histograms.root", "report.html", "*/index.json", "networks/*", "workspaces/*")
_RESULTS_BELOW = ("report/*/*", "scores/*/*/*")


def _stamps(folder: Path, patterns: Iterable[str]) -> Iterator[tuple[str, int, int]]:
    for pattern in patterns:
        for name in matches(folder, pattern):
            if os.path.exists(path := os.path.join(folder, name)):  # noqa: PTH110, PTH118
                status = os.stat(path)  # noqa: PTH116
                yield name, status.st_size, status.st_mtime_ns


def _results(output: Path) -> str:
    return fingerprint([code_version(), *_stamps(output, _RESULTS + _RESULTS_BELOW)])


class Sources(BaseModel, frozen=True):
    """The files behind a card: a hash of its text and of each module's, and of what its `patterns` matched."""

    card: Path
    texts: str
    modules: list[Path]
    patterns: list[str]
    stamps: str

    @classmethod
    def of(cls, card: Card) -> Sources | None:
        """Those of a card as its file has it. There are none if only a server could tell of a change."""
        codes = [card.setup.code, *(plan.code for plan in card.networks.values() if plan.code)]
        modules = {Path(m.path): m.text for code in codes for m in code.modules if Path(m.path).is_file()}
        patterns = [pattern for sample in card.samples.values() for pattern in sample.files]
        if any(map(is_url, patterns)):
            return None
        patterns += [file for plan in card.networks.values() for file in plan.settings.file or ()]
        patterns += sorted({f"{glob.escape(str(path.parent))}/*.py" for path in modules})  # a new one may be imported
        return cls(
            card=card.path.absolute(),
            texts=fingerprint([card.text, *modules.values()]),
            modules=list(modules),
            patterns=patterns,
            stamps=fingerprint(list(_stamps(card.locate("."), patterns))),
        )

    def are_unchanged(self) -> bool:
        """Whether loading the card again would give the same, with the same files."""
        texts = [read_text(self.card), *(decode_source(module.read_bytes()) for module in self.modules)]
        stamps = list(_stamps(self.card.parent, self.patterns))
        return (fingerprint(texts), fingerprint(stamps)) == (self.texts, self.stamps)


class _Mark(BaseModel, frozen=True):
    settings: str
    results: str
    sources: Sources | None
    n_minus_one: bool


def settings_of(card: Card) -> str:
    """A hash of a card and its networks' files. Take it before a run, so that a change during the run shows."""
    code = [card.setup.code.fingerprint, *(plan.code and plan.code.fingerprint for plan in card.networks.values())]
    settings = [card.luminosity, card.definitions(), repr((card.samples, card.limits, card.systematics))]
    plans = [repr((name, plan.settings, plan.signals)) for name, plan in card.networks.items()]
    files = [file for plan in card.networks.values() for file in plan.settings.file or ()]
    return fingerprint([card.text, code, settings, plans, list(_stamps(card.locate("."), files))])


def mark_finished(settings: str, output: Path, sources: Sources | None, n_minus_one: bool) -> None:
    """Record that all results in `output` are those of the `settings` and `sources` that the run began with."""
    mark = _Mark(settings=settings, results=_results(output), sources=sources, n_minus_one=n_minus_one)
    write_json(output / _MARK, mark.model_dump(mode="json"))


def _mark(output: Path) -> _Mark | None:
    """The mark, if briki and the results are as they were when it was left."""
    try:
        mark = _Mark.model_validate_json((output / _MARK).read_bytes())
    except (OSError, ValueError):
        return None
    return mark if mark.results == _results(output) else None


def is_finished(settings: str, output: Path) -> bool:
    """Whether nothing has changed since `mark_finished`, apart perhaps from the Delphes files."""
    return (mark := _mark(output)) is not None and mark.settings == settings


def is_up_to_date(card: Path, output: Path, n_minus_one: bool) -> bool:
    """Whether nothing at all has changed. If that is unsure, the answer is no."""
    mark = _mark(output.expanduser())
    if not (mark and mark.sources and mark.sources.card == card.expanduser().absolute()):
        return False
    try:
        return mark.n_minus_one >= n_minus_one and mark.sources.are_unchanged()
    except (BrikiError, OSError, SyntaxError, UnicodeError):
        return False
