"""Telling alpha from a fourth slice or channel, which tifffile tags as alpha by default."""

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage

from aurora.images.pixels import white

#: The statistics use evenly spaced blocks of this side, at most `MAX_BLOCKS` along each axis.
BLOCK_SIDE, MAX_BLOCKS = 8, 32
#: In squared quantization steps: twice the variance of rounding.
MIN_NOISE_VARIANCE = 1 / 6


def has_default_alpha(header: TiffPage) -> bool:
    """Whether the tags are those that tifffile gives any array with an axis of length 4."""
    is_rgba = (header.photometric, header.samplesperpixel) == (PHOTOMETRIC.RGB, 4)
    is_by_tifffile = header.parent.is_shaped or header.software.startswith("tifffile")
    return is_rgba and is_by_tifffile and tuple(header.extrasamples) == (EXTRASAMPLE.UNASSALPHA,)


def is_measurement(band: np.ndarray, bits: int | None = None) -> bool:
    """Whether the non-constant H×W `band` is noisy in most blocks, or far from alpha's range.

    The range also identifies a denoised result and a clean reference, and sparse photon counts.
    """
    opaque = 2**bits - 1 if bits else white(band.dtype)
    return not opaque / 2 <= float(band.max()) <= opaque or _is_noisy(band)


def _is_noisy(band: np.ndarray) -> bool:
    if min(band.shape) < BLOCK_SIDE:
        return False
    windows = np.lib.stride_tricks.sliding_window_view(band, (BLOCK_SIDE, BLOCK_SIDE))
    row_step, column_step = (max(BLOCK_SIDE, side // MAX_BLOCKS) for side in band.shape)
    blocks = windows[::row_step, ::column_step].reshape(-1, BLOCK_SIDE, BLOCK_SIDE).astype(float)
    levels = np.unique(blocks)
    if len(levels) <= 2:  # a binary mask, dithered or not
        return False
    epsilon = np.finfo(band.dtype).eps if band.dtype.kind == "f" else 0
    step = max(np.diff(levels).min(), epsilon * levels[-1])
    fine, coarse = (_estimate_variance(blocks, lag) for lag in (1, 2))
    # Noise has the same variance at both lags, while that of a smooth signal grows 16-fold.
    return bool(((fine > MIN_NOISE_VARIANCE * step**2) & (coarse < 3 * fine)).mean() > 0.5)


def _estimate_variance(blocks: np.ndarray, lag: int) -> np.ndarray:
    """Return each block's noise variance, from mixed differences of pixels `lag` apart."""
    vertical = blocks[:, lag:] - blocks[:, :-lag]
    return np.square(vertical[..., lag:] - vertical[..., :-lag]).mean((1, 2)) / 4
