"""The histograms of a store, in yields: of features, of scores, and those that a search declares."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import hist
import numpy as np

from briki.analysis.store import Store
from briki.processors.features import BINS, histogram
from briki.processors.hashing import Split, share
from briki.processors.table import WEIGHT


class Distribution(NamedTuple):
    """A histogram; the cut `after` which it was filled, if not the last; the cuts left out; and thresholds to draw."""

    histogram: hist.Hist
    after: str | None
    without: list[str]
    marks: list[float]


def _filled(name: str, described: Mapping[str, Any], sums: np.ndarray, scale: float) -> hist.Hist:
    """A histogram with the `edges`, or the `bins` and `range`, and the `unit` that a store's record gives."""
    label = f"{name} [{described['unit']}]" if described["unit"] else name
    axis: hist.axis.Variable | hist.axis.Regular
    if "edges" in described:
        axis = hist.axis.Variable(described["edges"], name="x", label=label)
    else:
        axis = hist.axis.Regular(described.get("bins", BINS), *described["range"], name="x", label=label)
    filled = hist.Hist(axis, storage=hist.storage.Weight())
    filled[...] = sums * [scale, scale**2]
    return filled


def feature_histograms(events: Store, region: str, sample: str) -> dict[str, hist.Hist]:
    """The yield in each bin of each feature."""
    features, sums = events.record(region, sample).columns["features"], events.histograms(region, sample)
    scale = events.index.samples[sample].scale
    return {name: _filled(name, described, sums[name], scale) for name, described in features.items()}


def score_histogram(scores: Store, network: str, sample: str) -> hist.Hist:
    """The yield in each bin of a network's score, estimated from test events."""
    sums = np.zeros((BINS + 2, 2))
    for part in scores.parts(network, sample, ["split", "score", WEIGHT]):
        test = part["split"].to_numpy() == Split.TEST
        below_one = np.minimum(part["score"].to_numpy()[test], np.float32(1 - 1e-7))
        sums += histogram(below_one, part[WEIGHT].to_numpy()[test], 0.0, 1.0)
    tested = share(Split.TEST, scores.record(network, sample).columns["folds"])
    return _filled("score", {"range": (0, 1), "unit": ""}, sums, scores.index.samples[sample].scale / tested)


def distributions(store: Store, region: str, sample: str) -> dict[str, Distribution]:
    """Each declared histogram of a sample in a region. There are none if the store lacks the two."""
    record = store.index.samples.get(sample)
    if record is None or region not in record.outputs:
        return {}
    sums = store.histograms(region, sample)
    return {
        name: Distribution(_filled(name, own, sums[name], record.scale), own["after"], own["without"], own["marks"])
        for name, own in record.outputs[region].columns.get("histograms", {}).items()
    }
