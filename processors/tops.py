"""Top quarks: finding hadronic ones in the generator's record, and reconstructing a semileptonic pair.

Momenta are `vector` arrays with one entry for each event, in GeV.
"""

import math
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
import vector
from numba import njit

from briki.processors.lazy import Flat
from briki.processors.objects import BadEventError, pick, row_of
from briki.processors.vectors import four_momenta

W_MASS = 80.4
TOP_MASS = 173.0


@njit(cache=True)
def _decays_to_quarks(pid: np.ndarray, first: np.ndarray, last: np.ndarray, top: int) -> int:
    """1 if this is the last copy of a top whose W decays to quarks, −1 if the record is broken, or else 0."""
    parent = top
    for _ in range(len(pid)):
        if first[parent] < 0:
            return 0
        if max(first[parent], last[parent]) >= len(pid):
            return -1
        w, quarks = -1, 0
        for child in range(first[parent], max(first[parent], last[parent]) + 1):
            if abs(pid[child]) == 6 and parent == top:
                return 0
            w = child if abs(pid[child]) == 24 else w
            quarks += 0 < abs(pid[child]) < 6
        if w < 0:
            return int(quarks >= 2)
        parent = w
    return -1


@njit(cache=True)
def _hadronic(offsets: np.ndarray, pid: np.ndarray, first: np.ndarray, last: np.ndarray) -> np.ndarray:
    verdict = np.zeros(len(pid), np.int8)
    for event in range(len(offsets) - 1):
        own = slice(offsets[event], offsets[event + 1])
        for i in range(own.start, own.stop):
            if abs(pid[i]) == 6:
                verdict[i] = _decays_to_quarks(pid[own], first[own], last[own], i - own.start)
    return verdict


def hadronic_tops(particles: ak.Array) -> ak.Array:
    """The tops of a whole `Particle` collection, as they decay, whose W goes to quarks."""
    flat = Flat.of(particles)
    verdict = _hadronic(flat.offsets, flat.values("pid"), flat.values("D1"), flat.values("D2"))
    if (verdict < 0).any():
        raise BadEventError(row_of(flat.offsets, verdict.argmin()), "a top's daughters are missing from Particle")
    return pick(particles, flat.unflatten(verdict > 0))


def _xyzt(momenta: Any) -> np.ndarray:
    """(px, py, pz, E) along a last axis. `vector` takes several times as long to convert."""
    names = momenta.dtype.names if isinstance(momenta, np.ndarray) else ()
    if names == ("rho", "phi", "eta", "tau"):
        stored = np.asarray(momenta).ravel()
        return four_momenta(*(stored[name] for name in ("rho", "eta", "phi", "tau"))).reshape(*momenta.shape, 4)
    return np.stack([momenta.px, momenta.py, momenta.pz, momenta.E], axis=-1)


def _momenta(xyzt: np.ndarray) -> Any:
    return np.ascontiguousarray(xyzt).view([(name, float) for name in "xyzt"])[..., 0].view(vector.MomentumNumpy4D)


def neutrinos(lepton: Any, met: ak.Array, w_mass: float = W_MASS) -> Any:
    """The two neutrinos, as events × 2, that give a massless lepton the W's mass. The smaller |pz| is first.

    With a = MW²/2 + pT(l)·MET and D = a² − pT(l)² MET², pz = (a pz(l) ± E(l) √D) / pT(l)². Where D < 0, both
    are its real part.
    """
    pt, phi = (ak.to_numpy(part).astype(float) for part in (met.pt, met.phi))
    px, py, (lx, ly, lz, energy) = pt * np.cos(phi), pt * np.sin(phi), _xyzt(lepton).T
    a, across = w_mass**2 / 2 + lx * px + ly * py, lx**2 + ly**2
    middle = a * lz / across
    spread = np.copysign(energy * np.sqrt(np.maximum(a**2 - across * pt**2, 0)) / across, middle)
    roots = [np.stack([px, py, pz, np.sqrt(pt**2 + pz**2)], axis=-1) for pz in (middle - spread, middle + spread)]
    return _momenta(np.stack(roots, axis=1))


@njit(cache=True, inline="always")
def _plus(a: Any, b: Any) -> tuple[float, float, float, float]:
    return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]


@njit(cache=True, inline="always")
def _pull(p: Any, mass: float) -> float:
    """((M − mass) / (10% of mass))²."""
    return (10 * (math.sqrt(max(p[3] ** 2 - p[0] ** 2 - p[1] ** 2 - p[2] ** 2, 0.0)) / mass - 1)) ** 2


@njit(cache=True)
def _best_pair(lepton: np.ndarray, roots: np.ndarray, jets: np.ndarray, w_mass: float, top_mass: float) -> np.ndarray:
    tops = np.full((2, len(jets), 4), np.nan)
    for event in range(len(jets)):
        best = np.inf
        for b in range(4):
            j, k, m = jets[event, (b + 1) % 4], jets[event, (b + 2) % 4], jets[event, (b + 3) % 4]
            hadronic = _plus(_plus(j, k), m)
            w = min(_pull(_plus(j, k), w_mass), _pull(_plus(j, m), w_mass), _pull(_plus(k, m), w_mass))
            rest = w + _pull(hadronic, top_mass)
            for root in range(2):
                leptonic = _plus(_plus(lepton[event], roots[event, root]), jets[event, b])
                chi2 = rest + _pull(leptonic, top_mass)
                if chi2 < best:
                    best = chi2
                    for i in range(4):
                        tops[0, event, i], tops[1, event, i] = leptonic[i], hadronic[i]
    return tops


def assign_tops(lepton: Any, roots: Any, jets: Any, w_mass: float = W_MASS, top_mass: float = TOP_MASS) -> Any:
    """The leptonic and the hadronic top of least χ², over 12 assignments of four `jets` and both `neutrinos`.

    χ² sums ((M − M₀) / (0.1 M₀))² for the hadronic W and both tops (arXiv:1906.02810, section 4.1).
    """
    leptonic, hadronic = _best_pair(_xyzt(lepton), _xyzt(roots), _xyzt(jets), float(w_mass), float(top_mass))
    return _momenta(leptonic), _momenta(hadronic)


class PairAngles(NamedTuple):
    """A pair's mass; its first particle's Collins-Soper angles; and its two Mustraal angles."""

    mass: np.ndarray
    cos_theta: np.ndarray
    phi: np.ndarray
    cos_theta_1: np.ndarray
    cos_theta_2: np.ndarray


def pair_angles(p: Any, k: Any) -> PairAngles:
    """The direction of `p` in the rest frame of Q = p + k, for particles of any mass.

    The Collins-Soper z axis bisects one beam and the reverse of the other, and points along Qz. Its x axis
    follows Q's transverse momentum. The Mustraal angles are those to each of the two beams.

    >>> p, k = vector.obj(px=300, py=100, pz=400, mass=173), vector.obj(px=-220, py=-40, pz=-100, mass=160)
    >>> [round(float(value), 6) for value in pair_angles(p, k)]
    [768.50706, 0.636774, -0.383919, 0.539201, 0.7237]
    """
    qx, qy, qz, q0 = p.px + k.px, p.py + k.py, p.pz + k.pz, p.E + k.E
    qt, mt = np.sqrt(qx**2 + qy**2), np.sqrt(q0**2 - qz**2)
    mass, side = np.sqrt(mt**2 - qt**2), np.where(qz < 0, -1, 1)
    length = np.where(qt > 0, qt, 1)
    ux, uy = np.where(qt > 0, qx / length, 1), qy / length
    z = side * (p.pz * k.E - p.E * k.pz) / mt
    x = mt / mass * (p.px * ux + p.py * uy) - qt * (q0 * p.E - qz * p.pz) / (mass * mt)
    y = side * (ux * p.py - uy * p.px)
    size = np.sqrt(x**2 + y**2 + z**2)
    beams = ((mass * z + sign * qt * x) / (mt * size) for sign in (-1, 1))
    return PairAngles(mass, z / size, np.arctan2(y, x), *beams)
