"""The histograms that a search declares, in yields, from the store of selected events or that of N−1 distributions."""

from typing import NamedTuple

import hist

from briki.analysis.store import Store


class Distribution(NamedTuple):
    """A histogram; the cut `after` which it was filled, if not the last; the cuts left out; and thresholds to draw."""

    histogram: hist.Hist
    after: str | None
    without: list[str]
    marks: list[float]


def distributions(store: Store, region: str, sample: str) -> dict[str, Distribution]:
    """Each declared histogram of a sample in a region. There are none if the store lacks the two."""
    record = store.index.samples.get(sample)
    if record is None or region not in record.outputs:
        return {}
    sums, found = store.histograms(region, sample), {}
    for name, declared in record.outputs[region].columns.get("histograms", {}).items():
        label = f"{name} [{declared['unit']}]" if declared["unit"] else name
        axis: hist.axis.Variable | hist.axis.Regular
        if "edges" in declared:
            axis = hist.axis.Variable(declared["edges"], name="x", label=label)
        else:
            axis = hist.axis.Regular(declared["bins"], *declared["range"], name="x", label=label)
        filled = hist.Hist(axis, storage=hist.storage.Weight())
        filled[...] = sums[name] * [record.scale, record.scale**2]
        found[name] = Distribution(filled, declared["after"], declared["without"], declared["marks"])
    return found
