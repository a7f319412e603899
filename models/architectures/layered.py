"""The dense network and the CNN: a branch for features, a branch for images, and a head that joins them."""

import math
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import batch_norm, conv2d

from briki.models.architectures.base import Classifier, Dense, ImageScale, Shapes, Standardised
from briki.models.recipe import Recipe

_DENSE_LAYERS = (2400, 2400, 1200, 1200, 600, 600, 300, 300)
_LAYERS_BESIDE_AN_IMAGE = (1200, 1200, 800, 800, 600, 600)
_HEAD_LAYERS = (600, 600, 300, 300)
_POOL = 5


class _Convolution(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.filters, self.norm = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs)

    def forward(self, maps: Tensor) -> Tensor:
        return self.norm(self.filters(maps)).relu_()

    def paired(self, maps: Tensor) -> Tensor:
        """The same, of two events' channels side by side. In training, each side is a batch of its own."""
        norm, filters = self.norm, torch.kron(torch.eye(2)[..., None, None], self.filters.weight)
        running = [norm.get_buffer(name) for name in ("running_mean", "running_var")]
        mean, variance, scale, shift = (values.repeat(2) for values in (*running, norm.weight, norm.bias))
        maps = batch_norm(conv2d(maps, filters, padding=1), mean, variance, scale, shift, self.training).relu_()
        for kept, both in zip(running, (mean, variance), strict=True):
            kept.copy_(both.view(2, -1).mean(dim=0))
        return maps


class Convolutional(nn.Module):
    """The CNN of arXiv:2304.09195, section A.2. Its 3D convolution over all channels equals a 2D one."""

    def __init__(self, channels: int, sides: list[int], recipe: Recipe) -> None:
        super().__init__()
        self.trunk = nn.Sequential(_Convolution(channels, 4), _Convolution(4, 4), _Convolution(4, 4))
        ragged = any(side % _POOL**2 for side in sides)  # onnxruntime's mean is four times slower if it may be
        self.pools = [kind(_POOL, ceil_mode=ragged) for kind in (nn.MaxPool2d, nn.AvgPool2d)]
        self.prongs = nn.ModuleList(nn.Sequential(_Convolution(4, 32), pool, nn.Flatten()) for pool in self.pools)
        pooled = math.prod(math.ceil(side / _POOL**2) for side in sides)
        self.dense = Dense(2 * 32 * pooled, recipe.image_layers, recipe.dropout)
        self.width = self.dense.width

    def pooled(self, image: Tensor) -> list[Tensor]:
        """What the trunk hands to each prong."""
        # With so few channels, keeping them last in memory pays only in half precision.
        maps = self.trunk(image if torch.is_autocast_enabled("cpu") else image.contiguous())
        return [pool(maps) for pool in self.pools]

    def pooled_in_pairs(self, image: Tensor) -> list[Tensor]:
        """The same, a third quicker: four channels fill only half of a vector register, so two events share one."""
        half, odd = (len(image) + 1) // 2, len(image) % 2
        maps = torch.cat([image[:half], image[-half:]], dim=1)
        for layer in self.trunk:
            maps = cast(_Convolution, layer).paired(maps)
        sides = (pool(maps).chunk(2, dim=1) for pool in self.pools)
        return [torch.cat([first, second[odd:]]) for first, second in sides]

    def forward(self, image: Tensor) -> Tensor:
        in_pairs = image.is_cpu and not (torch.is_autocast_enabled("cpu") or torch.compiler.is_exporting())
        maps = self.pooled_in_pairs(image) if in_pairs else self.pooled(image)
        return self.dense(torch.cat([prong(some) for prong, some in zip(self.prongs, maps, strict=True)], dim=1))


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
