"""Replacing the defective pixels of a Bayer mosaic."""

from itertools import product

import numpy as np

#: Pixels at even distances have the same color. The nearest good ones are used.
DISTANCES = (2, 4, 6, 8)


def interpolate_bad_pixels(image: np.ndarray, is_bad: np.ndarray) -> np.ndarray:
    """Modify the H×W×P `image`. Pixels deep inside a bad area keep their values."""
    (height, width), (rows, columns) = is_bad.shape, np.nonzero(is_bad)
    for distance in DISTANCES:
        total, count = np.zeros((len(rows), image.shape[2]), np.float32), np.zeros(len(rows))
        for row_offset, column_offset in product((-distance, 0, distance), repeat=2):
            y, x = rows + row_offset, columns + column_offset
            is_usable = (y >= 0) & (y < height) & (x >= 0) & (x < width)
            is_usable[is_usable] = ~is_bad[y[is_usable], x[is_usable]]
            total[is_usable] += image[y[is_usable], x[is_usable]]
            count += is_usable
        is_fixed = count > 0
        image[rows[is_fixed], columns[is_fixed]] = total[is_fixed] / count[is_fixed, None]
        rows, columns = rows[~is_fixed], columns[~is_fixed]
    return image
