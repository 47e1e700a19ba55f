"""Pixel arrays, H×W×C, on the scale of their type. `ranges` has every other scale."""

from contextlib import suppress

import numpy as np
from numpy.typing import DTypeLike

from aurora.base.errors import AuroraError

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
#: On the scale 0 to 1, unclipped noise of σ = 100/255 stays within these. A network is shown
#: nothing beyond them.
FLOAT_LIMITS = (-3.0, 4.0)


def white(dtype: DTypeLike) -> int:
    """The value of full brightness."""
    return int(np.iinfo(np.dtype(dtype).name).max) if np.issubdtype(dtype, np.integer) else 1


def working_type(dtype: DTypeLike) -> np.dtype:
    """The smaller of float32 and float64 that holds the values of `dtype`."""
    return np.promote_types(dtype, np.float32)


def limits_of(dtype: DTypeLike) -> tuple[float, float]:
    """The least and the greatest float that `dtype` can hold."""
    name = np.dtype(dtype).name
    limits = np.iinfo(name) if np.issubdtype(dtype, np.integer) else np.finfo(name)
    low, high = float(limits.min), float(limits.max)
    # The largest 64-bit integer is rounded up as a float, and would wrap round.
    return low, float(np.nextafter(high, 0)) if high > int(limits.max) else high


def as_type(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Floats in `dtype`: rounded if it holds integers, and clipped to what it can hold."""
    if np.issubdtype(dtype, np.integer):
        values = np.rint(values, dtype=np.promote_types(values.dtype, working_type(dtype)))
    elif values.dtype.itemsize <= np.dtype(dtype).itemsize:
        return values.astype(dtype, copy=False)
    return values.clip(*limits_of(dtype)).astype(dtype)


def parse_dtype(name: DTypeLike) -> np.dtype:
    """The dtype of a result."""
    with suppress(TypeError, ValueError, SyntaxError):
        if (dtype := np.dtype(name)).kind in "uif" and dtype.itemsize <= 8:
            return dtype
    raise AuroraError(
        f"dtype must be an integer or float type, such as uint16 or float32, not {name!r:.40}"
    )


def convert_values(pixels: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """A C-ordered copy in `dtype` with the same numbers. Raises if `dtype` cannot hold them."""
    dtype = np.dtype(dtype)
    if not np.can_cast(pixels.dtype, dtype):
        values = pixels[np.isfinite(pixels)] if dtype.kind == pixels.dtype.kind == "f" else pixels
        low, high = float(values.min(initial=0)), float(values.max(initial=0))
        if not limits_of(dtype)[0] <= low <= high <= limits_of(dtype)[1]:
            raise AuroraError(
                f"{dtype.name} cannot hold values from {low:g} to {high:g}; choose a wider dtype"
            )
    is_rounded = pixels.dtype.kind == "f" and dtype.kind != "f"
    return (np.rint(pixels) if is_rounded else pixels).astype(dtype, order="C")


def to_unit(pixels: np.ndarray) -> np.ndarray:
    return np.divide(pixels, white(pixels.dtype), dtype=np.float32)


def from_unit(values: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Clip to the range of `dtype`, rounding if it holds integers."""
    return as_type(values.clip(0, 1) * working_type(dtype).type(white(dtype)), dtype)


def with_channels(pixels: np.ndarray, channels: int) -> np.ndarray:
    """Grey as colour by repeating it, or colour as grey by its Rec. 601 luma."""
    count = pixels.shape[-1]
    if count == channels:
        return pixels
    if (count, channels) == (1, 3):
        return pixels.repeat(3, axis=-1)
    if (count, channels) != (3, 1):
        raise AuroraError(f"a picture with {count} channels cannot be read as one with {channels}")
    wide = working_type(pixels.dtype)
    full = wide.type(white(pixels.dtype))
    return as_type(np.divide(pixels, full, dtype=wide) @ LUMA * full, pixels.dtype)[..., None]
