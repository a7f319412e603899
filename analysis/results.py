"""What a run finds, as `cutflow.json` and `limits.json` hold it. Importing this needs no search and no statistics."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

RESULTS_FORMAT = 1

Hypothesis = dict[str, int | float | str]
Cutflow = dict[str, dict[str, list[dict[str, Any]]]]


@dataclass(frozen=True)
class Cls:
    """The median expected limit, with the limits of experiments at −2σ, −1σ, +1σ and +2σ. None if no signal is left.

    `calculator` is "asymptotic" or "pseudo-experiments". `workspace` is a path within the output folder.
    """

    limit_fb: float | None
    minus_2_fb: float | None = None
    minus_1_fb: float | None = None
    plus_1_fb: float | None = None
    plus_2_fb: float | None = None
    limit_spread_fb: float | None = None
    calculator: str | None = None
    edges: tuple[list[float], ...] = ()
    workspace: str | None = None


@dataclass(frozen=True)
class Counting:
    """Yields from test events with the simulation's statistical errors, and the cross sections they reach.

    A spread is the standard deviation over repeated trainings.
    """

    score_cut: float
    background_target: float | None
    signal_before_cut: float
    background_before_cut: float
    signal_yield: float
    signal_error: float
    background_yield: float
    background_error: float
    exclusion_fb: float | None
    exclusion_error_fb: float | None
    discovery_fb: float | None
    discovery_error_fb: float | None
    backgrounds_without_survivors: list[str]
    notes: list[str]
    exclusion_spread_fb: float | None = None
    discovery_spread_fb: float | None = None


@dataclass(frozen=True)
class Fit:
    """A limit, the simulation's statistical error on it, and its spread over repeated trainings.

    It is None if no signal is left.
    """

    limit_fb: float | None
    limit_error_fb: float | None
    limit_spread_fb: float | None = None


@dataclass(frozen=True)
class BinnedFit(Fit):
    """The same under both readings of the background error, and each region's bin edges."""

    per_bin_fb: float | None = None
    normalisation_fb: float | None = None
    edges: tuple[list[float], ...] = ()


@dataclass(frozen=True)
class Limit:
    """The reach of one of the card's `networks`, of its baseline or of a plain count, for one hypothesis.

    `region` is one region, or several joined by +. `cross_section_fb` is the sum over the hypothesis's samples.
    """

    signal: Hypothesis
    network: str
    region: str
    cross_section_fb: float
    trainings: int
    scenario: str | None = None
    auc: float | None = None
    auc_spread: float | None = None
    cls: Cls | None = None
    counting: Counting | None = None
    binned: BinnedFit | None = None
    unbinned: Fit | None = None


@dataclass(frozen=True)
class Outcome:
    """What a run found, and the page that shows it."""

    cutflow: Cutflow
    limits: list[Limit]
    report: Path

    def _repr_html_(self) -> str:
        from briki.analysis.display import outcome_html

        return outcome_html(self.cutflow, self.limits, self.report)


def stored_outcome(output: Path) -> Outcome:
    """The results in a folder that a run has finished."""
    cutflow, limits = (json.loads((output / name).read_bytes()) for name in ("cutflow.json", "limits.json"))
    return Outcome(cutflow, TypeAdapter(list[Limit]).validate_python(limits["results"]), output / "report.html")
