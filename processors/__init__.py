"""Delphes files to objects, cuts, features, images and ONNX scores. These names are what a search uses."""

from briki.processors.definitions import Acceptance, BTag, Isolation, Objects
from briki.processors.features import ETA, PHI, Feature, momentum_features
from briki.processors.images import Image
from briki.processors.objects import (
    away_from,
    by_falling_pt,
    cone_sums,
    leading,
    leading_momenta,
    pick,
    within,
    wrap,
)
from briki.processors.search import Region, Search
from briki.settings import Settings
from briki.units import GeV

__all__ = [
    "ETA",
    "PHI",
    "Acceptance",
    "BTag",
    "Feature",
    "GeV",
    "Image",
    "Isolation",
    "Objects",
    "Region",
    "Search",
    "Settings",
    "away_from",
    "by_falling_pt",
    "cone_sums",
    "leading",
    "leading_momenta",
    "momentum_features",
    "pick",
    "within",
    "wrap",
]
