"""From the card's `networks` to the networks themselves: one for each region and group of hypotheses."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

from briki.analysis.blocks import Hypothesis, NetworkSettings
from briki.document import Document
from briki.models.recipe import Recipe
from briki.processors.search import Region

MAX_SCAN_POINTS = 10_000
_FOR_FILES = ("region", "file", "accept_differences", "background_events")

Signals = list[tuple[Hypothesis, list[str]]]


@dataclass(frozen=True)
class Plan:
    """One network of the card's entry `entry`. It gives limits for `signals`, each with its samples.

    It trains on `trained_on`, with the best of `recipes`.
    """

    entry: str
    region: str
    settings: NetworkSettings
    signals: Signals
    trained_on: Signals
    recipes: list[Recipe]


def _recipes(document: Document, entry: str, settings: NetworkSettings) -> list[Recipe]:
    """The recipe at each point of the scan."""
    at, scan = ["networks", entry, "scan"], settings.scan
    for key in scan:
        document.require_known([*at, key], key, Recipe.model_fields.keys() - {"architecture"}, "setting to scan")
    if (points := math.prod(map(len, scan.values()))) > MAX_SCAN_POINTS:
        raise document.error(at, f"has {points} points, over the limit of {MAX_SCAN_POINTS}. List fewer values.")
    fixed = dict(settings.recipe())
    return [
        document.validate(Recipe, fixed | dict(zip(scan, point, strict=True)), at) for point in product(*scan.values())
    ]


def _require_inputs(document: Document, entry: str, settings: NetworkSettings, key: str, region: Region) -> None:
    at = ["networks", entry]
    if settings.features is not None:
        document.require_known([*at, "features"], settings.features, region.features, "feature set")
    elif not settings.uses_image:
        raise document.error(at, f"has no inputs. Set features to one of {', '.join(region.features)}.")
    if settings.uses_image and region.image is None:
        raise document.error(at, f"region {key} has no image for a CNN. Set 'architecture: dense'.")


def _groups(signals: Signals, keys: tuple[str, ...]) -> dict[str, Signals]:
    """The hypotheses that agree in `keys`, under a suffix for the network's name."""
    groups: dict[str, Signals] = {}
    for signal, samples in signals:
        groups.setdefault("".join(f"_{key}-{signal[key]}" for key in keys if key in signal), []).append(
            (signal, samples)
        )
    return groups if len(groups) > 1 else {"": signals}


def plan_entry(
    document: Document,
    entry: str,
    given: Any,
    defaults: Mapping[str, Any],
    regions: Mapping[str, Region],
    signals: Mapping[str, Signals],
) -> Iterator[tuple[str, Plan]]:
    """Each network of an entry, by name. The `given` settings are laid over the search's `defaults`."""
    at = ["networks", entry]
    given = document.validate(dict[str, Any], given or {}, at)
    unsplit: dict[str, Any] = {"one_per": []} if "train_on" in given else {}
    settings = document.validate(NetworkSettings, {**defaults, **unsplit, **given}, at)
    if settings.region is not None:
        document.require_known([*at, "region"], settings.region, regions, "region")

    if settings.file:
        if unused := [key for key in given if key not in _FOR_FILES]:
            raise document.error([*at, unused[0]], "has no effect on a network from a file. Remove one of the two.")
        if settings.region is None and len(regions) > 1:
            raise document.error(at, f"needs the region that its file is for. Add one of {', '.join(regions)}.")
        key = settings.region or next(iter(regions))
        yield entry, Plan(entry, key, settings, signals[key], [], [])
        return

    parameters = {key for found in signals.values() for signal, _ in found for key in signal}
    for key in settings.one_per if "one_per" in given else ():
        document.require_known([*at, "one_per"], key, parameters, "signal parameter")
    recipes = _recipes(document, entry, settings)
    keys = [settings.region] if settings.region else [key for key in regions if signals[key]]
    for key in keys:
        _require_inputs(document, entry, settings, key, regions[key])
        for suffix, group in _groups(signals[key], settings.one_per).items():
            wanted = settings.train_on.items()
            trained_on = [(s, samples) for s, samples in group if all(s.get(name) in values for name, values in wanted)]
            if wanted and not trained_on:
                raise document.error(
                    [*at, "train_on"], f"matches no signal in region {key}. Change it, or set a region."
                )
            yield (
                f"{entry}{f'_{key}' * (len(keys) > 1)}{suffix}",
                Plan(entry, key, settings, group, trained_on, recipes),
            )
