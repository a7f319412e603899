"""The card that lists the simulated samples, with their normalisation."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from briki.atomic import replacing
from briki.errors import BrikiError
from briki.simulation.batches import Record, finished
from briki.simulation.definitions import Definitions, Sample


@dataclass(frozen=True)
class Rates:
    """A sample's cross section in fb after jet matching, and the shares of it that its files hold."""

    cross_section: float
    branching_fraction: float
    filter_efficiency: float


def measure(records: Iterable[Record], filtered: bool) -> Rates:
    """Combine batches. The product of the three rates is the cross section of the written events."""
    batches = list(records)

    def total(name: str) -> float:
        return sum(getattr(batch.tallies, name) for batch in batches)

    unmatched = sum(batch.cross_section * batch.tallies.events for batch in batches) / total("events")
    matching = total("matched") / total("showered")
    kept = total("written") / (total("generated") * matching)
    forced = total("forced") / total("generated") if filtered else kept
    return Rates(unmatched * matching, forced, kept / forced)


def _rounded(number: float) -> float:
    return float(f"{number:.6g}")


def _entry(sample: Sample, samples: dict[str, Sample], rates: dict[str, Rates], own: Rates) -> dict[str, Any]:
    cross_section, k_factor = sample.cross_section or own.cross_section, sample.k_factor
    if sample.k_factor_from:
        other = samples[sample.k_factor_from]
        assert other.cross_section is not None
        k_factor = other.k_factor * other.cross_section / rates[sample.k_factor_from].cross_section
    if sample.signal is not None:  # limits are quoted on the cross section without a K-factor
        cross_section, k_factor = cross_section * k_factor, 1
    # The weights of a very small filtered sample can add up to more than was generated, by chance.
    excess = max(1, own.filter_efficiency)
    factors = {
        "k_factor": k_factor * excess,
        "branching_fraction": own.branching_fraction * (sample.branching_fraction or 1),
        "filter_efficiency": own.filter_efficiency / excess,
    }
    entry: dict[str, Any] = {"cross_section": f"{cross_section:.6g} fb"}
    entry |= {key: _rounded(value) for key, value in factors.items() if _rounded(value) != 1}
    if sample.regions:
        entry["regions"] = list(sample.regions)
    if sample.signal is not None:
        entry["signal"] = sample.signal
    return entry


class _Dumper(yaml.SafeDumper):
    """Writes text without quotes wherever it can, since a card reads every value as text anyway."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        start: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
        for start, resolvers in yaml.SafeDumper.yaml_implicit_resolvers.items()
    }


_Dumper.add_representer(float, lambda dumper, number: dumper.represent_str(repr(number)))


def write_card(definitions: Definitions, output: Path) -> Path:
    """List every finished batch under `output` in a card there, and return its path."""
    files, rates = {}, {}
    for name, sample in definitions.samples.items():
        records = finished(output / "samples" / name)
        files[name] = [str(path.relative_to(output)) for path, made in records.items() if made.tallies.entries]
        if not files[name]:
            raise BrikiError(
                f"sample {name}: no event passed 'force' and 'filter'. Check that the process has the "
                "W or Z bosons that they need, or ask for more events."
            )
        rates[name] = measure(records.values(), bool(sample.filter or sample.boosted))
        if not (sample.cross_section or rates[name].cross_section > 0):
            raise BrikiError(f"sample {name}: its file states no cross section. Give 'cross_section'.")
    samples = {
        name: {"files": files[name]} | _entry(sample, definitions.samples, rates, rates[name])
        for name, sample in definitions.samples.items()
    }
    text = yaml.dump(definitions.card | {"samples": samples}, None, _Dumper, sort_keys=False, allow_unicode=True)
    card = output / "card.yaml"
    with replacing(card) as draft:
        draft.write_text(f"# Written by briki simulate, which replaces it. Edit a copy.\n{text}", "utf-8")
    return card
