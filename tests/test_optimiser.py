import copy

import pytest
import torch
from torch import nn

from briki.models.architectures import ARCHITECTURES
from briki.models.optimiser import Optimiser, worth_turning
from briki.models.recipe import Recipe


class PerObject(nn.Module):
    """Each object passes one layer. Another is frozen, and the output of a third is never used."""

    def __init__(self):
        super().__init__()
        self.used, self.frozen, self.idle = (nn.Linear(12, 3, bias=False) for _ in range(3))
        self.frozen.requires_grad_(False)

    def forward(self, objects):
        self.idle(objects)
        return self.used(objects) + 0 * self.frozen(objects)


def errors_after(steps, model, optimiser, objects, target):
    for _ in range(steps):
        model.zero_grad()
        (loss := (model(objects) - target).square().mean()).backward()
        optimiser.step()
    return loss.item()


@pytest.fixture
def problem():
    """A linear fit whose inputs are nearly the same, so that its minimum lies in a narrow, slanted valley."""
    torch.manual_seed(0)
    objects = torch.randn(50, 4, 1) + 0.02 * torch.randn(50, 4, 12)
    return PerObject(), objects, objects @ torch.randn(12, 3) / 3


def test_a_given_rate_is_torchs_own_adam(problem):
    model, objects, target = problem
    twin, recipe = copy.deepcopy(model), Recipe(learning_rate=0.01, weight_decay=0.1)
    errors_after(20, model, Optimiser(model, recipe, {"objects": objects}), objects, target)
    errors_after(20, twin, torch.optim.Adam(twin.parameters(), 0.01, weight_decay=0.1), objects, target)
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


def test_turned_weights_find_a_slanted_minimum_far_sooner_than_adam_at_any_rate(problem):
    model, objects, target = problem
    twins = {rate: copy.deepcopy(model) for rate in (0.003, 0.01, 0.03, 0.1)}
    plain = [errors_after(400, t, torch.optim.Adam(t.parameters(), rate), objects, target) for rate, t in twins.items()]
    optimiser = Optimiser(model, Recipe(weight_decay=0), {"objects": objects})
    assert errors_after(400, model, optimiser, objects, target) < min(plain) / 3
    assert model.frozen.weight.equal(twins[0.1].frozen.weight)
    assert model.idle.weight.equal(twins[0.1].idle.weight)


def test_a_gradient_that_is_not_finite_reaches_the_loss_where_it_is_reported(problem):
    model, objects, target = problem
    assert torch.tensor(
        errors_after(5, model, Optimiser(model, Recipe(), {"objects": objects}), objects, target / 0)
    ).isnan()


def test_convolutions_and_the_layer_after_them_are_turned_and_no_other():
    shapes = {"features": (5,), "image": (3, 50, 50)}
    model = ARCHITECTURES["cnn"](shapes, Recipe(architecture="cnn"))
    before = copy.deepcopy(model.state_dict())
    model.head.eval()
    chosen = worth_turning(model, {name: torch.rand(4, *shape) for name, shape in shapes.items()})
    names = [name for name, parameter in model.named_parameters() if parameter in chosen]
    assert [name.endswith("filters.weight") for name in names] == [True] * 5 + [False]
    assert names[-1] == "branches.image.dense.0.weight"
    assert (model.branches.training, model.head.training) == (True, False)
    torch.testing.assert_close(model.state_dict(), before)
