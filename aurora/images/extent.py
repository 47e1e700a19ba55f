"""How far a picture's values reach, from a sample of each page, and whatever a few pixels do."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest
from math import inf

import numpy as np

#: A sample has up to about this many pixels each way.
SAMPLE_SIDE = 256
#: All but this share of the values, at each end, are the bulk.
TAIL = 0.001
#: A value that is further from the bulk than this many times its width is an outlier: a hot
#: pixel, a cosmic ray or the sun.
FENCE = 2
#: Maps and scans mark missing values with floats beyond this.
NO_DATA = 1e30
#: Noise averages out in squares of this side.
BLOCK = 8


@dataclass(frozen=True)
class Extent:
    """As it stands by default, that of no values at all."""

    #: Without outliers and missing values.
    low: float = inf
    high: float = -inf
    #: Without noise too.
    smooth_low: float = inf
    smooth_high: float = -inf
    #: Whether values pile up at `high`, as they do where a detector saturates.
    is_saturated: bool = False

    @staticmethod
    def of_channels(pages: Iterable[np.ndarray], rgb: bool) -> list["Extent"]:
        """One for each channel, or one for all three if they are the colours of `rgb` pages."""
        extents: list[Extent] = []
        for page in pages:
            # Odd steps, or a colour mosaic would show one colour alone.
            down, across = (-(-side // SAMPLE_SIDE) | 1 for side in page.shape[:2])
            planes = np.atleast_3d(page)[::down, ::across].transpose(2, 0, 1)
            pairs = zip_longest(extents, map(_of_plane, planes), fillvalue=Extent())
            extents = [before | new for before, new in pairs]
        return [extents[0] | extents[1] | extents[2]] if rgb and len(extents) == 3 else extents

    def __or__(self, other: "Extent") -> "Extent":
        return Extent(
            min(self.low, other.low),
            max(self.high, other.high),
            min(self.smooth_low, other.smooth_low),
            max(self.smooth_high, other.smooth_high),
            max((self.high, self.is_saturated), (other.high, other.is_saturated))[1],
        )


def _of_plane(plane: np.ndarray) -> Extent:
    with np.errstate(invalid="ignore"):  # A signalling NaN is missing like any other.
        plane = plane.astype(np.float64)
    values = np.sort(plane[np.abs(plane) < NO_DATA])
    if not values.size:
        return Extent()
    tail = int(TAIL * values.size) + (values.size >= BLOCK**2)
    low, high = values[tail], values[-1 - tail]
    if reach := FENCE * (high - low):  # Otherwise the few values that differ are the picture.
        values = values[values.searchsorted(low - reach) : values.searchsorted(high + reach)]
    below = values[: values.searchsorted(values[-1])]
    runners_up = below.size and below.size - below.searchsorted(below[-1])
    is_saturated = bool(values.size - below.size > max(tail, 2 * runners_up))
    low, high = float(values[0]), float(values[-1])
    means = _block_means(np.nan_to_num(plane.clip(low, high), nan=values[len(values) // 2]))
    return Extent(low, high, float(means.min()), float(means.max()), is_saturated)


def _block_means(plane: np.ndarray) -> np.ndarray:
    tall, wide = (min(BLOCK, side) for side in plane.shape)
    rows, columns = plane.shape[0] // tall, plane.shape[1] // wide
    return plane[: rows * tall, : columns * wide].reshape(rows, tall, columns, wide).mean((1, 3))
