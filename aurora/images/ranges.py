"""Which values of a picture are black and white. Networks see those as 0 and 1."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aurora.base.errors import AuroraError
from aurora.images.extent import Extent
from aurora.images.pixels import FLOAT_LIMITS, as_type, white, working_type

#: Data that fills this share of its type's range is taken to be on that scale, like a dark or
#: hazy photograph. Below it, a network's own error begins to rival the noise.
LEAST_FILL = 1 / 4
#: Floats are on the scale 0 to 1 if, without their noise, they stray no further from it.
FLOAT_SLACK = 0.25
#: Unless it is saturated, data of an unknown scale is made to fill this share of its range, as an
#: ordinary picture does. Stretched to the full, a low-contrast scene's noise passes for detail.
USUAL_FILL = 1 / 2

#: One value for all channels, or one for each.
Level = float | tuple[float, ...]


@dataclass(frozen=True)
class ValueRange:
    """Black and white, for H×W×C pixels. Values may lie beyond them."""

    low: Level
    high: Level

    def __post_init__(self) -> None:
        try:
            low, high = np.broadcast_arrays(
                np.array(self.low, np.float64), np.array(self.high, np.float64)
            )
            is_sound = low.ndim < 2 and low.size and (np.isfinite(high - low) & (low < high)).all()
        except (TypeError, ValueError):
            is_sound = False
        if not is_sound:
            raise AuroraError(
                "a range is two finite numbers, the lower first, "
                f"not {self.low!r:.40} and {self.high!r:.40}"
            )
        # One spelling for each range, so that equal ranges compare equal.
        is_shared = np.ptp(low) == np.ptp(high) == 0
        for name, level in {"low": low, "high": high}.items():
            value = float(level.flat[0]) if is_shared else tuple(level.tolist())
            object.__setattr__(self, name, value)

    @staticmethod
    def of_type(dtype: DTypeLike) -> "ValueRange":
        """From 0 to an integer type's largest value, or to 1."""
        return _get_type_range(np.dtype(dtype))

    @classmethod
    def of(cls, given: "ValueRange | Sequence[Any] | np.ndarray") -> "ValueRange":
        """Takes a user's `(low, high)`."""
        if isinstance(given, ValueRange):
            return given
        if not isinstance(given, Sequence | np.ndarray) or len(given) != 2:
            raise AuroraError(f"a range is two numbers, low and high, not {given!r:.40}")
        return cls(*given)

    @property
    def span(self) -> np.ndarray:
        return np.subtract(self.high, self.low)

    def of_channel(self, channel: int) -> "ValueRange":
        if isinstance(self.low, tuple) and isinstance(self.high, tuple):
            return ValueRange(self.low[channel], self.high[channel])
        return self

    def require_channels(self, count: int) -> None:
        if self.span.shape not in ((), (count,)):
            raise AuroraError(f"the range is for {self.span.size} channels, not {count}")

    def to_unit(self, pixels: np.ndarray) -> np.ndarray:
        """Unclipped float32."""
        wide = working_type(pixels.dtype)
        values = np.subtract(pixels, np.array(self.low, wide), dtype=wide)
        values /= self.span.astype(wide)
        return values.astype(np.float32, copy=False)

    def from_unit(self, values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
        """Rounded if `dtype` holds integers, and clipped only to what it can hold."""
        wide = working_type(dtype)
        scaled = np.multiply(values, self.span.astype(wide), dtype=wide)
        scaled += np.array(self.low, wide)
        return as_type(scaled, dtype)

    def __str__(self) -> str:
        pairs = np.column_stack([self.low, self.high])
        return ", ".join(f"{low:g} to {high:g}" for low, high in pairs)


@cache
def _get_type_range(dtype: np.dtype) -> ValueRange:
    """Cached, since `fetch` needs it several times for each image, and validation is slow."""
    return ValueRange(0, white(dtype))


UNIT = ValueRange(0, 1)


@dataclass(frozen=True)
class Stated:
    """What a file says of its values."""

    #: How many of an integer's low bits are in use.
    bits: int | None = None
    black: float | None = None
    white: float | None = None


UNSTATED = Stated()


def find_range(
    pages: Iterable[np.ndarray],
    dtype: DTypeLike,
    stated: Stated = UNSTATED,
    rgb: bool = True,
    headroom: bool = True,
) -> ValueRange:
    """The range of a file, whose `pages` are H×W or H×W×C without alpha.

    They are read once, and only if the type and `stated` leave a doubt. The colours of an `rgb`
    picture share a range. Other channels each get their own, since dyes differ in brightness.
    `headroom` is for networks; without it a range that is found ends where the data does.
    """
    dtype = np.dtype(dtype)
    black, top = _levels(stated, dtype)
    if black is not None and top is not None:
        return ValueRange(black, top)
    if dtype == np.uint8 and black is None and top is None and (stated.bits or 8) >= 8:
        return ValueRange.of_type(dtype)
    found = []
    for extent in Extent.of_channels(pages, rgb) or [Extent()]:
        low, high = _range_of(extent, dtype, stated.bits, headroom)
        told = low if black is None else black, high if top is None else top
        found.append(told if told[0] < told[1] else (low, high))
    return ValueRange(*zip(*found, strict=True))


def matching_range(known: ValueRange, pixels: np.ndarray, twin: np.ndarray) -> ValueRange:
    """The range of `twin`, which shows what `pixels` show in the range `known`.

    In another type it may hold the same numbers, as a float mean of frames does, or the same
    shares of white, as a 16-bit copy of an 8-bit picture does.
    """
    factor = white(twin.dtype) / white(pixels.dtype)
    if factor == 1:
        return known
    own, other = (np.nanmean(side[::3, ::3], dtype=np.float64) for side in (pixels, twin))
    could_hold = twin.dtype.kind == "f" or known.span.max() > 1
    if could_hold and abs(other - own) < abs(other - own * factor):
        return known
    levels = (np.divide(level, white(pixels.dtype)) for level in (known.low, known.high))
    return ValueRange.of([level * white(twin.dtype) for level in levels])


def _levels(stated: Stated, dtype: np.dtype) -> tuple[float | None, float | None]:
    """Black and white. Many writers fill in the limits of the type, which say nothing."""
    limits = np.finfo(dtype) if dtype.kind == "f" else np.iinfo(dtype.name)
    black, top = stated.black, stated.white
    if top is not None and not float(limits.min) < top < float(limits.max):
        top = None
    if black is not None and not float(limits.min) < black < float(limits.max):
        black = 0 if black == 0 and top is not None else None
    return (None, None) if black is not None and top is not None and black >= top else (black, top)


def _range_of(
    extent: Extent, dtype: np.dtype, bits: int | None, headroom: bool
) -> tuple[float, float]:
    low, high, full = extent.low, extent.high, white(dtype)
    if low >= high:  # Flat, or all NaN.
        low, high = (min(low, 0), max(high, 0)) if low == high else (0, 0)
    if low == high:
        return 0, 1
    if dtype.kind == "f":
        fits = extent.smooth_low >= -FLOAT_SLACK and extent.smooth_high <= 1 + FLOAT_SLACK
        fits &= FLOAT_LIMITS[0] <= low and high <= FLOAT_LIMITS[1]
    else:
        fits = dtype.kind == "u"
        if bits and high < 2**bits:
            full = min(full, 2**bits - 1)
    if fits and high - low >= LEAST_FILL * full:
        return 0, full
    return low, low + (high - low) / USUAL_FILL if headroom and not extent.is_saturated else high
