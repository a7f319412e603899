"""Labelled events, and the weights that they are trained with. Importing this needs no torch."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

_EVALUATION_BATCH = 128
_SORTED_TOGETHER = 4  # batches. Adam's momentum spans more, and so still sees a fair sample


@dataclass(frozen=True)
class Examples:
    """Labelled events. Each of `inputs` makes a batch from positions, so images can stay sparse till then.

    A batch of lists is padded to its longest. So where their `sizes` are given, events of like size go together.
    """

    inputs: Mapping[str, Callable[[np.ndarray], np.ndarray]]
    is_signal: np.ndarray
    weights: np.ndarray
    sizes: np.ndarray | None = None

    def batches(self, size: int = _EVALUATION_BATCH, order: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """The positions of each batch."""
        if order is None:
            order = np.arange(len(self.weights)) if self.sizes is None else np.argsort(self.sizes, kind="stable")
        return iter(np.array_split(order, math.ceil(len(order) / size)))

    def drawn(self, random: np.random.Generator, size: int) -> tuple["Examples", list[np.ndarray]]:
        """One epoch: these events with new weights, and shuffled batches of those that take part.

        An event lighter than the mean takes part only sometimes, and then with the mean's size and its own sign.
        That leaves every expectation as it was, and spends no time on events that hardly count.
        """
        chance = np.minimum(1, np.abs(self.weights) / np.abs(self.weights).mean())
        weights = np.divide(self.weights, chance, out=np.zeros(len(chance)), where=chance > 0)
        batches = list(self.batches(size, random.permutation(np.flatnonzero(random.random(len(chance)) < chance))))
        if self.sizes is None:
            return replace(self, weights=weights), batches
        for start in range(0, len(batches), _SORTED_TOGETHER):
            some = batches[start : start + _SORTED_TOGETHER]
            events = np.concatenate(some)
            alike = np.array_split(events[np.argsort(self.sizes[events], kind="stable")], len(some))
            batches[start : start + len(some)] = [alike[place] for place in random.permutation(len(some))]
        return replace(self, weights=weights), batches


def balanced_weights(yields: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Weights of mean 1 that give half to the background (group 0) and equal shares to the hypotheses.

    >>> balanced_weights(np.array([1.0, 3.0, 5.0, 0.1]), np.array([0, 0, 1, 2]))
    array([0.5, 1.5, 1. , 1. ])
    """
    totals = np.bincount(group, yields)
    hypotheses = max(1, int(np.count_nonzero(totals[1:] > 0)))
    shares = np.where(totals[group] > 0, np.where(group == 0, 0.5, 0.5 / hypotheses), 0)
    return len(yields) * shares * yields / np.where(totals > 0, totals, 1)[group]


def planed_weights(weights: np.ndarray, is_signal: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Weights of mean 1 whose sum is the same in each class and bin. A bin that one class lacks gets none.

    >>> planed_weights(np.array([1.0, 3, 9, 2, 2]), np.array([0, 0, 1, 1, 0]), np.array([0, 0, 0, 1, 2]))
    array([0.625, 1.875, 2.5  , 0.   , 0.   ])
    """
    sums = np.zeros((bins.max(initial=0) + 1, 2))
    np.add.at(sums, (bins, is_signal.astype(int)), weights)
    shared = sums.min(axis=1) > 0
    factors = np.divide(len(weights), 2 * shared.sum() * sums, out=np.zeros_like(sums), where=shared[:, None])
    return weights * factors[bins, is_signal.astype(int)]
