"""What all networks share: their interface, dense layers, and input scaling that is fitted on training events."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

Shapes = Mapping[str, Sequence[int]]


class Standardised(nn.Module):
    """Gives each number along the last axis a mean of 0 and a standard deviation of 1, or only scales it."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int, centred: bool = True) -> None:
        super().__init__()
        self.centred = centred
        self.sums: Tensor | None = None
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    @contextmanager
    def fitting(self) -> Iterator[None]:
        """Learn the scaling from all that passes through meanwhile."""
        self.sums = sums = torch.zeros(3, len(self.mean), dtype=torch.float64)
        yield
        mean = sums[1] / sums[0] * self.centred
        variance = sums[2] / sums[0] - mean**2
        self.mean.copy_(mean)
        self.spread.copy_(torch.where(variance > 1e-12 * mean**2, variance.sqrt(), 1))
        self.sums = None

    def forward(self, values: Tensor, real: Tensor | None = None) -> Tensor:
        """`real` marks the values that are not padding."""
        if self.sums is not None:
            seen = (values if real is None else values[real]).reshape(-1, len(self.mean)).double()
            self.sums[0] += len(seen)
            self.sums[1:] += torch.stack([seen.sum(dim=0), seen.square().sum(dim=0)])
        return (values - self.mean if self.centred else values) / self.spread


class ImageScale(nn.Module):
    """ln(1 + pT / GeV) over each channel's root mean square. Each image keeps its brightness."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.scale = Standardised(channels, centred=False)

    def forward(self, image: Tensor) -> Tensor:
        """The result has its channels last in memory, which suits the convolutions."""
        return self.scale(torch.log1p(image).permute(0, 2, 3, 1).contiguous()).permute(0, 3, 1, 2)


class Dropout(nn.Dropout):
    """torch's takes a third of a small network's training on a CPU. This gets four draws from each random number."""

    def forward(self, values: Tensor) -> Tensor:
        if not (self.training and self.p and values.is_cpu):
            return super().forward(values)
        numbers = torch.empty(values.numel() // 4 + 1, dtype=torch.int64).random_(-(2**63), None)
        draws = numbers.view(torch.int16)[: values.numel()].view(values.shape)
        return values * (draws >= int(2**16 * self.p) - 2**15).to(values.dtype).div_(1 - self.p)


class Dense(nn.Sequential):
    """Fully connected layers with ReLU. `width` is that of the output."""

    def __init__(self, inputs: int, widths: Sequence[int], dropout: float = 0) -> None:
        super().__init__()
        self.width = inputs
        for width in widths:
            linear = nn.Linear(self.width, width)
            nn.init.kaiming_normal_(linear.weight)  # torch's default lets the signal fade through ten layers
            nn.init.zeros_(linear.bias)
            self.extend(nn.Sequential(linear, nn.ReLU(), Dropout(dropout)))
            self.width = width


class Classifier(nn.Module):
    """Called with its inputs by name, it gives the logit of being signal."""

    def prepare(self, **inputs: Tensor) -> tuple[Tensor, ...]:
        """The scaled inputs. Every `Standardised` must be used here."""
        raise NotImplementedError

    def losses(self, inputs: Mapping[str, Tensor], labels: Tensor) -> tuple[Tensor, Tensor]:
        """Each event's logit and loss. One logit equals the papers' two softmax outputs."""
        logits = self(**inputs)
        return logits, binary_cross_entropy_with_logits(logits, labels, reduction="none")

    def fit_scaling(self, batches: Iterable[Mapping[str, Tensor]]) -> None:
        """Fit the input scaling to training events."""
        with ExitStack() as stack:
            for module in self.modules():
                if isinstance(module, Standardised):
                    stack.enter_context(module.fitting())
            for inputs in batches:
                self.prepare(**inputs)
