"""The definitions file: which samples to simulate, and how they enter the card."""

import re
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from briki.document import Document
from briki.errors import nearest
from briki.settings import Settings
from briki.simulation.tools import DATA
from briki.units import CrossSection, GeV, inverse_femtobarns, share


def _text(pattern: str, example: str) -> AfterValidator:
    """Text for a generator's card, which must not be able to start another command there."""

    def check(given: str) -> str:
        if not re.fullmatch(pattern, given, re.ASCII):
            raise ValueError(f"{given!r} is not allowed here. Write something like '{example}'.")
        return given

    return AfterValidator(check)


def _luminosity(given: str) -> str:
    inverse_femtobarns(given)
    return given


def _parameter(given: Any) -> float | str:
    """A number, or `auto` for a width that MadGraph is to calculate."""
    try:
        return "auto" if str(given).lower() == "auto" else float(str(given))
    except ValueError:
        raise ValueError(f"{given!r} is not a plain number. Write it like '172.5', in GeV, or 'auto'.") from None


def _whole(given: Any) -> Any:
    """Let a count be written as 1e5."""
    return float(given) if isinstance(given, str) and re.fullmatch(r"[\d.]+[eE]\+?\d", given) else given


_listed = BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
Count = Annotated[int, BeforeValidator(_whole), Field(gt=0)]
Name = Annotated[str, _text(r"\w[\w.+-]{0,99}", "spp-400")]
Key = Annotated[str, _text(r"[A-Za-z]\w*", "MT")]
Process = Annotated[str, _text(r"\w[\w ~+-]*>[\w ~+\-<>/$,()=^{}@|]+", "p p > t t~")]
Decay = Annotated[str, _text(r"\w[\w~+-]* *>[\w ~+-]+", "s++ > w+ t b~")]
RunValue = Annotated[str, _text(r"[\w.+-]+|\{[\d.:, ]*\}", "200")]
PythiaKey = Annotated[str, _text(r"\w+:\w+", "Tune:pp")]
PythiaValue = Annotated[str, _text(r"[\w .,:+-]+", "14")]

_STANDARD_MODEL = {"t", "t~", "w+", "w-", "z", "h", "ta+", "ta-"}
_MADGRAPH_ONLY = ("parameters", "run", "decays", "spin_correlations")
_NEEDS_A_SHOWER = ("filter", "boosted", "pythia")
_SET_BY_BRIKI = {"nevents": "events", "iseed": "seed", "ebeam1": "energy", "ebeam2": "energy"}


class Filter(Settings):
    """The selection to spend the time on: two same-sign leptons and `jets` jets, `b_jets` of them tagged.

    Thresholds are those of the analysis, in GeV. `isolation` is its largest pT sum over lepton pT.
    """

    lepton_pt: Annotated[GeV, Field(gt=0)] = 20
    isolation: float = Field(default=3 / 7, gt=0)
    jets: int = Field(default=6, ge=0)
    jet_pt: Annotated[GeV, Field(ge=10)] = 25
    b_jets: int = Field(default=3, ge=0)


class Recipe(Settings):
    """Everything that shapes a sample's events."""

    process: Annotated[tuple[Process, ...], _listed] = ()
    lhe: str | None = None
    hepmc: str | None = None
    model: str = "sm"
    energy: Annotated[GeV, Field(ge=100)] | None = None
    parameters: dict[Key, Annotated[float | str, BeforeValidator(_parameter)]] = Field(default_factory=dict)
    run: dict[Key, RunValue] = Field(default_factory=dict)
    decays: Annotated[tuple[Decay, ...], _listed] = ()
    spin_correlations: bool = False
    force: Literal["none", "same-sign", "semileptonic"] = "none"
    filter: Filter | None = None
    boosted: Annotated[GeV, Field(gt=0)] | None = None
    pythia: dict[PythiaKey, PythiaValue] = Field(default_factory=dict)
    detector: str | None = None
    seed: int = 1


class Defaults(Recipe):
    """A recipe, how many events to make from it, and how they enter the card."""

    events: Count | None = None
    batch: Annotated[Count, Field(le=1_000_000)] = 20_000
    cross_section: CrossSection | None = None
    k_factor: float = Field(default=1, gt=0)
    k_factor_from: Name | None = None
    branching_fraction: Annotated[float, BeforeValidator(share), Field(gt=0, le=1)] | None = None
    regions: Annotated[tuple[str, ...], _listed] = ()
    signal: dict[str, Any] | None = None


class Sample(Defaults):
    """One sample, with the file's defaults filled in."""

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if sum(map(bool, (self.process, self.lhe, self.hepmc))) != 1:
            raise ValueError("give exactly one of 'process', 'lhe' and 'hepmc'.")
        needed = {"detector"} | ({"energy", "events"} if self.process else set())
        for key in sorted(needed | ({"cross_section"} if self.hepmc else set())):
            if not getattr(self, key):
                raise ValueError(f"'{key}' is missing. Add it here or under 'defaults'.")
        unused = () if self.process else _MADGRAPH_ONLY + (_NEEDS_A_SHOWER if self.hepmc else ())
        for key in (*unused, *(["force"] if self.hepmc and self.force != "none" else [])):
            if getattr(self, key):
                raise ValueError(f"'{key}' cannot change the events of a finished file. Remove it.")
        for key in self.run:
            if instead := _SET_BY_BRIKI.get(key.lower()):
                raise ValueError(f"briki sets '{key}' in the run card itself. Use '{instead}'.")
        return self

    @model_validator(mode="after")
    def _check_decays(self) -> Self:
        parents = [decay.split(">")[0].strip().lower() for decay in self.decays]
        if known := _STANDARD_MODEL.intersection(parents):
            raise ValueError(
                f"'decays' is for new scalars, not {known.pop()}. "
                "Use 'force', 'spin_correlations', or a decay chain in 'process'."
            )
        if self.decays and self.spin_correlations:
            raise ValueError("'decays' keeps its own spin correlations. Remove 'spin_correlations'.")
        if (self.decays or self.spin_correlations) and any("," in line for line in self.process):
            raise ValueError("'process' has a decay chain already. Remove 'decays' and 'spin_correlations'.")
        if self.branching_fraction is None:
            if any(re.search(r":(on|off)(mode|if|pos|neg)|channel", key, re.I) for key in self.pythia):
                raise ValueError("'pythia' changes decay channels. Give their 'branching_fraction'.")
            if self.cross_section and any("," in line for line in self.process):
                raise ValueError(
                    "'process' forces decays. Give their 'branching_fraction', or 1 if 'cross_section' includes it."
                )
        if self.k_factor_from and (self.cross_section or self.k_factor != 1):
            raise ValueError("'k_factor_from' sets the normalisation. Remove 'cross_section' and 'k_factor'.")
        return self

    def recipe(self) -> Recipe:
        """The part of this sample that its events depend on."""
        return Recipe(**{key: getattr(self, key) for key in Recipe.model_fields})

    def contains(self, other: Self) -> bool:
        """Whether the events of `other` are a part of what this sample already counts."""
        same = ("lhe", "hepmc", "model", "parameters", "decays", "signal")
        ours, theirs = ({"".join(line.split()) for line in sample.process} for sample in (self, other))
        return (
            all(getattr(self, key) == getattr(other, key) for key in same)
            and (bool(ours & theirs) or not self.process)
            and self.run.items() <= other.run.items()
            and self.force in ("none", other.force)
            and (not self.regions or not other.regions or bool(set(self.regions) & set(other.regions)))
        )


class Installations(Settings):
    """The user's own programs."""

    madgraph: str | None = None
    delphes: str | None = None
    pythia: str | None = None


class _File(Settings):
    search: str
    luminosity: Annotated[str, AfterValidator(_luminosity)]
    regions: Annotated[tuple[str, ...], _listed] = ()
    objects: dict[str, Any] = Field(default_factory=dict)
    tools: Installations = Installations()
    defaults: Defaults = Defaults()
    samples: dict[Name, dict[str, Any]] = Field(min_length=1)


@dataclass(frozen=True)
class Definitions:
    """A validated definitions file, with every path in it made absolute."""

    card: dict[str, Any]
    tools: dict[str, Path | None]
    samples: dict[str, Sample]


def built_in(kind: str, suffix: str) -> dict[str, Path]:
    """The campaigns, models or detectors that come with briki, by name."""
    return {path.stem: path for path in sorted((DATA / kind).glob(f"*{suffix}"))}


def _beside(document: Document, given: str) -> Path:
    return (document.path.parent / Path(given).expanduser()).resolve()


def _locate_files(document: Document, name: str, sample: Sample) -> Sample:
    found = {}
    for key in ("lhe", "hepmc", "detector"):
        given = getattr(sample, key)
        detectors = built_in("detectors", ".tcl") if key == "detector" else {}
        if given is None or given in detectors or (detectors and given.startswith("stock/")):
            continue
        if not (path := _beside(document, given)).is_file():
            advice = nearest(given, detectors) if detectors else "Check the path."
            raise document.error(("samples", name, key), f"there is no file {path}. {advice}")
        found[key] = str(path)
    folder, _, restriction = sample.model.rpartition("-")
    if (_beside(document, sample.model) / "particles.py").is_file():
        found["model"] = str(_beside(document, sample.model))
    elif folder and (_beside(document, folder) / f"restrict_{restriction}.dat").is_file():
        found["model"] = str(_beside(document, folder) / f"restrict_{restriction}.dat")
    elif not re.fullmatch(r"\w[\w-]*", sample.model, re.ASCII):
        message = f"{_beside(document, sample.model)} is not a UFO folder with a particles.py. Check the path."
        raise document.error(("samples", name, "model"), message)
    return sample.model_copy(update=found)


def _locate_tools(document: Document, given: Installations) -> dict[str, Path | None]:
    landmarks = {"madgraph": "bin/mg5_aMC", "delphes": "cards", "pythia": "share/Pythia8/xmldoc"}
    found = {key: _beside(document, folder) if folder else None for key, folder in given}
    for key, landmark in landmarks.items():
        folder = found[key] or (found["delphes"] if key == "pythia" else None)
        if folder and not (folder / landmark).exists():
            raise document.error(("tools", key), f"{folder} has no {landmark}. Name the folder that does.")
    return found


def _check_together(document: Document, samples: dict[str, Sample]) -> None:
    for (first, a), (second, b) in combinations(samples.items(), 2):
        if a.contains(b) or b.contains(a):
            raise document.error(
                ("samples", second),
                f"this and {first!r} would count the same events twice. Give them different 'regions', or remove one.",
            )
    for name, sample in samples.items():
        normalised = [key for key, other in samples.items() if other.cross_section and not other.hepmc]
        if sample.k_factor_from not in (None, *normalised):
            message = f"not a sample with a 'cross_section'. {nearest(str(sample.k_factor_from), normalised)}"
            raise document.error(("samples", name, "k_factor_from"), message)


def read_definitions(path: Path) -> Definitions:
    """Read and check a definitions file."""
    document = Document(path)
    content = document.validate(_File, document.content)
    samples = {}
    for name, own in content.samples.items():
        merged = (document.content.get("defaults") or {}) | own
        given = {key: value for key, value in merged.items() if value is not None}  # null takes a default away
        sample = document.validate(Sample, given, ("samples", name))
        samples[name] = _locate_files(document, name, sample)
    _check_together(document, samples)
    script, colon, search = content.search.rpartition(":")
    card = {
        "search": f"{_beside(document, script)}:{search}" if colon else search,
        "regions": list(content.regions),
        "luminosity": content.luminosity,
        "objects": content.objects,
    }
    card = {key: value for key, value in card.items() if value}
    return Definitions(card, _locate_tools(document, content.tools), samples)
