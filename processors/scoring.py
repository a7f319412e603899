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
_BATCH = 2048
_IMAGE_BATCH = 64


@lru_cache(maxsize=32)
def _session(model: bytes) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def read_record(path: str, model: bytes) -> dict[str, Any]:
    """What an ONNX file records of its inputs, its split and its training."""
    try:
        record = json.loads(_session(model).get_modelmeta().custom_metadata_map[METADATA_KEY])
    except KeyError:
        raise BrikiError(f"{path}: does not record its inputs. Make it with 'briki train'.") from None
    except Exception as error:  # onnxruntime's exceptions share no other base
        raise BrikiError(f"{path}: is not a readable ONNX file. Copy or train it again.") from error
    if record["format"] > NETWORK_FORMAT:
        raise BrikiError(f"{path}: was made by a newer briki (format {record['format']}). Upgrade briki.")
    return record


def score_column(repeat: int) -> str:
    """The column that holds the scores of a network's first, second, ... training, counted from 0."""
    return f"score_{repeat + 1}" if repeat else "score"


@dataclass(frozen=True)
class Network:
    """The bytes of each training of a network, by path, and the region whose events it scores."""

    models: Mapping[str, bytes]
    region: str

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """The record of each training."""
        return [read_record(path, model) for path, model in self.models.items()]

    @property
    def record(self) -> dict[str, Any]:
        """The first training's record. All have the same inputs and split."""
        return self.records[0]

    @property
    def columns(self) -> list[str]:
        """The columns of a table that scoring needs."""
        return [*IDENTITY, *self.record["features"], *(IMAGE if self.record["image"] else ())]

    def split(self, keys: np.ndarray) -> np.ndarray:
        """Whether this network would have trained, been tuned or been tested on each event."""
        return hashing.split(keys, self.record["split_seed"])

    def scores(self, table: pa.Table) -> np.ndarray:
        """The scores of the events in a table, as trainings × events."""
        names, image = self.record["features"], self.record["image"]
        features = feature_matrix(table, names)
        images, size = (sparse_images(table), _IMAGE_BATCH) if image else (None, _BATCH)
        sessions = [_session(model) for model in self.models.values()]
        scores = np.empty((len(sessions), len(table)), np.float32)
        for start in range(0, len(table), size):
            batch = np.arange(start, min(start + size, len(table)))
            inputs = {"features": features[batch]} if names else {}
            if images:
                inputs["image"] = images.dense(image_shape(image), batch)
            scores[:, batch] = [session.run(["score"], inputs)[0] for session in sessions]
        return scores

    def scored(self, table: pa.Table, paths: Mapping[str, str]) -> pa.Table:
        """The identity, split and scores of the events in a table that the network did not train on.

        `paths` gives the file of each UUID, for messages.
        """
        split = self.split(table["key"].to_numpy())
        held_out = split != hashing.Split.TRAINING
        table = table.select(self.columns).filter(held_out)
        scored = table.select(IDENTITY).append_column("split", [split[held_out]])
        for repeat, (path, scores) in enumerate(zip(self.models, self.scores(table), strict=True)):
            if not np.isfinite(scores).all():
                row = int(np.isfinite(scores).argmin())
                raise BrikiError(
                    f"{path}: gives a score that is not finite for {paths[table['file'][row].as_py()]}, "
                    f"entry {table['entry'][row]}. Train it again."
                )
            scored = scored.append_column(score_column(repeat), [scores])
        return scored


class ScoreProcessor(SearchProcessor):
    """Selects and scores events. Its outputs are the named networks, which share each region's selection."""

    def __init__(self, setup: Setup, networks: Mapping[str, Network]) -> None:
        super().__init__(setup, list(dict.fromkeys(network.region for network in networks.values())))
        self.networks = dict(networks)

    def outputs(self, name: str, search: Search, weights: np.ndarray) -> dict[str, Output]:
        region, networks = search.regions[name], {key: n for key, n in self.networks.items() if n.region == name}
        splits = {network.record["split_seed"]: network.split for network in networks.values()}.values()
        held_out = np.flatnonzero(np.any([split(search.keys) != hashing.Split.TRAINING for split in splits], axis=0))
        search, weights, _ = apply_cuts(search.narrowed(held_out), weights[held_out], name)
        features, _ = evaluate_features(search, region, region.features)
        uses_image = any(network.record["image"] for network in networks.values())
        table = tabulate(search, weights, features.values(), region.image if uses_image else None)
        paths = {file.uuid: file.path for file in search.rows.files}
        return {key: Output({}, [network.scored(table, paths)]) for key, network in networks.items()}
