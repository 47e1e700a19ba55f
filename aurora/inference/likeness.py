"""Whether a file without a receipt, such as one of an earlier release, is a picture's result."""

from pathlib import Path

import numpy as np

from aurora.base.errors import AuroraError
from aurora.images.codec import read_pixels

#: Pictures are compared as this many cells each way, in which noise and blur average out.
CELLS = 16
SMALLEST_CELL = 4
LEAST_FOR_CELLS = 0.95
#: A night sky has nothing in its cells, and is known by its fine detail instead.
DETAIL_SIZE = 512
LEAST_FOR_DETAIL = 0.3


def is_picture(path: Path) -> bool:
    try:
        read_pixels(path)
    except AuroraError:
        return False
    return True


def looks_restored(source: Path, result: Path, scale: int) -> bool:
    """Whether `result` is a whole file that shows the view of `source`, and is no mere copy."""
    try:
        before, after = read_pixels(source), read_pixels(result)
    except AuroraError:
        return False
    height, width, channels = before.shape
    if after.shape != (height * scale, width * scale, channels):
        return False
    before, after = (
        np.nan_to_num(side, copy=False, posinf=0, neginf=0) for side in (before, after)
    )
    if np.array_equal(before, after):
        return False
    after = after[scale // 2 :: scale, scale // 2 :: scale]
    return (
        _correlation(_cells(before), _cells(after)) > LEAST_FOR_CELLS
        or _correlation(_detail(before), _detail(after)) > LEAST_FOR_DETAIL
    )


def _cells(pixels: np.ndarray) -> np.ndarray:
    height, width = pixels.shape[:2]
    tall, wide = (min(max(side // CELLS, SMALLEST_CELL), side) for side in (height, width))
    rows, columns = height // tall, width // wide
    blocks = pixels[: rows * tall, : columns * wide].reshape(rows, tall, columns, -1)
    return blocks.mean(axis=(1, 3), dtype=np.float64)


def _detail(pixels: np.ndarray) -> np.ndarray:
    """The steps in brightness along each row, in the middle of the picture."""
    top, left = (max(side - DETAIL_SIZE, 0) // 2 for side in pixels.shape[:2])
    middle = pixels[top : top + DETAIL_SIZE, left : left + DETAIL_SIZE].mean(2, np.float64)
    return np.diff(middle)


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    if not (one.size and one.std() and other.std()):
        return 0
    return float(np.corrcoef(one.ravel(), other.ravel())[0, 1])
