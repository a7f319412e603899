"""Chosen entries of several files with one layout, read a leaf at a time into flat arrays."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import chain

import numpy as np
from numba import njit

from briki.errors import BadFileError, BrikiError
from briki.processors.reader import references
from briki.processors.reader.file import DelphesFile
from briki.processors.reader.header import Leaf
from briki.processors.reader.remote import concurrently
from briki.urls import public

# Any leaf gives a collection's counts, so take them from one that is nearly always read anyway.
_COUNTING_LEAVES = ("PT", "ET", "MET", "Weight", "HT")

# The most objects that one event may have in a collection. Searches pair up the kinds that have a lower limit.
MOST_OBJECTS = 1_000_000
MOST_OF_A_CLASS = {"Jet": 2_000, "Electron": 20_000, "Muon": 20_000, "Photon": 20_000}


class TooManyRowsError(Exception):
    """Reading a leaf would exceed the memory budget `excess` times over. Start again with fewer entries."""

    def __init__(self, excess: float) -> None:
        super().__init__(excess)
        self.excess = excess

    def fewer(self, events: int) -> int:
        """How many of so many events should fit."""
        return max(1, int(events / (1.5 * self.excess)))


def require_increasing(numbers: np.ndarray) -> None:
    """Stop unless a user's events are still in the order of their files."""
    if (numbers[1:] <= numbers[:-1]).any():
        raise BrikiError("The events are reordered or repeated. Cut them with masks and slices only.")


@njit(cache=True)
def _offsets_from_sizes(sizes: np.ndarray, item_bytes: int) -> np.ndarray:
    offsets = np.empty(len(sizes) + 1, np.int64)
    offsets[0] = total = 0
    scale = 1 / item_bytes  # exact for whole multiples, and far quicker than integer division
    for i in range(len(sizes)):
        total += int(sizes[i] * scale + 0.5)
        offsets[i + 1] = total
    return offsets


@njit(cache=True)
def take_lists(offsets: np.ndarray, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of the lists at `index`, and where their items were."""
    taken = np.empty(len(index) + 1, np.int64)
    taken[0] = 0
    for i in range(len(index)):
        taken[i + 1] = taken[i] + offsets[index[i] + 1] - offsets[index[i]]
    items = np.empty(taken[-1], np.int64)
    for i in range(len(index)):
        shift = offsets[index[i]] - taken[i]
        for j in range(taken[i], taken[i + 1]):
            items[j] = j + shift
    return taken, items


class Rows:
    """Events in file and entry order. A subset reads only the entries that no relative of it has read."""

    def __init__(
        self,
        files: Sequence[DelphesFile],
        bounds: np.ndarray,
        entry: np.ndarray,
        leaf_budget: float = math.inf,
    ) -> None:
        """Rows `bounds[i]` to `bounds[i + 1]` are the entries `entry` of `files[i]`."""
        self.files = files
        self.layout = files[0].layout
        self.bounds = bounds
        self.entry = entry
        self._leaf_budget = leaf_budget
        self._ancestors: list[tuple[Rows, np.ndarray]] = []
        self._readers: dict[tuple[str, str], list[Rows]] = {}  # shared by all subsets
        self._offsets: dict[str, np.ndarray] = {}
        self._values: dict[tuple[str, str], np.ndarray] = {}
        self._references: dict[tuple[str, str], tuple[np.ndarray, np.ndarray]] = {}
        self._items_in: dict[tuple[int, str], np.ndarray] = {}

    @classmethod
    def of(cls, ranges: Sequence[tuple[DelphesFile, int, int]], leaf_budget: float = math.inf) -> Rows:
        """All entries from start to stop of each (file, start, stop). No leaf may outgrow `leaf_budget` bytes."""
        bounds = np.cumsum([0, *(stop - start for _, start, stop in ranges)])
        entry = np.concatenate([np.arange(start, stop) for _, start, stop in ranges])
        return cls([file for file, _, _ in ranges], bounds, entry, leaf_budget)

    def __len__(self) -> int:
        return len(self.entry)

    def take(self, index: np.ndarray) -> Rows:
        """The rows at the increasing positions `index`."""
        subset = Rows(self.files, np.searchsorted(index, self.bounds), self.entry[index], self._leaf_budget)
        subset._ancestors = [(self, index), *((rows, places[index]) for rows, places in self._ancestors)]
        subset._readers = self._readers
        return subset

    def positions_in(self, ancestor: Rows) -> np.ndarray:
        """Where these rows are among those that they were taken from."""
        return next(index for rows, index in [(self, np.arange(len(self))), *self._ancestors] if rows is ancestor)

    def by_file(self) -> Iterator[tuple[DelphesFile, slice]]:
        """Each file that has rows, with those rows."""
        bounds = self.bounds.tolist()
        for file, start, stop in zip(self.files, bounds, bounds[1:], strict=False):
            if stop > start:
                yield file, slice(start, stop)

    def locate(self, row: int) -> str:
        """The file and entry of a row, for messages."""
        return f"{public(self._path_of(row))}, entry {self.entry[row]}"

    @property
    def first_file(self) -> str:
        """A file with this layout, for messages."""
        return public(self.files[0].path)

    def _path_of(self, row: int) -> str:
        return self.files[int(np.searchsorted(self.bounds, row, "right")) - 1].path

    def leaves_read(self) -> list[list[tuple[str, str]]]:
        """Each (collection, leaf) that these rows or their subsets have read, grouped by the first to read it."""
        groups: dict[Rows, list[tuple[str, str]]] = {}
        for key, readers in self._readers.items():
            groups.setdefault(readers[0], []).append(key)
        return list(groups.values())

    def offsets(self, collection: str) -> np.ndarray:
        """Where each event's objects start among the values of `collection`, and where the last one's end."""
        if collection not in self._offsets:
            leaves = self.layout[collection].leaves
            self.values(collection, next((name for name in _COUNTING_LEAVES if name in leaves), next(iter(leaves))))
        return self._offsets[collection]

    def values(self, collection: str, leaf: str) -> np.ndarray:
        """One leaf of all these events' objects, end to end."""
        key = collection, leaf
        if key not in self._values:
            values = self._inherit(key)
            if values is None:
                readers = self._readers.setdefault(key, [])
                values = self._borrow(key, max(readers, key=len)) if readers else self._read(*key)
                readers.append(self)
            self._values[key] = values
        return self._values[key]

    def _borrow(self, key: tuple[str, str], other: Rows) -> np.ndarray:
        """A leaf from a relative that has it, such as the same region under a variation, and the rest from files."""
        whole = self._ancestors[-1][0] if self._ancestors else self
        places = np.full(len(whole), -1)
        places[other.positions_in(whole)] = np.arange(len(other))
        places = places[self.positions_in(whole)]
        rest = self.take(np.flatnonzero(places < 0))
        places[places < 0] = len(other) + np.arange(len(rest))
        values, theirs = np.concatenate([other._values[key], rest._read(*key)]), other._offsets[key[0]]
        offsets, items = take_lists(np.concatenate([theirs, theirs[-1] + rest._offsets[key[0]][1:]]), places)
        self._offsets.setdefault(key[0], offsets)
        return values.take(items, axis=0)

    def _inherit(self, key: tuple[str, str]) -> np.ndarray | None:
        collection = key[0]
        for generation, (rows, index) in enumerate(self._ancestors):
            if key in rows._values:
                if (generation, collection) not in self._items_in:
                    offsets, self._items_in[generation, collection] = take_lists(rows._offsets[collection], index)
                    self._offsets.setdefault(collection, offsets)
                return rows._values[key].take(self._items_in[generation, collection], axis=0)
        return None

    def references(self, collection: str, name: str) -> tuple[np.ndarray, np.ndarray]:
        """For each object of `collection`, where its references `name` start among their numbers; and those."""
        if (collection, name) not in self._references:
            leaf = self.layout[collection].references[name]
            sizes, pieces = self._bytes(leaf)
            offsets = self.offsets(collection)
            starts, numbers, bad = references.parse(np.concatenate(pieces), sizes, offsets, name != "Particle")
            if bad >= 0:
                raise self._uneven(bad, leaf)
            self._references[collection, name] = starts, numbers
        return self._references[collection, name]

    def _uneven(self, row: int, leaf: Leaf) -> BadFileError:
        return BadFileError(
            self._path_of(row),
            f"{self.locate(row)}: is corrupt, since {leaf.branch} does not have one value for each object. "
            "Copy or simulate the file again, or take it off the card.",
        )

    def _bytes(self, leaf: Leaf) -> tuple[np.ndarray, list[np.ndarray]]:
        """How many bytes each event has of a leaf, and all those in pieces."""
        parts = list(self.by_file())
        expected = sum(file.bytes_per_entry(leaf) * (rows.stop - rows.start) for file, rows in parts)
        if expected > self._leaf_budget and len(self) > 1:
            raise TooManyRowsError(expected / self._leaf_budget)

        sizes = np.zeros(len(self), np.int32)

        def read(part: tuple[DelphesFile, slice]) -> list[np.ndarray]:
            return part[0].read(leaf, self.entry[part[1]], sizes[part[1]])

        found = concurrently(read, parts) if any(file.waits_for(leaf) for file, _ in parts) else map(read, parts)
        return sizes, [np.empty(0, np.uint8), *chain.from_iterable(found)]

    def _read(self, collection: str, name: str) -> np.ndarray:
        stored_class, leaf = self.layout[collection].stored_class, self.layout[collection].leaves[name]
        sizes, pieces = self._bytes(leaf)
        shape = (*leaf.shape[:-1], leaf.padding + leaf.shape[-1]) if leaf.padding else leaf.shape
        item_bytes = leaf.dtype.itemsize * math.prod(shape)
        most = MOST_OF_A_CLASS.get(stored_class, MOST_OBJECTS)
        if (largest := int(sizes.max(initial=0)) // item_bytes) > most:
            raise BadFileError(
                self._path_of(int(sizes.argmax())),
                f"{self.locate(int(sizes.argmax()))}: {collection} holds {largest:,} objects, over the limit of "
                f"{most:,} in one event. Raise its threshold in the Delphes card, or take the file off the card.",
            )
        offsets = _offsets_from_sizes(sizes, item_bytes)
        known = self._offsets.setdefault(collection, offsets)
        if offsets[-1] * item_bytes != sum(map(len, pieces)) or not np.array_equal(known, offsets):
            raise self._uneven(int(np.argmax(np.diff(known) * item_bytes != sizes)), leaf)
        stored = leaf.dtype.newbyteorder(">")
        values = np.concatenate([piece.view(stored) for piece in pieces], dtype=leaf.dtype).reshape(-1, *shape)
        return np.ascontiguousarray(values[..., leaf.padding :])
