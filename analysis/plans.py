"""From the card's `networks` to the networks themselves: one for each region and group of hypotheses."""

import math
import tokenize
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from briki.analysis.blocks import NetworkSettings
from briki.analysis.names import locate
from briki.analysis.results import Hypothesis
from briki.document import Document
from briki.models.recipe import BUILT_IN, MOST_KINDS, Recipe
from briki.processors import user_code
from briki.processors.loading import SearchCode
from briki.processors.search import Region

MAX_SCAN_POINTS = 10_000
_FOR_FILES = ("region", "file", "accept_differences", "background_events", "condition", "unseen")
_FOR_FOREIGN_FILES = ("region", "file", "background_events", "unseen", "output", "inputs", "features", "channels")

Signals = list[tuple[Hypothesis, list[str]]]


class ModuleCode(SearchCode):
    """The user's own torch module, which travels as a search does."""

    def names(self) -> dict[str, Any]:
        """What running the file defines."""
        return vars(user_code.execute(self.modules))


@dataclass(frozen=True)
class Plan:
    """One network of the card's entry `entry`. It gives limits for `signals`, each with its samples.

    It trains on `trained_on`, with the best of `recipes`, into files named after `stem`. A conditioned network has
    a plan for each value `condition` of its parameter, and those plans share their files.
    `code` holds the user's own module.
    """

    entry: str
    region: str
    settings: NetworkSettings
    signals: Signals
    trained_on: Signals
    recipes: list[Recipe]
    stem: str
    condition: float | None = None
    code: ModuleCode | None = None


def read_code(document: Document, keys: list[str], given: str) -> tuple[str, str, str]:
    """The path, class name and text for the FILE.py:CLASS that the card has at `keys`."""
    file, _, name = given.rpartition(":")
    path = locate(document.path.parent, file)
    try:
        with tokenize.open(path) as stream:
            return str(path), name, stream.read()
    except (OSError, SyntaxError, UnicodeError) as error:
        raise document.error(keys, f"cannot read {path} ({error}). Check the path and save it as UTF-8.") from None


def _recipes(document: Document, entry: str, settings: NetworkSettings) -> list[Recipe]:
    """The recipe at each point of the scan."""
    at, scan = ["networks", entry, "scan"], settings.scan
    for key in scan:
        document.require_known(
            [*at, key], key, Recipe.model_fields.keys() - {"architecture", "inputs"}, "setting to scan"
        )
    if (points := math.prod(map(len, scan.values()))) > MAX_SCAN_POINTS:
        raise document.error(at, f"has {points} points, over the limit of {MAX_SCAN_POINTS}. List fewer values.")
    fixed = dict(settings.recipe())
    return [
        document.validate(Recipe, fixed | dict(zip(scan, point, strict=True)), at) for point in product(*scan.values())
    ]


def _require_inputs(document: Document, entry: str, settings: NetworkSettings, key: str, region: Region) -> None:
    at, kind = ["networks", entry], settings.architecture
    if settings.features is not None:
        if kind == "capsnet":
            raise document.error([*at, "features"], f"a {kind} network takes no features. Remove them.")
        if settings.inputs and "features" not in settings.inputs:
            raise document.error([*at, "features"], "are not among the inputs. List them there, or remove them.")
        if isinstance(settings.features, str):
            document.require_known([*at, "features"], settings.features, region.features, "feature set")
    if not settings.features and ("features" in settings.inputs if settings.inputs else kind in ("dense", "mpnn")):
        raise document.error(at, f"has no inputs. Set features to one of {', '.join(region.features)}.")
    if settings.uses_image and region.image is None:
        raise document.error(at, f"region {key} has no image. Use a network that takes features.")
    if settings.uses_objects and not 0 < len(region.kinds) <= MOST_KINDS:
        raise document.error(at, f"region {key} must list 1 to {MOST_KINDS - 2} kinds of objects for a set network.")
    channels = [*(region.image.channels if settings.uses_image and region.image else ())]
    channels += region.kinds * settings.uses_objects
    for channel in settings.channels or ():
        document.require_known([*at, "channels"], channel, channels, "channel")
    if settings.channels and settings.uses_image and settings.uses_objects:
        raise document.error([*at, "channels"], "cannot choose among both an image and objects. Remove them.")
    if settings.condition and kind != "set" and kind in BUILT_IN:
        raise document.error([*at, "condition"], "needs a set network or your own module. Use one_per instead.")
    if settings.folds == 2 or (settings.folds > 1 and settings.scan):
        raise document.error(
            [*at, "folds"],
            "needs at least 3 (to train, tune and test), and no scan, which would tune on test events. "
            "Scan first, then write down its best settings.",
        )


def _conditioned(document: Document, plan: Plan) -> Iterator[tuple[str, Plan]]:
    """A plan under its name, or one for each value of the parameter that it is conditioned on."""
    if (parameter := plan.settings.condition) is None:
        yield plan.stem, plan
        return
    values: dict[float, Signals] = {}
    for signal, samples in plan.signals:
        if not isinstance(value := signal.get(parameter), int | float):
            cause = f"sample {samples[0]} has no number for {parameter!r} in its signal. Give it one."
            raise document.error(["networks", plan.entry, "condition"], cause)
        values.setdefault(value, []).append((signal, samples))
    for value, signals in values.items():
        yield f"{plan.stem}_{parameter}-{value}", replace(plan, signals=signals, condition=value)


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
    presets: Mapping[str, Mapping[str, Any]],
    regions: Mapping[str, Region],
    signals: Mapping[str, Signals],
) -> Iterator[tuple[str, Plan]]:
    """Each network of an entry, by name.

    The `given` settings are laid over the search's preset of that name, or else its first of that architecture.
    """
    at = ["networks", entry]
    given = document.validate(dict[str, Any], given or {}, at)
    unsplit: dict[str, Any] = {"one_per": []} if given.keys() & {"train_on", "condition"} else {}
    if "file" in given:  # what is known of a file that comes with the search does not hold for another
        presets = {name: preset for name, preset in presets.items() if "file" not in preset}
    alike = (p for p in presets.values() if given.get("architecture") in (None, p.get("architecture")))
    own, foreign = ":" in str(given.get("architecture")), bool(given.get("output"))
    defaults = {"inputs": ["features"]} if own or foreign else presets.get(entry) or next(alike, {})
    settings = document.validate(NetworkSettings, {**defaults, **unsplit, **given}, at)
    if (own or foreign) and not 0 < len(settings.inputs) == len(set(settings.inputs)):
        raise document.error([*at, "inputs"], "must list some of features, image and objects, once each.")
    if settings.inputs and settings.architecture in BUILT_IN and not foreign:
        remedy = "Add its 'output'." if settings.file else "Remove them."
        raise document.error([*at, "inputs"], f"are for your own module, or a file made elsewhere. {remedy}")
    if "standardise" in given and not own:
        raise document.error([*at, "standardise"], "is for your own module. Remove it.")
    if not settings.file and (unused := [key for key in ("output", "unseen") if key in given]):
        raise document.error([*at, unused[0]], "is for a network from a file. Add its 'file'.")
    if settings.region is not None:
        document.require_known([*at, "region"], settings.region, regions, "region")

    if settings.file:
        if unused := [key for key in given if key not in (_FOR_FOREIGN_FILES if foreign else _FOR_FILES)]:
            remedy = "Remove one of the two" + ", or for a file made elsewhere add its 'output'" * (not foreign)
            raise document.error([*at, unused[0]], f"has no effect on a network from a file. {remedy}.")
        if settings.region is None and len(regions) > 1:
            raise document.error(at, f"needs the region that its file is for. Add one of {', '.join(regions)}.")
        key = settings.region or next(iter(regions))
        if foreign:
            _require_inputs(document, entry, settings, key, regions[key])
        yield from _conditioned(document, Plan(entry, key, settings, signals[key], [], [], entry))
        return

    parameters = {key for found in signals.values() for signal, _ in found for key in signal}
    for key in settings.one_per if "one_per" in given else ():
        document.require_known([*at, "one_per"], key, parameters, "signal parameter")
    recipes, built_in = _recipes(document, entry, settings), settings.architecture in BUILT_IN
    code = None if built_in else ModuleCode(*read_code(document, [*at, "architecture"], settings.architecture))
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
            stem = f"{entry}{f'_{key}' * (len(keys) > 1)}{suffix}"
            yield from _conditioned(document, Plan(entry, key, settings, group, trained_on, recipes, stem, code=code))
