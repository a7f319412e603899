"""Adam, plain at a rate that the recipe gives, or else with a rate and axes that suit each layer."""

import math
from collections.abc import Mapping
from contextlib import ExitStack
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LinearLR

from briki.models.recipe import Recipe

_RATE_TIMES_INPUTS, _HIGHEST_RATE = 0.4, 5e-3
_WARM_UP_STEPS = 40  # for those rates, which are too high for the first steps
_TURNED_BOOST = 2
_LONGEST_TURNED_SIDE = 256
_STEPS_BETWEEN_AXES = 16
_MEMORY = 0.95


def worth_turning(model: nn.Module, inputs: Mapping[str, Tensor]) -> set[Tensor]:
    """The weights that meet each event many times, at every pixel, object or pair; and those that take up their output.

    For the rest, turning would cost more than the layer itself.
    """
    layers = [layer for layer in model.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    events, calls = len(next(iter(inputs.values()))), []

    def note(layer: nn.Linear | nn.Conv2d, _: object, output: Tensor) -> None:
        calls.append((layer.weight, output.numel() > events * len(layer.weight)))

    with ExitStack() as stack, torch.no_grad():
        for layer in layers:
            stack.enter_context(layer.register_forward_hook(note))
        for module in model.modules():
            stack.callback(setattr, module, "training", module.training)
        model.eval()(**inputs)
    found = {weight for weight, reused in calls if reused}
    found |= {after for (_, reused), (after, _) in pairwise(calls) if reused}
    return found | {layer.weight for layer in layers if isinstance(layer, nn.Conv2d)}  # not all are called as layers


class _Turned:
    """A weight, for which Adam works along the principal axes of its recent gradients (SOAP, arXiv:2409.11321).

    Adam sees only `step`, whose gradient is the weight's along those axes.
    """

    def __init__(self, weight: Tensor) -> None:
        self.weight, self.step = weight, weight.new_zeros(weight.flatten(1).shape)
        sides = {side: size for side, size in enumerate(self.step.shape) if size <= _LONGEST_TURNED_SIDE}
        self.spreads = {side: weight.new_zeros(size, size) for side, size in sides.items()}
        self.axes: dict[int, Tensor] = {}

    def _turn(self, matrix: Tensor, back: bool = False) -> Tensor:
        for side, axes in self.axes.items():
            rotation = axes.T if back else axes
            matrix = matrix @ rotation if side else rotation.T @ matrix
        return matrix

    def _renew_axes(self, momentum: Tensor) -> None:
        """They come in the order of their spreads, so Adam's mean squares still roughly fit."""
        unturned = self._turn(momentum, back=True)
        for side, spread in self.spreads.items():
            self.axes[side] = torch.linalg.eigh(spread.double().nan_to_num(0, 0, 0))[1].to(spread)
        momentum.copy_(self._turn(unturned))

    def before(self, decay: float, momentum: Tensor, renew: bool) -> None:
        self.step.zero_().grad = None
        if self.weight.grad is None:
            return
        gradient = self.weight.grad.add(self.weight, alpha=decay).flatten(1)
        for side, spread in self.spreads.items():
            lines = gradient.T if side else gradient
            spread.addmm_(lines, lines.T, beta=_MEMORY)
        if renew:
            self._renew_axes(momentum)
        self.step.grad = self._turn(gradient)

    def after(self) -> None:
        self.weight.add_(self._turn(self.step, back=True).view_as(self.weight))


def _rate(parameter: Tensor) -> float:
    """Adam moves every weight by about the rate, and so a node by that times its number of inputs.

    One rate that is safe for the widest layer would leave the narrow ones far behind.
    """
    return min(_HIGHEST_RATE, _RATE_TIMES_INPUTS / max(1, math.prod(parameter.shape[1:])))


class Optimiser:
    """Takes a model's steps. It learns from a batch of `inputs` which weights to turn."""

    def __init__(self, model: nn.Module, recipe: Recipe, inputs: Mapping[str, Tensor]) -> None:
        chosen = set() if recipe.learning_rate else worth_turning(model, inputs)
        self._decay, self._steps = recipe.weight_decay, 0
        self._turned: list[_Turned] = []
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for parameter in model.parameters():
            if parameter in chosen:
                self._turned.append(turned := _Turned(parameter))
                groups.setdefault((_TURNED_BOOST * _rate(parameter), 0), []).append(turned.step)
            else:
                groups.setdefault((recipe.learning_rate or _rate(parameter), self._decay), []).append(parameter)
        listed = [{"params": group, "lr": rate, "weight_decay": decay} for (rate, decay), group in groups.items()]
        self._adam = torch.optim.Adam(listed, fused=True)
        first = 1 if recipe.learning_rate else 1 / _WARM_UP_STEPS
        self._warm_up = LinearLR(self._adam, first, total_iters=_WARM_UP_STEPS)

    @torch.no_grad()
    def step(self) -> None:
        """Move the parameters against their gradients."""
        renew = self._steps.bit_count() <= 1 or self._steps % _STEPS_BETWEEN_AXES == 0  # at first, more often
        for turned in self._turned:
            turned.before(self._decay, self._adam.state[turned.step].get("exp_avg", turned.step), renew)
        self._adam.step()
        for turned in self._turned:
            turned.after()
        self._warm_up.step()
        self._steps += 1
