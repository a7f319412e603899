"""Delphes files as lazy events, and a card's objects and cuts on them."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Literal

import awkward as ak
import numpy as np

from briki.analysis.card import Card, load_card
from briki.analysis.inputs import files_matching
from briki.errors import BrikiError, nearest
from briki.processors.loading import Setup
from briki.processors.reader.file import DelphesFile
from briki.processors.reader.remote import concurrently
from briki.processors.reader.rows import Rows
from briki.processors.reader.schema import nano_events, rows_of
from briki.processors.search import Search
from briki.processors.selection import apply_cuts
from briki.urls import is_url, public

MODES = ("virtual", "dask")


def open(
    files: str | Path | Sequence[str | Path],
    mode: Literal["virtual", "dask"] = "virtual",
    *,
    partition_size: int = 100_000,
) -> Any:
    """The events of a path, a glob, a URL or a list of them, as lazy NanoEvents.

    A `virtual` array reads a leaf when it is first used. With `dask` it is a dask-awkward collection, in partitions of
    `partition_size` events, that reads only the columns which a computation needs.
    """
    if mode not in MODES:
        raise BrikiError(f"mode: {mode!r} is not known. {nearest(mode, MODES)}")
    if mode == "dask" and not find_spec("dask_awkward"):
        raise BrikiError("mode: 'dask' needs briki's 'dak' extra (in a clone: pip install '.[dak]').")
    if partition_size < 1:
        raise BrikiError(f"partition_size: {partition_size} is too small. Ask for at least 1.")
    patterns = [str(file) for file in ([files] if isinstance(files, str | Path) else files)]
    paths = [file.path for file in files_matching(patterns, Path.cwd(), "files")]
    if not paths:
        raise BrikiError("files: the list is empty. Name at least one.")
    opened = concurrently(DelphesFile, paths) if any(map(is_url, paths)) else list(map(DelphesFile, paths))
    for file in opened:
        if file.layout != opened[0].layout:
            raise BrikiError(f"{public(file.path)}: has other branches than {public(paths[0])}. Open them apart.")
    if mode == "virtual":
        return nano_events(Rows.of([(file, 0, file.entries) for file in opened]), {"dataset": "events"})
    from briki.processors.reader.partitions import partitioned

    return partitioned(opened, partition_size)


def _evaluated(setup: Setup, function: Callable[[Search], Any], region: str | None, rows: Rows) -> ak.Array:
    with setup.code.blaming_the_user():
        search = setup.search(rows, setup)
        if region is not None:
            search, _, _ = apply_cuts(search, np.ones(len(search)), region)
        result = function(search)
    return result if isinstance(result, ak.Array) else ak.Array(result)


def evaluate(card: str | Path | Card, events: Any, function: Callable[[Search], Any], region: str | None = None) -> Any:
    """What a function of the card's search gives, such as `lambda s: s.leptons.pt`, for events from `briki.open`.

    With `region`, only the events that pass its cuts count. The events may have been cut with masks and slices. The
    result is an array of their kind, virtual or dask-awkward.
    """
    card = load_card(card)
    if region is not None and region not in card.regions:
        raise BrikiError(f"{card.path}: has no region {region!r}. {nearest(region, card.regions)}")
    of_rows = partial(_evaluated, card.setup, function, region)
    if isinstance(events, ak.Array):
        return of_rows(rows_of(events))
    from briki.processors.reader.partitions import map_rows

    return map_rows(of_rows, events, keeps_events=region is None)
