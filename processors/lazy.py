"""Awkward arrays whose fields are made on first use, so that an unused leaf is never read.

This is the only module that uses awkward's virtual buffers directly. `ak.from_buffers` builds the same
arrays 30 times more slowly.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
from awkward._nplikes.numpy import Numpy
from awkward._nplikes.shape import unknown_length
from awkward._nplikes.virtual import VirtualNDArray
from coffea.nanoevents.methods import candidate

BEHAVIOR = candidate.behavior
_NUMPY = Numpy.instance()

Length = int | Callable[[], int]


class Field(NamedTuple):
    """How to make a field's values for all objects, end to end; and one object's type and shape."""

    make: Callable[[], np.ndarray]
    dtype: Any
    shape: tuple[int, ...] = ()


class _Unmeasured(VirtualNDArray):
    """A buffer of unknown length. Awkward would read a leaf to learn it, just to tell the shape of one item."""

    __slots__ = ()

    @property
    def inner_shape(self) -> tuple[int, ...]:
        return tuple(self._shape[1:])


def _buffer(field: Field, length: Length) -> VirtualNDArray:
    if callable(length):
        count = length
        shape = (unknown_length, *field.shape)
        return _Unmeasured(_NUMPY, shape, field.dtype, field.make, lambda: (count(), *field.shape))
    return VirtualNDArray(_NUMPY, (length, *field.shape), field.dtype, field.make)


def records(fields: Mapping[str, Field], length: Length, name: str) -> ak.contents.Content:
    """`length` records with the behaviour `name`. A length that is a function is not asked for until needed."""
    contents = [ak.contents.NumpyArray(_buffer(field, length)) for field in fields.values()]
    lengths = (unknown_length, length) if callable(length) else (length,)
    return ak.contents.RecordArray(contents, list(fields), *lengths, parameters={"__record__": name})


def lists(offsets: np.ndarray, fields: Mapping[str, Field], name: str) -> ak.Array:
    """A list of records for each event."""
    content = records(fields, int(offsets[-1]), name)
    return ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(offsets), content), behavior=BEHAVIOR)


def unread_lists(
    events: int, offsets: Callable[[], np.ndarray], fields: Mapping[str, Field], name: str
) -> ak.contents.Content:
    """A list of records for each event, where even the lengths of the lists are made on first use."""
    index = ak.index.Index64(_buffer(Field(offsets, np.int64), events + 1))
    return ak.contents.ListOffsetArray(index, records(fields, lambda: int(offsets()[-1]), name))


class Flat(NamedTuple):
    """A list of records for each event, taken apart without reading anything but its offsets."""

    offsets: np.ndarray
    content: ak.contents.Content

    @classmethod
    def of(cls, objects: ak.Array) -> "Flat":
        """Take `objects` apart."""
        layout = objects.layout
        if layout.is_indexed and not layout.is_option:
            layout = layout.project()
        if not layout.is_list or layout.purelist_depth != 2:
            raise TypeError(f"expected one list of objects for each event, not {objects.type}")
        if not isinstance(layout, ak.contents.ListOffsetArray) or layout.offsets[0] != 0:
            layout = layout.to_ListOffsetArray64(True)
        return cls(np.asarray(layout.offsets.data, np.int64), layout.content)

    @property
    def name(self) -> str:
        """The records' behaviour."""
        return self.content.purelist_parameter("__record__")

    def values(self, field: str | None = None) -> np.ndarray:
        """One field of all objects, end to end; or the items themselves if they are numbers."""
        content = self.content if field is None else self.content[field]
        if not content.is_numpy:
            content = ak.contents.NumpyArray(ak.to_numpy(content, allow_missing=False))
        return np.asarray(content.data)[: self.offsets[-1]]

    def fields(self, index: np.ndarray | None = None) -> dict[str, Field]:
        """Every numeric field, of the objects at `index` or of all."""

        def field(name: str, form: ak.forms.NumpyForm) -> Field:
            dtype = ak.types.numpytype.primitive_to_dtype(form.primitive)
            if index is None:
                return Field(lambda: self.values(name), dtype, form.inner_shape)
            return Field(lambda: self.values(name).take(index, axis=0), dtype, form.inner_shape)

        form = self.content.form
        while not form.is_record:
            form = form.content
        return {name: field(name, part) for name, part in zip(form.fields, form.contents, strict=True) if part.is_numpy}

    def unflatten(self, values: Any) -> ak.Array:
        """One of `values` for each object, in a list for each event."""
        return ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(self.offsets), ak.to_layout(values)))

    @staticmethod
    def stacked_offsets(parts: "list[Flat]") -> np.ndarray:
        """A row of offsets for each part, into the values of all parts end to end."""
        offsets = np.stack([part.offsets for part in parts])
        offsets[1:] += np.cumsum(offsets[:-1, -1:], axis=0)
        return offsets
