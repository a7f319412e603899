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

from briki.processors.reader.baskets import BLOCK_HEADER, GROUP_BYTES, LARGEST_BLOCK, take_entries, word

_SHORTEST_KEY = 18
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
def _inflated(descriptor: int, baskets: np.ndarray, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The payloads of the first few baskets, and where each ends."""
    record, payloads, ends = np.empty(0, np.uint8), np.empty(GROUP_BYTES, np.uint8), np.empty(len(baskets), np.int64)
    decompressor, count, end = _allocate(), 0, 0
    while decompressor and count < len(baskets):
        place, length = baskets[count, 0], baskets[count, 1]
        if not _SHORTEST_KEY <= length <= LARGEST_BLOCK:
            break
        if length > len(record):
            record = np.empty(2 * length, np.uint8)
        source = np.intp(record.ctypes.data)
        if _pread(np.int32(descriptor), source, length, place) != length or word(record, 0) != length:
            break
        size, key = word(record, 6), word(record, 12) & 0xFFFF
        if not 0 < size <= min(limit, LARGEST_BLOCK) or key >= length:
            break
        if size > len(payloads) and not count:
            payloads = np.empty(size, np.uint8)
        if end + size > len(payloads):
            break
        packed = length - key - BLOCK_HEADER
        if length - key == size:
            payloads[end : end + size] = record[key:length]
        elif packed <= 0 or record[key] != ord("Z") or record[key + 1] != ord("L"):
            break
        elif _decompress(decompressor, source + length - packed, packed, np.intp(payloads.ctypes.data) + end, size, 0):
            break  # with no place to report another length, it fails unless it fills `size` and the checksum holds
        end += size
        ends[count] = end
        count += 1
    _free(decompressor)
    return payloads[:end], ends[:count]


@njit(cache=True, nogil=True)
def take_usual(
    descriptor: int, baskets: np.ndarray, limit: int, entries: np.ndarray, sizes: np.ndarray
) -> tuple[int, np.ndarray]:
    """How many of the first baskets were read, and `take_entries` of those."""
    payloads, ends = _inflated(descriptor, baskets, limit)
    return len(ends), take_entries(payloads, ends, baskets[: len(ends)], entries, sizes) if len(ends) else payloads
