"""The usual baskets of a local file, read and inflated without Python in between, which would double their cost.

The usual basket is stored plain or as one zlib block. At any other, and at most faults, the loop just stops: the
general path in `file.py` then takes over, and reports what is wrong.
"""

import ctypes

import numpy as np
from deflate import _deflate
from llvmlite.binding import add_symbol
from numba import njit
from numba.types import ExternalFunction, int32, int64, intp, uint32, void

from briki.processors.reader import tables
from briki.processors.reader.baskets import BLOCK_HEADER, LARGEST_BLOCK, take_entries, word

_SHORTEST_KEY = 18
_PAST_THE_VALUES = 16  # room for the count of offsets, and for a repeat that reaches beyond it
_SIGNATURES = {
    "libdeflate_alloc_decompressor": intp(),
    "libdeflate_zlib_decompress": int32(intp, intp, intp, intp, intp, intp),
    "libdeflate_free_decompressor": void(intp),
    "libdeflate_adler32": uint32(uint32, intp, intp),
}
_library = ctypes.CDLL(_deflate.__file__)
AVAILABLE = all(hasattr(_library, name) for name in _SIGNATURES)  # a build of `deflate` may hide them
for _name in _SIGNATURES if AVAILABLE else ():
    add_symbol(_name, ctypes.cast(getattr(_library, _name), ctypes.c_void_p).value)
_allocate, _decompress, _free, _adler32 = (ExternalFunction(*function) for function in _SIGNATURES.items())
_pread = ExternalFunction("pread", intp(int32, intp, intp, int64))


@njit(cache=True)
def _with_room(buffer: np.ndarray, size: int, kept: int = 0) -> np.ndarray:
    """A buffer of at least `size` that starts with the first `kept` items of this one."""
    if size <= len(buffer):
        return buffer
    larger = np.empty(2 * size, buffer.dtype)
    for i in range(np.uint64(kept)):
        larger[i] = buffer[i]
    return larger


@njit(cache=True)
def _inflate(decompressor: int, block: np.ndarray, payload: np.ndarray) -> bool:
    """With no place to report another length, libdeflate fails unless it fills `payload` and the checksum holds."""
    source, target = np.intp(block.ctypes.data), np.intp(payload.ctypes.data)
    return not _decompress(decompressor, source, len(block), target, len(payload), 0)


@njit(cache=True)
def _inflate_values(decompressor: int, block: np.ndarray, payload: np.ndarray, count: int) -> bool:
    """Inflate only as far as the table of offsets, by giving too little room. Says whether it got that far."""
    border = len(payload) - 4 * (count + 2)
    payload[border : border + 4] = 0xFF
    _inflate(decompressor, block, payload[: border + _PAST_THE_VALUES])
    return word(payload, border) == count + 1


@njit(cache=True, nogil=True)
def take_usual(
    descriptor: int, baskets: np.ndarray, limit: int, entries: np.ndarray, sizes: np.ndarray, known: np.ndarray
) -> tuple[int, np.ndarray, np.ndarray]:
    """How many of the first baskets were read; `take_entries` of those; and their `tables`, unless some are `known`.

    libdeflate promises nothing of an output that it could not finish. So a payload that ends in a known table
    counts only if it has the block's checksum, and is otherwise inflated whole.
    """
    record, room, kept = np.empty(0, np.uint8), np.empty(0, np.uint8), np.empty(0, np.uint32)
    taken = np.empty(min(max(2 * baskets[:, 1].sum(), 0), LARGEST_BLOCK), np.uint8)
    decompressor, done, filled, table, tabled = _allocate(), 0, 0, 0, 0
    while decompressor and done < len(baskets):
        place, length, first, count = baskets[done]
        if not _SHORTEST_KEY <= length <= LARGEST_BLOCK:
            break
        record = _with_room(record, length)
        if _pread(np.int32(descriptor), np.intp(record.ctypes.data), length, place) != length:
            break
        size, key = word(record, 6), word(record, 12) & 0xFFFF
        if word(record, 0) != length or not 0 < size <= min(limit, LARGEST_BLOCK) or key >= length:
            break
        payload, block = record[key:length], record[key + BLOCK_HEADER : length]
        if len(payload) != size:
            if len(block) < 4 or record[key] != ord("Z") or record[key + 1] != ord("L"):
                break
            room = _with_room(room, size)
            payload = room[:size]
            table, alike = tables.find(known, table, first, count, size)
            if alike := alike and _inflate_values(decompressor, block, payload, count):
                tables.restore(known, table, key, payload)
                alike = _adler32(np.uint32(1), np.intp(payload.ctypes.data), size) == word(record, length - 4)
            if not (alike or _inflate(decompressor, block, payload)):
                break
            if not len(known) and tables.worth_keeping(count, size):
                kept = _with_room(kept, tabled + size, tabled)
                tabled = tables.keep(kept, tabled, first, count, payload)
        taken = _with_room(taken, filled + size, filled)
        filled += take_entries(payload, first, count, entries, sizes, taken[filled:])
        done += 1
    _free(decompressor)
    return done, taken[:filled].copy(), kept[:tabled].copy() if tabled else known
