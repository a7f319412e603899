"""What briki needs from Les Houches event files."""

import gzip
import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from briki.errors import BrikiError
from briki.simulation.account import Account

_END = "</LesHouchesEvents>"


@dataclass(frozen=True)
class Header(Account):
    """MadGraph's own account of the run, if any, and the cross section in fb before any matching veto."""

    cross_section: float


def lines_of(path: Path) -> Iterator[str]:
    """The lines of a text file that may be gzipped."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="latin-1") as stream:
            yield from stream
    except (OSError, EOFError, zlib.error) as error:
        raise BrikiError(f"{path}: cannot be read ({error}). Copy or generate it again.") from None


def _opens_event(line: str) -> bool:
    return line.lstrip().startswith(("<event>", "<event "))


def read_header(path: Path) -> Header:
    """Read what stands before the first event."""
    text = "".join(takewhile(lambda line: not _opens_event(line), lines_of(path)))
    try:
        beams, *rows = re.findall(r"(?ms)^\s*<init\b[^>]*>\s*(.*?)</init>", text)[-1].splitlines()
        picobarns = sum(float(row.split()[0]) for row in rows[: int(beams.split()[9])])
    except (IndexError, ValueError):
        raise BrikiError(f"{path}: has no valid <init> block. Is it a Les Houches event file?") from None
    return Header(text, 1000 * picobarns)


def count_events(path: Path) -> int:
    """The number of events in a file, which must be complete."""
    read_header(path)
    events, closed = 0, False
    for line in lines_of(path):
        events += _opens_event(line)
        closed |= _END in line
    if not (closed and events):
        raise BrikiError(f"{path}: is cut off or holds no events. Copy or generate it again.")
    return events


def read_events(path: Path, first: int = 0, count: float = math.inf) -> tuple[str, list[str]]:
    """The text before the first event, and that of each of `count` events from number `first` on."""
    blocks: list[list[str]] = [[]]
    index = -1
    for line in lines_of(path):
        index += (opens := _opens_event(line))
        if index >= first + count or _END in line:
            break
        if opens and index >= first:
            blocks.append([])
        if index < 0 or index >= first:
            blocks[-1].append(line)
    header, *events = map("".join, blocks)
    return header, events


def write_events(path: Path, header: str, events: list[str]) -> None:
    """Write a plain file from the pieces that `read_events` gives."""
    path.write_text("".join([header, *events, _END, "\n"]), "latin-1")


def new_particles(event: str) -> tuple[int, ...]:
    """The PDG codes of an event's outgoing particles from beyond the Standard Model, in order."""
    codes = map(int, re.findall(r"(?m)^ *(-?\d+) +1 +\d+ +\d+ ", event))
    return tuple(sorted(code for code in codes if abs(code) > 25))
