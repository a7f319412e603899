"""A HistFactory likelihood that fits many data sets at once, and the CLs that follows from it.

It has HistFactory's `normfactor`, `normsys`, `histosys` and `staterror` modifiers, with pyhf's default
interpolations. Every nuisance has a Gaussian constraint.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy

_TINY = 1e-10
_CONVERGED = 1e-8
_TIE = 1e-3  # values of q̃ this close are one outcome, as equal counts should be


class Data(NamedTuple):
    """Experiments × bins of counts, and the measurements that constrain each systematic α and each bin's γ."""

    counts: np.ndarray
    alphas: np.ndarray
    gammas: np.ndarray

    def at(self, index: np.ndarray) -> "Data":
        """Some of the experiments."""
        return Data(*(part[index] for part in self))


@dataclass(frozen=True)
class Model:
    """Yields of samples × bins, of which the signal's are scaled by μ and the background's by each bin's γ.

    At α = ±1 a systematic multiplies each sample by exp(±`log_factors`) and changes its yields to `up` and `down`.
    `noise` is the relative error of each γ. Parameters are arrays of experiments × (μ, each α).
    """

    nominal: np.ndarray
    is_signal: np.ndarray
    log_factors: np.ndarray
    up: np.ndarray
    down: np.ndarray
    noise: np.ndarray

    @cached_property
    def _shapes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The systematics that change a shape, with the odd and even parts of their changes."""
        which = np.flatnonzero(((self.up != self.nominal) | (self.down != self.nominal)).any(axis=(1, 2)))
        return which, (self.up - self.down)[which] / 2, (self.up + self.down)[which] / 2 - self.nominal

    def _yields(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's normalisation, and its yields with that but without μ and γ."""
        factors = np.exp(x[:, 1:] @ self.log_factors)
        which, odd, even = self._shapes
        alpha = x[:, 1 + which]
        bend = np.where(abs(alpha) < 1, alpha**2 * (15 + alpha**2 * (3 * alpha**2 - 10)) / 8, abs(alpha))
        return factors, factors[..., None] * (self.nominal + np.tensordot(alpha, odd, 1) + np.tensordot(bend, even, 1))

    def _profiled(self, x: np.ndarray, yields: np.ndarray, data: Data) -> tuple[np.ndarray, ...]:
        """Each bin's best expectation and γ, its variance from γ, and −ln L. The best γ solves a quadratic."""
        signal = x[:, :1] * np.maximum(yields[:, self.is_signal].sum(axis=1), 0)
        background = np.maximum(yields[:, ~self.is_signal].sum(axis=1), _TINY)
        variance = (background * self.noise) ** 2
        middle = signal + data.gammas * background - variance
        expected = np.maximum((middle + np.sqrt(middle**2 + 4 * variance * data.counts)) / 2, signal + _TINY)
        gammas = (expected - signal) / background
        return expected, gammas, variance, self.cost(expected, x, gammas, data)

    def cost(self, expected: np.ndarray, x: np.ndarray, gammas: np.ndarray, data: Data) -> np.ndarray:
        """−ln L, up to a term that depends only on the data."""
        counts = expected - data.counts + scipy.special.xlogy(data.counts, np.maximum(data.counts, _TINY) / expected)
        pulls = ((gammas - data.gammas) / self.noise) ** 2
        return (counts + pulls / 2).sum(axis=1) + ((x[:, 1:] - data.alphas) ** 2).sum(axis=1) / 2

    def state(self, x: np.ndarray, data: Data) -> tuple[np.ndarray, np.ndarray]:
        """Each bin's expectation and γ, at these parameters and the γ that suit the data best."""
        expected, gammas, _, _ = self._profiled(x, self._yields(x)[1], data)
        return expected, gammas

    def _newton(self, x: np.ndarray, data: Data, free: bool) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """−ln L, a Gauss-Newton step that keeps μ fixed or not negative, and the gain that it promises."""
        factors, yields = self._yields(x)
        expected, gammas, variance, cost = self._profiled(x, yields, data)
        scales = np.where(self.is_signal[:, None], x[:, :1, None], gammas[:, None])
        slopes = np.concatenate(
            [yields[:, self.is_signal].sum(axis=1)[:, None], self.log_factors @ (scales * yields)], 1
        )
        which, odd, even = self._shapes
        if len(which):
            alpha, scales = x[:, 1 + which], scales * factors[..., None]
            bend = np.where(abs(alpha) < 1, alpha * (15 + alpha**2 * (9 * alpha**2 - 20)) / 4, np.sign(alpha))
            slopes[:, 1 + which] += np.einsum("tsb,ksb->tkb", scales, odd) + bend[..., None] * np.einsum(
                "tsb,ksb->tkb", scales, even
            )
        gradient = (slopes @ (1 - data.counts / expected)[..., None])[..., 0]  # at their best, the γ add no slope
        gradient[:, 1:] += x[:, 1:] - data.alphas
        weights = 1 / (expected**2 / np.maximum(data.counts, 0.1 * expected) + variance)
        hessian = (slopes * weights[:, None]) @ slopes.transpose(0, 2, 1) + np.diag([_TINY, *[1] * len(self.up)])
        fixed = (x[:, 0] <= 0) & (gradient[:, 0] > 0) | (not free)
        hessian[fixed, 0], hessian[fixed, :, 0], hessian[fixed, 0, 0], gradient[fixed, 0] = 0, 0, 1, 0
        step = -np.linalg.solve(hessian, gradient[..., None])[..., 0]
        return cost, step, -(gradient * step).sum(axis=1) / 2

    def fit(
        self, data: Data, mu: float | None = None, start: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The best parameters of each experiment and their −ln L, with μ as given or else free above zero."""
        x = np.c_[np.zeros(len(data.counts)), data.alphas] if start is None else start.copy()
        if mu is not None:
            x[:, 0] = mu
        cost, step, gain = self._newton(x, data, mu is None)
        for _ in range(200):
            active = np.flatnonzero(gain > _CONVERGED)
            if not len(active):
                break
            trial = x[active] + step[active]
            trial[:, 0] = np.maximum(trial[:, 0], 0)
            found = self._newton(trial, data.at(active), mu is None)
            better = found[0] < cost[active]
            step[active[~better]] /= 3
            gain[active[~better]] /= 3
            moved = active[better]
            x[moved], (cost[moved], step[moved], gain[moved]) = trial[better], (part[better] for part in found)
        return x, cost

    def asimov(self, mu: float = 0) -> Data:
        """The one experiment that sees exactly what is expected."""
        counts = np.where(self.is_signal, mu, 1) @ self.nominal
        return Data(counts[None], np.zeros((1, len(self.up))), np.ones((1, len(counts))))

    def experiments(self, count: int, mu: float = 0, seed: int = 0) -> Data:
        """Pseudo-experiments at the nominal nuisances. Each measurement is stratified, as in a Latin hypercube."""
        random, expected = np.random.default_rng(seed), self.asimov(mu).counts[0]

        def strata(columns: int) -> np.ndarray:
            return random.permuted(np.tile((np.arange(count) + 0.5) / count, (columns, 1)), axis=1).T

        counts = np.empty((count, len(expected)))
        for place, (mean, shares) in enumerate(zip(expected, strata(len(expected)).T, strict=True)):
            values = np.arange(max(0, int(mean - 6 * mean**0.5)), int(mean + 6 * mean**0.5) + 10)
            counts[:, place] = values[np.searchsorted(scipy.stats.poisson.cdf(values, mean), shares)]
        return Data(
            counts,
            scipy.special.ndtri(strata(len(self.up))),
            1 + self.noise * scipy.special.ndtri(strata(len(expected))),
        )


class Experiments:
    """Some data sets, fitted once with μ free, and the one-sided test statistic q̃ of any μ on them."""

    def __init__(self, model: Model, data: Data) -> None:
        self.model, self.data = model, data
        self._best, self._cost = model.fit(data)

    def statistic(self, mu: float) -> np.ndarray:
        """Eq. 16 of arXiv:1007.1727, for each data set."""
        q, below = np.zeros(len(self._cost)), np.flatnonzero(self._best[:, 0] < mu)
        q[below] = 2 * (self.model.fit(self.data.at(below), mu, self._best[below])[1] - self._cost[below])
        return np.maximum(q, 0)

    def cls(self, mu: float, observed: np.ndarray | None = None, shares: np.ndarray | None = None) -> np.ndarray:
        """CLs at `observed` values of q̃, or at those that these `shares` of background-only experiments reach.

        These data sets must be background-only pseudo-experiments. Weighted by the likelihood ratio they stand for
        signal experiments too, so CLs is the mean ratio in the tail, where few real signal experiments would land.
        The signal hypothesis has the nuisances that fit the Asimov data best.
        """
        model, asimov, q = self.model, self.model.asimov(), self.statistic(mu)
        x = model.fit(asimov, mu)[0]
        expected, gammas = model.state(x, asimov)
        ratios = np.exp(
            model.cost(asimov.counts, 0 * x, asimov.gammas, self.data) - model.cost(expected, x, gammas, self.data)
        )
        order = np.argsort(-q)
        if observed is None:
            assert shares is not None
            observed = q[order][(shares * len(q)).astype(int)]
        tail = np.maximum(np.searchsorted(-q[order], _TIE - observed, "right"), 1)
        return np.where(observed > _TIE, np.minimum(np.cumsum(ratios[order])[tail - 1] / tail, 1), 1)
