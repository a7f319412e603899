"""A trained classifier as a self-contained ONNX file, checked against torch."""

import logging
import warnings
from collections.abc import Mapping
from itertools import islice

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor, nn

from briki.errors import BrikiError
from briki.models.architectures.base import Classifier
from briki.models.examples import Examples
from briki.models.training import tensors

TOLERANCE = 1e-5
_CHECKED_BATCHES = 16


class _Scorer(nn.Module):
    def __init__(self, classifier: Classifier) -> None:
        super().__init__()
        self.classifier = classifier

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return torch.sigmoid(self.classifier(**inputs))


def to_onnx(model: Classifier, examples: Examples, metadata: Mapping[str, str]) -> bytes:
    """The network with its scaling and `metadata`. Its output `score` must equal torch's on the `examples`."""
    example = tensors(examples, np.zeros(2, int))
    free = {name: {0: "events", 1: "objects"} if name == "objects" else {0: "events"} for name in example}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the exporter warns about torch's own internals
        try:
            program = torch.onnx.export(
                _Scorer(model).eval(),
                kwargs={"inputs": example},
                input_names=list(examples.inputs),
                output_names=["score"],
                dynamic_shapes={"inputs": free},
                opset_version=18,
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = error.__cause__ or error
            message = f"ONNX cannot hold this ({str(cause).splitlines()[0][:200]}). Use plain tensor operations."
            raise NotImplementedError(message).with_traceback(cause.__traceback__) from None
    assert program is not None
    proto = program.model_proto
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
