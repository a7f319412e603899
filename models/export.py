"""A trained classifier as a self-contained ONNX file, checked against torch."""

import copy
import logging
import warnings
from collections.abc import Mapping
from itertools import islice

import numpy as np
import onnx
import onnxruntime
import torch
from onnxscript.optimizer import optimize
from torch import Tensor, nn

from briki.errors import BrikiError
from briki.models.architectures.base import Classifier
from briki.models.architectures.own import Own
from briki.models.examples import Examples
from briki.models.training import tensors

TOLERANCE = 1e-5
_CHECKED_BATCHES = 16
_last_traced: dict[str, onnx.ModelProto] = {}


class _Scorer(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return torch.sigmoid(self.classifier(**inputs))


def _traced(model: Classifier, example: dict[str, Tensor]) -> onnx.ModelProto:
    """The model's graph, in which each weight still has its own name."""
    free = {name: {0: "events", 1: "objects"} if name == "objects" else {0: "events"} for name in example}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter warns about torch's own internals
        try:
            program = torch.onnx.export(
                _Scorer(model).eval(),
                kwargs={"inputs": example},
                input_names=list(example),
                output_names=["score"],
                dynamic_shapes={"inputs": free},
                opset_version=18,
                optimize=False,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = error.__cause__ or error
            message = f"ONNX cannot hold this ({str(cause).splitlines()[0][:200]}). Use plain tensor operations."
            raise NotImplementedError(message).with_traceback(cause.__traceback__) from None
    assert program is not None
    return program.model_proto


def _graph_of(model: Classifier, example: dict[str, Tensor]) -> onnx.ModelProto:
    """Tracing takes seconds, so a built-in network's repeats and folds share a graph, and differ only in weights."""
    if isinstance(model, Own):  # which may hold values that are not weights
        return _traced(model, example)
    key = repr([model, {name: x.shape[1 + (name == "objects") :] for name, x in example.items()}])
    graph = _last_traced.get(key) or _traced(model, example)
    _last_traced.clear()
    _last_traced[key] = graph
    filled, weights = copy.copy(graph), _Scorer(model).state_dict()
    for stored in (stored for stored in filled.graph.initializer if stored.name in weights):
        stored.CopyFrom(onnx.numpy_helper.from_array(weights[stored.name].numpy(), stored.name))
    return filled


def to_onnx(model: Classifier, examples: Examples, metadata: Mapping[str, str]) -> bytes:
    """The network with its scaling and `metadata`. Its output `score` must equal torch's on the `examples`."""
    proto = optimize(_graph_of(model.eval(), tensors(examples, np.zeros(2, int))))
    graph = proto.graph
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")  # stack traces, with the paths of the machine that trained
    onnx.helper.set_model_props(proto, dict(metadata))
    exported: bytes = proto.SerializeToString()
    check_parity(model, exported, examples)
    return exported


def check_parity(model: Classifier, exported: bytes, examples: Examples) -> None:
    """Stop if onnxruntime and torch differ by more than `TOLERANCE` in any score of some 2,000 events."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(exported, options, providers=["CPUExecutionProvider"])
    for batch in islice(
        examples.batches(order=np.random.default_rng(0).permutation(len(examples.weights))), _CHECKED_BATCHES
    ):
        inputs = tensors(examples, batch)
        with torch.no_grad():
            expected = _Scorer(model)(inputs).numpy()
        difference = np.abs(session.run(["score"], {name: x.numpy() for name, x in inputs.items()})[0] - expected).max()
        if not difference <= TOLERANCE:
            raise BrikiError(
                f"onnxruntime and torch differ by {difference:.1e} in score, over the limit of {TOLERANCE:.0e}, "
                "so the network was not saved. Look for extreme feature values, or set a lower learning_rate."
            )
