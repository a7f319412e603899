"""Results as tables of text, for the terminal and the report alike."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from briki.analysis.crossings import Reach, crossings

if TYPE_CHECKING:
    from briki.analysis.results import Cls, Limit


class TextTable(NamedTuple):
    """Headings and rows. The first `labels` columns are words, and the rest numbers."""

    headings: list[str]
    rows: list[list[str]]
    labels: int = 1


class Number(str):
    """A cell's text, with the unrounded numbers behind it: its value under "", and perhaps an "error" and so on."""

    parts: Mapping[str, float | None]


def _cell(text: str, parts: Mapping[str, float | None]) -> Number:
    cell = Number(text)
    cell.parts = parts
    return cell


def number(value: float | None, spec: str = ".4g", unit: str = "") -> Number:
    """A value in a format."""
    return _cell("none" if value is None else f"{value:{spec}}{unit}", {"": value})


def _rounded(value: float, error: float) -> str:
    power = math.floor(math.log10(max(abs(value), error)))
    if not -4 < power < 6:
        return f"({_rounded(value / 10**power, error / 10**power)})e{power}"
    decimals = 1 - math.floor(math.log10(error))
    return " ± ".join(f"{round(part, decimals):.{max(0, decimals)}f}" for part in (value, error))


def with_error(value: float | None, error: float | None) -> Number:
    """A value rounded to the first two digits of its error.

    >>> with_error(586.17, 45.36), with_error(0.04213, 0.0061), with_error(2.49e9, 2.5e7)
    ('586 ± 45', '0.0421 ± 0.0061', '(2.490 ± 0.025)e9')
    """
    return _cell(number(value) if value is None or not error else _rounded(value, error), {"": value, "error": error})


def describe(signal: Mapping[str, Any]) -> str:
    """A hypothesis in words."""
    return ", ".join(f"{key} {value}" for key, value in signal.items())


def cutflow_table(samples: Mapping[str, list[dict[str, Any]]], show: str = "yield") -> TextTable:
    """Each sample's "yield", "efficiency" or simulated "events" after each cut."""

    def cell(row: dict[str, Any], first: dict[str, Any]) -> str:
        if show == "efficiency":
            return number(100 * row["yield"] / first["yield"], ".3g", "%")
        return number(row["events"], ",") if show == "events" else with_error(row["yield"], row["error"])

    firsts = [rows[0] for rows in samples.values()]
    lines = zip(*samples.values(), strict=True)
    return TextTable(["cut", *samples], [[rows[0]["cut"], *map(cell, rows, firsts)] for rows in lines])


def _with_spread(cell: Number, spread: float | None) -> Number:
    """A limit with its spread over trainings, if there were several."""
    if (value := cell.parts[""]) is None or spread is None:
        return cell
    return _cell(
        f"{cell} (spread {float(f'{spread * (spread > 1e-6 * value):.2g}'):g})", {**cell.parts, "spread": spread}
    )


def _limit(result: Any, name: str) -> str:
    value, error, spread = (getattr(result, f"{name}{part}_fb") for part in ("", "_error", "_spread"))
    return _with_spread(with_error(value, error), spread)


def _figures(value: float | None) -> Number:
    return _cell("none" if value is None else f"{float(f'{value:.3g}'):g}", {"": value})


def _cls_cells(c: Cls) -> dict[str, str]:
    bands = {"±1σ": (c.minus_1_fb, c.plus_1_fb), "±2σ": (c.minus_2_fb, c.plus_2_fb)}
    cells = {
        name: _cell(f"{_figures(low)} to {_figures(high)}", {"low": low, "high": high})
        for name, (low, high) in bands.items()
    }
    return {"limit [fb]": _with_spread(_figures(c.limit_fb), c.limit_spread_fb), **cells, "from": c.calculator or ""}


def _titled(title: str, rows: Sequence[tuple[Limit | Reach, str, dict[str, str]]], first: str) -> tuple[str, TextTable]:
    """A table of results. A column that would repeat one word moves to the title."""
    keys = ("scenario", "network", "region")
    varying = [key for key in keys if len({getattr(result, key) for result, _, _ in rows}) > 1]
    fixed = [word for key in keys if key not in varying and (word := getattr(rows[0][0], key))]
    lines = [
        [label, *(getattr(result, key) or "" for key in varying), *cells.values()] for result, label, cells in rows
    ]
    return ", ".join([title, *fixed]), TextTable([first, *varying, *rows[0][2]], lines, 1 + len(varying))


def _reach_cell(reach: Reach) -> str:
    ranges = [
        f"{_figures(low)} to {_figures(high)}" + ", where the scan ends" * (high == reach.scanned[1])
        for low, high in reach.ranges
    ]
    band = f" (upper end: {' to '.join(map(_figures, reach.band))})" if reach.band and ranges else ""
    ends = {
        f"{end}{f' {place + 1}' * bool(place)}": x
        for place, pair in enumerate(reach.ranges)
        for end, x in zip(("from", "to"), pair, strict=True)
    }
    return _cell(("; ".join(ranges) or "none") + band, ends)


def limit_tables(limits: Sequence[Limit]) -> dict[str, TextTable]:
    """Each kind of limit, and the ranges of a parameter that they reach, by title."""
    groups: dict[str, list[tuple[Limit | Reach, str, dict[str, str]]]] = {}
    for limit in limits:
        cells = {"Expected 95% CLs limits": _cls_cells(limit.cls)} if limit.cls else {}
        if c := limit.counting:
            cells["Expected reach by counting"] = {
                "S": with_error(c.signal_yield, c.signal_error),
                "B": with_error(c.background_yield, c.background_error),
                **{f"{name} [fb]": _limit(c, name) for name in ("exclusion", "discovery")},
            }
        if fits := {
            f"{name} [fb]": _limit(fit, "limit") for name in ("binned", "unbinned") if (fit := getattr(limit, name))
        }:
            cells["Expected 95% limits from χ² and unbinned fits"] = fits
        for title, found in cells.items():
            groups.setdefault(title, []).append(
                (limit, describe(limit.signal), {"σ [fb]": number(limit.cross_section_fb), **found})
            )
    tables = dict(_titled(title, rows, "signal") for title, rows in groups.items())
    reaches = list(crossings(limits))
    if any(reach.ranges for reach in reaches):
        rows: list[tuple[Limit | Reach, str, dict[str, str]]] = [
            (r, ", ".join(filter(None, [r.quantity, describe(r.fixed)])), {r.parameter: _reach_cell(r)})
            for r in reaches
        ]
        tables.update([_titled("Where the limit is below the card's cross section", rows, "limit")])
    return tables


def limit_notes(limits: Sequence[Limit]) -> list[str]:
    """What the limits say about themselves, once each."""
    several = len({(limit.scenario, limit.network, limit.region) for limit in limits}) > 1
    notes = (
        f"{limit.network} in {limit.region}{f', {limit.scenario}' * bool(limit.scenario)}: " * several + note
        for limit in limits
        for note in (limit.counting.notes if limit.counting else ())
    )
    return list(dict.fromkeys(notes))
