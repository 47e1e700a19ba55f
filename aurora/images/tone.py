"""Showing a linear picture to a network as a screen would show it, and taking the answer back.

Networks learn from pictures whose shadows are stretched. Without that, they see a dark frame with
a few lights in it, and next to no noise.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from aurora.images.extent import SAMPLE_SIDE
from aurora.images.pixels import as_type, white, working_type
from aurora.images.ranges import ValueRange

#: White is at most `HEADROOM` times this quantile, so that the sun does not darken all else.
BULK, HEADROOM = 0.98, 8
#: On the curve, the level from which a pixel gets its full share of lost light.
LIT = 0.5
#: Signs of linear light: highlights within these shares of the type's white, a median below this
#: share of them, and noise that grows by at least this power of the level (0.5 for photons).
HIGHLIGHTS, DARK_MEDIAN, LEAST_POWER = (1 / 8, 64), 0.5, 0.3
BLOCK, FEWEST_BLOCKS = 8, 64


@dataclass(frozen=True)
class ToneCurve:
    """sRGB's curve. Its ends are shares of a type's white, so that it fits both sides of a pair."""

    black: float
    white: float

    @classmethod
    def of(cls, pages: Iterable[np.ndarray]) -> Self:
        return cls(0, max(map(_white_of, pages)) or 1)

    @classmethod
    def between(cls, levels: ValueRange, dtype: np.dtype) -> Self:
        return cls(
            float(np.min(levels.low)) / white(dtype), float(np.max(levels.high)) / white(dtype)
        )

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        """Float32, clipped at 1."""
        return srgb_of_linear(np.minimum(self._levels(pixels).to_unit(pixels), 1))

    def undo(self, toned: np.ndarray, pixels: np.ndarray, keep_mean: bool) -> np.ndarray:
        """`pixels`, with the change that makes `apply(pixels)` into `toned`.

        What lies above white stays as it is: there, noise is least beside the signal.
        """
        levels = self._levels(pixels)
        change = linear_of_srgb(toned) - linear_of_srgb(self.apply(pixels))
        is_kept = ~(np.isfinite(change) & (pixels <= levels.high))
        change[is_kept] = 0
        if keep_mean:
            # Noise that is averaged on a bent curve loses light. All but black get it back.
            share = np.where(is_kept, 0, toned.clip(0, LIT))
            total, lost = (values.sum(0, np.float64).sum(0) for values in (share, -change))
            change += share * np.divide(lost, np.maximum(total, 1), dtype=np.float32)
        wide = working_type(pixels.dtype)
        return as_type(pixels + change * levels.span.astype(wide), pixels.dtype)

    def _levels(self, pixels: np.ndarray) -> ValueRange:
        return ValueRange(self.black * white(pixels.dtype), self.white * white(pixels.dtype))


def srgb_of_linear(values: np.ndarray) -> np.ndarray:
    """Mirrored below 0, where noise takes a dark pixel."""
    size = np.abs(values)
    return np.copysign(
        np.where(size > 0.0031308, 1.055 * size ** (1 / 2.4) - 0.055, 12.92 * size), values
    )


def linear_of_srgb(values: np.ndarray) -> np.ndarray:
    size = np.abs(values)
    return np.copysign(
        np.where(size > 0.04045, ((size + 0.055) / 1.055) ** 2.4, size / 12.92), values
    )


def looks_linear(pixels: np.ndarray) -> bool:
    """For deep RGB. A camera's own curve evens its noise out, so that it no longer grows."""
    rows, columns = (side // BLOCK for side in pixels.shape[:2])
    blocks = pixels[: rows * BLOCK, : columns * BLOCK, 1].reshape(rows, BLOCK, columns, BLOCK)
    sample = blocks[:: rows // 64 + 1, :, :: columns // 64 + 1].transpose(0, 2, 1, 3)
    sample = np.divide(sample, white(pixels.dtype), dtype=np.float64).reshape(-1, BLOCK, BLOCK)
    if len(sample) < FEWEST_BLOCKS or not np.isfinite(sample).all():
        return False
    levels = sample.mean((1, 2))
    median, top = np.quantile(levels, [0.5, 0.995])
    unclipped = np.flatnonzero((sample.min((1, 2)) > 0) & (sample.max((1, 2)) < sample.max()))
    quarter = len(unclipped) // 4
    if not (HIGHLIGHTS[0] < top < HIGHLIGHTS[1] and median < DARK_MEDIAN * top and quarter >= 8):
        return False
    ranked = unclipped[levels[unclipped].argsort()]
    dark, bright = ranked[:quarter], ranked[-quarter:]
    # The smoothest blocks have noise alone.
    grain = np.abs(np.diff(np.diff(sample, 2, axis=1), 2, axis=2)).mean((1, 2))
    low, high = (np.quantile(grain[part], 0.25) for part in (dark, bright))
    ratio = np.median(levels[bright]) / np.median(levels[dark])
    return bool(low > 0 and ratio > 2 and high > low * ratio**LEAST_POWER)


def _white_of(page: np.ndarray) -> float:
    down, across = (-(-side // SAMPLE_SIDE) for side in page.shape[:2])
    sample = page[::down, ::across].astype(np.float64)
    bulk = np.quantile(np.nan_to_num(sample, posinf=0, neginf=0), BULK)
    brightest = float(page.max(initial=0, where=np.isfinite(page)))
    return (min(brightest, HEADROOM * float(bulk)) if bulk > 0 else brightest) / white(page.dtype)
