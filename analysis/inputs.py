"""Finding a sample's files, and cutting them into tasks without counting their entries."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from briki.analysis.card import Card
from briki.errors import BrikiError, MissingInputError
from briki.processors.reader.file import DelphesFile, is_url
from briki.processors.tasks import Span

END = 2**62
_FILES_PER_TASK = 200


@dataclass(frozen=True)
class Input:
    """A file: where it is, its `name` relative to the card, and the size and time that show a change."""

    path: str
    name: str
    bytes: int = 0
    modified_ns: int = 0


def _matches(card: Card, sample: str, pattern: str) -> list[Input]:
    if is_url(pattern):
        return [Input(pattern, pattern)]
    folder, path = card.locate("."), card.locate(pattern)
    relative = os.path.relpath(path, folder) if pattern.startswith("~/") else pattern
    where = f"{card.path}: samples.{sample}.files"
    if path.is_dir():
        raise BrikiError(f"{where}: {path} is a folder. Name its files, as in '{Path(pattern) / '*.root'}'.")
    names = [relative] if path.exists() else sorted(glob.glob(relative, root_dir=folder, recursive=True))  # noqa: PTH207
    if not names:
        cause = "matches no file" if set(pattern) & set("*?[") else "does not exist"
        raise MissingInputError(f"{where}: {path} {cause}. Check the path, which is relative to the card.")
    found = []
    for name in names:
        try:
            status = (folder / name).stat()
        except OSError as error:
            raise MissingInputError(
                f"{where}: {folder / name} cannot be opened ({error.strerror}). Mend or remove it."
            ) from None
        found.append(Input(str(folder / name), name, status.st_size, status.st_mtime_ns))
    return found


def find_files(card: Card, sample: str) -> list[Input]:
    """A sample's files, in the card's order and by name within a glob."""
    return [file for pattern in card.samples[sample].files for file in _matches(card, sample, pattern)]


def estimate_entries(files: Sequence[Input]) -> list[int]:
    """Each file's entries, guessed from its size and the first file's header. Only speed depends on this."""
    first = DelphesFile(files[0].path)
    return [max(1, round(first.entries * (file.bytes or first.bytes) / first.bytes)) for file in files]


def group_spans(spans: Iterable[Span], entries: Sequence[int], size: int) -> Iterator[list[Span]]:
    """Cover the spans, in order, with groups of about `size` events, given each file's estimated `entries`."""
    group: list[Span] = []
    events = 0
    for span in spans:
        expected = max(1, (entries[span.number] if span.stop == END else span.stop) - span.start)
        pieces = -(-expected // size)
        starts = [span.start + piece * expected // pieces for piece in range(pieces)]
        for start, stop in zip(starts, [*starts[1:], span.stop], strict=True):
            if group and (events + expected // pieces > size or len(group) == _FILES_PER_TASK):
                yield group
                group, events = [], 0
            group.append(span._replace(start=start, stop=stop))
            events += expected // pieces
    if group:
        yield group
