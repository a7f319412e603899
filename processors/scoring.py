"""ONNX networks, and the coffea processor that scores selected events with them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from briki.errors import BrikiError
from briki.processors import hashing
from briki.processors.images import image_shape
from briki.processors.loading import Setup
from briki.processors.search import Search
from briki.processors.selection import SearchProcessor, apply_cuts
from briki.processors.table import IDENTITY, IMAGE, evaluate_features, feature_matrix, sparse_images, tabulate
from briki.processors.tally import Output

NETWORK_FORMAT = 1
METADATA_KEY = "briki"
_BATCH = 128


@lru_cache(maxsize=8)
def _session(model: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


@dataclass(frozen=True)
class Network:
    """An ONNX file's name for messages, its bytes, and the region whose events it scores."""

    path: str
    model: bytes
    region: str

    @cached_property
    def record(self) -> dict[str, Any]:
        """What the network records of its inputs, its split and its training."""
        try:
            record = json.loads(_session(self.model).get_modelmeta().custom_metadata_map[METADATA_KEY])
        except KeyError:
            raise BrikiError(f"{self.path}: does not record its inputs. Make it with 'briki train'.") from None
        except Exception as error:  # onnxruntime's exceptions share no other base
            raise BrikiError(f"{self.path}: is not a readable ONNX file. Copy or train it again.") from error
        if record["format"] > NETWORK_FORMAT:
            raise BrikiError(f"{self.path}: was made by a newer briki (format {record['format']}). Upgrade briki.")
        return record

    @property
    def columns(self) -> list[str]:
        """The columns of a table that scoring needs."""
        return [*IDENTITY, *self.record["features"], *(IMAGE if self.record["image"] else ())]

    def split(self, keys: np.ndarray) -> np.ndarray:
        """Whether this network would have trained, been tuned or been tested on each event."""
        return hashing.split(keys, self.record["split_seed"])

    def scores(self, table: pa.Table) -> np.ndarray:
        """The score of each event in a table."""
        names, image = self.record["features"], self.record["image"]
        features = feature_matrix(table, names)
        if image:
            images, shape = sparse_images(table), image_shape(image)
        scores = np.empty(len(table), np.float32)
        for start in range(0, len(table), _BATCH):
            batch = np.arange(start, min(start + _BATCH, len(table)))
            inputs = {"features": features[batch]} if names else {}
            if image:
                inputs["image"] = images.dense(shape, batch)
            scores[batch] = _session(self.model).run(["score"], inputs)[0]
        return scores

    def scored(self, table: pa.Table, paths: Mapping[str, str]) -> pa.Table:
        """The identity, split and score of the events in a table that the network did not train on.

        `paths` gives the file of each UUID, for messages.
        """
        split = self.split(table["key"].to_numpy())
        held_out = split != hashing.Split.TRAINING
        table = table.filter(held_out)
        scores = self.scores(table)
        if not np.isfinite(scores).all():
            row = int(np.isfinite(scores).argmin())
            raise BrikiError(
                f"{self.path}: gives a score that is not finite for {paths[table['file'][row].as_py()]}, "
                f"entry {table['entry'][row]}. Train it again."
            )
        return table.select(IDENTITY).append_column("split", [split[held_out]]).append_column("score", [scores])


class ScoreProcessor(SearchProcessor):
    """Selects and scores events. Its outputs are the named networks."""

    def __init__(self, setup: Setup, networks: Mapping[str, Network]) -> None:
        super().__init__(setup, list(networks))
        self.networks = dict(networks)

    def output(self, name: str, search: Search, weights: np.ndarray) -> Output:
        network = self.networks[name]
        region = search.regions[network.region]
        held_out = np.flatnonzero(network.split(search.keys) != hashing.Split.TRAINING)
        search, weights, _ = apply_cuts(search.narrowed(held_out), weights[held_out], network.region)
        features, _ = evaluate_features(search, region, region.features if network.record["features"] else ())
        table = tabulate(search, weights, features.values(), region.image if network.record["image"] else None)
        return Output({}, [network.scored(table, {file.uuid: file.path for file in search.rows.files})])
