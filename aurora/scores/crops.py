"""Choosing the small areas of a picture that a page shows."""

import numpy as np

from aurora.images.ranges import ValueRange

CROP_SIZE = 128

Area = tuple[slice, slice]


def detailed_area(pixels: np.ndarray, size: int = CROP_SIZE) -> Area:
    """Of a grid of squares, the one with most contrast: there, lost detail would show."""

    def contrast(area: Area) -> float:
        sample = np.nan_to_num(pixels[area][::4, ::4], posinf=0, neginf=0)
        return float(sample.std(axis=(0, 1), dtype=np.float64).sum())

    return max(_areas(pixels, size), key=contrast)


def wrongest_area(output: np.ndarray, clean: np.ndarray, value_range: ValueRange) -> Area:
    def error(area: Area) -> float:
        one, other = (value_range.to_unit(side[area][::2, ::2]) for side in (output, clean))
        return float(np.square(one - other).sum())

    return max(_areas(clean, CROP_SIZE), key=error)


def _areas(pixels: np.ndarray, size: int) -> list[Area]:
    tops, lefts = (np.linspace(0, max(side - size, 0), 7, dtype=int) for side in pixels.shape[:2])
    return [np.s_[y : y + size, x : x + size] for y in np.unique(tops) for x in np.unique(lefts)]
