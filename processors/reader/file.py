"""One Delphes file: its identity, its layout, and the bytes of chosen entries of a leaf."""

import os
import threading
from collections.abc import Iterator, Sequence
from typing import NoReturn

import numpy as np

from briki.errors import BadFileError, BrikiError
from briki.processors.reader import direct, directory, remote, tables
from briki.processors.reader.baskets import Bytes, inflate, take_entries
from briki.processors.reader.header import SINGLE, TOTAL_BYTES, Leaf, baskets_holding, embedded_payload, parse_tree
from briki.processors.reader.local import LocalFile
from briki.urls import is_url, public

TREE = "Delphes"
_REMEDY = "Copy or simulate it again, or take it off the card."
_LARGEST_HEADER = 2**30
_FIRST_KERNEL = threading.Lock()  # numba's own imports deadlock if its first calls are made in two threads at once


class DelphesFile:
    """The last cycle of a file's Delphes tree. Opening reads its header and nothing else."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.remote, self.local = is_url(path), LocalFile(path)
        self._steps: Sequence[Sequence[Leaf]] = ()
        self._held: dict[int, bytes] = {}
        self._held_leaves: set[int] = set()
        self._tables: dict[str, np.ndarray] = {}
        try:
            start = self._open()
            if not start.startswith(b"root"):
                raise self._bad(f"is {'not a ROOT file' if start else 'empty'}. {_REMEDY}")
            head = directory.parse_head(start)
            self.uuid, key = head.uuid, self._tree_key(head, start)
            (record,) = self._fetch([(key.place, key.length)])
            self._header = np.frombuffer(inflate(record, _LARGEST_HEADER), np.uint8).view()
            self._header.flags.writeable = False
            with _FIRST_KERNEL:
                self.entries, self.layout, self._leaves = parse_tree(self._header)
        except Exception as error:
            self._fail(error, "its header")
        if not self.layout:
            raise self._bad("its tree holds no Delphes collections. Give a file as Delphes or hadd wrote it.")
        if self.entries <= 0:
            raise self._bad(f"holds no events, so the job that made it failed. {_REMEDY}")

    def _bad(self, cause: str, passing: bool = False) -> BadFileError:
        return BadFileError(self.path, f"{self.path}: {cause}".replace(self.path, public(self.path)), passing)

    def _open(self) -> Bytes:
        """Learn the file's size, and return its first bytes."""
        if self.remote:
            self._source = remote.open_url(self.path)
            start = self._source.chunk(0, directory.HEAD_BYTES).raw_data.tobytes()
            self.bytes: int = self._source.num_bytes
            return start
        with self.local.opened() as descriptor:
            self.bytes = os.fstat(descriptor).st_size
            return os.pread(descriptor, directory.HEAD_BYTES, 0)

    def _tree_key(self, head: directory.Head, start: Bytes) -> directory.Key:
        if self.bytes < head.end:
            raise self._bad(f"is cut off, at {self.bytes} of {head.end} bytes. {_REMEDY}")
        if len(top := start[head.directory :]) < directory.DIRECTORY_BYTES:
            (top,) = self._fetch([(head.directory, directory.DIRECTORY_BYTES)])
        listing = directory.keys_range(top)
        keys = directory.parse_keys(*self._fetch([listing])) if all(listing) else ()
        last = {key.name: key for key in sorted(keys)}
        if TREE not in last or last[TREE].stored_class != "TTree":
            raise self._bad(
                f"has no tree named {TREE} (it holds {', '.join(last) or 'nothing'}). "
                f"It is not a Delphes file, or the job that made it failed. {_REMEDY}"
            )
        return last[TREE]

    def _fail(self, error: Exception, what: str) -> NoReturn:
        """Report an error in reading `what`. Each decompressor and transport has exceptions of its own."""
        if isinstance(error, BrikiError | MemoryError):
            raise error
        reason = getattr(error, "strerror", None) or (str(error).strip().splitlines() or [type(error).__name__])[0]
        if isinstance(error, OSError) and (self.remote or error.errno):
            raise self._bad(f"cannot be opened or read ({reason}). Check the path.", passing=True) from error
        raise self._bad(f"is corrupt or unreadable in {what} ({reason}). {_REMEDY}") from error

    def _require_inside(self, ranges: Sequence[remote.Range]) -> None:
        if any(place < 0 or length <= 0 or place + length > self.bytes for place, length in ranges):
            raise ValueError("a record lies past the end of the file")

    def _fetch(self, ranges: Sequence[remote.Range]) -> Iterator[bytes]:
        """The bytes of each (place, length)."""
        self._require_inside(ranges)
        if self.remote:
            fetched = remote.fetch(self._source, (part for part in ranges if part[0] not in self._held))
            yield from (fetched.get(place) or self._held[place] for place, _ in ranges)
            return
        with self.local.opened() as descriptor:
            for place, length in ranges:
                yield os.pread(descriptor, length, place)

    def expect(self, steps: Sequence[Sequence[Leaf]]) -> None:
        """Name the groups of leaves that are read together, and so are fetched together. What is held is dropped."""
        self._steps, self._held, self._held_leaves, self._tables = steps, {}, set(), {}

    def hold(self, leaves: Sequence[Leaf], entries: np.ndarray) -> None:
        """Fetch the baskets of some leaves and entries of a file behind a URL in one go, and keep them."""
        try:
            found = (baskets_holding(self._header, self._leaves[leaf.row], entries)[0] for leaf in leaves)
            ranges = [part for baskets in found for part in baskets[:, :2].tolist() if part[0] not in self._held]
            self._require_inside(ranges)
            self._held |= remote.fetch(self._source, ranges)
        except Exception as error:
            self._fail(error, "its baskets")
        self._held_leaves.update(leaf.row for leaf in leaves)

    def waits_for(self, leaf: Leaf) -> bool:
        """Whether reading a leaf is likely to wait for a server."""
        return self.remote and leaf.row not in self._held_leaves

    def bytes_per_entry(self, leaf: Leaf) -> float:
        """The mean inflated size of one entry of `leaf`."""
        return self._leaves.item(leaf.row, TOTAL_BYTES) / self.entries

    def read(self, leaf: Leaf, entries: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
        """The big-endian bytes of `leaf` in the sorted `entries`, in pieces. Their lengths go to `sizes`.

        Only baskets that hold one of the entries are read.
        """
        try:
            row, limit, pieces = self._leaves[leaf.row], self._leaves.item(leaf.row, TOTAL_BYTES), []
            baskets, written = baskets_holding(self._header, row, entries)
            if self._steps and not self._held.keys() >= set(baskets[:, 0].tolist()):
                self.hold(next((step for step in self._steps if leaf in step), [leaf]), entries)
            if direct.AVAILABLE and not self.remote:
                with self.local.opened() as descriptor:
                    known = self._tables.get(leaf.kin, tables.NONE)
                    if leaf.kin == SINGLE and known is tables.NONE:
                        known = tables.regular(baskets)
                    done, piece, known = direct.take_usual(descriptor, baskets, limit, entries, sizes, known)
                    self._tables[leaf.kin] = known
                pieces, baskets = [piece], baskets[done:]
            if len(baskets):
                for record, basket in zip(self._fetch(baskets[:, :2].tolist()), baskets[:, 2:].tolist(), strict=True):
                    pieces.append(_taken(inflate(record, limit), basket[0], basket[1], entries, sizes))
            if entries[-1] >= written:
                last = embedded_payload(self._header, row)
                pieces.append(_taken(last, written, self.entries - written, entries, sizes))
        except Exception as error:
            self._fail(error, f"branch {leaf.branch}")
        return pieces


def _taken(payload: Bytes, first: int, count: int, entries: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    taken = np.empty(len(payload), np.uint8)
    filled = take_entries(np.frombuffer(bytes(payload), np.uint8), first, count, entries, sizes, taken)
    return taken[:filled].copy()
