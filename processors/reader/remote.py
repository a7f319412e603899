"""Files behind URLs, where the cost is in round trips: many ranges go in one request, and many files at once."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from queue import Queue
from typing import Any, TypeVar

import uproot
from uproot.source.fsspec import FSSpecSource

from briki.processors.reader.https import HTTPSource
from briki.urls import TIMEOUT, require_client

Item = TypeVar("Item")
Result = TypeVar("Result")
Range = Sequence[int]  # a place and a length

FILES_AT_ONCE = 32
_GAP = 4096  # bytes that are cheaper to fetch than to leave out
_SOURCES = {"root": uproot.XRootDSource, "http": HTTPSource, "https": HTTPSource}


def open_url(url: str) -> Any:
    """An uproot source, over a protocol's own requests for many ranges, or else over fsspec."""
    require_client(url)
    source = _SOURCES.get(url.partition("://")[0], FSSpecSource)
    return source(url, **uproot.open.defaults | {"use_threads": False, "timeout": TIMEOUT})


def coalesced(ranges: Iterable[Range]) -> list[tuple[int, int]]:
    """The (start, stop) of stretches that cover the sorted ranges.

    >>> coalesced([(0, 10), (20, 10), (9000, 10)])
    [(0, 30), (9000, 9010)]
    """
    stretches: list[tuple[int, int]] = []
    for place, length in ranges:
        if stretches and place <= stretches[-1][1] + _GAP:
            stretches[-1] = stretches[-1][0], max(stretches[-1][1], place + length)
        else:
            stretches.append((place, place + length))
    return stretches


def fetch(source: Any, ranges: Iterable[Range]) -> dict[int, bytes]:
    """The bytes of each range, by its place."""
    if not (ranges := sorted(ranges, key=tuple)):
        return {}
    chunks = iter(sorted(source.chunks(coalesced(ranges), Queue()), key=lambda chunk: chunk.start))
    found, start, data = {}, 0, memoryview(b"")
    for place, length in ranges:
        while place + length > start + len(data):
            chunk = next(chunks)
            start, data = chunk.start, memoryview(chunk.raw_data)
        found[place] = bytes(data[place - start : place - start + length])
    return found


def concurrently(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Call a function that waits on the network for many items at once."""
    if len(items) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(FILES_AT_ONCE) as threads:
        return list(threads.map(function, items))
