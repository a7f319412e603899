"""An ONNX file made elsewhere: what the card says of its inputs and output, checked against the file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import scipy
from pydantic import Field

from briki.errors import BrikiError, nearest
from briki.settings import Settings

_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64}


class ScoreOutput(Settings):
    """The output `name` holds a probability or a logit. If it has one for each class, signal's is in `column`."""

    kind: Literal["probability", "logit"]
    name: str | None = None
    column: int | None = Field(default=None, ge=0)


def _described(shape: Sequence[Any]) -> str:
    return " × ".join(str(size) if isinstance(size, int) else "any" for size in shape)


@dataclass(frozen=True)
class Foreign:
    """The kinds of `inputs` in the file's order, and its `output`. `record` describes the inputs as for briki's own."""

    inputs: tuple[str, ...]
    output: ScoreOutput
    record: Mapping[str, Any]

    def _output_name(self, path: str, session: Any) -> str:
        names = [output.name for output in session.get_outputs() if output.type in _TYPES]
        if not names:
            raise BrikiError(f"{path}: has no output that is an array of real numbers. Export it with one.")
        if self.output.name is None and len(names) > 1:
            raise BrikiError(f"{path}: has the outputs {', '.join(names)}. Choose one with 'output: {{name: ...}}'.")
        if self.output.name not in (None, *names):
            name = str(self.output.name)
            raise BrikiError(f"{path}: has no output {name!r} of real numbers. {nearest(name, names)}")
        return self.output.name or names[0]

    def _feed(self, path: str, session: Any, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        slots = session.get_inputs()
        listed = ", ".join(f"{slot.name} ({_described(slot.shape)})" for slot in slots)
        if len(slots) != len(self.inputs):
            raise BrikiError(
                f"{path}: takes {listed}, but the card gives {', '.join(self.inputs)}. List one of features, image "
                "and objects for each under 'inputs', in this order."
            )
        feed = {}
        for slot, kind in zip(slots, self.inputs, strict=True):
            values = inputs[kind]
            if slot.type not in _TYPES:
                raise BrikiError(f"{path}: its input {slot.name} is a {slot.type}. Export it with float inputs.")
            if kind == "objects" and len(slot.shape) == 3 and isinstance(most := slot.shape[1], int):
                values = np.pad(values[:, :most], [(0, 0), (0, max(0, most - values.shape[1])), (0, 0)])
            sizes = zip(slot.shape[1:], values.shape[1:], strict=False)
            if slot.shape and (len(slot.shape) != values.ndim or any(isinstance(a, int) and a != b for a, b in sizes)):
                raise BrikiError(
                    f"{path}: its input {slot.name} is {_described(slot.shape)}, but the card's {kind} are "
                    f"events × {_described(values.shape[1:])}. Change 'features', 'channels' or the order of 'inputs'."
                )
            feed[slot.name] = values.astype(_TYPES[slot.type], copy=False)
        return feed

    def scores(self, path: str, session: Any, inputs: Mapping[str, np.ndarray]) -> np.ndarray:
        """The scores of a batch. A file that was exported for one size of batch gets the events in such batches."""
        name, feed = self._output_name(path, session), self._feed(path, session, inputs)
        events, (size, *_) = len(inputs[self.inputs[0]]), session.get_inputs()[0].shape or [None]
        size = size if isinstance(size, int) else events
        batches = np.resize(np.arange(events), (-(-events // size), size))
        try:
            parts = [session.run([name], {key: x[batch] for key, x in feed.items()})[0] for batch in batches]
        except Exception as error:  # onnxruntime's exceptions share no other base
            raise BrikiError(f"{path}: fails on the card's inputs ({error}). Check 'inputs' and 'features'.") from None
        if parts[0].shape[:1] != (size,) or parts[0].ndim > 2:
            raise BrikiError(
                f"{path}: its output {name} is {_described(parts[0].shape) or 'one number'} for {size} events. "
                "Export it with one number, or one row of classes, for each event."
            )
        return self._probabilities(f"{path}: its output {name}", np.concatenate(parts)[:events].reshape(events, -1))

    def _probabilities(self, what: str, values: np.ndarray) -> np.ndarray:
        column, columns = self.output.column, values.shape[1]
        if (column is None and columns > 1) or (column or 0) >= columns:
            raise BrikiError(
                f"{what} has {columns} columns. Give the signal's, counted from 0, as 'output: {{column: ...}}'."
            )
        if self.output.kind == "logit":
            values = scipy.special.softmax(values, axis=1) if columns > 1 else scipy.special.expit(values)
        elif len(outside := values[np.abs(values - 0.5) > 0.5 + 1e-5]):
            raise BrikiError(f"{what} reaches {outside[0]:.3g}, so it is no probability. Set its kind to logit.")
        return np.clip(values[:, column or 0], 0, 1)
