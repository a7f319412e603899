"""The branch headers of a Delphes tree, skimmed for the few numbers that reading needs.

Every streamed ROOT object starts with its byte count, so one compiled pass hops over all the rest. The
member order is that of TTree versions 19 and 20, TBranch 12 and 13, and TBranchElement 9 and 10.
"""

import re
import struct
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numba import njit

ONE_PER_EVENT = ("Event", "HepMCEvent", "LHEFEvent", "LHCOEvent", "MissingET", "ScalarHT")
SINGLE = "single"  # the kin of all their leaves
_HAS_COUNT = 0x40000000
_NEW_CLASS = 0xFFFFFFFF
_CLONES_MEMBER = 31
_WITH_OFFSETS_AND_VALUES = 11
_FIXED_ARRAY = 20
_OBJECT = 61
_OBJECT_ARRAY = 81
_FOUR_VECTORS = ("Area", "SoftDroppedJet", "SoftDroppedSubJet1", "SoftDroppedSubJet2")
_REFERENCES = ("Particle", "Particles", "Constituents")
_NUMBERS = {
    1: "i1",
    2: "i2",
    3: "i4",
    5: "f4",
    8: "f8",
    11: "u1",
    12: "u2",
    13: "u4",
    16: "i8",
    17: "u8",
    18: "?",
}

# Columns of the table of leaves.
BASKETS, SLOTS, TABLES, TOTAL_BYTES, ENTRIES, EMBEDDED = range(6)


@dataclass(frozen=True)
class Leaf:
    """A numeric member of a collection: its branch, its row in the table of leaves, and one object's type.

    `padding` counts items to skip at the start of the last axis. A TLorentzVector is stored as a header as
    long as four doubles, then px, py, pz and E. Leaves of one `kin` have the same number of objects in each event.
    """

    branch: str
    row: int
    dtype: np.dtype
    shape: tuple[int, ...]
    kin: str
    padding: int = 0


@dataclass(frozen=True)
class Collection:
    """A top-level branch: the Delphes class stored in it, and its numeric leaves and references by name."""

    stored_class: str
    leaves: dict[str, Leaf]
    references: dict[str, Leaf]


Layout = dict[str, Collection]


@njit(cache=True, boundscheck=True)
def _number(data: np.ndarray, at: int, size: int) -> int:
    value: Any = 0
    for i in range(size):
        value = (value << 8) | np.int64(data[at + i])
    return value


@njit(cache=True)
def _after(data: np.ndarray, at: int) -> int:
    """Where the counted object at `at` ends."""
    count = _number(data, at, 4)
    if not count & _HAS_COUNT:
        raise ValueError("an object in the tree's header has no byte count")
    return at + 4 + (count & ~_HAS_COUNT)


@njit(cache=True)
def _text(data: np.ndarray, at: int) -> tuple[int, int]:
    """The start and end of the characters of the TString at `at`."""
    size = _number(data, at, 1)
    return (at + 1, at + 1 + size) if size < 255 else (at + 5, at + 5 + _number(data, at + 1, 4))


@njit(cache=True)
def _elements(data: np.ndarray, at: int) -> tuple[int, int]:
    """The length of the TObjArray at `at`, and where its first element is."""
    at = _text(data, at + 16)[1]
    return _number(data, at, 4), at + 8


@njit(cache=True, boundscheck=True)
def _past_class(data: np.ndarray, at: int) -> int:
    """Where the element of an array at `at` starts, after its byte count and its class."""
    start = at + 8
    if _number(data, at + 4, 4) == _NEW_CLASS:
        while data[start]:
            start += 1
        start += 1
    return start


@njit(cache=True, boundscheck=True)
def _skim(data: np.ndarray, at: int, table: np.ndarray, text: np.ndarray) -> tuple[int, int]:
    """Fill a row of `table` and a line of `text` for each collection and each of its leaves."""
    remaining, at = _elements(data, at)
    children = resume = rows = written = 0
    while remaining or children:
        is_child, end = children > 0, _after(data, at)
        children, remaining = children - is_child, remaining - (not is_child)
        element = _past_class(data, at)
        branch = element + 6
        version = _number(data, branch + 4, 2)
        if version in (12, 13):  # a plain TBranch has its TNamed here, whose version is 1
            named = branch + 6
            numbers = _after(data, _after(data, named))
            sizes = numbers + 24 if version == 12 else _after(data, numbers + 24)
            subbranches = sizes + 44
            table[rows, BASKETS] = _number(data, numbers + 12, 4)
            table[rows, SLOTS] = _number(data, sizes + 4, 4)
            table[rows, ENTRIES] = _number(data, sizes + 12, 8)
            table[rows, TOTAL_BYTES] = _number(data, sizes + 28, 8)
            table[rows, EMBEDDED] = _after(data, _after(data, subbranches))
            table[rows, TABLES] = _after(data, table[rows, EMBEDDED])
            rows += 1

            clones = _text(data, _text(data, _text(data, _after(data, branch))[1])[1])
            kinds = clones[1] + (14 if _number(data, element + 4, 2) >= 10 else 16) - 4
            for start, stop in (_text(data, named + 16), clones):
                for i in range(start, stop):
                    text[written] = data[i]
                    written += 1
                text[written] = 0
                written += 1
            is_member = is_child and _number(data, kinds, 4) == _CLONES_MEMBER
            text[written] = 1 + is_child + is_member
            text[written + 1] = 128 | data[kinds + 7]
            text[written + 2] = 0
            written += 3
            if not is_child:
                children, first = _elements(data, subbranches)
                resume, end = end, first
        elif not is_child:
            resume = end
        at = end if children else resume
    return rows, written


@lru_cache(maxsize=64)
def _layout(text: bytes) -> Layout:
    layout: Layout = {}
    current, kin = Collection("", {}, {}), ""
    fields = text.split(b"\0")[:-1]
    for row in range(len(fields) // 3):
        name, stored_class = (field.decode(errors="replace") for field in fields[3 * row : 3 * row + 2])
        role, streamer = fields[3 * row + 2]
        code = streamer & 127
        if role == 1:
            current, kin = Collection(stored_class, {}, {}), SINGLE if stored_class in ONE_PER_EVENT else str(row)
            if stored_class:
                layout.setdefault(name, current)  # like ROOT, the first of a name
        elif role == 3:
            member, _, dimensions = name.rpartition(".")[2].partition("[")
            shape = tuple(int(size) for size in re.findall(r"\d+", dimensions))
            if 0 in shape:
                raise ValueError(f"the branch {name} is an array of no length")
            if code < 2 * _FIXED_ARRAY and code % _FIXED_ARRAY in _NUMBERS:
                current.leaves[member] = Leaf(name, row, np.dtype(_NUMBERS[code % _FIXED_ARRAY]), shape, kin)
            elif (code == _OBJECT_ARRAY and member.endswith("P4")) or (code == _OBJECT and member in _FOUR_VECTORS):
                current.leaves[member] = Leaf(name, row, np.dtype(float), (*shape, 4), kin, padding=4)
            elif code == _OBJECT and member in _REFERENCES:
                current.references[member] = Leaf(name, row, np.dtype(np.uint8), (), name)
    return {name: collection for name, collection in layout.items() if collection.leaves}


def parse_tree(data: np.ndarray) -> tuple[int, Layout, np.ndarray]:
    """The entries, layout and table of leaves of a streamed TTree. Equal layouts are one object."""
    version = _number(data, 4, 2)
    if version not in (19, 20):
        raise ValueError(f"TTree version {version} is not one that ROOT 5.32 to 6 writes")
    at = 6
    for _base in ("TNamed", "TAttLine", "TAttFill", "TAttMarker"):
        at = _after(data, at)
    entries, cluster_ranges = struct.unpack_from(">q56xI", data.data, at)
    at += 116 + 2 * (1 + 8 * cluster_ranges)
    table = np.empty((len(data) // 100, 6), np.int64)  # no branch header is shorter than 100 bytes
    text = np.empty(len(data), np.uint8)
    rows, written = _skim(data, at if version == 19 else _after(data, at), table, text)
    if rows and entries > 0 and entries not in table[:rows, ENTRIES]:
        raise ValueError(f"the tree claims {entries} entries, which none of its branches has")
    return entries, _layout(text[:written].tobytes()), table[:rows].copy()


@njit(cache=True, boundscheck=True)
def baskets_holding(data: np.ndarray, leaf: np.ndarray, entries: np.ndarray) -> tuple[np.ndarray, int]:
    """The written baskets of a leaf that hold any of the sorted `entries`, and the first entry past them all.

    Each row is a basket's place in the file, its bytes, its first entry and its number of entries.
    """
    sizes = leaf[TABLES] + 1
    firsts = sizes + 4 * leaf[SLOTS] + 1
    seeks = firsts + 8 * leaf[SLOTS] + 1
    if leaf[BASKETS] >= leaf[SLOTS] or seeks + 8 * leaf[SLOTS] > len(data):
        raise ValueError("a branch's list of baskets overruns the tree's header")
    found = np.empty((leaf[BASKETS], 4), np.int64)
    count = passed = stop = 0
    for basket in range(leaf[BASKETS]):
        start, stop = stop, _number(data, firsts + 8 * basket + 8, 8)
        if stop < start:
            raise ValueError("a branch's baskets are out of order")
        if passed < len(entries) and entries[passed] < stop:
            found[count, 0] = _number(data, seeks + 8 * basket, 8)
            found[count, 1] = _number(data, sizes + 4 * basket, 4)
            found[count, 2], found[count, 3] = start, stop - start
            count += 1
            passed = np.searchsorted(entries, stop)
    return found[:count], stop


@njit(cache=True, boundscheck=True)
def _embedded_at(data: np.ndarray, leaf: np.ndarray) -> int:
    """Where the first object in a leaf's array of baskets starts. Those that were written are null there."""
    count, at = _elements(data, leaf[EMBEDDED])
    for _ in range(count):
        if _number(data, at, 4):
            return _past_class(data, at)
        at += 4
    raise ValueError("a branch has fewer entries than the tree")


def embedded_payload(data: np.ndarray, leaf: np.ndarray) -> bytes:
    """The last basket of a leaf, which a tree saved with `AutoSave` keeps in its header, laid out like a written one.

    There it is a key, the number of offsets, the offsets, room for the key again, and the values.
    """
    at = _embedded_at(data, leaf)
    (key,) = struct.unpack_from(">H", data.data, at + 14)
    entries, last, flag, listed = struct.unpack_from(">IIBI", data.data, at + key - 9)
    offsets = at + key + 4
    values = offsets + 4 * entries
    if flag != _WITH_OFFSETS_AND_VALUES or listed != entries or not key <= last <= len(data) - values:
        raise ValueError("a basket inside the tree's header is malformed")
    parts = data[values + key : values + last], (entries + 1).to_bytes(4), data[offsets:values], bytes(4)
    return b"".join(map(bytes, parts))
