"""The coffea processor that applies a search: cutflow, histograms, features and images."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import awkward as ak
import numpy as np
from coffea.processor import ProcessorABC

from briki.processors import btag
from briki.processors.features import histogram
from briki.processors.loading import Setup
from briki.processors.reader.rows import Rows
from briki.processors.reader.schema import rows_of
from briki.processors.search import ALL_EVENTS, Search
from briki.processors.table import WEIGHT, evaluate_features, require_finite, tabulate
from briki.processors.tally import Output, Tally, weight_sums
from briki.processors.user_code import defined_by
from briki.processors.variations import DIRECTIONS, stored_weights, tag_factors, varied

_EVENTS_SEARCHED_FIRST = 300

Watcher = Callable[[str, Search, np.ndarray], None]


def _decide(search: Search, name: str, cut: Callable[[Any], Any]) -> np.ndarray:
    """Whether each event passes a cut, or the probability that it does. An event fails if its answer is missing."""
    with defined_by(cut):
        decision = cut(search)
        if isinstance(decision, ak.Array) and decision.ndim == 1 and not decision.fields:
            decision = ak.to_numpy(decision)
        if not isinstance(decision, np.ndarray) or decision.shape != (len(search),) or decision.dtype.kind not in "bf":
            raise TypeError(
                f"the cut {name!r} must give True or False for each event. "
                "Compare numbers to a threshold, and reduce lists of objects with ak.num, ak.any or ak.all."
            )
        decision = np.ma.filled(decision, False)
        if decision.dtype != bool and not ((decision >= 0) & (decision <= 1)).all():
            raise ValueError(f"the cut {name!r} gives numbers that are not probabilities. Compare them to a threshold.")
    return decision


def apply_cuts(
    search: Search, weights: np.ndarray, region: str, without: Sequence[str] = (), watch: Watcher | None = None
) -> tuple[Search, np.ndarray, dict[str, np.ndarray]]:
    """The survivors of a region's cuts, the probability that each passes, and the `weight_sums` after each cut.

    Cuts named in `without` are skipped. After each of the others, `watch` gets its name, survivors and their weights.
    """
    cutflow, probability = {}, np.ones(len(search))
    cuts = {name: cut for name, cut in search.regions[region].cuts.items() if name not in without}
    cuts |= {f"not in {other}": partial(_outside, other) for other in search.setup.vetoes(region)}
    for name, cut in cuts.items():
        decision = _decide(search, name, cut)
        index = np.flatnonzero(decision)
        weights, probability = weights[index], probability[index]
        if decision.dtype != bool:
            probability *= decision[index]
        search, kept = search.narrowed(index), weights * probability
        cutflow[name] = weight_sums(kept)
        if watch:
            watch(name, search, kept)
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
    search: Search, weights: Mapping[str, np.ndarray], region: str, watch: Watcher | None = None
) -> tuple[Search, dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The events that pass a region, their weights under every variation that only reweights, and the cutflow."""
    passed, probability, cutflow = apply_cuts(search, weights[WEIGHT], region, watch=watch)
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
        return {events.metadata["dataset"]: self.tally(rows_of(events))}

    def tally(self, rows: Rows) -> Tally:
        """The tally of some rows."""
        uses_tags = False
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
        return Tally(weight_sums(weights[WEIGHT]), files, jets, outputs, totals)

    def postprocess(self, accumulator: Any) -> Any:
        """Nothing is left to do."""
        return accumulator


class SelectProcessor(SearchProcessor):
    """Selects events. Its outputs are the named regions."""

    def outputs(self, name: str, search: Search, weights: Mapping[str, np.ndarray]) -> dict[str, Output]:
        region = search.regions[name]
        own = {key: wanted for key, wanted in region.histograms.items() if not wanted.dropped}
        filled = {}

        def fill(cut: str | None, search: Search, weights: np.ndarray) -> None:
            filled.update({key: h.fill(key, search, weights) for key, h in own.items() if h.after == cut})

        fill(ALL_EVENTS, search, weights[WEIGHT])
        search, weights, cutflow = survivors(search, weights, name, fill)
        fill(None, search, weights[WEIGHT])
        features, sets = evaluate_features(search, region, region.features)
        columns = {
            "weights": list(weights),
            "sets": sets,
            "features": {f.name: {"range": list(map(float, f.range)), "unit": f.unit} for f in features.values()},
            "histograms": {key: wanted.record(search.cuts) for key, wanted in own.items()},
            "image": region.image and region.image.geometry(),
            "kinds": region.kinds,
        }
        histograms = {f.name: histogram(f.values, weights[WEIGHT], *map(float, f.range)) for f in features.values()}
        table = tabulate(search, region, weights, features.values(), with_image=True)
        return {name: Output(columns, [table], cutflow, histograms | {key: filled[key] for key in own})}
