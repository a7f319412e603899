"""A search together with the card's settings for it, in a form that reaches any worker."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from importlib import import_module
from typing import Any

from briki.errors import BrikiError, nearest
from briki.fingerprints import fingerprint
from briki.processors import user_code
from briki.processors.definitions import Objects
from briki.processors.reader.rows import TooManyRowsError
from briki.processors.search import Region, Search
from briki.processors.variations import DIRECTIONS, Variation, varied
from briki.settings import Settings


@dataclass(frozen=True)
class SearchCode:
    """A search class: in the installed module `origin`, or in the user's file `origin` whose text is `source`.

    `modules` then holds that text and that of every module beside the file that it imports. They are read once,
    when this is made, and travel with it.
    """

    origin: str
    name: str
    source: str | None = None
    modules: tuple[user_code.Module, ...] = field(init=False, default=(), repr=False)

    def __post_init__(self) -> None:
        if self.source is not None:
            object.__setattr__(self, "modules", user_code.gather(self.origin, self.source))

    @property
    def fingerprint(self) -> str:
        """A hash that changes with the class's name or any of the user's text, but not with where that lies."""
        neighbours = sorted((module.name, module.text) for module in self.modules[1:] if module.text)
        return fingerprint([self.name, self.origin if self.source is None else self.source, neighbours])

    def load(self) -> type[Search]:
        """The class."""
        with self.blaming_the_user():
            module = user_code.execute(self.modules) if self.modules else import_module(self.origin)
        searches = {
            name: value
            for name, value in vars(module).items()
            if isinstance(value, type) and issubclass(value, Search) and value is not Search
        }
        if self.name not in searches:
            raise BrikiError(f"{self.origin}: has no Search class {self.name!r}. {nearest(self.name, searches)}")
        regions = getattr(searches[self.name], "regions", None)
        if not isinstance(regions, dict) or not regions or not all(isinstance(r, Region) for r in regions.values()):
            raise BrikiError(f"{self.origin}: {self.name} has no regions. Set regions = {{name: Region(...)}} in it.")
        for name, region in regions.items():
            for other in region.yields_to:
                if other == name or other not in regions:
                    others = nearest(other, regions.keys() - {name})
                    raise BrikiError(f"{self.origin}: {name} yields to {other!r}, which is no other region. {others}")
        return searches[self.name]

    @contextmanager
    def blaming_the_user(self) -> Iterator[None]:
        """Report an exception that passed through the user's files with the last of their lines that it left."""
        try:
            yield
        except (BrikiError, TooManyRowsError):
            raise
        except (Exception, SystemExit) as error:
            if message := user_code.explain(error, self.modules):
                raise BrikiError(message) from error
            raise


@dataclass(frozen=True)
class Setup:
    """Everything that decides which events are selected. Settings are held as plain data, so this pickles."""

    code: SearchCode
    object_settings: dict[str, Any]
    cut_settings: dict[str, Any]
    regions: tuple[str, ...]
    seed: int = 0
    isolation_chosen: bool = False
    variations: Mapping[str, Variation] = field(default_factory=dict)
    jet_scale: float = 1

    @cached_property
    def search(self) -> type[Search]:
        """The search class."""
        return self.code.load()

    @cached_property
    def objects(self) -> Objects:
        """The object definitions."""
        return self.search.Objects.model_validate(self.object_settings)

    @cached_property
    def cuts(self) -> Settings:
        """The thresholds of the cuts."""
        return self.search.Cuts.model_validate(self.cut_settings)

    def vetoes(self, region: str) -> list[str]:
        """The card's regions to which this one yields its events."""
        return [other for other in self.search.regions[region].yields_to if other in self.regions]

    def shifted(self, output: str) -> "dict[str, Setup]":
        """The name of an output and this setup, then the same for each variation that changes the events."""
        return {output: self} | {
            varied(output, name, direction): replace(self, variations={}, jet_scale=1 + sign * shift)
            for name, variation in self.variations.items()
            if (shift := variation.jet_energy_scale)
            for direction, sign in DIRECTIONS.items()
        }

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Setup, tuple(getattr(self, part.name) for part in fields(self))
