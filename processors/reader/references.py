"""ROOT's references, and the objects that they stand for. They join on the low 24 bits of `fUniqueID`.

A TRef is a version, its target's number, and 6 more bytes. A TRefArray is a byte count, 23 bytes that hold its
length at 17, and its targets' numbers.
"""

import numpy as np
from numba import njit

from briki.processors.reader.baskets import word

_NUMBER = 0xFFFFFF
_REFERENCE_BYTES = 12
_LENGTH_AT = 17
_ARRAY_HEADER = 27


@njit(cache=True)
def parse(data: np.ndarray, sizes: np.ndarray, offsets: np.ndarray, arrays: bool) -> tuple[np.ndarray, np.ndarray, int]:
    """For each object, where its references start among all their numbers; those; and the first bad event, or −1.

    Each event has `sizes` bytes of `data`, and objects as `offsets` says.
    """
    starts, numbers = np.zeros(offsets[-1] + 1, np.int64), np.empty(len(data) // 4, np.int64)
    at = end = filled = 0
    for event in range(len(sizes)):
        end += sizes[event]
        for place in range(offsets[event], offsets[event + 1]):
            first, count, size = at + 2, 1, _REFERENCE_BYTES
            if arrays:
                if at + _ARRAY_HEADER > end:
                    return starts, numbers, event
                first, count = at + _ARRAY_HEADER, word(data, at + _LENGTH_AT)
                size = _ARRAY_HEADER + 4 * count
            if at + size > end or (arrays and word(data, at) & 0x3FFFFFFF != size - 4):
                return starts, numbers, event
            for i in range(count):
                numbers[filled + i] = word(data, first + 4 * i) & _NUMBER
            at, filled = at + size, filled + count
            starts[place + 1] = filled
        if at != end:
            return starts, numbers, event
    return starts, numbers[:filled], -1


@njit(cache=True)
def join(events: np.ndarray, numbers: np.ndarray, offsets: np.ndarray, unique_ids: np.ndarray) -> np.ndarray:
    """The place in a collection of the object with each number in each of the rising `events`, or −1."""
    places = np.full(len(numbers), -1, np.int64)
    table = np.zeros(numbers.max() + 1 if len(numbers) else 0, np.int32)  # one more than each number's place
    for i in range(len(numbers)):
        start, stop = offsets[events[i]], offsets[events[i] + 1]
        if i == 0 or events[i] != events[i - 1]:
            for place in range(start, stop):
                number = np.int64(unique_ids[place]) & _NUMBER
                if 0 < number < len(table):
                    table[number] = place + 1
        if table[numbers[i]] > start:
            places[i] = table[numbers[i]] - 1
    return places
