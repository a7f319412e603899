"""Vector behaviour: coffea's, except that any two objects add and subtract, and in double precision.

coffea cannot add a jet to a lepton, nor either to missing pT, and loses the mass of a collimated pair to rounding.
"""

import math
from functools import partial
from itertools import product

import awkward as ak
import numpy as np
from coffea.nanoevents.methods import candidate
from numba import njit

POLAR = ("pt", "eta", "phi", "mass")
_TRANSVERSE = ("TwoVector", "PolarTwoVector")
_CHARGED = ("Candidate", "PtEtaPhiMCandidate")
_NAMES = (*_TRANSVERSE, *_CHARGED, "LorentzVector", "PtEtaPhiMLorentzVector")


@njit(cache=True, error_model="numpy")
def four_momenta(pt: np.ndarray, eta: np.ndarray, phi: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """A row of (px, py, pz, E) for each object, in double precision. A negative mass stands for a negative square."""
    momenta = np.empty((len(pt), 4))
    for i in range(len(pt)):
        across, angle, m = np.float64(pt[i]), np.float64(phi[i]), np.float64(mass[i])
        growth = np.exp(np.float64(eta[i]))
        pz = across * (growth - 1 / growth) / 2
        momenta[i, 0], momenta[i, 1], momenta[i, 2] = across * math.cos(angle), across * math.sin(angle), pz
        momenta[i, 3] = math.sqrt(np.maximum(across**2 + pz**2 + m * abs(m), 0))
    return momenta


def _cartesian(vectors: ak.Array, components: str) -> list[np.ndarray]:
    """The components "xy" or "xyzt" of a flat array of vectors."""

    def double(name: str) -> np.ndarray:
        return ak.to_numpy(getattr(vectors, name)).astype(float)

    if not set(POLAR[::2] if components == "xy" else POLAR) <= set(vectors.fields):
        return list(map(double, components))
    if components == "xy":
        return [double("pt") * np.cos(double("phi")), double("pt") * np.sin(double("phi"))]
    return list(four_momenta(*map(double, POLAR)).T)


def _combine(operation: np.ufunc, name: str, one: ak.Array, other: ak.Array) -> ak.Array:
    components = "xy" if name == "TwoVector" else "xyzt"
    values = map(operation, _cartesian(one, components), _cartesian(other, components))
    fields = dict(zip(components, values, strict=True))
    if name == "Candidate":
        fields["charge"] = operation(ak.to_numpy(one.charge), ak.to_numpy(other.charge))
    contents = list(map(ak.contents.NumpyArray, fields.values()))
    return ak.Array(ak.contents.RecordArray(contents, list(fields), parameters={"__record__": name}), behavior=BEHAVIOR)


def _result(*names: str) -> str:
    if set(names) & set(_TRANSVERSE):
        return "TwoVector"
    return "Candidate" if set(names) <= set(_CHARGED) else "LorentzVector"


BEHAVIOR = candidate.behavior | {
    (operation, one, other): partial(_combine, operation, _result(one, other))
    for operation, one, other in product((np.add, np.subtract), _NAMES, _NAMES)
}
