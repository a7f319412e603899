"""The user's own torch module, with briki's input scaling before it."""

import inspect

from torch import Tensor, nn

from briki.errors import BrikiError, nearest
from briki.models.architectures.base import Classifier, ImageScale, Shapes, Standardised
from briki.models.recipe import OwnCode, Recipe


def _require_callable(function: object, where: str, remedy: str, *arguments: object, **keywords: object) -> None:
    try:
        inspect.signature(function).bind(*arguments, **keywords)  # type: ignore[arg-type]
    except TypeError as error:
        raise BrikiError(f"{where}: {error}. {remedy}") from None


class Own(Classifier):
    """The class that the recipe names in `file`. It gets `shapes` and `recipe` if its constructor asks for them."""

    def __init__(self, shapes: Shapes, recipe: Recipe, file: OwnCode) -> None:
        super().__init__()
        (path, _, name), found = recipe.architecture.rpartition(":"), file.names()
        classes = {key: c for key, c in found.items() if isinstance(c, type) and issubclass(c, nn.Module)}
        if name not in classes:
            raise BrikiError(f"{path}: has no torch module {name!r}. {nearest(name, classes)}")
        self.where, self.order = f"{path}: {name}", [*recipe.inputs, *({"condition"} & shapes.keys())]
        offered = {"shapes": {key: tuple(shape) for key, shape in shapes.items()}, "recipe": recipe}
        asked = {key: offered[key] for key in inspect.signature(classes[name]).parameters if key in offered}
        _require_callable(classes[name], self.where, "Give all but 'shapes' and 'recipe' a default.", **asked)
        self.module = classes[name](**asked)
        if not any(parameter.requires_grad for parameter in self.module.parameters()):
            raise BrikiError(f"{self.where}: has no parameters to train. Make its layers attributes in __init__.")
        remedy = f"It is given {', '.join(self.order)}. List what it takes under 'inputs'."
        _require_callable(self.module.forward, f"{self.where}.forward", remedy, *self.order)
        scalings = (
            {"features": Standardised, "image": ImageScale, "condition": Standardised} if recipe.standardise else {}
        )
        self.scales = nn.ModuleDict(
            {key: scalings[key](shapes[key][0]) if key in scalings else nn.Identity() for key in self.order}
        )

    def prepare(self, **inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.scales[key](inputs[key]).contiguous() for key in self.order)

    def forward(self, **inputs: Tensor) -> Tensor:
        scaled = self.prepare(**inputs)
        logits = self.module(*scaled)
        if not isinstance(logits, Tensor) or logits.shape[1:] not in ((), (1,), (2,)) or not logits.ndim:
            given = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise BrikiError(f"{self.where}.forward: returns {given}. Return one logit for each event, or two.")
        if logits.shape[0] != scaled[0].shape[0]:
            raise BrikiError(f"{self.where}.forward: returns {len(logits)} rows. Return one for each event.")
        return logits[:, 1] - logits[:, 0] if logits.shape[1:] == (2,) else logits.flatten()
