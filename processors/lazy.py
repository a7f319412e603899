"""Awkward arrays whose fields are made on first use, so that an unused leaf is never read.

This is the only module that uses awkward's virtual buffers directly. `ak.from_buffers` builds the same
arrays 30 times more slowly.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
from awkward._backends.numpy import NumpyBackend
from awkward._nplikes.shape import unknown_length
from awkward._nplikes.virtual import VirtualNDArray

from briki.processors.vectors import BEHAVIOR

_BACKEND = NumpyBackend.instance()

Length = int | Callable[[], int]


class Field(NamedTuple):
    """How to make a field's values for all objects, end to end; and one object's type and shape.

    A field that is dear for each object has `some`, which makes the values at some places only.
    """

    make: Callable[[], np.ndarray]
    dtype: Any
    shape: tuple[int, ...] = ()
    some: Callable[[np.ndarray], np.ndarray] | None = None

    @classmethod
    def dear(cls, some: Callable[[np.ndarray], np.ndarray], length: int, dtype: Any) -> "Field":
        """A number for each of `length` objects, which is made only for those that are left when it is used."""
        return cls(lambda: some(np.arange(length)), dtype, (), some)

    def taken(self, index: np.ndarray) -> "Field":
        """The same field of the objects at `index`."""
        if some := self.some:
            return Field.dear(lambda places: some(index[places]), len(index), self.dtype)
        return Field(lambda: self.make().take(index, axis=0), self.dtype, self.shape)


class _Dear(VirtualNDArray):
    """A buffer that remembers its field's `some`. Awkward's copies of it do not."""

    __slots__ = ("some",)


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
        return _Unmeasured(_BACKEND.nplike, shape, field.dtype, field.make, lambda: (count(), *field.shape))
    if field.some is None:
        return VirtualNDArray(_BACKEND.nplike, (length, *field.shape), field.dtype, field.make)
    buffer = _Dear(_BACKEND.nplike, (length,), field.dtype, field.make)
    buffer.some = field.some
    return buffer


def _some(content: ak.contents.Content) -> Any:
    return getattr(content.data, "some", None) if content.is_numpy and isinstance(content.data, _Dear) else None


def has_dear_fields(objects: ak.Array) -> bool:
    """Whether these are lists of records from this module with such a field, which awkward's slices would lose."""
    layout = objects.layout
    return layout.is_list and layout.content.is_record and any(map(_some, layout.content.contents))


def records(fields: Mapping[str, Field], length: Length, name: str) -> ak.contents.Content:
    """`length` records with the behaviour `name`. A length that is a function is not asked for until needed."""
    contents = [ak.contents.NumpyArray(_buffer(field, length), backend=_BACKEND) for field in fields.values()]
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
        """Take `objects` apart. One object for each event counts as a list of one, or of none if it is missing."""
        if not isinstance(objects, ak.Array):
            raise TypeError(f"expected an awkward array of objects, not {type(objects).__name__}")
        layout = objects.layout
        if layout.purelist_depth == 1 and objects.fields:
            return cls(np.arange(len(objects) + 1), layout)._present()
        if layout.is_option and layout.purelist_depth == 2:
            layout = ak.fill_none(objects, [], axis=0).layout
        if layout.is_indexed and not layout.is_option:
            layout = layout.project()
        if not layout.is_list or layout.purelist_depth != 2:
            raise TypeError(f"expected one list of objects for each event, not {layout.purelist_depth - 1} lists deep")
        if not isinstance(layout, ak.contents.ListOffsetArray) or layout.offsets[0] != 0:
            layout = layout.to_ListOffsetArray64(True)
        return cls(np.asarray(layout.offsets.data, np.int64), layout.content)

    @classmethod
    def gathered(cls, objects: ak.Array) -> "Flat":
        """All the objects of each event, however deeply they are nested, without those that are missing."""
        while isinstance(objects, ak.Array) and objects.ndim > 2:
            objects = ak.flatten(objects, axis=2)
        return cls.of(objects)._present()

    def _present(self) -> "Flat":
        """Without the missing objects. `ak.drop_none` would read every leaf."""
        if not self.content.is_option:
            return self
        options = self.content.to_IndexedOptionArray64()
        index = np.asarray(options.index.data)[: self.offsets[-1]]
        content = ak.contents.IndexedArray.simplified(ak.index.Index64(index[index >= 0]), options.content)
        return Flat(np.concatenate([[0], np.cumsum(index >= 0)])[self.offsets], content)

    @property
    def name(self) -> str:
        """The records' behaviour."""
        return self.content.purelist_parameter("__record__") or "PtEtaPhiMLorentzVector"

    def has(self, field: str) -> bool:
        """Whether the objects store a field, or their behaviour computes it."""
        return field in self.content.fields or hasattr(type(ak.Array(self.content, behavior=BEHAVIOR)), field)

    def values(self, field: str | None = None) -> np.ndarray:
        """One field of all objects, end to end; or the items themselves if they are numbers."""
        content = self.content
        if field in content.fields:
            content = content[field]
        elif field is not None:  # such as the pT of a sum, which stores its components
            content = getattr(ak.Array(content, behavior=BEHAVIOR), field).layout
        if not content.is_numpy:
            content = ak.contents.NumpyArray(ak.to_numpy(content, allow_missing=False))
        return np.asarray(content.data)[: self.offsets[-1]]

    def fields(self, index: np.ndarray | None = None) -> dict[str, Field]:
        """Every numeric field, of the objects at `index` or of all."""
        if index is not None:
            return {name: field.taken(index) for name, field in self.fields().items()}
        if self.content.is_record and all(content.is_numpy for content in self.content.contents):  # forms are slow
            named = zip(self.content.fields, self.content.contents, strict=True)
            return {name: Field(partial(self.values, name), c.dtype, c.inner_shape, _some(c)) for name, c in named}
        form = self.content.form
        while form.is_option or form.is_indexed:
            form = form.content
        if form.is_record:
            forms = dict(zip(form.fields, form.contents, strict=True))
        else:  # collections of different classes, concatenated
            sample = ak.Array(self.content).layout.to_typetracer(forget_length=True)
            forms = {name: sample[name].form for name in self.content.fields}
        dtype = ak.types.numpytype.primitive_to_dtype
        numeric = [(name, dtype(f.primitive), f.inner_shape) for name, f in forms.items() if f.is_numpy]
        return {name: Field(partial(self.values, name), kind, shape) for name, kind, shape in numeric}

    def unflatten(self, values: Any) -> ak.Array:
        """One of `values` for each object, in a list for each event."""
        return ak.Array(ak.contents.ListOffsetArray(ak.index.Index64(self.offsets), ak.to_layout(values)))

    @staticmethod
    def stacked_offsets(parts: "list[Flat]") -> np.ndarray:
        """A row of offsets for each part, into the values of all parts end to end."""
        offsets = np.stack([part.offsets for part in parts])
        offsets[1:] += np.cumsum(offsets[:-1, -1:], axis=0)
        return offsets
