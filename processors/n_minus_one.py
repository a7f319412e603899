"""The coffea processor for N−1 distributions: each is filled after every cut but those that it is `without`."""

from collections.abc import Mapping

import numpy as np
import pyarrow as pa

from briki.processors.search import Region, Search
from briki.processors.selection import SearchProcessor, apply_cuts
from briki.processors.table import WEIGHT
from briki.processors.tally import Output, weight_sums
from briki.processors.user_code import advising

_ADVICE = (
    "This was without {}. A later cut that relies on one left out must be in `without` too, "
    "or must cope with missing objects, as with ak.pad_none."
)


def has_n_minus_one(region: Region) -> bool:
    """Whether a region declares any N−1 distribution."""
    return any(histogram.dropped for histogram in region.histograms.values())


class NMinusOneProcessor(SearchProcessor):
    """Its outputs are the named regions, with no events. Their cutflow has the events in each histogram."""

    def outputs(self, name: str, search: Search, weights: Mapping[str, np.ndarray]) -> dict[str, Output]:
        wanted = {key: h for key, h in search.regions[name].histograms.items() if h.dropped}
        filled, totals = {}, {}
        for dropped in dict.fromkeys(histogram.dropped for histogram in wanted.values()):
            fresh = type(search)(search.rows, search.setup)  # weighted tags are drawn anew for each set of cuts
            with advising(_ADVICE.format(" and ".join(f"the cut {cut!r}" for cut in dropped))):
                passed, probability, _ = apply_cuts(fresh, weights[WEIGHT], name, without=dropped)
                kept = weights[WEIGHT][passed.rows.positions_in(search.rows)] * probability
                for key in (key for key, histogram in wanted.items() if histogram.dropped == dropped):
                    filled[key], totals[key] = wanted[key].fill(key, passed, kept), weight_sums(kept)
            search.tagging.used |= fresh.tagging.used
        columns = {"features": {}, "histograms": {key: h.record(search.cuts) for key, h in wanted.items()}}
        totals, filled = ({key: sums[key] for key in wanted} for sums in (totals, filled))
        return {name: Output(columns, [pa.table({})], totals, filled)}
