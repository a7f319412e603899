"""Objects that other objects point to: constituents, generator particles, mothers and daughters.

Every object knows its `home` collection and its `slot` there, and keeps them however it is cut, sorted or merged.
So each function takes objects of any nesting, and puts in the place of each what it points to.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import awkward as ak
import numpy as np

from briki.errors import BrikiError
from briki.processors import lazy
from briki.processors.lazy import Field, Flat
from briki.processors.reader import references, schema
from briki.processors.reader.rows import MOST_OBJECTS, Rows, take_lists
from briki.processors.vectors import BEHAVIOR, POLAR

_CONSTITUENT_CLASSES = ("ParticleFlowCandidate", "Track", "Tower", "Muon", "Electron", "GenParticle")
_CONSTITUENT_FIELDS = {
    **dict.fromkeys((*POLAR, "D0", "DZ", "ErrorD0", "ErrorDZ", "Eem", "Ehad"), np.float32),
    **dict.fromkeys(("charge", "pid", "home", "slot"), np.int32),
}
_PION = 211


class Places(NamedTuple):
    """Objects in order of events: the event of each, its collection's place in the layout, and its slot there."""

    event: np.ndarray
    home: np.ndarray
    slot: np.ndarray


class Links(NamedTuple):
    """What objects point to: where the targets of each start, and the collection and flat position of each target."""

    starts: np.ndarray
    home: np.ndarray
    position: np.ndarray

    @classmethod
    def among(cls, rows: Rows, names: Sequence[str], starts: np.ndarray, places: np.ndarray) -> "Links":
        """Links to `places` in the named collections end to end."""
        firsts = np.cumsum([0, *(rows.offsets(name)[-1] for name in names)])
        source = np.searchsorted(firsts, places, "right") - 1
        return cls(starts, np.array([list(rows.layout).index(name) for name in names])[source], places - firsts[source])


def replacing_each(rows: Rows, objects: ak.Array, replace: Callable[[Places], Any]) -> ak.Array:
    """An array nested like `objects`, whose items are those of the layout that `replace` makes for them all."""
    if not {"home", "slot"} <= set(objects.fields) or len(objects) != len(rows):
        raise ValueError("this needs objects of the files themselves, from every event that has passed so far")
    slots, homes = (ak.values_astype(ak.from_regular(objects[name], axis=None), np.int64) for name in ("slot", "home"))
    shape = (len(rows), schema.RECLUSTERED + 1, MOST_OBJECTS)
    keys = ak.to_packed((np.arange(len(rows)) * shape[1] + homes) * shape[2] + slots)

    def at_the_leaves(layout: Any, **_: Any) -> Any:
        if not layout.is_numpy:
            return None
        rest, slot = np.divmod(np.asarray(layout.data), shape[2])
        return replace(Places(*np.divmod(rest, shape[1]), slot))

    return ak.transform(at_the_leaves, keys, behavior=BEHAVIOR)


def _nested(starts: np.ndarray, content: Any) -> Any:
    return ak.contents.ListOffsetArray(ak.index.Index64(starts), content)


def _taken(objects: Flat, index: np.ndarray) -> Any:
    return lazy.records(objects.fields(index), len(index), objects.name)


def _numbers(rows: Rows, places: Places, leaves: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Where each object's references start, and their numbers, from the first of `leaves` that its collection has."""
    names = list(rows.layout)
    starts, numbers, position = [np.zeros(1, np.int64)], [np.empty(0, np.int64)], np.zeros(len(places.slot), np.int64)
    for home in np.unique(places.home).tolist():
        if home == schema.RECLUSTERED:
            raise ValueError("a reclustered jet points to no generator particles. Ask for those of its constituents")
        name, own = names[home], places.home == home
        leaf = next((leaf for leaf in leaves if leaf in rows.layout[name].references), None)
        if leaf is None:
            raise schema.missing_branch(rows, f"{name}.{' or '.join(leaves)}", "Use files that were not skimmed of it.")
        position[own] = sum(map(len, starts)) - 1 + rows.offsets(name)[places.event[own]] + places.slot[own]
        theirs, found = rows.references(name, leaf)
        starts.append(theirs[1:] + sum(map(len, numbers)))
        numbers.append(found)
    taken, items = take_lists(np.concatenate(starts), position)
    return taken, np.concatenate(numbers)[items]


def _join(rows: Rows, name: str, events: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    return references.join(events, numbers, rows.offsets(name), rows.values(name, "fUniqueID"))


def stored_constituents(rows: Rows, places: Places) -> Links:
    """The constituents of stored jets. A collection is read only while some are still to be found."""
    starts, numbers = _numbers(rows, places, ["Constituents"])
    events, home, index = np.repeat(places.event, np.diff(starts)), *np.full((2, len(numbers)), -1)
    candidates = sorted(
        (not name.startswith("EFlow"), _CONSTITUENT_CLASSES.index(stored.stored_class), number, name)
        for number, (name, stored) in enumerate(rows.layout.items())
        if stored.stored_class in _CONSTITUENT_CLASSES and "fUniqueID" in stored.leaves
    )
    for *_, number, name in candidates:
        if len(lost := np.flatnonzero(index < 0)):
            home[lost], index[lost] = number, _join(rows, name, events[lost], numbers[lost])
    if (index < 0).any():
        raise BrikiError(
            f"{rows.locate(int(events[index.argmin()]))}: a jet's constituent is in none of the file's collections. "
            "Simulate with a Delphes card whose TreeWriter writes the particles that these jets are made from."
        )
    return Links(starts, home, index)


def constituent_lists(rows: Rows, links: Links) -> Any:
    """A list of particles for each jet. A field that a particle's own collection lacks is zero."""
    names = list(rows.layout)
    sources = [
        (Flat.of(schema.collection(rows, names[home])), np.flatnonzero(links.home == home))
        for home in np.unique(links.home).tolist()
    ]

    def field(name: str, dtype: Any) -> Field:
        def make() -> np.ndarray:
            values = np.zeros(len(links.position), dtype)
            for source, own in sources:
                if name in source.content.fields:
                    values[own] = source.values(name)[links.position[own]]
            return values

        return Field(make, dtype)

    stored = {leaf for collection in rows.layout.values() for leaf in collection.leaves}
    fields = {name: field(name, kind) for name, kind in _CONSTITUENT_FIELDS.items() if name.islower() or name in stored}
    return _nested(links.starts, lazy.records(fields, len(links.position), "PtEtaPhiMCandidate"))


def _is_filtered(rows: Rows, record: str) -> bool:
    """Whether a module such as StatusPidFilter left gaps in the record. The first event stands for all."""
    if not len(rows) or "fUniqueID" not in rows.layout[record].leaves:
        return False
    return bool((np.diff(rows.take(np.zeros(1, int)).values(record, "fUniqueID").astype(np.int64)) > 1).any())


def require_unfiltered(rows: Rows, record: str, remedy: str = "") -> None:
    """Stop if the record's mothers and daughters are places in a longer one."""
    if _is_filtered(rows, record):
        raise BrikiError(
            f"{rows.locate(0)}: {record} was filtered, so its mothers and daughters point to the wrong particles. "
            f"Have the Delphes card write Delphes/allParticles. {remedy}".strip()
        )


def generated(rows: Rows, record: str, places: Places) -> Any:
    """For each object, the particles of the collection `record` that it was made from."""
    starts, numbers = _numbers(rows, places, ["Particle", "Particles"])
    events, particles = np.repeat(places.event, np.diff(starts)), Flat.of(schema.collection(rows, record))
    index = _join(rows, record, events, numbers)
    found = index >= 0
    if not found.all():  # pile-up is not in the record, but a whole one has no gaps and holds hadrons
        pions = np.concatenate([[0], np.cumsum(abs(particles.values("pid")) == _PION)])[particles.offsets]
        if len(thinned := events[~found & ((np.diff(pions)[events] == 0) | _is_filtered(rows, record))]):
            raise BrikiError(
                f"{rows.locate(int(thinned[0]))}: {record} does not hold the particles that objects point to. "
                "Simulate with the whole record, or match by distance, as in objects.nearest(s.particles)."
            )
    return _nested(np.concatenate([[0], np.cumsum(found)])[starts], _taken(particles, index[found]))


def relatives(rows: Rows, record: str, kind: str, places: Places) -> Any:
    """For each generator particle, its mothers (`kind` M) or its daughters (D).

    Daughters are all from D1 to D2, or just those two if D2 comes first. Mothers are M1 and M2.
    """
    if (places.home != list(rows.layout).index(record)).any():
        raise ValueError(f"only the particles of {record} have mothers and daughters")
    require_unfiltered(rows, record)
    particles = Flat.of(schema.collection(rows, record))
    base = particles.offsets[places.event]
    one, two = (rows.values(record, f"{kind}{n}")[base + places.slot].astype(np.int64) for n in (1, 2))
    if (outside := np.maximum(one, two) >= np.diff(particles.offsets)[places.event]).any():
        raise BrikiError(
            f"{rows.locate(int(places.event[outside.argmax()]))}: {record}.{kind}1 or {kind}2 points past the record's "
            "end, so it was filtered without renumbering. Simulate with a Delphes card that writes all particles."
        )
    one, two = np.where(one < 0, two, one), np.where(two < 0, one, two)
    is_range = (two >= one) if kind == "D" else (two == one)
    counts = np.where(one < 0, 0, np.where(is_range, two - one + 1, 2))
    starts = np.concatenate([[0], np.cumsum(counts)])
    steps = (np.arange(starts[-1]) - np.repeat(starts[:-1], counts)) * np.repeat(
        np.where(is_range, 1, two - one), counts
    )
    return _nested(starts, _taken(particles, np.repeat(base + one, counts) + steps))
