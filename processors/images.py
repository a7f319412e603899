"""Images of an event: summed pT on an (η, φ) grid, one channel for each kind of particle, kept sparse."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import awkward as ak
import numpy as np
from numba import njit

from briki.errors import BrikiError
from briki.processors.lazy import Flat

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

    `origin` gives each event's (η, φ). A channel gives the collections that are summed in it. `window` is
    the half-width in η and in φ, and `grid` the number of pixels across each.
    """

    origin: Callable[[Any], tuple[Any, Any]]
    channels: Mapping[str, Callable[[Any], Sequence[ak.Array]]]
    window: tuple[float, float] = (2.5, math.pi)
    grid: tuple[int, int] = (50, 50)

    def __post_init__(self) -> None:
        if min(*self.shape, *self.window) <= 0 or math.prod(self.shape) > MAX_PIXELS:
            raise BrikiError(
                f"An image of {self.shape} pixels in a window of {self.window} is empty or over the limit of "
                f"{MAX_PIXELS} pixels. Change its channels, grid or window."
            )

    @property
    def shape(self) -> tuple[int, ...]:
        """Channels × η pixels × φ pixels."""
        return image_shape(self.geometry())

    def geometry(self) -> dict[str, Any]:
        """What stores and networks record of this image."""
        return {
            "origin": self.origin.__name__,
            "channels": list(self.channels),
            "window": list(self.window),
            "grid": list(self.grid),
        }

    def of(self, search: Any) -> SparseImages:
        """The images of the search's events."""
        origin = tuple(np.ascontiguousarray(np.broadcast_to(part, len(search)), float) for part in self.origin(search))
        window = float(self.window[0]), float(self.window[1])
        sources = [
            (channel, Flat.of(particles))
            for channel, collections in enumerate(self.channels.values())
            for particles in collections(search)
        ]
        if any(len(flat.offsets) != len(search) + 1 for _, flat in sources):
            raise ValueError("a channel of the image does not have one list of particles for each event")
        pixels = [
            _pixels(flat.offsets, flat.values("eta"), flat.values("phi"), origin, window, self.grid, channel)
            for channel, flat in sources
        ]
        pt = np.concatenate([flat.values("pt") for _, flat in sources])
        offsets = Flat.stacked_offsets([flat for _, flat in sources])
        return SparseImages(*_summed(offsets, np.concatenate(pixels), pt, math.prod(self.shape)))
