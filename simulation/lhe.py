"""What briki needs from Les Houches event files."""

import gzip
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from briki.errors import BrikiError


@dataclass(frozen=True)
class Header:
    """The cross section in fb before any matching veto, and MadGraph's own account of the run, if any."""

    cross_section: float
    run_card: dict[str, str]
    processes: list[str]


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
    run_card = "".join(re.findall(r"(?s)<MGRunCard>(.*?)</MGRunCard>", text))
    return Header(
        1000 * picobarns,
        {key.lower(): value for value, key in re.findall(r"(?m)^\s*([^#\s]\S*)\s*=\s*(\w+)", run_card)},
        re.findall(r"(?m)^\s*(?:generate|add process)\s+(.*)", text.replace("\\\n", "")),
    )


def count_events(path: Path) -> int:
    """The number of events in a file, which must be complete."""
    read_header(path)
    events, closed = 0, False
    for line in lines_of(path):
        events += _opens_event(line)
        closed |= "</LesHouchesEvents>" in line
    if not (closed and events):
        raise BrikiError(f"{path}: is cut off or holds no events. Copy or generate it again.")
    return events


def copy_events(source: Path, target: Path, first: int, count: int) -> None:
    """Write a plain file with the header of `source` and `count` of its events, from number `first` on."""
    index = -1
    with target.open("w", encoding="latin-1") as stream:
        for line in lines_of(source):
            index += _opens_event(line)
            if index >= first + count or "</LesHouchesEvents>" in line:
                break
            if index < 0 or index >= first:
                stream.write(line)
        stream.write("</LesHouchesEvents>\n")
