"""The card: what to search for, in which files, with which networks."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from briki.analysis.blocks import RESERVED_NAMES, LimitSettings, Sample, Systematic, WrittenCard
from briki.analysis.names import locate
from briki.analysis.plans import Plan, Signals, plan_entry, read_code
from briki.analysis.results import Hypothesis
from briki.analysis.searches import BUILT_IN
from briki.document import Document
from briki.errors import BrikiError, nearest
from briki.processors.loading import SearchCode, Setup
from briki.processors.search import Region


@dataclass(frozen=True)
class Card:
    """A validated card. The luminosity is in 1/fb."""

    path: Path
    text: str = field(compare=False, repr=False)
    search: str
    setup: Setup
    regions: dict[str, Region]
    luminosity: float
    samples: dict[str, Sample]
    networks: dict[str, Plan]
    limits: LimitSettings
    systematics: dict[str, Systematic]

    def locate(self, path: str) -> Path:
        """A path written in the card."""
        return locate(self.path.parent, path)

    def regions_of(self, sample: str) -> list[str]:
        """The regions in which a sample counts."""
        return [region for region in self.regions if region in (self.samples[sample].regions or self.regions)]

    def samples_in(self, region: str) -> list[str]:
        """The samples that count in a region."""
        return [sample for sample in self.samples if region in self.regions_of(sample)]

    def backgrounds(self, region: str) -> list[str]:
        """The background samples of a region."""
        return [name for name in self.samples_in(region) if self.samples[name].signal is None]

    def hypotheses(self, region: str) -> Signals:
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

    def systematics_of(self, sample: str) -> dict[str, Systematic]:
        """The systematics that apply to a sample."""
        return {name: s for name, s in self.systematics.items() if _matches(sample, s.samples or ["*"])}

    def setup_for(self, sample: str) -> Setup:
        """The setup with the variations that a sample is processed under."""
        variations = {name: v for name, s in self.systematics_of(sample).items() if (v := s.variation())}
        return replace(self.setup, variations=variations)

    def in_scenario(self, name: str) -> "Card":
        """This card as one of its `limits.scenarios` changes it."""
        scenario = self.limits.scenarios[name]
        samples = {key: s for key, s in self.samples.items() if not _matches(key, scenario.without or ())}

        def left(signals: Signals) -> Signals:
            return [(signal, kept) for signal, names in signals if (kept := [key for key in names if key in samples])]

        networks = {key: replace(plan, signals=left(plan.signals)) for key, plan in self.networks.items()}
        return replace(self, luminosity=scenario.luminosity or self.luminosity, samples=samples, networks=networks)

    def definitions(self) -> dict[str, Any]:
        """Everything in the card that decides which events pass."""
        setup = self.setup
        overlaps = [f"{region} yields to {other}" for region in self.regions for other in setup.vetoes(region)]
        return {"objects": setup.object_settings, "cuts": setup.cut_settings, "seed": setup.seed, "overlaps": overlaps}

    @property
    def limit_regions(self) -> list[str]:
        """The regions in which limits are set: those of the networks, or else those with a signal."""
        used = {plan.region for plan in self.networks.values()} or set(filter(self.hypotheses, self.regions))
        return [region for region in self.regions if region in used]

    def require_hypotheses(self) -> None:
        """Stop unless there is a signal and a background to tell apart."""
        for region in self.limit_regions or self.regions:
            if not self.hypotheses(region):
                raise BrikiError(
                    f"{self.path}: samples: region {region} has no signal. Mark one, as in 'signal: {{mass: 400}}'."
                )
            if not self.backgrounds(region):
                raise BrikiError(
                    f"{self.path}: samples: region {region} has no background. Add a sample without 'signal'."
                )

    def require_networks(self) -> None:
        """Stop unless there is also a network."""
        self.require_hypotheses()
        if not self.networks:
            raise BrikiError(f"{self.path}: networks: there is none. Name one, or go on to 'briki limits'.")


def _matches(sample: str, patterns: Iterable[str]) -> bool:
    return any(sample == pattern or fnmatchcase(sample, pattern) for pattern in patterns)


def search_code(document: Document, search: str) -> SearchCode:
    if search in BUILT_IN:
        return SearchCode(*BUILT_IN[search])
    if not search.rpartition(":")[0].endswith(".py"):
        raise document.error(
            ["search"],
            f"{search!r} is not known. {nearest(search, BUILT_IN)} Name your own as FILE.py:CLASS.",
        )
    return SearchCode(*read_code(document, ["search"], search))


def _require_distinct(document: Document, key: str, names: Iterable[str]) -> None:
    seen: dict[str, str] = {}
    for name in names:
        if name.casefold() in seen:
            other = seen[name.casefold()]
            raise document.error(
                [key, name], f"equals {other!r} or differs only in case, which some disks ignore. Rename it."
            )
        seen[name.casefold()] = name


def _networks(document: Document, card: Card, listed: dict[str, Any]) -> dict[str, Plan]:
    presets = card.setup.search.networks
    signals = {region: card.hypotheses(region) for region in card.regions}
    plans = [
        named
        for entry, given in (listed or dict.fromkeys(list(presets)[:1])).items()
        for named in plan_entry(document, entry, given, presets, card.regions, signals)
    ]
    _require_distinct(document, "networks", (name for name, _ in plans))
    return dict(plans)


def _check_systematics(document: Document, card: Card, written: WrittenCard) -> None:
    """Refuse a systematic or scenario that would silently do nothing, or the wrong thing."""
    patterns = {("systematics", name, "samples"): s.samples for name, s in card.systematics.items()}
    scenarios = {("limits", "scenarios", name, "without"): s.without for name, s in card.limits.scenarios.items()}
    for keys, listed in (*patterns.items(), *scenarios.items()):
        for pattern in listed or ():
            if not any(_matches(sample, [pattern]) for sample in written.samples):
                raise document.error(keys, f"{pattern!r} matches no sample. {nearest(pattern, written.samples)}")
    for name in card.limits.scenarios:
        if any(card.backgrounds(region) and not card.in_scenario(name).backgrounds(region) for region in card.regions):
            raise document.error(["limits", "scenarios", name], "leaves a region without background. Keep one.")
    if card.systematics and "cls" not in card.limits.methods:
        raise document.error(["limits", "methods"], "systematics enter only the method cls. Add it, or remove them.")
    b_tag = card.setup.objects.b_tag
    for name, systematic in card.systematics.items():
        if name in RESERVED_NAMES:
            raise document.error(["systematics", name], "the fit uses this name itself. Rename it.")
        if systematic.tag_rates and (
            b_tag.method == "stored" or 1 in (getattr(b_tag, k) for k in systematic.tag_rates)
        ):
            raise document.error(
                ["systematics", name], "needs tags drawn at rates below 1. Set objects.b_tag to rates or weighted."
            )


def load_card(card: str | Path | Card) -> Card:
    """Read and validate a card. Its input files are not looked at yet."""
    if isinstance(card, Card):
        return card
    document = Document(Path(card).expanduser())
    written = document.validate(WrittenCard, document.content)
    code = search_code(document, written.search)
    search = code.load()
    limits = document.validate(LimitSettings, {**search.limits, **written.limits}, ["limits"])

    mentions: dict[tuple[str, ...], Iterable[str] | None]
    mentions = {("regions",): written.regions, ("limits", "background_factors"): limits.background_factors}
    mentions |= {("samples", name, "regions"): sample.regions for name, sample in written.samples.items()}
    for keys, names in mentions.items():
        for name in names or ():
            document.require_known(keys, name, search.regions, "region")
    regions = {name: region for name, region in search.regions.items() if name in (written.regions or search.regions)}
    samples = {name: s for name, s in written.samples.items() if set(s.regions or regions) & set(regions)}
    if not samples:
        raise document.error(["regions"], "no sample counts in these regions. Change them or the samples' regions.")
    _require_distinct(document, "samples", samples)

    setup = Setup(
        code,
        document.validate(search.Objects, written.objects, ["objects"]).model_dump(mode="json"),
        document.validate(search.Cuts, written.cuts, ["cuts"]).model_dump(mode="json"),
        tuple(regions),
        written.seed,
        isolation_chosen=bool(written.objects.get("isolation")),
    )
    loaded = Card(
        document.path,
        document.text,
        written.search,
        setup,
        regions,
        written.luminosity,
        samples,
        {},
        limits,
        written.systematics,
    )
    _check_systematics(document, loaded, written)
    return replace(loaded, networks={} if written.networks is None else _networks(document, loaded, written.networks))
