"""A network that tries every way to split an event into its two scalars.

Both leptons come from one scalar, with two b jets. So each pair of jets, and each single jet in case one is lost,
is tried as their partners, and described by the masses of that side and of the rest. How much each jet belongs to the
rest, and not to initial-state radiation, is learned.
"""

from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

LEPTON, B_JET, JET, MISSING = 1, 2, 3, 4
MOST_JETS = 9  # b jets first


def layers(*widths: int) -> nn.Module:
    steps = [part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.SiLU())]
    return nn.Sequential(*steps)


def log(energy: Tensor) -> Tensor:
    """Near 0 at 150 GeV."""
    return 1.5 * (torch.log(energy + 20) - 5)


def pt(p: Tensor) -> Tensor:
    return (p[..., 1] ** 2 + p[..., 2] ** 2 + 1e-4).sqrt()


def mass(p: Tensor) -> Tensor:
    return (p[..., 0] ** 2 - p[..., 1:].square().sum(dim=-1)).clamp(min=0).add(25).sqrt()


def rapidity(p: Tensor) -> Tensor:
    return torch.asinh(p[..., 3] / (pt(p) ** 2 + mass(p) ** 2).sqrt())


def cos_phi(p: Tensor, q: Tensor) -> Tensor:
    return (p[..., 1] * q[..., 1] + p[..., 2] * q[..., 2]) / (pt(p) * pt(q))


def between(p: Tensor, q: Tensor) -> list[Tensor]:
    """The mass of two momenta, and their angles."""
    return [log(mass(p + q)), (rapidity(p) - rapidity(q)).abs() - 1, cos_phi(p, q)]


def with_neutrinos(visible: Tensor, missing: Tensor) -> Tensor:
    """The sum with neutrinos of the same rapidity, whose mass is the transverse mass."""
    y = rapidity(visible)
    size = pt(missing) + torch.zeros_like(y)
    x = torch.stack([size * torch.cosh(y), 0 * y + missing[..., 1], 0 * y + missing[..., 2], size * torch.sinh(y)], -1)
    return visible + x


def stacked(parts: list[Tensor]) -> Tensor:
    return torch.stack(torch.broadcast_tensors(*parts), dim=-1)


class Sides(nn.Module):
    """Takes the objects of `doubly-charged`, its `tracks` and the scalar's mass, all unscaled."""

    def __init__(self, shapes: dict[str, tuple[int, ...]], recipe: Any) -> None:
        super().__init__()
        width = recipe.width or 32
        self.scale = nn.BatchNorm1d(shapes["features"][0], affine=False, momentum=0.02)
        self.event = layers(shapes["features"][0] + 19, 2 * width, width)
        self.jet = layers(14 + width, width, width)
        self.ends, self.pair, self.first = nn.Linear(width, 2 * width), nn.Linear(11, width), layers(width, width)
        self.again = layers(2 * width, width)
        self.belongs = nn.Linear(width, 2)
        self.later_ends, self.sides = nn.Linear(width, 2 * width), nn.Linear(12, width)
        self.second, self.attend = layers(width, width, width), nn.Linear(width, 1)
        self.head = nn.Sequential(nn.Dropout(recipe.dropout), layers(4 * width, 2 * width), nn.Linear(2 * width, 1))

    def forward(self, objects: Tensor, features: Tensor, condition: Tensor) -> Tensor:
        kind, size, eta, phi, m = nn.functional.pad(objects, (0, 0, 0, MOST_JETS)).unbind(dim=-1)
        z = size * torch.sinh(eta)
        p = torch.stack([(size**2 + z**2 + m**2).sqrt(), size * torch.cos(phi), size * torch.sin(phi), z], dim=-1)
        one, two, missing = p[:, 0], p[:, 1], (p * (kind == MISSING)[..., None]).sum(dim=1)
        is_jet = ((kind == B_JET) | (kind == JET)).to(p)
        leptons, hadrons, scalar = one + two, (p * is_jet[..., None]).sum(dim=1), log(condition[:, 0])
        whole = [scalar * 2 - 3, is_jet.sum(dim=1) - 7, (kind == B_JET).sum(dim=1).to(p) - 3]
        whole += [log(pt(x)) for x in (one, two, leptons, missing)] + [rapidity(x).abs() for x in (one, two)]
        whole += [*between(one, two), *between(leptons, hadrons), cos_phi(one, missing), cos_phi(two, missing)]
        whole += [log(mass(hadrons)) - scalar, log((size * is_jet).sum(dim=1)) - scalar]
        event = self.event(torch.cat([stacked(whole), self.scale(features)], dim=-1))

        jets, real, tagged = (x[:, 2 : 2 + MOST_JETS] for x in (p, is_jet, (kind == B_JET).to(p)))
        jets = jets * real[..., None]
        one, two, leptons, missing, scalar = (x[:, None] for x in (one, two, leptons, missing, scalar))
        own = [tagged, log(pt(jets)), rapidity(jets).abs(), 5 * mass(jets) / (pt(jets) + 20), cos_phi(jets, missing)]
        own += [*between(jets, one), *between(jets, two), *between(jets, leptons)]
        state = self.jet(torch.cat([stacked(own), event[:, None] + 0 * real[..., None]], dim=-1))

        i, j = torch.triu_indices(MOST_JETS, MOST_JETS)
        both, distinct = (real[:, i] * real[:, j])[..., None], (i != j).to(p)[:, None]
        holds = ((torch.arange(MOST_JETS)[:, None] == i) | (torch.arange(MOST_JETS)[:, None] == j)).to(p)
        a, b = jets[:, i], jets[:, j] * distinct
        side = with_neutrinos(leptons + a + b, missing)
        pair = [distinct[:, 0], *between(a, b), log(pt(a + b)), torch.exp(-(((mass(a + b) - 78) / 15) ** 2))]
        pair += [2 * (log(mass(x)) - scalar) for x in (leptons + a + b, side)] + [log(pt(side))]
        pair += [log(torch.maximum(mass(one + x), mass(two + y))) for x, y in ((a, b), (b, a))]
        first, second = self.ends(state).chunk(2, dim=-1)
        pairs = self.first(nn.functional.silu(self.pair(stacked(pair)) + first[:, i] + second[:, j])) * both
        state = state + self.again(torch.cat([state, holds @ pairs / 4], dim=-1))

        split = []
        for share in torch.sigmoid(self.belongs(state) + 2).unbind(dim=-1):
            weighted = jets * share[..., None]
            rest = (1 - holds.T) @ weighted
            off = log(mass(rest)) - scalar
            split += [2 * off, torch.exp(-10 * off**2), log(pt(rest)), *between(rest, side)]
        first, second = self.later_ends(state).chunk(2, dim=-1)
        pairs = self.second(nn.functional.silu(pairs + self.sides(stacked(split)) + first[:, i] + second[:, j]))
        best = ((3 * self.attend(pairs) - 1e4 * (1 - both)).softmax(dim=1) * pairs).sum(dim=1)
        pooled = [event, best, (pairs * both).sum(dim=1) / 30, (state * real[..., None]).sum(dim=1) / 7]
        return self.head(torch.cat(pooled, dim=-1))
