"""Selected events, read back from the store as NumPy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from briki.analysis.store import Store
from briki.errors import BrikiError, nearest
from briki.mirror import readable
from briki.processors.hashing import Split
from briki.processors.images import ImageStack, image_shape
from briki.processors.particles import ObjectLists
from briki.processors.scoring import score_column
from briki.processors.table import IMAGE, OBJECTS, WEIGHT, feature_matrix, object_lists, sparse_images

MAX_REPEATED = 0.001


def require_unrepeated(keys: np.ndarray, sample: str) -> None:
    """Stop if over 0.1% of a sample's events are copies of others, since errors would be too small."""
    ordered = np.sort(keys)
    repeats = int(np.count_nonzero(ordered[1:] == ordered[:-1]))
    if repeats > MAX_REPEATED * len(keys):
        raise BrikiError(
            f"samples.{sample}: {repeats} of {len(keys)} events repeat others, over the limit of {MAX_REPEATED:.1%}. "
            "Give each simulation job its own seed, and do not list a merged file beside its parts."
        )


@dataclass(frozen=True)
class Events:
    """One sample's selected events in one region, in file and entry order. Columns are read on first use."""

    store: Store
    region: str
    sample: str

    def __repr__(self) -> str:
        return f"<{len(self)} events of {self.sample} in {self.region}>"

    def __len__(self) -> int:
        return len(self.entry)

    @property
    def _columns(self) -> dict[str, Any]:
        return self.store.record(self.region, self.sample).columns

    @cached_property
    def entry(self) -> np.ndarray:
        """Each event's entry in its file."""
        return self.store.column(self.region, self.sample, "entry", np.int64)

    @property
    def files(self) -> list[str]:
        """The sample's files, relative to the card."""
        return [file.name for file in self.store.index.samples[self.sample].files]

    @cached_property
    def file(self) -> np.ndarray:
        """The place in `files` of each event's file."""
        uuids = pa.array([file.uuid for file in self.store.index.samples[self.sample].files])
        parts = self.store.parts(self.region, self.sample, ["file"])
        return np.concatenate([np.empty(0, np.int32), *(pc.index_in(part["file"], uuids).to_numpy() for part in parts)])

    @cached_property
    def key(self) -> np.ndarray:
        """The 64 bits from which each event's random draws and split are hashed."""
        return self.store.column(self.region, self.sample, "key", np.uint64)

    @cached_property
    def weight(self) -> np.ndarray:
        """Each event's yield."""
        scale = self.store.index.samples[self.sample].scale
        return scale * self.store.column(self.region, self.sample, WEIGHT, float)

    def feature_names(self, name: str) -> list[str]:
        """The variables of a feature set, in the order of its columns."""
        sets = self._columns["sets"]
        if name not in sets:
            raise BrikiError(
                f"{self.store.root}: region {self.region} has no feature set {name!r}. {nearest(name, sets)}"
            )
        return list(sets[name])

    def feature(self, name: str) -> np.ndarray:
        """One feature, by its own name."""
        known = self._columns["features"]
        if name not in known:
            raise BrikiError(f"{self.store.root}: region {self.region} has no feature {name!r}. {nearest(name, known)}")
        return self.store.column(self.region, self.sample, name, np.float32)

    def features(self, name: str) -> np.ndarray:
        """A feature set, as events × variables."""
        names = self.feature_names(name)
        matrix, filled = np.empty((len(self), len(names)), np.float32), 0
        for part in self.store.parts(self.region, self.sample, names):
            matrix[filled : filled + len(part)] = feature_matrix(part, names)
            filled += len(part)
        return matrix

    @property
    def image_geometry(self) -> dict[str, Any]:
        """The image's origin, channels, window and grid."""
        if not self._columns["image"]:
            raise BrikiError(f"{self.store.root}: region {self.region} has no image. Use its features.")
        return dict(self._columns["image"])

    def images(self, events: Sequence[int] | np.ndarray | slice = slice(None)) -> np.ndarray:
        """pT in GeV, as events × channels × η × φ. Choose `events` to keep a large sample within memory."""
        shape = image_shape(self.image_geometry)
        parts = [sparse_images(part) for part in self.store.parts(self.region, self.sample, IMAGE)]
        return ImageStack(parts, shape).dense(np.arange(len(self))[events])

    @property
    def kinds(self) -> list[str]:
        """The kinds of object, which `objects` numbers from 1."""
        if not self._columns["kinds"]:
            raise BrikiError(f"{self.store.root}: region {self.region} lists no objects. Use its features.")
        return list(self._columns["kinds"])

    def objects(self) -> np.ndarray:
        """Events × objects × (kind, pT, η, φ, mass), with zeros after each event's last object."""
        _ = self.kinds
        parts = [object_lists(part) for part in self.store.parts(self.region, self.sample, [OBJECTS])]
        return ObjectLists.join(parts)(np.arange(len(self)))

    def scores(self, network: str, repeat: int = 0) -> np.ndarray:
        """Each event's score as a test event of a network, or NaN if it is none. `repeat` counts from 0."""
        scores = Store.open(self.store.root.with_name("scores"), "score")
        repeats = scores.record(network, self.sample).columns["repeats"]
        if not 0 <= repeat < repeats:
            raise BrikiError(f"{scores.root}: network {network} has {repeats} repeats. Count them from 0.")
        column = partial(scores.column, network, self.sample)
        tested = column("split", np.uint8) == Split.TEST
        scored = np.isin(self.key, keys := column("key", np.uint64)[tested])
        if not np.array_equal(self.key[scored], keys):
            raise BrikiError(f"{scores.root}: network {network} scored other events than these. Run 'briki run' again.")
        values = np.full(len(self), np.nan, np.float32)
        values[scored] = column(score_column(repeat), np.float32)[tested]
        return values

    def mean_image(self) -> np.ndarray:
        """The weighted mean pT in GeV of each pixel, as channels × η × φ."""
        shape = image_shape(self.image_geometry)
        sums, total = np.zeros(np.prod(shape)), 0.0
        for part in self.store.parts(self.region, self.sample, [WEIGHT, *IMAGE]):
            images, weights = sparse_images(part), part[WEIGHT].to_numpy()
            sums += np.bincount(images.pixel, images.pt * np.repeat(weights, np.diff(images.offsets)), len(sums))
            total += weights.sum()
        return (sums / (total or 1)).reshape(shape)


def load_events(output: str | Path, region: str, sample: str) -> Events:
    """The events of a sample that `briki select` stored in the folder or URL `output`."""
    store = Store.open(readable(output) / "events", "select")
    store.record(region, str(sample))
    return Events(store, region, str(sample))
