"""What Delphes files hold, judged from their headers and the first events of a few."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from briki.analysis.tables import TextTable, number
from briki.processors.reader.file import DelphesFile
from briki.processors.reader.header import ONE_PER_EVENT
from briki.processors.reader.rows import Rows

_EVENTS = 3000
_BYTES_OF_A_LEAF = 200_000
_FILES = 6
_EXTREMES = 10
_FLAVOURS = {"b": lambda f: f == 5, "c": lambda f: f == 4, "other": lambda f: (f != 5) & (f != 4)}


@dataclass
class Held:
    """Some objects of a collection: the `events` that they are from, and the leaves that show how it was cut."""

    stored_class: str
    events: int
    objects: int
    leaves: dict[str, np.ndarray] = field(default_factory=dict)

    def __add__(self, other: "Held") -> "Held":
        shared = {
            key: np.concatenate([mine, other.leaves[key]]) for key, mine in self.leaves.items() if key in other.leaves
        }
        return Held(self.stored_class, self.events + other.events, self.objects + other.objects, shared)

    def extreme(self, leaf: str, sign: int) -> float | None:
        """The highest (`sign` 1) or lowest (-1) value."""
        values = self.leaves.get(leaf, np.empty(0))
        return float(sign * np.max(sign * values)) if len(values) else None

    def stops_short_of(self, leaf: str, sign: int, wanted: float) -> float | None:
        """The value at which a leaf ends, if that is clearly before `wanted`: by more than its last ten values span."""
        last = np.unique(sign * self.leaves.get(leaf, np.empty(0)))[-_EXTREMES:]
        if len(last) < _EXTREMES or sign * wanted - last[-1] <= max(last[-1] - last[0], 0.02 * wanted):
            return None
        return float(sign * last[-1])


def _first_events(files: Sequence[DelphesFile], events: int) -> Rows:
    return Rows.of([(file, 0, min(file.entries, -(-events // len(files)))) for file in files])


def _held(files: Sequence[DelphesFile], name: str) -> Held:
    stored = files[0].layout[name]
    sources = {"pt": ("PT", "ET"), "eta": ("Eta",), "isolation": ("IsolationVarRhoCorr", "IsolationVar")}
    sources |= {key: (key,) for key in ("BTag", "TauTag", "Flavor")} if stored.stored_class == "Jet" else {}
    chosen = {key: leaf for key, names in sources.items() for leaf in reversed(names) if leaf in stored.leaves}
    size = files[0].bytes_per_entry(stored.leaves[chosen.get("pt", next(iter(stored.leaves)))])
    events = int(np.clip(_BYTES_OF_A_LEAF / (1 + size), 5, _EVENTS))
    rows = _first_events(files if events == _EVENTS else files[:1], events)
    if stored.stored_class in (*ONE_PER_EVENT, "GenParticle"):
        chosen = {}
    leaves = {key: rows.values(name, leaf) for key, leaf in chosen.items()}
    if "eta" in leaves:
        leaves["eta"] = np.abs(leaves["eta"])
    if "isolation" in leaves and not leaves["isolation"].any():
        del leaves["isolation"]  # never filled
    return Held(stored.stored_class, len(rows), int(rows.offsets(name)[-1]), leaves)


def contents_of(files: Sequence[DelphesFile]) -> dict[str, Held]:
    """Each collection of files that share a layout."""
    return {name: _held(files[:_FILES], name) for name, stored in files[0].layout.items() if stored.leaves}


def weights_of(file: DelphesFile, events: int, name: str = "Event") -> np.ndarray | None:
    """The weights of a file's first events, if it has any."""
    if name not in file.layout or "Weight" not in file.layout[name].leaves:
        return None
    return _first_events([file], events).values(name, "Weight").astype(float)


def describe_weights(weights: np.ndarray | None) -> str:
    """Weights in a few words.

    >>> describe_weights(np.array([2.0, 2, 2, -2])), describe_weights(np.array([1.0, 3]))
    ('±2, 25% negative, 25% effective', '1 to 3, 80% effective')
    """
    if weights is None or not len(weights):
        return "none stored, so 1"
    low, high = np.abs(weights).min(), np.abs(weights).max()
    if not np.isfinite(high):
        return "some are not finite"
    if weights.min() == weights.max():
        return f"all {weights[0]:.3g}"
    span = f"±{high:.3g}" if low == high else f"{weights.min():.3g} to {weights.max():.3g}"
    negative = f", {100 * np.mean(weights < 0):.2g}% negative" * bool(weights.min() < 0)
    return f"{span}{negative}, {weights.sum() ** 2 / np.square(weights).sum() / len(weights):.0%} effective"


def collections_table(contents: dict[str, Held], used: set[str]) -> TextTable:
    """How many objects each collection has, and how tightly they were cut. Those that are `used` are marked."""
    ends = ("pt", -1), ("eta", 1), ("isolation", 1)
    rows = [
        [
            name + " *" * (name in used),
            held.stored_class,
            number(held.objects / held.events, ".3g" if held.objects < 100 * held.events else ",.0f"),
            *("" if (value := held.extreme(*end)) is None else number(value, ".3g") for end in ends),
        ]
        for name, held in contents.items()
    ]
    return TextTable(["collection", "class", "per event", "lowest pT", "highest |η|", "highest ΣpT/pT"], rows, 2)


def _share(tagged: np.ndarray) -> str:
    return number(100 * tagged.mean(), ".3g", "%") if len(tagged) else ""


def _tag_rows(name: str, held: Held) -> Iterator[list[str]]:
    flavour = np.abs(held.leaves.get("Flavor", np.zeros(held.objects)))
    for leaf in ("BTag", "TauTag"):
        masks = held.leaves.get(leaf, np.empty(0, int)).astype(np.int64)
        for bit in (bit for bit in range(32) if (masks >> bit & 1).any()):
            tagged = masks >> bit & 1
            by_flavour = [_share(tagged[of(flavour)]) if flavour.any() else "" for of in _FLAVOURS.values()]
            yield [f"{name}.{leaf}", str(bit), _share(tagged), *by_flavour]


def tags_table(contents: dict[str, Held]) -> TextTable:
    """Each tag bit that is in use, with the share of jets that have it, by their true flavour."""
    rows = [row for name, held in contents.items() if held.stored_class == "Jet" for row in _tag_rows(name, held)]
    return TextTable(["mask", "bit", "all jets", *_FLAVOURS], rows, 2)
