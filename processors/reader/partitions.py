"""Delphes files as a dask-awkward collection. Only this module needs the `dak` extra."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any

import awkward as ak
import dask_awkward as dak
import numpy as np
from dask_awkward.lib.io.columnar import ColumnProjectionMixin
from dask_awkward.lib.unproject_layout import unproject_layout

from briki.errors import BrikiError
from briki.processors.reader.file import DelphesFile
from briki.processors.reader.rows import Rows, require_increasing
from briki.processors.reader.schema import ROW, nano_events
from briki.processors.vectors import POLAR

_FILES = "briki_files"
_COMPONENTS = (*POLAR, *"xyzt", "charge")


@dataclass(frozen=True)
class _Files:
    """Paths, and the number among all events of each one's first, then that of all events."""

    paths: tuple[str, ...]
    firsts: tuple[int, ...]

    def rows(self, numbers: np.ndarray) -> Rows:
        """The events with these increasing numbers."""
        require_increasing(numbers)
        bounds = np.searchsorted(numbers, self.firsts)
        used = np.flatnonzero(np.diff(bounds)).tolist() or [0]
        entry = numbers - np.repeat(self.firsts[:-1], np.diff(bounds))
        return Rows([DelphesFile(self.paths[i]) for i in used], np.append(bounds[used], len(numbers)), entry)


@dataclass(frozen=True)
class _Reader(ColumnProjectionMixin):
    """Reads a partition: the `columns` that dask-awkward found to be needed, or else all, lazily."""

    files: _Files
    form: Any
    behavior: Any
    columns: frozenset[str] | None = None
    use_optimization = True

    @property
    def attrs(self) -> dict[str, Any]:
        return {_FILES: self.files}

    def project_columns(self, columns: frozenset[str]) -> "_Reader":
        return replace(self, columns=columns)

    def __call__(self, bounds: tuple[int, int]) -> ak.Array:
        numbers = np.arange(*bounds)
        events = nano_events(self.files.rows(numbers), {"dataset": "events"})
        contents = {ROW: ak.contents.NumpyArray(numbers)}
        for name in set(events.fields) - {ROW}:
            if self.columns is None:
                contents[name] = events.layout.content(name)
            elif fields := [column.partition(".")[2] for column in self.columns if column.startswith(f"{name}.")]:
                contents[name] = ak.materialize(events[name][fields]).layout
        layout = ak.contents.RecordArray(list(contents.values()), list(contents), len(numbers))
        return ak.Array(unproject_layout(self.form, layout), behavior=self.behavior, attrs=self.attrs)


def _traced(operation: Callable[..., ak.Array], *vectors: ak.Array) -> ak.Array:
    """A sum or difference of vectors, also of those without data on which dask-awkward finds the columns."""
    if ak.backend(*vectors) != "typetracer":
        return operation(*vectors)
    for vector in vectors:
        ak.typetracer.touch_data(vector[[name for name in vector.fields if name in _COMPONENTS]])
    empty = operation(*(ak.Array(v.layout.form.length_zero_array(), behavior=v.behavior) for v in vectors))
    return ak.typetracer.typetracer_from_form(empty.layout.form, behavior=empty.behavior)


def _traceable(behavior: Mapping[Any, Any]) -> dict[Any, Any]:
    ours = {key: value for key, value in behavior.items() if isinstance(value, partial)}
    return {**behavior, **{key: partial(_traced, value) for key, value in ours.items()}}


def partitioned(files: Sequence[DelphesFile], size: int) -> dak.Array:
    """All events of files with one layout, in partitions of `size`."""
    firsts = tuple(np.cumsum([0, *(file.entries for file in files)]).tolist())
    nothing = nano_events(Rows.of([(files[0], 0, 0)]), {"dataset": "events"})
    reader = _Reader(
        _Files(tuple(file.path for file in files), firsts), nothing.layout.form, _traceable(nothing.behavior)
    )
    divisions = (*range(0, firsts[-1], size), firsts[-1])
    token = dak.lib.core.tokenize([(file.path, file.uuid, file.bytes) for file in files], size)
    bounds = list(pairwise(divisions))
    return dak.from_map(reader, bounds, divisions=divisions, label="from-delphes", token=token)


def map_rows(function: Callable[[Rows], ak.Array], events: dak.Array, keeps_events: bool) -> dak.Array:
    """A function of each partition's rows, which reads what it needs by itself."""
    if not isinstance(events, dak.Array) or _FILES not in events.attrs or ROW not in events.fields:
        raise BrikiError("These events are not from briki.open. Pass the events themselves, cut or not.")
    files: _Files = events.attrs[_FILES]
    nothing = ak.materialize(function(files.rows(np.arange(0))))
    form, behavior = nothing.layout.form, _traceable(nothing.behavior or {})

    def described() -> ak.Array:
        return ak.typetracer.typetracer_from_form(form, behavior=behavior)

    def of_partition(numbers: ak.Array) -> ak.Array:
        if ak.backend(numbers) == "typetracer":
            ak.typetracer.touch_data(numbers)
            return described()
        return function(files.rows(ak.to_numpy(numbers)))

    result = dak.map_partitions(of_partition, events[ROW], meta=described())
    if not keeps_events:
        result.clear_divisions()
    return result
