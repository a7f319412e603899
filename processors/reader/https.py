"""An uproot source that asks for many ranges in one request, over connections that stay open.

uproot's own opens a connection for each request, and gives up on many ranges for good once it has asked for just one.
"""

import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from operator import itemgetter
from typing import Any
from urllib.parse import unquote

import uproot
import urllib3
from uproot.source.futures import TrivialFuture

from briki.urls import TIMEOUT

Stretch = tuple[int, int]

_RANGES_PER_REQUEST = 190  # Apache serves at most 200
_REQUESTS_AT_ONCE = 16
_MISMATCH = "the server sent other bytes than were asked for"
_PART = re.compile(rb"content-range: *bytes (\d+)-(\d+)/.*?\r\n\r\n", re.IGNORECASE | re.DOTALL)


@cache
def _connections() -> urllib3.PoolManager:
    retries = urllib3.Retry(connect=0, read=1, redirect=5)  # one more read, for a connection that was closed meanwhile
    return urllib3.PoolManager(maxsize=64, timeout=TIMEOUT, retries=retries)


def _parts(body: bytes) -> Iterator[tuple[int, memoryview]]:
    at = 0
    while found := _PART.search(body, at):
        at = found.end() + int(found[2]) + 1 - int(found[1])
        yield int(found[1]), memoryview(body)[found.end() : at]


class HTTPSource(uproot.source.chunk.Source):
    """A file on a server that honours `Range`. Where it serves only one range at a time, they are asked for at once."""

    closed = False

    def __init__(self, file_path: str, **options: Any) -> None:
        super().__init__()
        self._file_path, self._many = file_path, True
        auth = urllib3.util.parse_url(file_path).auth
        self._headers = urllib3.make_headers(basic_auth=unquote(auth)) if auth else {}

    def _get(self, stretches: Sequence[Stretch]) -> list[tuple[int, memoryview]]:
        """The parts that the server sends, each with its place."""
        wanted = {"Range": "bytes=" + ",".join(f"{start}-{stop - 1}" for start, stop in stretches)}
        try:
            answer = _connections().request(
                "GET", self._file_path, headers=self._headers | wanted, preload_content=False
            )
            if answer.status != 206:
                answer.close()  # it may be the whole file
                if len(stretches) > 1 and answer.status in (200, 400, 416, 501):
                    return []
                raise OSError(
                    "the server sends no ranges" if answer.status == 200 else f"{answer.status} {answer.reason}"
                )
            body = answer.read()
        except urllib3.exceptions.HTTPError as error:
            raise OSError(str(getattr(error, "reason", error))) from error
        if not (single := re.match(r"bytes (\d+)-\d+/(\d+)", answer.headers.get("Content-Range", ""))):
            return sorted(_parts(body), key=itemgetter(0))
        self._num_bytes = int(single[2])
        return [(int(single[1]), memoryview(body))]

    def _found(self, stretches: Sequence[Stretch], size: int) -> dict[Stretch, memoryview]:
        groups = [stretches[at : at + size] for at in range(0, len(stretches), size)]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
            answers = list((threads.map if groups[1:] else map)(self._get, groups))
        found = {}
        for group, parts in zip(groups, answers, strict=True):
            for start, stop in group:
                if (at := bisect(parts, start, key=itemgetter(0)) - 1) >= 0:  # a server may join neighbours
                    place, data = parts[at]
                    if stop <= place + len(data):
                        found[start, stop] = data[start - place : stop - place]
        return found

    def chunks(self, ranges: Sequence[Stretch], notifications: Any) -> list[uproot.source.chunk.Chunk]:
        """The bytes from start to stop of each range."""
        found = self._found(ranges, _RANGES_PER_REQUEST) if self._many else {}
        if missing := [stretch for stretch in ranges if stretch not in found]:
            self._many = False
            found |= self._found(missing, 1)
        if len(found) < len(set(ranges)):
            raise OSError(_MISMATCH)
        return [uproot.source.chunk.Chunk(self, *stretch, TrivialFuture(found[stretch])) for stretch in ranges]

    def chunk(self, start: int, stop: int) -> uproot.source.chunk.Chunk:
        """The bytes from `start` to `stop`, or to the end of the file."""
        parts = self._get([(start, stop)])
        if [place for place, _ in parts] != [start]:
            raise OSError(_MISMATCH)
        return uproot.source.chunk.Chunk(self, start, stop, TrivialFuture(parts[0][1]))

    def __enter__(self) -> "HTTPSource":
        return self

    def __exit__(self, *error: object) -> None:
        """The connections serve other files too."""
