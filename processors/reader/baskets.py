"""Inflating baskets, and taking chosen entries out of them.

The payload of a basket of `n` entries is their big-endian values, then `n + 1`, then `n + 1` offsets.
"""

import struct
from typing import Any

import numpy as np
import uproot
from deflate import zlib_decompress
from numba import njit

Bytes = bytes | bytearray

_KEY = struct.Struct(">i2xi4xh").unpack_from  # bytes on disk, bytes when inflated, bytes of this key
BLOCK_HEADER = 9
LARGEST_BLOCK = 0xFFFFFF


def inflate(record: bytes, limit: int) -> Bytes:
    """The payload of a ROOT record that can be no longer than `limit`. Checksums are verified."""
    stored, size, at = _KEY(record)
    if stored != len(record) or not 0 < size <= limit:
        raise ValueError("a record's key does not match the tree")
    if stored - at == size:
        return record[at:]
    if size <= LARGEST_BLOCK and record[at : at + 2] == b"ZL":
        payload = zlib_decompress(record[at + BLOCK_HEADER :], size)
    else:
        payload = bytearray()
        while at < stored and len(payload) < size:
            packed, plain = (int.from_bytes(record[i : i + 3], "little") for i in (at + 3, at + 6))
            block = record[at : at + BLOCK_HEADER + packed]
            payload += zlib_decompress(block[BLOCK_HEADER:], plain) if block[:2] == b"ZL" else _other(block, plain)
            at += len(block)
    if len(payload) != size:
        raise ValueError("a record inflates to the wrong length")
    return payload


def _other(block: bytes, size: int) -> bytes:
    chunk = uproot.source.chunk.Chunk.wrap(_Anonymous, np.frombuffer(block, np.uint8))
    return uproot.compression.decompress(chunk, uproot.Cursor(0), {}, len(block), size).raw_data.tobytes()


class _Anonymous:
    file_path = "named above"


@njit(cache=True, inline="always")
def word(data: np.ndarray, at: int) -> Any:
    """The big-endian, unsigned four bytes at `at`."""
    i = np.uint64(at)
    one = np.uint64(1)
    return np.int64(
        np.uint32(data[i]) << 24
        | np.uint32(data[i + one]) << 16
        | np.uint32(data[i + one + one]) << 8
        | np.uint32(data[i + one + one + one])
    )


@njit(cache=True, inline="always")
def _copy(source: np.ndarray, start: int, stop: int, target: np.ndarray, at: int) -> int:
    read, write = np.uint64(start), np.uint64(at)
    for i in range(np.uint64(stop - start)):
        target[write + i] = source[read + i]
    return at + stop - start


@njit(cache=True)
def take_entries(
    payload: np.ndarray, first: int, count: int, entries: np.ndarray, sizes: np.ndarray, taken: np.ndarray
) -> int:
    """Copy those of the sorted `entries` that lie in a basket of `count` entries from `first` on, and count the bytes.

    They go to `taken`, which must have room for the whole payload, and the length of each to its place in `sizes`.
    """
    offsets = len(payload) - 4 * (count + 1)
    border = offsets - 4
    if not 1 <= count <= len(payload) or border < 0 or word(payload, border) != count + 1:
        raise ValueError("a basket does not hold the entries that its branch lists")
    shift = word(payload, offsets)
    filled = run_start = run_stop = 0
    for wanted in range(np.searchsorted(entries, first), np.searchsorted(entries, first + count)):
        local = entries[np.uint64(wanted)] - first
        start = word(payload, offsets + 4 * local) - shift
        stop = word(payload, offsets + 4 * local + 4) - shift if local + 1 < count else border
        if not run_stop <= start <= stop <= border:
            raise ValueError("a basket's offsets are out of order")
        if start != run_stop:
            filled = _copy(payload, run_start, run_stop, taken, filled)
            run_start = start
        run_stop = stop
        sizes[np.uint64(wanted)] = stop - start
    return _copy(payload, run_start, run_stop, taken, filled)
