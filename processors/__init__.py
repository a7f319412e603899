"""Delphes files to objects, cuts, features, images and ONNX scores. These names are what a search uses."""

from briki.processors.definitions import Acceptance, BTag, FatJets, Isolation, Objects, Taus, TopTag
from briki.processors.features import ETA, PHI, Feature, momentum_features
from briki.processors.histograms import Histogram
from briki.processors.images import Image
from briki.processors.objects import (
    away_from,
    by_falling_pt,
    cone_sums,
    leading,
    leading_momenta,
    near,
    pick,
    within,
    wrap,
)
from briki.processors.search import USUAL_OBJECTS, Region, Search, kept_property
from briki.processors.tops import TOP_MASS, W_MASS, assign_tops, hadronic_tops, neutrinos, pair_angles
from briki.settings import Settings
from briki.units import GeV

__all__ = [
    "ETA",
    "PHI",
    "TOP_MASS",
    "USUAL_OBJECTS",
    "W_MASS",
    "Acceptance",
    "BTag",
    "FatJets",
    "Feature",
    "GeV",
    "Histogram",
    "Image",
    "Isolation",
    "Objects",
    "Region",
    "Search",
    "Settings",
    "Taus",
    "TopTag",
    "assign_tops",
    "away_from",
    "by_falling_pt",
    "cone_sums",
    "hadronic_tops",
    "kept_property",
    "leading",
    "leading_momenta",
    "momentum_features",
    "near",
    "neutrinos",
    "pair_angles",
    "pick",
    "within",
    "wrap",
]
