"""The start of a ROOT file and the keys of its top directory. uproot takes a tenth of a small file's time for it.

Places take 4 bytes, or 8 in a record whose version says that the file is large.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple
from uuid import UUID

from briki.processors.reader.baskets import Bytes

HEAD_BYTES = 4096
DIRECTORY_BYTES = 42


class Head(NamedTuple):
    """A file's UUID, the length that it should have, and the place of its top directory."""

    uuid: str
    end: int
    directory: int


class Key(NamedTuple):
    """An object of a directory, and the place and length of its record."""

    name: str
    cycle: int
    stored_class: str
    place: int
    length: int


def parse_head(data: Bytes) -> Head:
    """What a file's first bytes say."""
    large = int.from_bytes(data[4:8]) >= 1_000_000
    begin, end, name_bytes, identity = struct.unpack_from(">8xiq16xi19x16s" if large else ">8xii12xi15x16s", data)
    return Head(str(UUID(bytes=identity)), end, begin + name_bytes)


def keys_range(directory: Bytes) -> tuple[int, int]:
    """The place and length of the record that lists a directory's keys."""
    length, place = struct.unpack_from(">10xi20xq" if int.from_bytes(directory[:2]) > 1000 else ">10xi12xi", directory)
    return place, length


def _key(data: bytes, at: int) -> tuple[Key, int]:
    """The key at `at`, and where it ends."""
    layout = ">i12xhq8x" if int.from_bytes(data[at + 4 : at + 6]) > 1000 else ">i12xhi4x"
    (length, cycle, place), texts = struct.unpack_from(layout, data, at), []
    at += struct.calcsize(layout)
    for _ in ("class", "name", "title"):
        start, size = (at + 1, data[at]) if data[at] < 255 else (at + 5, int.from_bytes(data[at + 1 : at + 5]))
        texts.append(data[start : (at := start + size)].decode(errors="replace"))
    return Key(texts[1], abs(cycle), texts[0], place, length), at


def parse_keys(record: bytes) -> Iterator[Key]:
    """The keys that a record lists, after its own key and their number."""
    at = _key(record, 0)[1] + 4
    for _ in range(int.from_bytes(record[at - 4 : at])):
        key, at = _key(record, at)
        yield key
