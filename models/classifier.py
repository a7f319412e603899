"""The classifier: a convolutional branch for images, a dense branch for features, and a head that joins them."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import torch
from torch import Tensor, nn

from briki.models.recipe import Recipe

_DENSE_LAYERS = (2400, 2400, 1200, 1200, 600, 600, 300, 300)
_LAYERS_BESIDE_AN_IMAGE = (1200, 1200, 800, 800, 600, 600)
_HEAD_LAYERS = (600, 600, 300, 300)
_POOL = 5


class Dense(nn.Sequential):
    """Fully connected layers with ReLU. `width` is that of the output."""

    def __init__(self, inputs: int, widths: Sequence[int], dropout: float) -> None:
        super().__init__()
        self.width = inputs
        for width in widths:
            linear = nn.Linear(self.width, width)
            nn.init.kaiming_normal_(linear.weight)  # torch's default lets the signal fade through ten layers
            nn.init.zeros_(linear.bias)
            self.extend(nn.Sequential(linear, nn.ReLU(), nn.Dropout(dropout)))
            self.width = width


def _convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU())


class FeatureBranch(nn.Module):
    """Standardises the features, then applies dense layers."""

    mean: Tensor
    spread: Tensor

    def __init__(self, shape: Sequence[int], recipe: Recipe) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(shape[0]))
        self.register_buffer("spread", torch.ones(shape[0]))
        default = _LAYERS_BESIDE_AN_IMAGE if recipe.uses_image else _DENSE_LAYERS
        self.dense = Dense(
            shape[0], default if recipe.feature_layers is None else recipe.feature_layers, recipe.dropout
        )

    def fit_scaling(self, batches: Iterable[Tensor]) -> None:
        """Take each feature's mean and standard deviation from the training events."""
        spread, mean = torch.std_mean(torch.cat(list(batches)).double(), dim=0, correction=0)
        self.mean.copy_(mean)
        self.spread.copy_(torch.where(spread > 0, spread, 1))

    def forward(self, features: Tensor) -> Tensor:
        return self.dense((features - self.mean) / self.spread)


class ImageBranch(nn.Module):
    """The CNN of arXiv:2304.09195, section A.2, on ln(1 + pT / GeV) over each channel's root mean square."""

    scale: Tensor

    def __init__(self, shape: Sequence[int], recipe: Recipe) -> None:
        super().__init__()
        self.register_buffer("scale", torch.ones(shape[0], 1, 1))
        self.trunk = nn.Sequential(_convolution(shape[0], 4), _convolution(4, 4), _convolution(4, 4))
        self.prongs = nn.ModuleList(
            nn.Sequential(pool(_POOL, ceil_mode=True), _convolution(4, 32), pool(_POOL, ceil_mode=True), nn.Flatten())
            for pool in (nn.MaxPool2d, nn.AvgPool2d)
        )
        pooled = math.prod(math.ceil(side / _POOL**2) for side in shape[1:])
        self.dense = Dense(2 * 32 * pooled, recipe.image_layers, recipe.dropout)

    def fit_scaling(self, batches: Iterable[Tensor]) -> None:
        """Take one scale for each channel from the training events. Each image keeps its brightness."""
        squares = torch.cat([torch.log1p(images).square().mean(dim=(2, 3)) for images in batches]).mean(dim=0)
        self.scale.copy_(torch.where(squares > 0, squares.sqrt(), 1).view_as(self.scale))

    def forward(self, image: Tensor) -> Tensor:
        maps = self.trunk(torch.log1p(image) / self.scale)
        return self.dense(torch.cat([prong(maps) for prong in self.prongs], dim=1))


_BRANCHES: dict[str, Callable[[Sequence[int], Recipe], FeatureBranch | ImageBranch]] = {
    "features": FeatureBranch,
    "image": ImageBranch,
}


class Classifier(nn.Module):
    """Gives the logit of being signal, which equals the papers' two softmax outputs in one number."""

    def __init__(self, shapes: Mapping[str, Sequence[int]], recipe: Recipe) -> None:
        """`shapes` gives one event's shape for `features`, `image` or both."""
        super().__init__()
        self.branches = {name: _BRANCHES[name](shape, recipe) for name, shape in shapes.items()}
        for name, branch in self.branches.items():
            self.add_module(name, branch)
        default = _HEAD_LAYERS if len(shapes) > 1 else ()
        joined = sum(branch.dense.width for branch in self.branches.values())
        self.head = Dense(joined, default if recipe.head_layers is None else recipe.head_layers, recipe.dropout)
        self.output = nn.Linear(self.head.width, 1)

    def forward(self, *inputs: Tensor) -> Tensor:
        """`inputs` are in the order of `branches`."""
        parts = [getattr(self, name)(values) for name, values in zip(self.branches, inputs, strict=True)]
        return self.output(self.head(torch.cat(parts, dim=1)))[:, 0]
