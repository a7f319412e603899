"""Which entries of a sample's files are done, in which pieces, and putting those pieces into a store."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import pyarrow.compute as pc
from deflate import crc32

from briki.analysis.store import PIECES, part_folder, part_identity, read_part
from briki.fingerprints import fingerprint
from briki.processors.pieces import SUFFIX, Covered, Piece, encode, read_piece, read_tally
from briki.processors.tally import Tally
from briki.processors.tasks import END, Input, Span


class Found(NamedTuple):
    """A piece, with where its record and each output's part lie."""

    piece: Piece
    record: Path
    parts: dict[str, Path]

    @classmethod
    def beside(cls, record: Path, elsewhere: Mapping[str, Path] = {}) -> "Found":
        """The piece of a record. Its parts are in the same folder, unless their identities are among `elsewhere`."""
        piece = read_piece(record.read_bytes())
        paths = {
            output: elsewhere.get(part_identity(part.file)) or record.with_name(part.file)
            for output, part in piece.parts.items()
        }
        return cls(piece, record, paths)

    def is_whole(self) -> bool:
        """Whether every part is there, unchanged."""
        try:
            return all(crc32(self.parts[key].read_bytes()) == p.checksum for key, p in self.piece.parts.items())
        except OSError:
            return False


def earlier_pieces(root: Path, work: Path) -> Iterator[Found]:
    """The pieces of the store at `root`, then those that an unfinished run left in `work`."""
    stored = {part_identity(path.name): path for path in root.glob("*/*/*.parquet")}
    for folder, elsewhere in ((root / PIECES, stored), (work, {})):
        for record in sorted(folder.glob(f"*{SUFFIX}")):
            with suppress(OSError, ValueError):
                yield Found.beside(record, elsewhere)


def link(source: Path, target: Path) -> None:
    """Give a file a second name, or a copy where links are not allowed, as on AFS."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


class Ledger:
    """A sample's pieces, which never overlap, and the files that are left out, with the reasons.

    `claim` is told each file's UUID, as it becomes known.
    """

    def __init__(self, key: str, files: Sequence[Input], claim: Callable[[str, int], None]) -> None:
        self.key, self.files, self._claim = key, files, claim
        self.numbers = {file.identity: number for number, file in enumerate(files)}
        self.pieces: dict[str, Found] = {}
        self.left_out: dict[int, str] = {}
        self._done: dict[int, list[Covered]] = {}

    def wants(self, piece: Piece) -> bool:
        """Whether a piece is made as this sample needs, of entries that it has and that are not done."""
        return piece.key == self.key and all(
            (number := self.numbers.get(span.identity)) is not None
            and number not in self.left_out
            and not any(span.start < done.stop and done.start < span.stop for done in self._done.get(number, ()))
            for span in piece.covered
        )

    def add(self, found: Found) -> None:
        """Count a piece that is wanted."""
        self.pieces[found.piece.name] = found
        for span in found.piece.covered:
            self._claim(span.uuid, self.numbers[span.identity])
            self._done.setdefault(self.numbers[span.identity], []).append(span)

    def leave_out(self, number: int, reason: str) -> None:
        """Drop a whole file. The pieces that hold any of it go too, so their other files are to do again."""
        self.left_out[number] = reason
        if number in self._done:
            pieces, self.pieces, self._done = self.pieces, {}, {}
            for found in pieces.values():
                if self.wants(found.piece):
                    self.add(found)

    def gaps(self) -> Iterator[Span]:
        """The entries that are still to do, in order."""
        for number, file in enumerate(self.files):
            if number not in self.left_out:
                at, end = 0, END
                for span in sorted(self._done.get(number, ()), key=lambda span: span.start):
                    if span.start > at:
                        yield Span(file, at, span.start)
                    at, end = span.stop, span.entries
                if at < end:
                    yield Span(file, at, end)

    def finished_files(self) -> Iterator[tuple[Input, Covered]]:
        """Each file that counts, with a span that gives its UUID and entries."""
        return ((self.files[number], spans[0]) for number, spans in sorted(self._done.items()))

    def _place(self, span: Covered) -> tuple[int, int]:
        return self.numbers[span.identity], span.start

    def _runs(self) -> Iterator[tuple[Found, list[Covered]]]:
        """In file and entry order, the spans that follow one another in one piece too."""
        spans = sorted(
            (self._place(span), name, order, span)
            for name, found in self.pieces.items()
            for order, span in enumerate(found.piece.covered)
        )
        for (name, _), run in groupby(enumerate(spans), lambda item: (item[1][1], item[1][2] - item[0])):
            yield self.pieces[name], [span for _, (*_, span) in run]

    def assemble(self, root: Path, sample: str) -> Tally:
        """Put the pieces into a new store, with parts named in order, and return their sum.

        A piece that a new file has come to lie within is cut there, and also kept whole beside its record.
        """
        (root / PIECES).mkdir(parents=True, exist_ok=True)
        total, folders = None, {}
        for found, spans in self._runs():
            prefix, whole = "{:07}-{:012}".format(*self._place(spans[0])), spans == found.piece.covered
            if spans[0] == found.piece.covered[0]:
                tally = read_tally(found.record.read_bytes())
                total = tally if total is None else total + tally
                link(found.record, root / PIECES / found.record.name)
                for output, path in found.parts.items() if not whole else ():
                    link(path, root / PIECES / found.piece.parts[output].file)
            for output, path in found.parts.items():
                if output not in folders:
                    folders[output] = part_folder(root, output, sample)
                    folders[output].mkdir(parents=True)
                name = found.piece.parts[output].file
                if whole:
                    link(path, folders[output] / f"{prefix}-{name}")
                else:
                    (folders[output] / f"{prefix}-{fingerprint([name, spans])}.parquet").write_bytes(_cut(path, spans))
        assert total is not None
        return total


def _cut(part: Path, spans: Sequence[Covered]) -> bytes:
    """The events of a part that lie in some of its spans, which follow one another."""
    table = read_part(part)
    file, entry = table["file"].cast("string"), table["entry"].to_numpy()
    inside = sum(pc.equal(file, s.uuid).to_numpy() & (entry >= s.start) & (entry < s.stop) for s in spans)
    return encode(table.filter(inside > 0))
