"""The usual baskets of a local file, read and inflated without Python in between, which would double their cost.

The usual basket is stored plain or as one zlib block. At any other, and at any fault, the loop just stops: the
general path in `file.py` then takes over, and reports what is wrong.
"""

import ctypes

import numpy as np
from deflate import _deflate
from llvmlite.binding import add_symbol
from numba import njit
from numba.types import ExternalFunction, int32, int64, intp, void

from briki.processors.reader.baskets import BLOCK_HEADER, LARGEST_BLOCK, take_entries, word

_SHORTEST_KEY = 18
_SLACK = 512  # libdeflate leaves its quick loop this near to the end of a buffer, which is much of a small basket
_SIGNATURES = {
    "libdeflate_alloc_decompressor": intp(),
    "libdeflate_zlib_decompress": int32(intp, intp, intp, intp, intp, intp),
    "libdeflate_free_decompressor": void(intp),
}
_library = ctypes.CDLL(_deflate.__file__)
AVAILABLE = all(hasattr(_library, name) for name in _SIGNATURES)  # a build of `deflate` may hide them
for _name in _SIGNATURES if AVAILABLE else ():
    add_symbol(_name, ctypes.cast(getattr(_library, _name), ctypes.c_void_p).value)
_allocate, _decompress, _free = (ExternalFunction(name, signature) for name, signature in _SIGNATURES.items())
_pread = ExternalFunction("pread", intp(int32, intp, intp, int64))


@njit(cache=True)
def _with_room(buffer: np.ndarray, size: int, kept: int = 0) -> np.ndarray:
    """A buffer of at least `size` that starts with the first `kept` bytes of this one."""
    if size <= len(buffer):
        return buffer
    larger = np.empty(2 * size, np.uint8)
    larger[:kept] = buffer[:kept]
    return larger


@njit(cache=True, nogil=True)
def take_usual(
    descriptor: int, baskets: np.ndarray, limit: int, in_all: int, entries: np.ndarray, sizes: np.ndarray
) -> tuple[int, np.ndarray]:
    """How many of the first baskets were read, and `take_entries` of those.

    The whole leaf has `limit` bytes in `in_all` entries.
    """
    likely = limit / in_all * (1.2 * len(entries) + (baskets[0, 3] if len(baskets) else 0))
    record, payload = np.empty(0, np.uint8), np.empty(0, np.uint8)
    taken = np.empty(int(min(max(likely, 0), LARGEST_BLOCK)), np.uint8)
    written = np.zeros(1, np.intp)
    decompressor, done, filled = _allocate(), 0, 0
    while decompressor and done < len(baskets):
        place, length, first, count = baskets[done]
        if not _SHORTEST_KEY <= length <= LARGEST_BLOCK:
            break
        record = _with_room(record, length)
        source = np.intp(record.ctypes.data)
        if _pread(np.int32(descriptor), source, length, place) != length or word(record, 0) != length:
            break
        size, key = word(record, 6), word(record, 12) & 0xFFFF
        if not 0 < size <= min(limit, LARGEST_BLOCK) or key >= length:
            break
        plain, start = record[key:length], key + BLOCK_HEADER
        if len(plain) != size:
            if start >= length or record[key] != ord("Z") or record[key + 1] != ord("L"):
                break
            payload = _with_room(payload, size + _SLACK)
            target, counter = np.intp(payload.ctypes.data), np.intp(written.ctypes.data)
            failed = _decompress(decompressor, source + start, length - start, target, size + _SLACK, counter)
            if failed or written[0] != size:  # it fails unless the checksum holds
                break
            plain = payload[:size]
        taken = _with_room(taken, filled + size, filled)
        filled += take_entries(plain, first, count, entries, sizes, taken[filled:])
        done += 1
    _free(decompressor)
    return done, taken[:filled]
