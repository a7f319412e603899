"""ONNX networks, and the coffea processor that scores selected events with them."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from hashlib import sha256
from typing import Any

import numpy as np
import pyarrow as pa

from briki.errors import BrikiError
from briki.fingerprints import fingerprint
from briki.processors import hashing
from briki.processors.batches import Maker, input_makers, list_sizes
from briki.processors.foreign import Foreign
from briki.processors.loading import Setup
from briki.processors.search import Search
from briki.processors.selection import SearchProcessor, survivors
from briki.processors.table import IDENTITY, WEIGHT, evaluate_features, tabulate
from briki.processors.tally import Output

NETWORK_FORMAT = 1
METADATA_KEY = "briki"
_BATCHES = {"objects": 32, "image": 64, "features": 256}  # more would not stay in the processor's cache


@lru_cache(maxsize=64)
def session_of(model: bytes) -> Any:
    """An onnxruntime session with one thread."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _metadata(path: str, model: bytes) -> dict[str, str]:
    try:
        return session_of(model).get_modelmeta().custom_metadata_map
    except Exception as error:  # onnxruntime's exceptions share no other base
        raise BrikiError(
            f"{path}: is not a readable ONNX file ({str(error).splitlines()[0][:300]}). "
            "Copy or export it again, with its weights in the one file."
        ) from error


def read_record(path: str, model: bytes) -> dict[str, Any]:
    """What an ONNX file records of its inputs, its split and its training."""
    if METADATA_KEY not in (metadata := _metadata(path, model)):
        raise BrikiError(
            f"{path}: does not record its inputs. For a file made elsewhere, give them in the card, "
            "as in 'features: NAME, output: probability'."
        )
    record = json.loads(metadata[METADATA_KEY])
    if record["format"] > NETWORK_FORMAT:
        raise BrikiError(f"{path}: was made by a newer briki (format {record['format']}). Upgrade briki.")
    return record


def batch_size(inputs: Iterable[str]) -> int:
    """The events to score at once with a network that has these inputs."""
    return min(_BATCHES[name] for name in inputs)


def score_column(repeat: int) -> str:
    """The column that holds the scores of a network's first, second, ... training, counted from 0."""
    return f"score_{repeat + 1}" if repeat else "score"


@dataclass(frozen=True)
class Network:
    """The bytes of each training of a network, by path, and the region whose events it scores.

    `condition` is the value of the signal's parameter at which a conditioned network is evaluated.
    `foreign` describes files made elsewhere. With `unseen`, no event was trained on, so all are scored.
    """

    models: Mapping[str, bytes]
    region: str
    condition: float | None = None
    foreign: Foreign | None = None
    unseen: bool = False

    @property
    def identity(self) -> str:
        """A hash of all that its scores depend on, apart from the events."""
        models = [sha256(model).hexdigest() for model in self.models.values()]
        return fingerprint(repr((models, self.region, self.condition, self.foreign, self.unseen)).encode())

    @cached_property
    def records(self) -> list[dict[str, Any]]:
        """The record of each training. That of a file made elsewhere has only its inputs and split."""
        if self.foreign:
            return [{"metadata": _metadata(*item), **self.foreign.record} for item in self.models.items()]
        return [read_record(path, model) for path, model in self.models.items()]

    @property
    def record(self) -> dict[str, Any]:
        """The first training's record. All have the same inputs and split."""
        return self.records[0]

    @property
    def folds(self) -> list[list[str]]:
        """For each fold, the path of each repeat. On unseen events, folds are so many more repeats."""
        if self.unseen:
            return [list(self.models)]
        trainings = list(zip(self.models, self.records, strict=True))
        return [[path for path, record in trainings if record["fold"] == fold] for fold in range(self.record["folds"])]

    @property
    def layout(self) -> dict[str, Any]:
        """What a store records of this network's scores. No folds means that no event is held back."""
        return {"repeats": len(self.folds[0]), "folds": 0 if self.unseen else self.record["folds"]}

    def split(self, keys: np.ndarray, fold: int) -> np.ndarray:
        """Whether the network of a fold would have trained, been tuned or been tested on each event."""
        if self.unseen:
            return np.full(len(keys), hashing.Split.TEST, np.uint8)
        return hashing.split(keys, self.record["split_seed"], fold, self.record["folds"])

    def held_out(self, keys: np.ndarray) -> np.ndarray:
        """Whether each event gets a score."""
        return np.any(
            [self.split(keys, fold) != hashing.Split.TRAINING for fold in range(self.record["folds"])], axis=0
        )

    def _scores(self, paths: list[str], makers: Mapping[str, Maker], events: np.ndarray) -> np.ndarray:
        sessions = {path: session_of(self.models[path]) for path in paths}
        size, sizes = batch_size(makers), list_sizes(makers, self.record.get("recipe", {}).get("architecture"))
        order = np.arange(len(events)) if sizes is None else np.argsort(sizes[events], kind="stable")  # less padding
        scores = np.empty((len(sessions), len(events)), np.float32)
        for start in range(0, len(events), size):
            batch = events[places := order[start : start + size]]
            inputs = {name: make(batch) for name, make in makers.items()}
            if self.condition is not None:
                inputs["condition"] = np.full((len(batch), 1), self.condition, np.float32)
            scores[:, places] = [
                self.foreign.scores(path, session, inputs) if self.foreign else session.run(["score"], inputs)[0]
                for path, session in sessions.items()
            ]
        return scores

    def scored(self, table: pa.Table, files: Mapping[str, str]) -> pa.Table:
        """The identity, weights, split and scores of the events in a table that a fold did not train on.

        With several folds each event has two rows, one for each split. `files` names each UUID in messages.
        """
        makers, keys, parts = input_makers(self.record, [table]), table["key"].to_numpy(), []
        for fold, paths in enumerate(self.folds):
            split = self.split(keys, fold)
            events = np.flatnonzero(split != hashing.Split.TRAINING)
            parts.append((events, split[events], self._scores(paths, makers, events)))
            if len(failed := np.argwhere(~np.isfinite(parts[-1][2]))):
                repeat, row = failed[0, 0], int(events[failed[0, 1]])
                raise BrikiError(
                    f"{paths[repeat]}: gives a score that is not finite for {files[table['file'][row].as_py()]}, "
                    f"entry {table['entry'][row]}. Train it again."
                )
        events, split, scores = (np.concatenate(part, axis=-1) for part in zip(*parts, strict=True))
        order = np.lexsort((split, events))
        kept = [name for name in table.column_names if name in IDENTITY or name.startswith(WEIGHT)]
        scored = table.select(kept).take(events[order]).append_column("split", [split[order]])
        for repeat, values in enumerate(scores):
            scored = scored.append_column(score_column(repeat), [values[order]])
        return scored


class ScoreProcessor(SearchProcessor):
    """Selects and scores events. Its outputs are the named networks, which share each region's selection."""

    def __init__(self, setup: Setup, networks: Mapping[str, Network]) -> None:
        super().__init__(setup, list(dict.fromkeys(network.region for network in networks.values())))
        self.networks = dict(networks)

    def outputs(self, name: str, search: Search, weights: Mapping[str, np.ndarray]) -> dict[str, Output]:
        region, networks = search.regions[name], {key: n for key, n in self.networks.items() if n.region == name}
        splits = {(n.record["split_seed"], n.layout["folds"]): n for n in networks.values()}.values()
        held_out = np.flatnonzero(np.any([network.held_out(search.keys) for network in splits], axis=0))
        weights = {key: values[held_out] for key, values in weights.items()}
        search, weights, _ = survivors(search.narrowed(held_out), weights, name)
        features, _ = evaluate_features(search, region, region.features)
        with_image = any(network.record["image"] for network in networks.values())
        table = tabulate(search, region, weights, features.values(), with_image)
        files = {file.uuid: file.path for file in search.rows.files}
        return {key: Output(network.layout, [network.scored(table, files)]) for key, network in networks.items()}
