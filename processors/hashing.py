"""Random draws that are a function of an event's own content, so they survive chunking, renaming and hadd."""

from enum import IntEnum
from uuid import UUID
from zlib import crc32

import numpy as np

from briki.processors.reader.rows import Rows


class Split(IntEnum):
    """What an event is used for."""

    TRAINING = 0
    VALIDATION = 1
    TEST = 2


FRACTIONS = {Split.TRAINING: 0.64, Split.VALIDATION: 0.16, Split.TEST: 0.20}


def _mix(bits: np.ndarray) -> np.ndarray:
    """One step of the SplitMix64 generator (Steele, Lea and Flood, 2014)."""
    bits = bits + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def event_keys(rows: Rows, met: np.ndarray, phi: np.ndarray) -> np.ndarray:
    """64 bits for each event: those of its missing pT and direction, or its file and entry if `met` is zero."""
    high, low = (np.asarray(part, np.float32).view(np.uint32).astype(np.uint64) for part in (met, phi))
    keys = high << np.uint64(32) | low
    if not high.all():
        for file, part in rows.by_file():
            identity = UUID(file.uuid).int
            by_place = _mix(rows.entry[part].astype(np.uint64)) ^ np.uint64((identity ^ identity >> 64) % 2**64)
            keys[part] = np.where(high[part] == 0, by_place, keys[part])
    return keys


def uniform(keys: np.ndarray, seed: int, purpose: str, index: np.ndarray | int = 0) -> np.ndarray:
    """A number in [0, 1) for each key, independent for each seed, purpose and object `index`."""
    stream = _mix(np.array([seed << 32 | crc32(purpose.encode())], np.uint64))
    bits = _mix(_mix(keys ^ stream) + np.asarray(index, np.uint64))
    return (bits >> np.uint64(11)) * 2.0**-53


def split(keys: np.ndarray, seed: int, fold: int = 0, folds: int = 1) -> np.ndarray:
    """The `Split` of each event. Stored networks rely on this never changing.

    With several `folds`, the network of one `fold` is tested on that fold and tuned on the next.
    """
    draws = uniform(keys, seed, "split")
    if folds == 1:
        return np.digitize(draws, [FRACTIONS[Split.TRAINING], 1 - FRACTIONS[Split.TEST]]).astype(np.uint8)
    ahead = ((draws * folds).astype(int) - fold) % folds
    return np.maximum(Split.TEST - ahead, Split.TRAINING).astype(np.uint8)


def share(part: Split, folds: int = 1) -> float:
    """The share of all events that are scored as validation or as test events."""
    return FRACTIONS[part] if folds == 1 else 1
