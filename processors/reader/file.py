"""One Delphes file: its identity, its layout, and the bytes of chosen entries of a leaf."""

import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import uproot

from briki.errors import BadFileError, BrikiError
from briki.processors.reader import direct, remote
from briki.processors.reader.baskets import LARGEST_BLOCK, Bytes, inflate, take_entries
from briki.processors.reader.header import BASKETS, TOTAL_BYTES, Leaf, baskets_holding, embedded_payload, parse_tree
from briki.urls import is_url, public

TREE = "Delphes"
_REMEDY = "Copy or simulate it again, or take it off the card."
_LARGEST_HEADER = 2**30
_FIRST_KERNEL = threading.Lock()  # numba's own imports deadlock if its first calls are made in two threads at once


class DelphesFile:
    """The last cycle of a file's Delphes tree. Opening reads its header and nothing else."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.remote = is_url(path)
        self._steps: Sequence[Sequence[Leaf]] = ()
        self._held: dict[int, bytes] = {}
        with self._reading("its header"):
            self._file = self._open()
            try:
                self.uuid = str(self._file.uuid)
                self.bytes: int = self._file.source.num_bytes
                key = self._tree_key()
            finally:
                if not self.remote:
                    self._file.close()
            (record,) = self._fetch([(key.fSeekKey, key.fNbytes)])
            self._header = np.frombuffer(inflate(record, _LARGEST_HEADER), np.uint8).view()
            self._header.flags.writeable = False
            with _FIRST_KERNEL:
                self.entries, self.layout, self._leaves = parse_tree(self._header)
        if not self.layout:
            raise self._bad("its tree holds no Delphes collections. Give a file as Delphes or hadd wrote it.")
        if self.entries <= 0:
            raise self._bad(f"holds no events, so the job that made it failed. {_REMEDY}")

    def _bad(self, cause: str, passing: bool = False) -> BadFileError:
        return BadFileError(self.path, f"{self.path}: {cause}".replace(self.path, public(self.path)), passing)

    def _open(self) -> uproot.ReadOnlyFile:
        if self.remote:
            return remote.open_url(self.path)
        with open(self.path, "rb") as stream:  # noqa: PTH123
            magic = stream.read(4)
        if magic != b"root":
            raise self._bad(f"is {'not a ROOT file' if magic else 'empty'}. {_REMEDY}")
        return uproot.ReadOnlyFile(self.path, object_cache=None, array_cache=None, handler=uproot.MemmapSource)

    def _tree_key(self) -> uproot.reading.ReadOnlyKey:
        if self.bytes < self._file.fEND:
            raise self._bad(f"is cut off, at {self.bytes} of {self._file.fEND} bytes. {_REMEDY}")
        directory = self._file.root_directory
        classes = directory.classnames(recursive=False, cycle=False)
        if classes.get(TREE) != "TTree":
            raise self._bad(
                f"has no tree named {TREE} (it holds {', '.join(classes) or 'nothing'}). "
                f"It is not a Delphes file, or the job that made it failed. {_REMEDY}"
            )
        return directory.key(TREE)

    @contextmanager
    def _reading(self, what: str) -> Iterator[None]:
        try:
            yield
        except (BrikiError, MemoryError):
            raise
        except Exception as error:  # each decompressor and transport has exceptions of its own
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
            fetched = remote.fetch(self._file, (part for part in ranges if part[0] not in self._held))
            yield from (fetched.get(place) or self._held[place] for place, _ in ranges)
            return
        with open(self.path, "rb", buffering=0) as stream:  # noqa: PTH123
            for place, length in ranges:
                yield os.pread(stream.fileno(), length, place)

    def expect(self, steps: Sequence[Sequence[Leaf]]) -> None:
        """Name the groups of leaves that are read together, and so are fetched together. What is held is dropped."""
        self._steps, self._held = steps, {}

    def hold(self, leaves: Iterable[Leaf], entries: np.ndarray) -> None:
        """Fetch the baskets of some leaves and entries of a file behind a URL in one go, and keep them."""
        with self._reading("its baskets"):
            found = (baskets_holding(self._header, self._leaves[leaf.row], entries)[0] for leaf in leaves)
            ranges = [part for baskets in found for part in baskets[:, :2].tolist() if part[0] not in self._held]
            self._require_inside(ranges)
            self._held |= remote.fetch(self._file, ranges)

    def bytes_per_entry(self, leaf: Leaf) -> float:
        """The mean inflated size of one entry of `leaf`."""
        return int(self._leaves[leaf.row, TOTAL_BYTES]) / self.entries

    def read(self, leaf: Leaf, entries: np.ndarray, sizes: np.ndarray) -> list[np.ndarray]:
        """The big-endian bytes of `leaf` in the sorted `entries`, in pieces. Their lengths go to `sizes`.

        Only baskets that hold one of the entries are read.
        """
        with self._reading(f"branch {leaf.branch}"):
            row = self._leaves[leaf.row]
            baskets, written = baskets_holding(self._header, row, entries)
            if self._steps and not self._held.keys() >= set(baskets[:, 0].tolist()):
                self.hold(next((step for step in self._steps if leaf in step), [leaf]), entries)
            pieces, limit = [], int(row[TOTAL_BYTES])
            if direct.AVAILABLE and not self.remote:
                expected = min(limit * (1.2 * len(entries) / self.entries + 1 / max(1, row[BASKETS])), LARGEST_BLOCK)
                descriptor = os.open(self.path, os.O_RDONLY)
                try:
                    done, piece = direct.take_usual(descriptor, baskets, limit, entries, sizes, max(0, int(expected)))
                finally:
                    os.close(descriptor)
                pieces, baskets = [piece], baskets[done:]
            if len(baskets):
                for record, basket in zip(self._fetch(baskets[:, :2].tolist()), baskets[:, 2:].tolist(), strict=True):
                    pieces.append(_taken(inflate(record, limit), *basket, entries, sizes))
            if entries[-1] >= written:
                last = embedded_payload(self._header, row)
                pieces.append(_taken(last, written, self.entries - written, entries, sizes))
        return pieces


def _taken(payload: Bytes, first: int, count: int, entries: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    taken = np.empty(len(payload), np.uint8)
    filled = take_entries(np.frombuffer(bytes(payload), np.uint8), first, count, entries, sizes, taken)
    return taken[:filled].copy()
