"""The message-passing network of arXiv:2304.09195, section A.4."""

import math

import torch
from torch import Tensor, nn

from briki.errors import BrikiError
from briki.models.architectures.base import Classifier, Shapes, Standardised
from briki.models.recipe import Recipe


class _Round(nn.Module):
    """Eq. 16, with ReLU after each of its two matrices, and a mean over the neighbours."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.neighbour, self.edge = nn.Linear(width, width), nn.Linear(2, width, bias=False)
        self.own, self.message = nn.Linear(width, width), nn.Linear(width, width, bias=False)

    def forward(self, nodes: Tensor, edges: Tensor, shares: Tensor) -> Tensor:
        """Each node also gets a message from itself, with a share of 0. That is quicker than picking the others."""
        messages = (self.neighbour(nodes)[:, None] + self.edge(edges)).relu()
        return (shares @ (self.own(nodes)[:, :, None] + self.message(messages)).relu())[:, :, 0]


class MessagePassing(Classifier):
    """Takes `features` that hold n four-momenta, then the mass of each pair, then the ΔR of each pair."""

    shares: Tensor
    pairs: Tensor

    def __init__(self, shapes: Shapes, recipe: Recipe) -> None:
        super().__init__()
        (inputs,), width = shapes["features"], recipe.width or 64
        self.nodes = n = (math.isqrt(9 + 4 * inputs) - 3) // 2
        if n < 2 or n * (n + 3) != inputs:
            raise BrikiError(
                f"an mpnn needs four-momenta followed by their pairs' masses and ΔR, which {inputs} features cannot "
                "be. Choose another feature set."
            )
        pairs = torch.zeros(n, n, dtype=torch.long)
        pairs[tuple(torch.triu_indices(n, n, 1))] = torch.arange(n * (n - 1) // 2)
        self.register_buffer("shares", (1 - torch.eye(n))[:, None] / (n - 1))
        self.register_buffer("pairs", pairs + pairs.T)
        self.node_scale, self.edge_scale = Standardised(4), Standardised(2)
        self.first = nn.Linear(4, width)
        self.rounds = nn.ModuleList(_Round(width) for _ in range(recipe.depth))
        self.output = nn.Linear(n * width, 1)

    def prepare(self, **inputs: Tensor) -> tuple[Tensor, ...]:
        features = inputs["features"]
        nodes, edges = (
            features[:, : 4 * self.nodes].unflatten(1, (-1, 4)),
            features[:, 4 * self.nodes :].unflatten(1, (2, -1)),
        )
        return self.node_scale(nodes), self.edge_scale(edges.transpose(1, 2))[:, self.pairs]

    def forward(self, **inputs: Tensor) -> Tensor:
        nodes, edges = self.prepare(**inputs)
        nodes = self.first(nodes)
        for one_round in self.rounds:
            nodes = one_round(nodes, edges, self.shares)
        return self.output(nodes.flatten(1))[:, 0]
