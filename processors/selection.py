"""The coffea processor that applies a search: cutflow, histograms, features and images."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import awkward as ak
import numpy as np
from coffea.processor import ProcessorABC

from briki.errors import BrikiError
from briki.processors import btag
from briki.processors.features import histogram
from briki.processors.loading import Setup
from briki.processors.reader.schema import rows_of
from briki.processors.search import Search, Tagging
from briki.processors.table import evaluate_features, require_finite, tabulate
from briki.processors.tally import Output, Tally, weight_sums

_EVENTS_SEARCHED_FIRST = 300


def apply_cuts(search: Search, weights: np.ndarray, region: str) -> tuple[Search, np.ndarray, dict[str, np.ndarray]]:
    """The survivors of a region's cuts, their weights, and the `weight_sums` after each cut."""
    cutflow = {}
    cuts = dict(search.regions[region].cuts)
    cuts |= {f"not in {other}": partial(_outside, other) for other in search.setup.vetoes(region)}
    for name, cut in cuts.items():
        decision = cut(search)
        if isinstance(decision, ak.Array) and decision.ndim == 1:
            decision = np.ma.filled(ak.to_numpy(decision), False)
        if not isinstance(decision, np.ndarray) or decision.shape != weights.shape or decision.dtype.kind not in "bf":
            raise BrikiError(
                f"The cut {name!r} of region {region!r} must give True or False for each event. "
                "Reduce lists of objects with ak.num, ak.any or ak.all."
            )
        index = np.flatnonzero(decision)
        weights = weights[index]
        if decision.dtype != bool:
            if not ((decision >= 0) & (decision <= 1)).all():
                raise BrikiError(
                    f"The cut {name!r} gives numbers that are not probabilities. Compare them to a threshold."
                )
            weights = weights * decision[index]
        search = search.narrowed(index)
        cutflow[name] = weight_sums(weights)
    return search, weights, cutflow


def _outside(region: str, search: Search) -> np.ndarray:
    """Whether each event fails a region; or, if that region weights its events, the probability that it does."""
    inside, probability, _ = apply_cuts(type(search)(search.rows, search.setup), np.ones(len(search)), region)
    outside = np.ones(len(search))
    outside[inside.rows.positions_in(search.rows)] -= probability
    return outside


def _marked_jets(search: Search) -> np.ndarray:
    """How many jets were examined for the tag bit or flavour in use, and how many had it."""
    settings = search.objects.b_tag
    for some in (search.narrowed(np.arange(min(len(search), _EVENTS_SEARCHED_FIRST))), search):
        jets = some.require("Jet")
        if settings.method == "stored":
            marked = btag.stored_tags(some.rows.values(jets, "BTag"), settings.bit)
        else:
            marked = some.rows.values(jets, "Flavor") != 0
        if marked.any():
            break
    return np.array([len(marked), marked.sum()])


class SearchProcessor(ProcessorABC):
    """What selecting and scoring share: event weights and their sum, and checks of the input."""

    def __init__(self, setup: Setup, regions: Sequence[str]) -> None:
        self.setup = setup
        self.regions = list(regions)

    @abstractmethod
    def outputs(self, name: str, search: Search, weights: np.ndarray) -> dict[str, Output]:
        """The outputs of the region `name`, from all the events read."""

    def process(self, events: ak.Array) -> dict[str, Tally]:
        """The tally of these events, under the name of their dataset."""
        rows = rows_of(events)
        with self.setup.code.blaming_the_user():
            search = self.setup.search(rows, self.setup)
            weights = np.ones(len(rows))
            if search.has("Event", "Weight") or "Event" in search.objects.collections:
                search.require("Event", "Weight")
                weights = ak.to_numpy(search.collection("Event").Weight).astype(float)
                require_finite(search, weights, "Event.Weight")
            taggings = {region: Tagging() for region in self.regions}
            outputs: dict[str, Output] = {}
            for region, tagging in taggings.items():
                outputs |= self.outputs(region, self.setup.search(rows, self.setup, tagging), weights)
        jets = _marked_jets(search) if any(tagging.used for tagging in taggings.values()) else np.zeros(2, int)
        files = {file.path: (file.uuid, file.entries) for file in rows.files}
        return {events.metadata["dataset"]: Tally(weight_sums(weights), files, jets, outputs)}

    def postprocess(self, accumulator: Any) -> Any:
        """Nothing is left to do."""
        return accumulator


class SelectProcessor(SearchProcessor):
    """Selects events. Its outputs are the named regions."""

    def outputs(self, name: str, search: Search, weights: np.ndarray) -> dict[str, Output]:
        region = search.regions[name]
        search, weights, cutflow = apply_cuts(search, weights, name)
        features, sets = evaluate_features(search, region, region.features)
        columns = {
            "sets": sets,
            "features": {f.name: {"range": list(map(float, f.range)), "unit": f.unit} for f in features.values()},
            "image": region.image and region.image.geometry(),
        }
        histograms = {f.name: histogram(f.values, weights, *map(float, f.range)) for f in features.values()}
        table = tabulate(search, weights, features.values(), region.image)
        return {name: Output(columns, [table], cutflow, histograms)}
