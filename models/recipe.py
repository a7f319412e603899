"""A network's shape and how to train it. Importing this needs no torch."""

from contextlib import AbstractContextManager
from typing import Annotated, Any, Literal, Protocol

from pydantic import AfterValidator, BeforeValidator, Field

from briki.errors import nearest
from briki.settings import Settings

Layers = Annotated[tuple[Annotated[int, Field(ge=1, le=16384)], ...], Field(max_length=32)]
Input = Literal["features", "image", "objects"]

BUILT_IN = ("dense", "cnn", "capsnet", "mpnn", "set")
MOST_KINDS = 16  # of object, for a network over sets

# Eq. 7 of arXiv:1906.02810.
PAPER_SCAN = {
    "feature_layers": [[nodes] * layers for layers in (4, 5) for nodes in (200, 300)],
    "learning_rate": [0.001, 0.003],
    "dropout": [0.1, 0.2, 0.3],
    "batch_size": [1000, 10_000],
}


class OwnCode(Protocol):
    """The user's file that holds their own module, in a form that reaches any worker."""

    def names(self) -> dict[str, Any]:
        """What running the file defines."""

    def blaming_the_user(self) -> AbstractContextManager[None]:
        """Report an exception that passed through the file with its line there."""


def _architecture(name: str) -> str:
    if name not in BUILT_IN and not name.rpartition(":")[0].endswith(".py"):
        raise ValueError(f"{name!r} is not known. {nearest(name, BUILT_IN)} Name your own as FILE.py:CLASS.")
    return name


class Recipe(Settings):
    """Layers that are left out have the widths of arXiv:2304.09195, appendix A.

    `width` and `depth` size the last three architectures: CapsNet's filters, and the others' nodes and rounds.
    `inputs` and `standardise` are for the user's own module. With no `learning_rate`, each layer gets its own.
    """

    architecture: Annotated[str, AfterValidator(_architecture)] = "dense"
    inputs: Annotated[
        tuple[Input, ...],
        BeforeValidator(
            lambda given: [given] if isinstance(given, str) else given, json_schema_input_type=list[Input] | Input
        ),
    ] = ()
    standardise: bool = True
    feature_layers: Layers | None = None
    image_layers: Layers = (600, 600, 600)
    head_layers: Layers | None = None
    width: int | None = Field(default=None, ge=8, le=1024, multiple_of=8)
    depth: int = Field(default=3, ge=1, le=16)
    dropout: float = Field(default=0, ge=0, lt=1)
    epochs: int = Field(default=100, ge=1)
    patience: int = Field(default=10, ge=1)
    batch_size: int = Field(default=64, ge=1)
    learning_rate: float | None = Field(default=None, gt=0)
    weight_decay: float = Field(default=3e-4, ge=0)
    seed: int = Field(default=0, ge=0, lt=2**32)

    @property
    def uses_image(self) -> bool:
        """Whether the network looks at the region's image."""
        return self.architecture in ("cnn", "capsnet") or "image" in self.inputs

    @property
    def uses_objects(self) -> bool:
        """Whether the network looks at each event's list of objects."""
        return self.architecture == "set" or "objects" in self.inputs
