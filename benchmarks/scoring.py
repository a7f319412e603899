"""Each network as briki scores it, beside torch eager on the same batches, on one thread.

The networks get only a few steps of training, since the time does not depend on it. Making the inputs is not timed.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from inputs import Inputs
from networks import each_network
from timing import TRIES, Row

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


def rows(inputs: Inputs) -> Iterator[Row]:
    for network, recipe, (training, _validation, _test) in each_network(inputs):
        few = replace(training, is_signal=np.arange(128) % 2 == 0, weights=np.ones(128), sizes=None)
        model = fit(recipe.model_copy(update={"epochs": 1, "batch_size": 16}), few, few)[0].eval()
        size = scoring.batch_size(training.inputs)
        events = np.arange(max(size, 128 if network == "capsnet" else 1024)) % len(training.weights)
        batches = [tensors(training, batch) for batch in events.reshape(-1, size)]
        session = scoring.session_of(to_onnx(model, few, {}))
        theirs, expected = _best(lambda batch, m=model: torch.sigmoid(m(**batch)).numpy(), batches)
        ours, found = _best(lambda batch, s=session: s.run(None, {k: v.numpy() for k, v in batch.items()})[0], batches)
        measured = (
            f"{theirs / ours:.1f} ×, within {abs(found - expected).max():.0e}; {len(events) / ours:,.0f} events/s"
        )
        yield Row(f"scoring, `{network}`", "torch eager", "2, within 1e-4", measured)
