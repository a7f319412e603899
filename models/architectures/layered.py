"""The dense network and the CNN: a branch for features, a branch for images, and a head that joins them."""

import math

import torch
from torch import Tensor, nn

from briki.models.architectures.base import Classifier, Dense, ImageScale, Shapes, Standardised
from briki.models.recipe import Recipe

_DENSE_LAYERS = (2400, 2400, 1200, 1200, 600, 600, 300, 300)
_LAYERS_BESIDE_AN_IMAGE = (1200, 1200, 800, 800, 600, 600)
_HEAD_LAYERS = (600, 600, 300, 300)
_POOL = 5


def _convolution(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(True))


class Convolutional(nn.Module):
    """The CNN of arXiv:2304.09195, section A.2. Its 3D convolution over all channels equals a 2D one."""

    def __init__(self, channels: int, sides: list[int], recipe: Recipe) -> None:
        super().__init__()
        self.trunk = nn.Sequential(_convolution(channels, 4), _convolution(4, 4), _convolution(4, 4))
        ragged = any(side % _POOL**2 for side in sides)  # onnxruntime's mean is four times slower if it may be
        pools = [kind(_POOL, ceil_mode=ragged) for kind in (nn.MaxPool2d, nn.AvgPool2d)]
        self.prongs = nn.ModuleList(nn.Sequential(pool, _convolution(4, 32), pool, nn.Flatten()) for pool in pools)
        pooled = math.prod(math.ceil(side / _POOL**2) for side in sides)
        self.dense = Dense(2 * 32 * pooled, recipe.image_layers, recipe.dropout)
        self.width = self.dense.width

    def forward(self, image: Tensor) -> Tensor:
        # With so few channels, keeping them last in memory pays only in half precision.
        maps = self.trunk(image if torch.is_autocast_enabled("cpu") else image.contiguous())
        return self.dense(torch.cat([prong(maps) for prong in self.prongs], dim=1))


class Layered(Classifier):
    """Takes `features`, an `image` or both."""

    def __init__(self, shapes: Shapes, recipe: Recipe) -> None:
        super().__init__()
        self.scales, self.branches = nn.ModuleDict(), nn.ModuleDict()
        joined = 0
        if "features" in shapes:
            default = _LAYERS_BESIDE_AN_IMAGE if "image" in shapes else _DENSE_LAYERS
            widths = default if recipe.feature_layers is None else recipe.feature_layers
            self.scales["features"] = Standardised(shapes["features"][0])
            self.branches["features"] = dense = Dense(shapes["features"][0], widths, recipe.dropout)
            joined += dense.width
        if "image" in shapes:
            channels, *sides = shapes["image"]
            self.scales["image"] = ImageScale(channels)
            self.branches["image"] = convolutional = Convolutional(channels, sides, recipe)
            joined += convolutional.width
        head = _HEAD_LAYERS if len(shapes) > 1 else ()
        self.head = Dense(joined, head if recipe.head_layers is None else recipe.head_layers, recipe.dropout)
        self.output = nn.Linear(self.head.width, 1)

    def prepare(self, **inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(scale(inputs[name]) for name, scale in self.scales.items())

    def forward(self, **inputs: Tensor) -> Tensor:
        parts = [branch(values) for branch, values in zip(self.branches.values(), self.prepare(**inputs), strict=True)]
        return self.output(self.head(torch.cat(parts, dim=1)))[:, 0]
