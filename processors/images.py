"""Images of an event: summed pT on an (η, φ) grid, one channel for each kind of particle, kept sparse."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
from numba import njit

from briki.processors.lazy import Flat
from briki.processors.user_code import defined_by

MAX_PIXELS = 2**20


def image_shape(geometry: Mapping[str, Any]) -> tuple[int, ...]:
    """Channels × η pixels × φ pixels, from a recorded `Image.geometry`."""
    return len(geometry["channels"]), *geometry["grid"]


class SparseImages(NamedTuple):
    """Each event's lit pixels: their place in the flattened (channel, η, φ) grid, and their pT in GeV."""

    offsets: np.ndarray
    pixel: np.ndarray
    pt: np.ndarray

    def compact(self) -> "SparseImages":
        """The same in half the memory, with pT to 3 digits."""
        pixel = self.pixel.astype(np.min_scalar_type(self.pixel.max(initial=0)))
        return SparseImages(self.offsets, pixel, np.minimum(self.pt, np.finfo(np.float16).max).astype(np.float16))


class ImageStack:
    """The images of several parts, made dense only a few at a time. The parts are never joined or copied."""

    def __init__(self, parts: Sequence[SparseImages], shape: Sequence[int]) -> None:
        self._parts, self._shape = parts, shape
        self._starts = np.cumsum([0, *(len(part.offsets) - 1 for part in parts)])

    def dense(self, events: np.ndarray) -> np.ndarray:
        """The images at some positions, as events × channels × η × φ."""
        images = np.zeros((len(events), math.prod(self._shape)), np.float32)
        homes = np.searchsorted(self._starts, events, "right") - 1
        for image, home, event in zip(images, homes.tolist(), (events - self._starts[homes]).tolist(), strict=True):
            offsets, pixel, pt = self._parts[home]
            lit = slice(offsets[event], offsets[event + 1])
            image[pixel[lit]] = pt[lit]
        return images.reshape(len(events), *self._shape)


@njit(cache=True)
def _pixels(
    offsets: np.ndarray,
    eta: np.ndarray,
    phi: np.ndarray,
    origin: tuple[np.ndarray, np.ndarray],
    window: tuple[float, float],
    grid: tuple[int, int],
    channel: int,
) -> np.ndarray:
    """The pixel of each particle, or −1 outside the window. The window's upper edges belong to it."""
    pixel = np.full(len(eta), -1, np.int32)
    for event in range(len(offsets) - 1):
        for i in range(offsets[event], offsets[event + 1]):
            x, y = eta[i] - origin[0][event], phi[i] - origin[1][event]
            y -= 2 * math.pi * np.floor((y + math.pi) / (2 * math.pi))
            if abs(x) <= window[0] and abs(y) <= window[1]:
                row = min(int((x + window[0]) * (grid[0] / (2 * window[0]))), grid[0] - 1)
                column = min(int((y + window[1]) * (grid[1] / (2 * window[1]))), grid[1] - 1)
                pixel[i] = (channel * grid[0] + row) * grid[1] + column
    return pixel


@njit(cache=True)
def _summed(sources: np.ndarray, pixel: np.ndarray, pt: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
    """Add up the particles in each pixel of each event. `sources` has a row of offsets for each collection."""
    offsets = np.zeros(sources.shape[1], np.int64)
    lit, sums = np.empty(len(pixel), np.int32), np.zeros(len(pixel))
    place = np.full(size, -1, np.int64)
    filled = 0
    for event in range(len(offsets) - 1):
        for source in range(len(sources)):
            for i in range(sources[source, event], sources[source, event + 1]):
                if pixel[i] >= 0:
                    if place[pixel[i]] < offsets[event]:
                        place[pixel[i]], lit[filled] = filled, pixel[i]
                        filled += 1
                    sums[place[pixel[i]]] += pt[i]
        offsets[event + 1] = filled
    return offsets, lit[:filled].copy(), sums[:filled].astype(np.float32)


@dataclass(frozen=True)
class Image:
    """A region's image. `origin` and each channel are functions of the search.

    `origin` gives each event's (η, φ), or a vector that has them. A channel gives the objects whose pT is summed in
    it, nested in any way, or a list of such arrays. `window` is the half-width in η and in φ, and `grid` the number
    of pixels across each.
    """

    origin: Callable[[Any], Any]
    channels: Mapping[str, Callable[[Any], ak.Array | Sequence[ak.Array]]]
    window: tuple[float, float] = (2.5, math.pi)
    grid: tuple[int, int] = (50, 50)

    def __post_init__(self) -> None:
        if not all(map(callable, (self.origin, *self.channels.values()))):
            raise TypeError("an image's origin and channels must be functions of the search, as in lambda s: s.jets")
        if np.shape(self.window) != (2,) or not all(0 < half < math.inf for half in self.window):
            raise ValueError(f"an image's window is its half-width in η and in φ, such as (1, 1), not {self.window}")
        if np.shape(self.grid) != (2,) or not all(isinstance(size, int) and size > 0 for size in self.grid):
            raise ValueError(
                f"an image's grid is its number of pixels in η and in φ, such as (50, 50), not {self.grid}"
            )
        if not 0 < math.prod(self.shape) <= MAX_PIXELS:
            raise ValueError(
                f"an image of {self.shape} pixels is empty or over the limit of {MAX_PIXELS:,} in all its channels"
            )

    @property
    def shape(self) -> tuple[int, ...]:
        """Channels × η pixels × φ pixels."""
        return image_shape(self.geometry())

    def geometry(self) -> dict[str, Any]:
        """What stores and networks record of this image."""
        return {
            "origin": getattr(self.origin, "__name__", ""),
            "channels": list(self.channels),
            "window": list(self.window),
            "grid": list(self.grid),
        }

    def _origins(self, search: Any) -> tuple[np.ndarray, ...]:
        with defined_by(self.origin):
            given = self.origin(search)
            parts = (given.eta, given.phi) if hasattr(given, "phi") else given
            parts = (ak.to_numpy(part) if isinstance(part, ak.Array) else np.asarray(part) for part in parts)
            eta, phi = (np.ma.filled(part.astype(float), np.nan) for part in parts)
            if not {eta.shape, phi.shape} <= {(), (len(search),)}:
                raise ValueError("the origin of the image must be one (η, φ) for each event")
            origins = tuple(np.full(len(search), part) for part in (eta, phi))
            if not (finite := np.isfinite(sum(origins))).all():
                raise ValueError(f"the image has no origin in {search.rows.locate(int(finite.argmin()))}. Cut it out.")
        return origins

    def of(self, search: Any) -> SparseImages:
        """The images of the search's events."""
        origin, window = self._origins(search), (float(self.window[0]), float(self.window[1]))
        sources, pixels, pt = [], [np.empty(0, np.int32)], [np.empty(0, np.float32)]
        for channel, function in enumerate(self.channels.values()):
            with defined_by(function):
                given = function(search)
                for flat in map(Flat.gathered, [given] if isinstance(given, ak.Array) else given):
                    if len(flat.offsets) != len(search) + 1:
                        raise ValueError("a channel of the image does not have one list of particles for each event")
                    eta, phi = flat.values("eta"), flat.values("phi")
                    pixels.append(_pixels(flat.offsets, eta, phi, origin, window, tuple(self.grid), channel))
                    pt.append(flat.values("pt"))
                    sources.append(flat)
        offsets = Flat.stacked_offsets(sources)
        return SparseImages(*_summed(offsets, np.concatenate(pixels), np.concatenate(pt), math.prod(self.shape)))
