"""Integer results that keep a signal smaller than one count."""

from collections.abc import Iterable

import numpy as np

#: Rounding preserves the sum of each square cell of this side.
CELL_SIDE = 8
#: The amplitude of the dither, which disperses the pixels of a flat cell that are rounded up.
DITHER = 0.25
#: The low-discrepancy sequence R2 (Roberts, 2018) advances by these along rows and columns.
R2_STEPS = (0.7548776662466927, 0.5698402909980532)
#: Denoising leaves about a quarter of the noise, so below this σ, less than one count remains.
FEW_COUNTS_SIGMA = 4.0
#: An image has few counts if this fraction of its non-constant blocks has.
FEW_COUNTS_FRACTION = 0.1
BLOCK_SIDE, MAX_BLOCK_ROWS = 16, 32


def round_preserving_means(values: np.ndarray, origin: tuple[int, int] = (0, 0)) -> np.ndarray:
    """Round H×W×C floats up or down so that each cell keeps its sum to within 1.

    This is the largest remainder method. Where the fractional parts are evenly distributed, it
    is close to ordinary rounding. Integers stay as they are. `origin` is the row and column of
    `values` in its page.
    """
    height, width, channels = values.shape
    padded = np.pad(values, [(0, -height % CELL_SIDE), (0, -width % CELL_SIDE), (0, 0)])
    rows, columns = (side // CELL_SIDE for side in padded.shape[:2])
    cells = padded.reshape(rows, CELL_SIDE, columns, CELL_SIDE, channels).transpose(0, 2, 4, 1, 3)
    cells = cells.reshape(rows, columns, channels, CELL_SIDE**2)
    rounded = np.floor(cells)
    remainders = cells - rounded

    # A threshold that varies between cells keeps means below one count per cell too.
    phase = _sample_r2(rows, columns, *(start // CELL_SIDE for start in origin))[..., None, None]
    counts = (remainders.sum(-1, keepdims=True) + phase).astype(np.intp)
    dither = DITHER * ((_sample_r2(CELL_SIDE, CELL_SIDE).ravel() + phase) % 1)
    priorities = np.where(remainders > 0, remainders + dither, -1)
    ranked = np.sort(priorities, axis=-1)
    cutoff = np.take_along_axis(ranked, (CELL_SIDE**2 - counts).clip(0, CELL_SIDE**2 - 1), -1)
    rounded += (priorities >= cutoff) & (counts > 0) & (remainders > 0)

    rounded = rounded.reshape(rows, columns, channels, CELL_SIDE, CELL_SIDE)
    return rounded.transpose(0, 3, 1, 4, 2).reshape(padded.shape)[:height, :width]


def has_few_counts(pages: Iterable[np.ndarray]) -> bool:
    """Whether denoising would leave less than one count of noise in some channel of `pages`.

    They are H×W×C integers. 8-bit data that reaches half of its range is scaled for display, and
    does not count: viewers could not show it as floats.
    """
    fractions = []
    for page in pages:
        for plane in page.transpose(2, 0, 1):
            blocks = _sample_blocks(plane)
            if not blocks.size:
                continue
            if page.dtype == np.uint8 and np.quantile(blocks, 0.99) >= 128:
                return False
            # The 3×3 second difference along both axes has a gain of 6 for white noise.
            detail = np.diff(np.diff(blocks, 2, axis=1), 2, axis=2) / 6
            sigmas = np.sqrt(np.square(detail).mean((1, 2)))
            if sigmas.any():
                fractions.append(np.mean(sigmas[sigmas > 0] < FEW_COUNTS_SIGMA))
    return max(fractions, default=0) >= FEW_COUNTS_FRACTION


def _sample_blocks(plane: np.ndarray) -> np.ndarray:
    """Evenly spaced square blocks, as N×side×side float64."""
    side = min(BLOCK_SIDE, *plane.shape)
    if side < 3:
        return np.empty(0)
    windows = np.lib.stride_tricks.sliding_window_view(plane, (side, side))
    down, across = (max(side, length // MAX_BLOCK_ROWS) for length in plane.shape)
    return windows[::down, ::across].reshape(-1, side, side).astype(np.float64)


def _sample_r2(rows: int, columns: int, top: int = 0, left: int = 0) -> np.ndarray:
    y, x = np.ogrid[top : top + rows, left : left + columns]
    return ((0.5 + R2_STEPS[0] * y + R2_STEPS[1] * x) % 1).astype(np.float32)
