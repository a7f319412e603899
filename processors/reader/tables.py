"""Baskets' tables of offsets, kept so that the other leaves of a collection need not inflate theirs.

Leaves whose items have one size have the same table, apart from the length of the key that each offset includes.
In a small basket it is a third of the work. Kept tables lie end to end, each behind its basket's first entry,
number of entries and bytes.
"""

import numpy as np
from numba import njit

NONE = np.empty(0, np.uint32)
_BEFORE = 3
_MOST_ENTRIES = 2**22  # a damaged header may claim any number


@njit(cache=True, inline="always")
def _swapped(word: np.uint32) -> np.uint32:
    return np.uint32(word << 24 | (word & 0xFF00) << 8 | word >> 8 & 0xFF00 | word >> 24)


@njit(cache=True)
def worth_keeping(count: int, size: int) -> bool:
    """Whether a basket of `count` entries in `size` bytes has a whole table, and few values beside it."""
    return size % 4 == 0 and 0 < 4 * count < size - 4 < 80 * count


@njit(cache=True)
def keep(tables: np.ndarray, at: int, first: int, count: int, payload: np.ndarray) -> int:
    """Put a payload's table at `at`, where there is room for the whole payload, and return where it ends."""
    tables[at], tables[at + 1], tables[at + 2] = first, count, len(payload)
    words, table = payload[-4 * (count + 1) :].view(np.uint32), tables[at + _BEFORE :]
    for i in range(len(words)):
        table[i] = words[i]
    return at + _BEFORE + len(words)


@njit(cache=True)
def regular(baskets: np.ndarray) -> np.ndarray:
    """The tables that some baskets have if each entry is four bytes. Not even the first leaf need inflate those."""
    entries = baskets[:, 3].sum()
    if entries > _MOST_ENTRIES:
        return np.empty(0, np.uint32)
    tables, at = np.zeros(entries + (_BEFORE + 1) * len(baskets), np.uint32), 0
    for _, _, first, count in baskets:
        tables[at], tables[at + 1], tables[at + 2] = first, count, 8 * (count + 1)
        table = tables[at + _BEFORE :]
        for i in range(count):
            table[i] = _swapped(np.uint32(4 * i))
        at += _BEFORE + count + 1
    return tables


@njit(cache=True)
def find(tables: np.ndarray, at: int, first: int, count: int, size: int) -> tuple[int, bool]:
    """Where the first table from `at` on lies that is not of an earlier basket, and whether it is of one like this."""
    while at < len(tables) and tables[at] < first:
        at += _BEFORE + int(tables[at + 1]) + 1
    return at, at < len(tables) and tables[at] == first and tables[at + 1] == count and tables[at + 2] == size


@njit(cache=True)
def restore(tables: np.ndarray, at: int, key: int, payload: np.ndarray) -> None:
    """End a payload with the table at `at`, for a key of another length. The last offset is not in use."""
    count, table = np.int64(tables[at + 1]), tables[at + _BEFORE :]
    words, shift = payload[-4 * (count + 1) :].view(np.uint32), np.uint32(key - np.int64(_swapped(table[0])))
    for i in range(len(words) - 1):
        words[i] = _swapped(np.uint32(_swapped(table[i]) + shift))
    words[count] = table[count]
