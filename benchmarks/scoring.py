"""Each network as briki scores it, beside torch eager on the same batches, on one thread.

The networks get only a few steps of training, since the time does not depend on it. Making the inputs is not timed.
"""

import json
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnxruntime
import torch
from inputs import Inputs
from networks import each_network, usual_layers
from timing import TRIES, Row
from torch.utils.flop_counter import FlopCounterMode

from briki.models.export import to_onnx
from briki.models.training import fit, tensors
from briki.processors import scoring


@torch.no_grad()
def _best(score: Callable[[dict], np.ndarray], batches: list[dict]) -> tuple[float, np.ndarray]:
    times = []
    for _ in range(TRIES):
        start = time.process_time()
        scores = np.concatenate([score(batch) for batch in batches])
        times.append(time.process_time() - start)
    return min(times), scores


def _products(model: bytes, batch: dict[str, np.ndarray]) -> float:
    """The share of onnxruntime's time that goes to matrix products and convolutions, by its own profiler."""
    with TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.enable_profiling, options.profile_file_prefix = 1, True, f"{folder}/run"
        session = onnxruntime.InferenceSession(model, options)
        for _ in range(10):
            session.run(None, batch)
        nodes = [event for event in json.loads(Path(session.end_profiling()).read_text()) if event["cat"] == "Node"]
    products = [node for node in nodes if re.search("Gemm|MatMul|Conv", node["args"]["op_name"])]
    return sum(node["dur"] for node in products) / sum(node["dur"] for node in nodes)


def rows(inputs: Inputs) -> Iterator[Row]:
    for network, recipe, (training, _validation, _test) in each_network(inputs):
        few = replace(training, is_signal=np.arange(128) % 2 == 0, weights=np.ones(128), sizes=None)
        model = fit(recipe.model_copy(update={"epochs": 1, "batch_size": 16}), few, few)[0].eval()
        events = np.arange(128 if network == "capsnet" else 2048)
        if training.sizes is not None:
            events = np.argsort(training.sizes[events], kind="stable")
        batches = [tensors(training, batch) for batch in events.reshape(-1, scoring.batch_size(training.inputs))]
        arrays = [{name: values.numpy() for name, values in batch.items()} for batch in batches]
        session = scoring.session_of(exported := to_onnx(model, few, {}))
        with usual_layers():
            theirs, expected = _best(lambda batch, m=model: torch.sigmoid(m(**batch)).numpy(), batches)
        ours, found = _best(lambda batch, s=session: s.run(None, batch)[0], arrays)
        with FlopCounterMode(display=False) as counter, torch.no_grad(), usual_layers():
            for batch in batches:
                model(**batch)
        share = _products(exported, arrays[len(arrays) // 2])
        measured = (
            f"{theirs / ours:.1f} ×, within {abs(found - expected).max():.0e}; {len(events) / ours:,.0f} events/s; "
            f"{share:.0%} in products, at {counter.get_total_flops() / (share * ours) / 1e9:.0f} GFLOP/s"
        )
        yield Row(f"scoring, `{network}`", "torch eager", "2, within 1e-4", measured)
