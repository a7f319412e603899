"""Systematic variations that the processors carry: other event weights, other tag rates, and scaled jets."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from briki.errors import BrikiError
from briki.processors import btag
from briki.processors.lazy import Flat
from briki.settings import Settings
from briki.units import share

if TYPE_CHECKING:
    from briki.processors.search import Search

DIRECTIONS = {"up": 1, "down": -1}


Fraction = Annotated[float, BeforeValidator(share)]
Shift = Annotated[Fraction, Field(gt=0, lt=1)]


class Weights(Settings):
    """The places of the `up` and `down` variations in a collection of weights, counted from 0."""

    up: int = Field(ge=0)
    down: int = Field(ge=0)
    collection: str = "Weight"


class Variation(Settings):
    """A change of ±1σ in one thing. Shifts are relative."""

    weights: Weights | None = None
    tag_rates: Annotated[dict[Literal["b", "c", "other"], Shift], Field(min_length=1)] | None = None
    jet_energy_scale: Shift | None = None


def varied(name: str, systematic: str, direction: str) -> str:
    """The name of an output or of a column of weights under a variation."""
    return f"{name} ({systematic} {direction})"


def stored_weights(search: Search, settings: Weights, direction: str) -> np.ndarray:
    """Each event's weight under a variation that the files store."""
    name = search.require(settings.collection, "Weight", "Limit the systematic to other samples.")
    offsets, place = search.rows.offsets(name), getattr(settings, direction)
    if (short := np.diff(offsets) <= place).any():
        row = int(short.argmax())
        raise BrikiError(
            f"{search.rows.locate(row)}: {name} holds {np.diff(offsets)[row]} weights, so none has the index {place}. "
            "Count from 0, or limit the systematic to other samples."
        )
    return search.rows.values(name, "Weight")[offsets[:-1] + place].astype(float)


def tag_factors(search: Search, shifts: dict[Any, float], direction: str) -> np.ndarray:
    """For each event, the probability of its tags under shifted rates over that under the card's."""
    settings, jets = search.objects.b_tag, Flat.of(search.jets)
    moved = {key: min(1, getattr(settings, key) * (1 + DIRECTIONS[direction] * shift)) for key, shift in shifts.items()}
    tags = jets.values("btag")
    before, after = (btag.tag_rates(jets.values("Flavor"), s) for s in (settings, settings.model_copy(update=moved)))
    factors = np.ones(len(search))
    ratios = np.where(tags, after, 1 - after) / np.where(tags, before, 1 - before)
    np.multiply.at(factors, np.repeat(np.arange(len(search)), np.diff(jets.offsets)), ratios)
    return factors
