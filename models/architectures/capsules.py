"""The capsule network of arXiv:2304.09195, section A.3."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

from briki.models.architectures.base import Classifier, Dense, ImageScale, Shapes
from briki.models.recipe import Recipe

_PRIMARY, _DIGIT = 8, 16  # the lengths of the capsules
_ROUTING_PASSES = 3
_RECONSTRUCTION = 5e-4


def _length(vectors: Tensor) -> Tensor:
    return (vectors.square().sum(dim=-1) + 1e-12).sqrt()


def squash(vectors: Tensor) -> Tensor:
    """Vectors in the same directions, with each length l brought to l² / (1 + l²)."""
    length = _length(vectors)[..., None]
    return vectors * length / (1 + length**2)


def route(votes: Tensor) -> Tensor:
    """Routing by agreement: votes of events × classes × capsules × length become one capsule for each class."""
    agreement = torch.zeros_like(votes[..., 0])
    for _ in range(_ROUTING_PASSES):
        capsules = squash((agreement.softmax(dim=1)[:, :, None] @ votes)[:, :, 0])
        agreement = agreement + (votes @ capsules[..., None])[..., 0]
    return capsules


class CapsNet(Classifier):
    """Its score is the signal capsule's share of the two capsules' lengths."""

    def __init__(self, shapes: Shapes, recipe: Recipe) -> None:
        super().__init__()
        (channels, *sides), filters = shapes["image"], recipe.width or 256
        self.scale = ImageScale(channels)
        layers: list[nn.Module] = [nn.Conv2d(channels, filters, 3, bias=False)]
        for _ in range(3):
            layers += [nn.BatchNorm2d(filters), nn.ReLU(True), nn.Conv2d(filters, filters, 3, stride=2, padding=1)]
        self.convolutions = nn.Sequential(*layers)
        primaries = filters // _PRIMARY * math.prod(math.ceil((side - 2) / 8) for side in sides)
        self.transforms = nn.Parameter(torch.randn(primaries, _PRIMARY, 2 * _DIGIT) / math.sqrt(primaries * _PRIMARY))
        self.decoder = nn.Sequential(Dense(2 * _DIGIT, (512, 1024)), nn.Linear(1024, math.prod(shapes["image"])))

    def prepare(self, **inputs: Tensor) -> tuple[Tensor, ...]:
        return (self.scale(inputs["image"]),)

    def _capsules(self, image: Tensor) -> Tensor:
        primary = squash(self.convolutions(image).permute(0, 2, 3, 1).reshape(-1, len(self.transforms), _PRIMARY))
        votes = (primary.transpose(0, 1) @ self.transforms).unflatten(2, (2, _DIGIT))
        return route(votes.permute(1, 2, 0, 3))

    @staticmethod
    def _logits(capsules: Tensor) -> Tensor:
        return _length(capsules[:, 1]).log() - _length(capsules[:, 0]).log()

    def forward(self, **inputs: Tensor) -> Tensor:
        return self._logits(self._capsules(*self.prepare(**inputs)))

    def losses(self, inputs: Mapping[str, Tensor], labels: Tensor) -> tuple[Tensor, Tensor]:
        """Eqs. 12 to 14: the margin loss, and the error of the image rebuilt from the true class's capsule."""
        (image,) = self.prepare(**inputs)
        capsules, truth = self._capsules(image), torch.stack([1 - labels, labels], dim=1)
        lengths = _length(capsules)
        margin = truth * (0.9 - lengths).relu() ** 2 + 0.5 * (1 - truth) * (lengths - 0.1).relu() ** 2
        rebuilt = self.decoder((capsules * truth[..., None]).flatten(1))
        return self._logits(capsules), margin.sum(dim=1) + _RECONSTRUCTION * (rebuilt - image.flatten(1)).square().mean(
            dim=1
        )
