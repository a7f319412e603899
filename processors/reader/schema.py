"""Delphes collections as lazy awkward arrays, with vector behaviour chosen by their stored class.

Every numeric leaf is a field under its Delphes name. Lower-case fields (`pt`, `eta`, `phi`, `mass`, `charge`,
`pid`) carry the behaviour, `home` is the collection's position in the file's layout, and `slot` is an object's
position in its event as stored.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import awkward as ak
import numpy as np
from coffea.nanoevents.methods import base

from briki.errors import BrikiError
from briki.processors import lazy
from briki.processors.lazy import Field
from briki.processors.reader.file import DelphesFile
from briki.processors.reader.header import ONE_PER_EVENT
from briki.processors.reader.rows import Rows, require_increasing
from briki.processors.vectors import BEHAVIOR

_MASSLESS = {"pt": "PT", "eta": "Eta", "phi": "Phi", "mass": None}
_CHARGED = _MASSLESS | {"charge": "Charge"}
_PARTICLE = _CHARGED | {"mass": "Mass", "pid": "PID"}

# For each class, its behaviour and the leaf behind each lower-case field (None for zero).
_VECTORS: dict[str, tuple[str, Mapping[str, str | None]]] = {
    "Electron": ("PtEtaPhiMCandidate", _CHARGED),
    "Muon": ("PtEtaPhiMCandidate", _CHARGED),
    "Track": ("PtEtaPhiMCandidate", _PARTICLE),
    "ParticleFlowCandidate": ("PtEtaPhiMCandidate", _PARTICLE),
    "GenParticle": ("PtEtaPhiMCandidate", _PARTICLE),
    "Jet": ("PtEtaPhiMLorentzVector", _MASSLESS | {"mass": "Mass"}),
    "Photon": ("PtEtaPhiMLorentzVector", _MASSLESS),
    "Tower": ("PtEtaPhiMLorentzVector", _MASSLESS | {"pt": "ET"}),
    "MissingET": ("PolarTwoVector", {"pt": "MET", "phi": "Phi"}),
}
_RENAMED = {"E": "StoredE", "M": "StoredM"}  # vector would take these for coordinates
_LEPTONS = {"Electron": 11, "Muon": 13}
RECLUSTERED = 4095  # the `home` of jets that are not from the file
_ROWS, ROW = "@briki_rows", "_row"


def missing_branch(rows: Rows, branch: str, remedy: str = "") -> BrikiError:
    """The error for a branch that these files lack."""
    remedy = remedy or "Simulate with a Delphes card that writes it."
    return BrikiError(f"{rows.first_file}: has no branch {branch}. {remedy}")


def _leaf(rows: Rows, name: str, leaf: str) -> np.ndarray:
    if leaf not in rows.layout[name].leaves:
        raise missing_branch(rows, f"{name}.{leaf}")
    return rows.values(name, leaf)


def _slots(rows: Rows, name: str) -> np.ndarray:
    offsets = rows.offsets(name)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))


def _fields(rows: Rows, name: str) -> tuple[dict[str, Field], str]:
    stored = rows.layout[name]
    fields = {
        _RENAMED.get(key, key): Field(partial(rows.values, name, key), leaf.dtype, leaf.shape)
        for key, leaf in stored.leaves.items()
    }
    behavior, aliases = _VECTORS.get(stored.stored_class, (stored.stored_class, {}))
    for alias, key in aliases.items():
        if key is None or (key == "Mass" and key not in stored.leaves and stored.stored_class == "Track"):
            # Delphes itself took tracks as massless until it stored their mass, in 3.5.0.
            fields[alias] = Field(lambda: np.zeros(rows.offsets(name)[-1], np.float32), np.float32)
        else:
            dtype = stored.leaves[key].dtype if key in stored.leaves else np.float32
            fields[alias] = Field(partial(_leaf, rows, name, key), dtype)
    if stored.stored_class in ONE_PER_EVENT:
        return {
            key: field._replace(make=partial(_single, rows, name, field)) for key, field in fields.items()
        }, behavior
    if kind := _LEPTONS.get(stored.stored_class):
        fields["pid"] = Field(lambda: -kind * _leaf(rows, name, "Charge").astype(np.int32), np.int32)
    fields["home"] = Field(lambda: np.full(rows.offsets(name)[-1], list(rows.layout).index(name), np.int32), np.int32)
    return fields | {"slot": Field(partial(_slots, rows, name), np.int64)}, behavior


def _single(rows: Rows, name: str, field: Field) -> np.ndarray:
    values = field.make()
    offsets = rows.offsets(name)
    wrong = offsets[1:] - offsets[:-1] != 1
    if wrong.any():
        raise BrikiError(
            f"{rows.locate(int(wrong.argmax()))}: {name} should hold exactly one object for each event. "
            "Check the Delphes card that wrote it."
        )
    return values


def collection(rows: Rows, name: str) -> ak.Array:
    """One collection of these events: a list of objects for each, or one object if its class is single."""
    fields, behavior = _fields(rows, name)
    if rows.layout[name].stored_class in ONE_PER_EVENT:
        return ak.Array(lazy.records(fields, len(rows), behavior), behavior=BEHAVIOR)
    return lazy.lists(rows.offsets(name), fields, behavior)


def nano_events(rows: Rows, metadata: Mapping[str, Any]) -> ak.Array:
    """These events as NanoEvents. Nothing is read until it is used."""
    contents = {ROW: ak.contents.NumpyArray(np.arange(len(rows)))}
    for name, stored in rows.layout.items():
        if stored.stored_class in ONE_PER_EVENT:
            contents[name] = collection(rows, name).layout
        else:
            contents[name] = lazy.unread_lists(len(rows), partial(rows.offsets, name), *_fields(rows, name))
    parameters = {"__record__": "NanoEvents", "metadata": dict(metadata)}
    layout = ak.contents.RecordArray(list(contents.values()), list(contents), len(rows), parameters=parameters)
    return ak.Array(layout, behavior=base.behavior | BEHAVIOR, attrs={_ROWS: rows})


def read_events(path: str, start: int = 0, stop: int | None = None) -> ak.Array:
    """The entries from `start` to `stop` of a Delphes file, as lazy NanoEvents."""
    file = DelphesFile(str(path))
    entries = range(file.entries)[start:stop]
    rows = Rows.of([(file, entries.start, entries.start + len(entries))])
    return nano_events(rows, {"dataset": "events", "filename": file.path})


def rows_of(events: ak.Array) -> Rows:
    """The rows behind NanoEvents: ours, cut or not, or the chunk that coffea's `Runner` hands over."""
    if _ROWS in events.attrs:
        rows, index = events.attrs[_ROWS], ak.to_numpy(events[ROW])
        require_increasing(index)
        return rows if len(index) == len(rows) else rows.take(index)
    chunk = events.layout.purelist_parameter("metadata") or {}
    if "entrystop" not in chunk or chunk["entrystop"] - chunk["entrystart"] != len(events):
        raise BrikiError(
            "These events are not a whole chunk from coffea's Runner. Open the file with briki.read_events."
        )
    return Rows.of([(DelphesFile(chunk["filename"]), chunk["entrystart"], chunk["entrystop"])])
