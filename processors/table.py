"""Selected events as an Arrow table: the one form in which they are stored, trained on and scored."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import awkward as ak
import numpy as np
import pyarrow as pa

from briki.errors import BrikiError
from briki.processors.features import Feature
from briki.processors.images import SparseImages
from briki.processors.lazy import Flat
from briki.processors.objects import by_falling_pt, row_of
from briki.processors.particles import COMPONENTS, MOST_OF_A_KIND, ObjectLists
from briki.processors.search import Region, Search
from briki.processors.user_code import defined_by

WEIGHT = "unscaled_weight"
IDENTITY = ("file", "entry", "key", WEIGHT)
IMAGE = ("image_pixel", "image_pt")
OBJECTS = "objects"
_RESERVED = (*IDENTITY, *IMAGE, OBJECTS)


def require_finite(search: Search, values: np.ndarray, what: str, offsets: np.ndarray | None = None) -> None:
    """Stop at the first event with a value that is not finite. With `offsets`, events have several values."""
    finite = np.isfinite(values)
    if not finite.all():
        place = int(finite.argmin())
        row = place if offsets is None else row_of(offsets, place)
        raise BrikiError(
            f"{search.rows.locate(row)}: {what} is not finite ({values[place]}). "
            "Mend what computes it, or take the file off the card."
        )


def _checked(search: Search, region: Region, feature: Feature) -> np.ndarray:
    if not isinstance(feature, Feature):
        raise TypeError("a set of features must be a list of Feature(name, values, range)")
    values = feature.values
    if isinstance(values, ak.Array):  # a missing value becomes NaN, and a list has the wrong shape
        values = np.ma.filled(ak.to_numpy(values).astype(float), np.nan) if values.ndim == 1 else [[]]
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(values, np.float32)
    if values.shape != (len(search),):
        raise ValueError(f"the feature {feature.name!r} must have one number for each event")
    if feature.name in _RESERVED or (feature.name in region.histograms and not region.histograms[feature.name].dropped):
        raise ValueError(f"a feature cannot be called {feature.name!r}, as a histogram or a column is. Rename one.")
    if not -np.inf < feature.range[0] < feature.range[1] < np.inf:
        raise ValueError(f"the feature {feature.name!r} has the range {feature.range}. Give (low, high).")
    require_finite(search, values, f"the feature {feature.name}")
    return values


def evaluate_features(
    search: Search, region: Region, sets: Iterable[str]
) -> tuple[dict[str, Feature], dict[str, list[str]]]:
    """Each feature of the named sets, in single precision, and the names in each set."""
    features: dict[str, Feature] = {}
    members, checked = {}, {}  # sets share features
    for name in sets:
        with defined_by(region.features[name]):
            listed = list(region.features[name](search))
            for feature in (feature for feature in listed if id(feature) not in checked):
                checked[id(feature)] = feature
                values = _checked(search, region, feature)
                first = features.setdefault(feature.name, feature._replace(values=values))
                if not np.array_equal(first.values, values):
                    raise ValueError(f"two different features are called {feature.name!r}. Rename one.")
        members[name] = [feature.name for feature in listed]
    return features, members


def _kind(search: Search, function: Callable[[Any], ak.Array]) -> Flat:
    with defined_by(function):
        objects = Flat.gathered(function(search))
        if len(objects.offsets) != len(search) + 1 or not objects.has("pt"):
            raise ValueError("a kind of object must be a vector, or a list of vectors, for each event")
    return objects


def _objects(search: Search, region: Region) -> ObjectLists:
    counts = search.objects.constituents
    kinds: list[Flat | None] = [_kind(search, function) for function in region.objects.values()]
    kinds.append(Flat.of(by_falling_pt(search.charged_hadrons)) if counts.charged else None)
    kinds.append(Flat.of(by_falling_pt(*search.neutral_particles)) if counts.neutral else None)
    return ObjectLists.of(kinds, [*[MOST_OF_A_KIND] * len(region.objects), counts.charged, counts.neutral])


def tabulate(
    search: Search, region: Region, weights: Mapping[str, np.ndarray], features: Iterable[Feature], with_image: bool
) -> pa.Table:
    """A row for each of the search's events. `weights` has `WEIGHT` and its variations."""
    rows = search.rows
    file = np.repeat(np.arange(len(rows.files), dtype=np.int32), np.diff(rows.bounds))
    uuids = pa.array([file.uuid for file in rows.files])
    columns = {"file": pa.DictionaryArray.from_arrays(file, uuids), "entry": rows.entry, "key": search.keys, **weights}
    columns |= {feature.name: feature.values for feature in features}
    if region.image and with_image:
        offsets, pixel, pt = region.image.of(search)
        require_finite(search, pt, "a pixel of the image", offsets)
        for name, values in zip(IMAGE, (pixel, pt), strict=True):
            columns[name] = pa.LargeListArray.from_arrays(offsets, values)
    if region.objects:
        lists = _objects(search, region)
        offsets, values = lists.offsets * len(COMPONENTS), lists.values.ravel()
        require_finite(search, values, "an object's momentum", offsets)
        columns[OBJECTS] = pa.LargeListArray.from_arrays(offsets, values)
    return pa.table(columns)


def feature_matrix(table: pa.Table, names: Sequence[str]) -> np.ndarray:
    """The named columns, as events × variables."""
    matrix = np.empty((len(table), len(names)), np.float32)
    for place, name in enumerate(names):
        matrix[:, place] = table[name].to_numpy()
    return matrix


def _lists(table: pa.Table, name: str) -> tuple[np.ndarray, np.ndarray]:
    column = table[name].combine_chunks()
    offsets = column.offsets.to_numpy()
    return offsets - offsets[0], column.flatten().to_numpy()


def sparse_images(table: pa.Table) -> SparseImages:
    """The images in a table."""
    (offsets, pixel), (_, pt) = (_lists(table, name) for name in IMAGE)
    return SparseImages(offsets, pixel, pt)


def object_lists(table: pa.Table) -> ObjectLists:
    """The objects in a table."""
    offsets, values = _lists(table, OBJECTS)
    return ObjectLists(offsets // len(COMPONENTS), values.reshape(-1, len(COMPONENTS)))
