"""Results as tables of text, for the terminal and the report alike."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from briki.analysis.limits import Limit


class TextTable(NamedTuple):
    """Headings and rows. The first `labels` columns are words, and the rest numbers."""

    headings: list[str]
    rows: list[list[str]]
    labels: int = 1


def with_error(value: float | None, error: float | None) -> str:
    """A value rounded to the first two digits of its error.

    >>> with_error(586.17, 45.36), with_error(0.04213, 0.0061), with_error(2.49e9, 2.5e7)
    ('586 ± 45', '0.0421 ± 0.0061', '(2.490 ± 0.025)e9')
    """
    if value is None or not error:
        return "none" if value is None else f"{value:.4g}"
    power = math.floor(math.log10(max(abs(value), error)))
    if not -4 < power < 6:
        return f"({with_error(value / 10**power, error / 10**power)})e{power}"
    decimals = max(0, 1 - math.floor(math.log10(error)))
    return f"{value:.{decimals}f} ± {error:.{decimals}f}"


def describe(signal: Mapping[str, Any]) -> str:
    """A hypothesis in words."""
    return ", ".join(f"{key} {value}" for key, value in signal.items())


def cutflow_table(samples: Mapping[str, list[dict[str, Any]]], counts: bool = False) -> TextTable:
    """The yield of each sample after each cut, or the number of simulated events."""

    def cell(row: dict[str, Any]) -> str:
        return f"{row['events']:,}" if counts else with_error(row["yield"], row["error"])

    return TextTable(
        ["cut", *samples],
        [[rows[0]["cut"], *map(cell, rows)] for rows in zip(*samples.values(), strict=True)],
    )


def limits_table(limits: Sequence[Limit]) -> TextTable:
    """One network's limits."""
    rows = [
        [
            describe(limit.signal),
            f"{limit.cross_section_fb:.4g}",
            with_error(counting.signal_yield, counting.signal_error),
            with_error(counting.background_yield, counting.background_error),
            with_error(counting.exclusion_fb, counting.exclusion_error_fb),
            with_error(counting.discovery_fb, counting.discovery_error_fb),
        ]
        for limit in limits
        for counting in [limit.counting]
    ]
    return TextTable(["signal", "σ [fb]", "S", "B", "exclusion [fb]", "discovery [fb]"], rows)


def limit_notes(limits: Sequence[Limit]) -> list[str]:
    """What the limits say about themselves, once each."""
    return list(dict.fromkeys(note for limit in limits for note in limit.counting.notes))
