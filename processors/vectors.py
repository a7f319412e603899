"""Vector behaviour: coffea's, except that any two objects add and subtract, and in double precision.

coffea cannot add a jet to a lepton, nor either to missing pT, and loses the mass of a collimated pair to rounding.
"""

from functools import partial
from itertools import product

import awkward as ak
import numpy as np
from coffea.nanoevents.methods import candidate

POLAR = ("pt", "eta", "phi", "mass")
_TRANSVERSE = ("TwoVector", "PolarTwoVector")
_CHARGED = ("Candidate", "PtEtaPhiMCandidate")
_NAMES = (*_TRANSVERSE, *_CHARGED, "LorentzVector", "PtEtaPhiMLorentzVector")


def _cartesian(vectors: ak.Array, components: str) -> list[np.ndarray]:
    """The components "xy" or "xyzt" of a flat array of vectors. A negative mass stands for a negative square."""

    def double(name: str) -> np.ndarray:
        return ak.to_numpy(getattr(vectors, name)).astype(float)

    if not set(POLAR[::2] if components == "xy" else POLAR) <= set(vectors.fields):
        return list(map(double, components))
    pt, phi = double("pt"), double("phi")
    transverse = [pt * np.cos(phi), pt * np.sin(phi)]
    if components == "xy":
        return transverse
    pz, mass = pt * np.sinh(double("eta")), double("mass")
    return [*transverse, pz, np.sqrt(np.maximum(pt**2 + pz**2 + mass * abs(mass), 0))]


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
