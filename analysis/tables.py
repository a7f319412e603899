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
    decimals = 1 - math.floor(math.log10(error))
    return " ± ".join(f"{round(number, decimals):.{max(0, decimals)}f}" for number in (value, error))


def describe(signal: Mapping[str, Any]) -> str:
    """A hypothesis in words."""
    return ", ".join(f"{key} {value}" for key, value in signal.items())


def cutflow_table(samples: Mapping[str, list[dict[str, Any]]], show: str = "yield") -> TextTable:
    """Each sample's "yield", "efficiency" or simulated "events" after each cut."""

    def cell(row: dict[str, Any], first: dict[str, Any]) -> str:
        if show == "efficiency":
            return f"{100 * row['yield'] / first['yield']:.3g}%"
        return f"{row['events']:,}" if show == "events" else with_error(row["yield"], row["error"])

    firsts = [rows[0] for rows in samples.values()]
    lines = zip(*samples.values(), strict=True)
    return TextTable(["cut", *samples], [[rows[0]["cut"], *map(cell, rows, firsts)] for rows in lines])


def _limit(result: Any, name: str) -> str:
    """A limit with its statistical error, and its spread over trainings if there were several."""
    value, error, spread = (getattr(result, f"{name}{part}_fb") for part in ("", "_error", "_spread"))
    return with_error(value, error) + ("" if spread is None else f" (spread {float(f'{spread:.2g}'):g})")


def limit_tables(limits: Sequence[Limit]) -> dict[str, TextTable]:
    """The counting limits and the fits, by title. A column that would repeat one word moves to the title."""
    cells: dict[str, list[tuple[Limit, dict[str, str]]]] = {}
    for limit in limits:
        if c := limit.counting:
            yields = {
                "S": with_error(c.signal_yield, c.signal_error),
                "B": with_error(c.background_yield, c.background_error),
            }
            reach = {f"{name} [fb]": _limit(c, name) for name in ("exclusion", "discovery")}
            cells.setdefault("Expected reach by counting", []).append((limit, yields | reach))
        fits = {
            f"{name} [fb]": _limit(fit, "limit") for name in ("binned", "unbinned") if (fit := getattr(limit, name))
        }
        if fits:
            cells.setdefault("Expected 95% upper limits from fits", []).append((limit, fits))
    tables = {}
    for title, rows in cells.items():
        varying = [key for key in ("network", "region") if len({getattr(limit, key) for limit, _ in rows}) > 1]
        fixed = [getattr(rows[0][0], key) for key in ("network", "region") if key not in varying]
        lines = [
            [
                describe(limit.signal),
                *(getattr(limit, key) for key in varying),
                f"{limit.cross_section_fb:.4g}",
                *numbers.values(),
            ]
            for limit, numbers in rows
        ]
        tables[", ".join([title, *fixed])] = TextTable(
            ["signal", *varying, "σ [fb]", *rows[0][1]], lines, 1 + len(varying)
        )
    return tables


def limit_notes(limits: Sequence[Limit]) -> list[str]:
    """What the limits say about themselves, once each."""
    several = len({(limit.network, limit.region) for limit in limits}) > 1
    notes = (
        f"{limit.network} in {limit.region}: " * several + note
        for limit in limits
        for note in (limit.counting.notes if limit.counting else ())
    )
    return list(dict.fromkeys(notes))
