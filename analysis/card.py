"""The card: what to search for, in which files, with which networks."""

from __future__ import annotations

import math
import tokenize
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from briki.analysis.names import safe_name
from briki.analysis.searches import BUILT_IN
from briki.document import Document, Keys
from briki.errors import BrikiError, nearest
from briki.models.recipe import Recipe
from briki.processors.definitions import Seed
from briki.processors.loading import SearchCode, Setup
from briki.processors.search import Region
from briki.settings import Settings
from briki.units import CrossSection, Luminosity, gev

Hypothesis = dict[str, int | float | str]


def _name(name: str) -> str:
    if not name.isprintable() or not 0 < len(safe_name(name).encode()) <= 200:
        raise ValueError("a name must be printable and 1 to 200 bytes long. Rename it.")
    return name


def _parameter(given: Any) -> int | float | str:
    """A signal's parameter, such that 400, 400.0 and 0.4 TeV are equal."""
    if not isinstance(given, str) or not given:
        raise ValueError("must be a number or a word, as in {mass: 400}. Write numbers with a decimal point.")
    try:
        number = float(f"{gev(given):.12g}")
    except ValueError:
        return given
    return int(number) if number.is_integer() else number


Name = Annotated[str, AfterValidator(_name)]
Names = Annotated[
    tuple[str, ...],
    BeforeValidator(lambda given: [given] if given and isinstance(given, str) else given),
    Field(min_length=1),
]
Share = Annotated[float, Field(gt=0, le=1)]


class Sample(Settings):
    """Files of one process, and how to normalise them. The cross section is in fb."""

    files: Names
    cross_section: CrossSection
    k_factor: float = Field(default=1, gt=0)
    branching_fraction: Share = 1
    filter_efficiency: Share = 1
    signal: Annotated[dict[str, Annotated[Any, AfterValidator(_parameter)]], Field(min_length=1)] | None = None
    regions: Names | None = None


class NetworkSettings(Recipe):
    """A network to train on a region's `features` and image, or one in a `file`."""

    region: str
    features: str | None = None
    file: str | None = None
    accept_differences: bool = False
    background_events: float = Field(default=5, gt=0)

    def recipe(self) -> Recipe:
        """The settings that shape and train it."""
        return Recipe(**{key: getattr(self, key) for key in Recipe.model_fields})


class _Written(Settings):
    """The card's keys. What `objects`, `cuts` and `networks` may hold depends on the search."""

    search: str
    regions: Names | None = None
    luminosity: Luminosity
    samples: dict[Name, Sample] = Field(min_length=1)
    objects: dict[str, Any] = Field(default_factory=dict)
    cuts: dict[str, Any] = Field(default_factory=dict)
    networks: dict[Name, Any] = Field(default_factory=dict)
    seed: Seed = 0


@dataclass(frozen=True)
class Card:
    """A validated card. The luminosity is in 1/fb."""

    path: Path
    search: str
    setup: Setup
    regions: dict[str, Region]
    luminosity: float
    samples: dict[str, Sample]
    networks: dict[str, NetworkSettings]

    def locate(self, path: str) -> Path:
        """A path written in the card."""
        return _locate(self.path, path)

    def regions_of(self, sample: str) -> list[str]:
        """The regions in which a sample counts."""
        return [region for region in self.regions if region in (self.samples[sample].regions or self.regions)]

    def samples_in(self, region: str) -> list[str]:
        """The samples that count in a region."""
        return [sample for sample in self.samples if region in self.regions_of(sample)]

    def backgrounds(self, region: str) -> list[str]:
        """The background samples of a region."""
        return [name for name in self.samples_in(region) if self.samples[name].signal is None]

    def hypotheses(self, region: str) -> list[tuple[Hypothesis, list[str]]]:
        """Each signal hypothesis of a region, with the samples that add up to it."""
        found: dict[frozenset[tuple[str, Any]], tuple[Hypothesis, list[str]]] = {}
        for name in self.samples_in(region):
            if signal := self.samples[name].signal:
                found.setdefault(frozenset(signal.items()), (signal, []))[1].append(name)
        return list(found.values())

    def expected_events(self, sample: str) -> float:
        """The yield of a sample before any cut."""
        s = self.samples[sample]
        return math.prod((s.cross_section, s.k_factor, s.branching_fraction, s.filter_efficiency, self.luminosity))

    def definitions(self) -> dict[str, Any]:
        """Everything in the card that decides which events pass."""
        setup = self.setup
        return {"objects": setup.object_settings, "cuts": setup.cut_settings, "seed": setup.seed}

    def require_networks(self) -> None:
        """Stop unless there is a network, and each has a signal and a background to tell apart."""
        if not self.networks:
            raise BrikiError(f"{self.path}: networks: the search has no default network. Name one.")
        for region in {network.region for network in self.networks.values()}:
            if not self.hypotheses(region):
                raise BrikiError(
                    f"{self.path}: samples: region {region} has no signal. Mark one, as in 'signal: {{mass: 400}}'."
                )
            if not self.backgrounds(region):
                raise BrikiError(
                    f"{self.path}: samples: region {region} has no background. Add a sample without 'signal'."
                )


def _locate(card: Path, path: str) -> Path:
    return card.absolute().parent / (Path(path).expanduser() if path.startswith("~/") else path)


def _search_code(document: Document, search: str) -> SearchCode:
    if search in BUILT_IN:
        return SearchCode(*BUILT_IN[search])
    file, _, name = search.rpartition(":")
    if not file.endswith(".py"):
        raise document.error(
            ["search"],
            f"{search!r} is not known. {nearest(search, BUILT_IN)} Name your own as FILE.py:CLASS.",
        )
    path = _locate(document.path, file)
    try:
        with tokenize.open(path) as stream:
            return SearchCode(str(path), name, stream.read())
    except (OSError, SyntaxError, UnicodeError) as error:
        raise document.error(
            ["search"], f"cannot read {path} ({error}). Check the path and save it as UTF-8."
        ) from None


def _require_known(document: Document, keys: Keys, names: tuple[str, ...] | None, valid: Any, kind: str) -> None:
    for name in names or ():
        if name not in valid:
            raise document.error(keys, f"there is no {kind} {name!r}. {nearest(name, valid)}")


def _require_distinct(document: Document, key: str, names: Any) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if (other := seen.setdefault(name.casefold(), name)) != name:
            raise document.error(
                [key, name], f"differs from {other!r} only in case, which some disks ignore. Rename it."
            )


def _network(document: Document, name: str, given: Any, regions: dict[str, Region]) -> NetworkSettings:
    """A network's settings, laid over those of its region's default network."""
    at = ["networks", name]
    given = document.validate(dict[str, Any], given or {}, at)
    defaults = {str(region.network["name"]): key for key, region in regions.items() if region.network}
    if "region" not in given and name not in defaults and len(regions) > 1:
        raise document.error(at, f"needs a region. Add one of {', '.join(regions)}.")
    key = document.validate(str, given.get("region", defaults.get(name, next(iter(regions)))), [*at, "region"])
    _require_known(document, [*at, "region"], (key,), regions, "region")
    region = regions[key]
    settings = {k: v for k, v in (region.network or {}).items() if k != "name"} | given | {"region": key}
    if settings.get("features") == "none":
        settings["features"] = None
    network = document.validate(NetworkSettings, settings, at)
    if network.file is None:
        if network.features is not None:
            _require_known(document, [*at, "features"], (network.features,), region.features, "feature set")
        elif not network.uses_image:
            raise document.error(at, f"has no inputs. Set features to one of {', '.join(region.features)}.")
        if network.uses_image and region.image is None:
            raise document.error(at, f"region {key} has no image for a CNN. Set 'architecture: dense'.")
    elif unused := [k for k in given if k in Recipe.model_fields or k == "features"]:
        raise document.error([*at, unused[0]], "has no effect on a network from a file. Remove it, or remove 'file'.")
    return network


def load_card(card: str | Path | Card) -> Card:
    """Read and validate a card. Its input files are not looked at yet."""
    if isinstance(card, Card):
        return card
    document = Document(Path(card).expanduser())
    written = document.validate(_Written, document.content)
    code = _search_code(document, written.search)
    search = code.load()
    setup = Setup(
        code,
        document.validate(search.Objects, written.objects, ["objects"]).model_dump(mode="json"),
        document.validate(search.Cuts, written.cuts, ["cuts"]).model_dump(mode="json"),
        written.seed,
        isolation_chosen=bool(written.objects.get("isolation")),
    )
    _require_known(document, ["regions"], written.regions, search.regions, "region")
    regions = {name: region for name, region in search.regions.items() if name in (written.regions or search.regions)}
    for name, sample in written.samples.items():
        _require_known(document, ["samples", name, "regions"], sample.regions, search.regions, "region")
    samples = {name: s for name, s in written.samples.items() if set(s.regions or regions) & set(regions)}
    if not samples:
        raise document.error(["regions"], "no sample counts in these regions. Change them or the samples' regions.")
    populated = {
        key: region for key, region in regions.items() if any(key in (s.regions or regions) for s in samples.values())
    }
    listed = written.networks or {str(region.network["name"]): {} for region in populated.values() if region.network}
    _require_distinct(document, "samples", samples)
    _require_distinct(document, "networks", listed)
    networks = {name: _network(document, name, given, regions) for name, given in listed.items()}
    return Card(document.path, written.search, setup, regions, written.luminosity, samples, networks)
