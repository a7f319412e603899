"""A network over all of an event's objects, which ignores their order, the overall azimuth and which beam is which.

Each pair of objects is described by its mass, kT, momentum sharing and angles. Those descriptions are added up
into each object, and then steer rounds of attention between the objects.
"""

import torch
from torch import Tensor, nn

from briki.models.architectures.base import Classifier, Dense, Shapes, Standardised
from briki.models.recipe import MOST_KINDS, Recipe

_HEADS = 4
_PAIR_WIDTH = 32


def _singles(pt: Tensor, eta: Tensor, mass: Tensor) -> Tensor:
    return torch.stack([torch.log1p(pt), pt, eta.abs(), torch.log1p(mass)], dim=-1)


def _pairs(pt: Tensor, eta: Tensor, phi: Tensor, mass: Tensor) -> Tensor:
    """Written with half angles, and to first order in m² / pT², so that nothing cancels in single precision."""
    d_eta, d_phi = (x[:, :, None] - x[:, None] for x in (eta, phi))
    one, other = pt[:, :, None], pt[:, None]
    angle = 4 * (torch.sinh(d_eta / 2) ** 2 + torch.sin(d_phi / 2) ** 2)  # ΔR², where it is small
    from_masses = mass[:, :, None] ** 2 * (1 + other / (one + 1))
    squared_mass = one * other * angle + from_masses + from_masses.transpose(1, 2)
    softer = torch.minimum(one, other)
    logarithms = [torch.log1p(x) for x in (squared_mass, softer**2 * angle, 100 * angle)]
    return torch.stack([*logarithms, softer / (one + other + 1), d_eta.abs(), torch.cos(d_phi)], dim=-1)


class _Attention(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.think = nn.Sequential(nn.LayerNorm(width), Dense(width, [2 * width], dropout), nn.Linear(2 * width, width))

    def forward(self, objects: Tensor, bias: Tensor) -> Tensor:
        query, key, value = self.project(objects).unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4).unbind()
        attention = (query @ key.transpose(2, 3) / query.shape[-1] ** 0.5 + bias).softmax(dim=-1)
        objects = objects + self.mix((attention @ value).transpose(1, 2).flatten(2))
        return objects + self.think(objects)


class SetNetwork(Classifier):
    """Takes `objects` as events × objects × (kind, pT, η, φ, mass), padded with zeros.

    Any `features` and `condition` describe the whole event, and are told to every object and to the head.
    """

    def __init__(self, shapes: Shapes, recipe: Recipe) -> None:
        super().__init__()
        width, shared = recipe.width or 48, {key: shapes[key][0] for key in ("features", "condition") if key in shapes}
        self.single_scale, self.pair_scale = Standardised(4), Standardised(6)
        self.shared_scales = nn.ModuleDict({key: Standardised(size) for key, size in shared.items()})
        self.embed = Dense(4 + MOST_KINDS + sum(shared.values()), [width])
        self.ends, self.between = nn.Linear(width, 2 * _PAIR_WIDTH, bias=False), nn.Linear(6, _PAIR_WIDTH)
        self.pair = Dense(_PAIR_WIDTH, [_PAIR_WIDTH])
        self.gather, self.steer = nn.Linear(_PAIR_WIDTH, width), nn.Linear(_PAIR_WIDTH, _HEADS)
        self.rounds = nn.ModuleList(_Attention(width, recipe.dropout) for _ in range(recipe.depth))
        self.norm = nn.LayerNorm(width)
        layers = (width,) if recipe.head_layers is None else recipe.head_layers
        self.head = Dense(2 * width + sum(shared.values()), layers, recipe.dropout)
        self.output = nn.Linear(self.head.width, 1)

    def prepare(self, **inputs: Tensor) -> tuple[Tensor, ...]:
        kind, pt, eta, phi, mass = inputs["objects"].unbind(dim=-1)
        real, mass = kind > 0, mass.clamp(min=0)
        kinds = kind[..., None] == torch.arange(1, MOST_KINDS + 1, device=kind.device, dtype=kind.dtype)
        shared = [scale(inputs[key]) for key, scale in self.shared_scales.items()]
        singles = [self.single_scale(_singles(pt, eta, mass), real), kinds.to(pt)]
        singles += [values[:, None] + torch.zeros_like(pt[..., None]) for values in shared]
        pairs = self.pair_scale(_pairs(pt, eta, phi, mass), real[:, :, None] & real[:, None])
        return torch.cat(singles, dim=-1), pairs, real.to(pt), *shared

    def forward(self, **inputs: Tensor) -> Tensor:
        singles, pairs, real, *shared = self.prepare(**inputs)
        count = real.sum(dim=1, keepdim=True).clamp(min=1)
        objects = self.embed(singles)
        own, other = self.ends(objects).chunk(2, dim=-1)
        pairs = self.pair((self.between(pairs) + own[:, :, None] + other[:, None]).relu())
        objects = objects + self.gather((pairs * real[:, None, :, None]).sum(dim=2) / count[..., None])
        bias = self.steer(pairs).permute(0, 3, 1, 2) - 1e4 * (1 - real[:, None, None])
        for one_round in self.rounds:
            objects = one_round(objects, bias)
        total = (self.norm(objects) * real[..., None]).sum(dim=1)
        return self.output(self.head(torch.cat([total / count, total / 10, *shared], dim=1)))[:, 0]
