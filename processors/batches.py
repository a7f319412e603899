"""A network's inputs, made from tables of selected events a batch at a time. Training and scoring both use this."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from briki.processors.images import ImageStack, image_shape
from briki.processors.particles import ObjectLists
from briki.processors.table import IMAGE, OBJECTS, feature_matrix, object_lists, sparse_images

Maker = Callable[[np.ndarray], np.ndarray]


def input_columns(record: Mapping[str, Any]) -> list[str]:
    """The columns that the inputs described by a network's `record` are made from."""
    return [*record["features"], *(IMAGE if record["image"] else ()), *([OBJECTS] if record["kinds"] else ())]


def list_sizes(makers: Mapping[str, Maker], architecture: str | None) -> np.ndarray | None:
    """The length of each event's list of objects, for the built-in network over sets, whose batches go by length.

    Another module may depend on its padding, or normalise over its batch.
    """
    lists = makers.get("objects")
    return np.diff(lists.offsets) if architecture == "set" and isinstance(lists, ObjectLists) else None


def _places(wanted: list[str], stored: list[str]) -> list[int]:
    return [stored.index(name) for name in dict.fromkeys(wanted) if name in stored]


def _channels(images: ImageStack, channels: list[int], events: np.ndarray) -> np.ndarray:
    dense = images.dense(events)
    return dense if channels == list(range(dense.shape[1])) else dense[:, channels]


def input_makers(record: Mapping[str, Any], tables: Iterable[pa.Table], compact: bool = False) -> dict[str, Maker]:
    """For each input, the function that makes it for the events at some positions in all the tables.

    `compact` holds pixels in half precision, which halves the memory that a training set takes.
    """
    features, images, objects = [np.empty((0, len(record["features"])), np.float32)], [], []
    for table in tables:
        features.append(feature_matrix(table, record["features"]))
        if record["image"]:
            images.append(sparse_images(table).compact() if compact else sparse_images(table))
        if record["kinds"]:
            objects.append(object_lists(table).only([i + 1 for i in _places(record["channels"], record["kinds"])]))
    makers: dict[str, Maker] = {}
    if record["features"]:
        makers["features"] = np.concatenate(features).__getitem__
    if image := record["image"]:
        channels = _places(record["channels"], image["channels"])
        makers["image"] = partial(_channels, ImageStack(images, image_shape(image)), channels)
    if record["kinds"]:
        makers["objects"] = ObjectLists.join(objects)
    return makers
