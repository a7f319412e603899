"""The blocks of a card, as frozen typed settings."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from briki.analysis.names import safe_name
from briki.models.recipe import PAPER_SCAN, Recipe
from briki.processors.definitions import Seed
from briki.processors.foreign import ScoreOutput
from briki.processors.variations import Fraction, Variation
from briki.settings import Settings
from briki.units import CrossSection, Luminosity, gev, share

# The names that the CLs fit gives to parameters of its own.
RESERVED_NAMES = STRENGTH, SIGNAL_NOISE = "mu", "signal statistics"


def _name(name: str) -> str:
    if not name.isprintable() or not 0 < len(safe_name(name).encode()) <= 150:
        raise ValueError("a name must be printable and 1 to 150 bytes long. Rename it.")
    return name


def _parameter(given: Any) -> int | float | str:
    """A signal's parameter, such that 400, 400.0 and 0.4 TeV are equal, and so are 0.1 and 10%."""
    if not isinstance(given, str | int | float) or given == "":
        raise ValueError("must be a number or a word, as in {mass: 400}. Write numbers with a decimal point.")
    text = str(given)
    if "," in text:
        raise ValueError(f"the comma in {text!r} is ambiguous. Use a decimal point only.")
    try:
        number = float(f"{gev(text.removesuffix('%')) / (100 if text.endswith('%') else 1):.12g}")
    except ValueError:
        return text
    return int(number) if number.is_integer() else number


def _listed(given: Any) -> Any:
    """One value stands for a list of one."""
    return [given] if given != "" and isinstance(given, str | int | float) else given


Name = Annotated[str, AfterValidator(_name)]
Names = Annotated[tuple[str, ...], BeforeValidator(_listed), Field(min_length=1)]
Share = Annotated[float, BeforeValidator(share, json_schema_input_type=float | str), Field(gt=0, le=1)]
Parameter = Annotated[Any, AfterValidator(_parameter)]
Signal = Annotated[dict[str, Parameter], Field(min_length=1)]
Scan = Annotated[
    dict[str, Annotated[list[Any], Field(min_length=1)]],
    BeforeValidator(lambda given: PAPER_SCAN if given == "paper" else given),
]


class Sample(Settings):
    """Files of one process, and how to normalise them. The cross section is in fb."""

    files: Names
    cross_section: CrossSection
    k_factor: float = Field(default=1, gt=0)
    branching_fraction: Share = 1
    filter_efficiency: Share = 1
    signal: Signal | None = None
    regions: Names | None = None


class Planing(Settings):
    """Train only where `variable` lies from `low` to `high`, with weights that `flatten` it in each class."""

    variable: str
    low: float
    high: float
    bin_width: float = Field(gt=0)
    flatten: bool = True

    @model_validator(mode="after")
    def _require_bins(self) -> Self:
        if not 1 <= (self.high - self.low) / self.bin_width <= 100_000:
            raise ValueError("needs 1 to 100,000 bins between low and high. Change them or bin_width.")
        return self


def _or_none(given: Any) -> Any:
    return None if given == "none" else given


class NetworkSettings(Recipe):
    """An entry of `networks`: what to train, or the `file` of each training that was done before.

    `features` is a set's name, or a list of single features. A file made elsewhere has an `output`.
    """

    region: str | None = None
    features: Annotated[str | tuple[str, ...] | None, BeforeValidator(_or_none)] = None
    channels: Names | None = None
    condition: str | None = None
    one_per: Annotated[tuple[str, ...], BeforeValidator(_listed)] = ()
    train_on: dict[str, Annotated[tuple[Parameter, ...], BeforeValidator(_listed)]] = Field(default_factory=dict)
    training_share: Share = 1
    planing: Planing | None = None
    scan: Scan = Field(default_factory=dict)
    repeats: int = Field(default=1, ge=1, le=1000)
    folds: int = Field(default=1, ge=1, le=20)
    file: Names | None = None
    output: Annotated[
        ScoreOutput | None,
        BeforeValidator(
            lambda given: {"kind": given} if isinstance(given, str) else given,
            json_schema_input_type=ScoreOutput | Literal["probability", "logit"],
        ),
    ] = None
    unseen: bool = False
    accept_differences: bool = False
    background_events: float = Field(default=5, gt=0)

    def recipe(self) -> Recipe:
        """The settings that shape and train it."""
        return Recipe(**{key: getattr(self, key) for key in Recipe.model_fields})


class Published(Settings):
    """Someone else's limit, to draw beside ours; if it has a `luminosity`, only beside ours at that."""

    label: str
    signal: Signal
    limit: CrossSection
    luminosity: Luminosity | None = None


class Scenario(Settings):
    """The limits once more, at another luminosity or `without` the samples that match some patterns."""

    luminosity: Luminosity | None = None
    without: Names | None = None


class Systematic(Variation):
    """One source of error, for the samples that match some patterns or else for all."""

    normalisation: Annotated[Fraction, Field(gt=0, le=1)] | None = None
    samples: Names | None = None

    @model_validator(mode="after")
    def _require_one_kind(self) -> Self:
        kinds = [*Variation.model_fields, "normalisation"]
        if sum(getattr(self, kind) is not None for kind in kinds) != 1:
            raise ValueError(f"needs exactly one of {', '.join(kinds)}. Give each source its own name.")
        return self

    def variation(self) -> Variation | None:
        """What the processors must do for it, if anything."""
        return None if self.normalisation else Variation(**{key: getattr(self, key) for key in Variation.model_fields})


Method = Literal["cls", "counting", "binned", "unbinned"]


class LimitSettings(Settings):
    """How limits are set. `background_error` is a fraction of the background, and enters the fits only."""

    methods: Annotated[tuple[Method, ...], BeforeValidator(_listed), Field(min_length=1)] = ("cls", "counting")
    background_error: Fraction = Field(default=0, ge=0, le=1)
    correlation: Literal["per-bin", "normalisation"] = "per-bin"
    bins: int = Field(default=50, ge=1, le=2000)
    binning: Literal["uniform", "quantiles"] = "uniform"
    background_factors: dict[str, Annotated[float, Field(gt=0)]] = Field(default_factory=dict)
    baseline: Annotated[str | None, BeforeValidator(_or_none)] = None
    pseudo_experiments: int = Field(default=4000, ge=500, le=1_000_000)
    scenarios: dict[Name, Scenario] = Field(default_factory=dict)
    published: tuple[Published, ...] = ()


class WrittenCard(Settings):
    """The card's keys. What its last four blocks hold, and their defaults, depend on the search."""

    search: str
    regions: Names | None = None
    luminosity: Luminosity
    samples: dict[Name, Sample] = Field(min_length=1)
    seed: Seed = 0
    systematics: dict[Name, Systematic] = Field(default_factory=dict)
    objects: dict[str, Any] = Field(default_factory=dict)
    cuts: dict[str, Any] = Field(default_factory=dict)
    networks: Annotated[
        dict[Name, Any] | None, BeforeValidator(_or_none, json_schema_input_type=dict[str, Any] | Literal["none"])
    ] = Field(default_factory=dict)
    limits: dict[str, Any] = Field(default_factory=dict)
