"""The coffea processor that applies a search: cutflow, histograms, features and images."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import awkward as ak
import numpy as np
from coffea.processor import ProcessorABC

from briki.errors import BrikiError
from briki.processors import btag
from briki.processors.features import histogram
from briki.processors.loading import Setup
from briki.processors.reader.schema import rows_of
from briki.processors.search import Search
from briki.processors.table import WEIGHT, evaluate_features, require_finite, tabulate
from briki.processors.tally import Output, Tally, weight_sums
from briki.processors.variations import DIRECTIONS, stored_weights, tag_factors, varied

_EVENTS_SEARCHED_FIRST = 300


def apply_cuts(search: Search, weights: np.ndarray, region: str) -> tuple[Search, np.ndarray, dict[str, np.ndarray]]:
    """The survivors of a region's cuts, the probability that each passes, and the `weight_sums` after each cut."""
    cutflow, probability = {}, np.ones(len(search))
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
        weights, probability = weights[index], probability[index]
        if decision.dtype != bool:
            if not ((decision >= 0) & (decision <= 1)).all():
                raise BrikiError(
                    f"The cut {name!r} gives numbers that are not probabilities. Compare them to a threshold."
                )
            probability *= decision[index]
        search = search.narrowed(index)
        cutflow[name] = weight_sums(weights * probability)
    return search, probability, cutflow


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


def _event_weights(search: Search) -> dict[str, np.ndarray]:
    """Each event's weight, and each variation of it that the files store."""
    weights = {WEIGHT: np.ones(len(search))}
    if search.has("Event", "Weight") or "Event" in search.objects.collections:
        search.require("Event", "Weight")
        weights[WEIGHT] = ak.to_numpy(search.collection("Event").Weight).astype(float)
        require_finite(search, weights[WEIGHT], "Event.Weight")
    for name, variation in search.setup.variations.items():
        for direction in DIRECTIONS if variation.weights else ():
            assert variation.weights is not None
            weights[varied(WEIGHT, name, direction)] = values = stored_weights(search, variation.weights, direction)
            require_finite(search, values, f"the weight for systematics.{name}")
    return weights


def survivors(
    search: Search, weights: Mapping[str, np.ndarray], region: str
) -> tuple[Search, dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The events that pass a region, their weights under every variation that only reweights, and the cutflow."""
    passed, probability, cutflow = apply_cuts(search, weights[WEIGHT], region)
    places = passed.rows.positions_in(search.rows)
    kept = {name: values[places] * probability for name, values in weights.items()}
    for name, variation in search.setup.variations.items():
        for direction in DIRECTIONS if variation.tag_rates else ():
            kept[varied(WEIGHT, name, direction)] = kept[WEIGHT] * tag_factors(
                passed, variation.tag_rates or {}, direction
            )
    return passed, kept, cutflow


class SearchProcessor(ProcessorABC):
    """What selecting and scoring share: event weights and their sum, variations, and checks of the input."""

    def __init__(self, setup: Setup, regions: Sequence[str]) -> None:
        self.setup = setup
        self.regions = list(regions)

    @abstractmethod
    def outputs(self, name: str, search: Search, weights: Mapping[str, np.ndarray]) -> dict[str, Output]:
        """The outputs of the region `name`, from all the events read."""

    def process(self, events: ak.Array) -> dict[str, Tally]:
        """The tally of these events, under the name of their dataset."""
        rows, uses_tags = rows_of(events), False
        outputs: dict[str, Output] = {}
        with self.setup.code.blaming_the_user():
            whole = self.setup.search(rows, self.setup)
            weights = _event_weights(whole)
            for region, (suffix, setup) in product(self.regions, self.setup.shifted("").items()):
                search = setup.search(rows, setup)
                found = self.outputs(region, search, {WEIGHT: weights[WEIGHT]} if suffix else weights)
                outputs |= {name + suffix: output for name, output in found.items()}
                uses_tags |= search.tagging.used
        jets = _marked_jets(whole) if uses_tags else np.zeros(2, int)
        files = {file.path: (file.uuid, file.entries) for file in rows.files}
        totals = {name: float(values.sum()) for name, values in weights.items() if name != WEIGHT}
        return {events.metadata["dataset"]: Tally(weight_sums(weights[WEIGHT]), files, jets, outputs, totals)}

    def postprocess(self, accumulator: Any) -> Any:
        """Nothing is left to do."""
        return accumulator


class SelectProcessor(SearchProcessor):
    """Selects events. Its outputs are the named regions."""

    def outputs(self, name: str, search: Search, weights: Mapping[str, np.ndarray]) -> dict[str, Output]:
        region = search.regions[name]
        search, weights, cutflow = survivors(search, weights, name)
        features, sets = evaluate_features(search, region, region.features)
        columns = {
            "weights": list(weights),
            "sets": sets,
            "features": {f.name: {"range": list(map(float, f.range)), "unit": f.unit} for f in features.values()},
            "image": region.image and region.image.geometry(),
            "kinds": region.kinds,
        }
        histograms = {f.name: histogram(f.values, weights[WEIGHT], *map(float, f.range)) for f in features.values()}
        table = tabulate(search, region, weights, features.values(), with_image=True)
        return {name: Output(columns, [table], cutflow, histograms)}
