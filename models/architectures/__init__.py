"""The networks, by their names in the card."""

from collections.abc import Callable

from briki.models.architectures.base import Classifier, Shapes
from briki.models.architectures.capsules import CapsNet
from briki.models.architectures.graph import MessagePassing
from briki.models.architectures.layered import Layered
from briki.models.architectures.sets import SetNetwork
from briki.models.recipe import Recipe

ARCHITECTURES: dict[str, Callable[[Shapes, Recipe], Classifier]] = {
    "dense": Layered,
    "cnn": Layered,
    "capsnet": CapsNet,
    "mpnn": MessagePassing,
    "set": SetNetwork,
}
