"""The significance of a counting experiment (arXiv:2304.09195, after Cowan et al., arXiv:1007.1727)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from briki.errors import BrikiError

Z_EXCLUSION = 1.64
Z_DISCOVERY = 5.0


def _counts(s: ArrayLike, b: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """S, B and S/B."""
    signal, background = np.asarray(s, float), np.asarray(b, float)
    if not all(((count >= 0) & np.isfinite(count)).all() for count in (signal, background)):
        raise BrikiError(
            f"A significance needs finite yields that are not negative, not S = {signal} and B = {background}."
        )
    with np.errstate(divide="ignore", invalid="ignore"):
        return signal, background, np.where(signal > 0, signal / background, 0)


def exclusion_significance(s: ArrayLike, b: ArrayLike) -> Any:
    """Eq. 7: Z = √(2[S − B ln(1 + S/B)]), for excluding `s` signal events over `b` background events.

    >>> print(f"{exclusion_significance(10, 5):.6f}")
    3.002312
    """
    signal, background, ratio = _counts(s, b)
    return np.sqrt(2 * np.maximum(signal - scipy.special.xlog1py(background, ratio), 0))


def discovery_significance(s: ArrayLike, b: ArrayLike) -> Any:
    """Eq. 8: Z = √(2[(S + B) ln(1 + S/B) − S]), for discovering `s` signal events over `b` background events.

    >>> print(f"{discovery_significance(10, 5):.6f}")
    3.599773
    """
    signal, background, ratio = _counts(s, b)
    return np.sqrt(2 * np.maximum(scipy.special.xlog1py(signal + background, ratio) - signal, 0))


def required_signal(significance: Callable[[float, float], float], z: float, background: float) -> float:
    """The signal yield at which `significance` reaches `z`, over a positive background.

    >>> print(f"{required_signal(exclusion_significance, 1.64, 5):.6f}")
    4.613400
    """
    return float(
        scipy.optimize.brentq(
            lambda s: significance(s, background) - z, 0, 2 * z**2 + 2 * z * background**0.5, xtol=1e-12
        )
    )
