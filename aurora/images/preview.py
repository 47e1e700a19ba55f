"""Pictures of any type, range and number of channels, in 8 bits for people to look at."""

from colorsys import hsv_to_rgb
from dataclasses import dataclass
from typing import Self

import numpy as np

from aurora.images.extent import Extent
from aurora.images.pixels import from_unit
from aurora.images.ranges import LEAST_FILL, ValueRange

#: Two channels are then green and magenta, which the colour-blind can tell apart too.
FIRST_HUE = 1 / 3


@dataclass(frozen=True)
class Preview:
    """One way of showing a picture, to be used for its other versions too."""

    value_range: ValueRange

    @classmethod
    def of(
        cls, pixels: np.ndarray, value_range: ValueRange | None = None, rgb: bool = True
    ) -> Self:
        """On `value_range` or that of the type, brightened if `pixels` would look black on it."""
        value_range = value_range or ValueRange.of_type(pixels.dtype)
        extents = Extent.of_channels([pixels], rgb)
        reach = np.array([extent.high for extent in extents]) - value_range.low
        is_dim = (reach > 0) & (reach < LEAST_FILL * value_range.span)
        high = np.where(is_dim, reach + value_range.low, value_range.high)
        return cls(ValueRange.of([value_range.low, high]))

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """H×W×1 or H×W×3. Other numbers of channels are mixed, each in a hue of its own."""
        values, count = np.nan_to_num(self.value_range.to_unit(pixels)).clip(0, 1), pixels.shape[2]
        if count not in (1, 3):
            hues = np.array([hsv_to_rgb((FIRST_HUE + n / count) % 1, 1, 1) for n in range(count)])
            values = values @ (hues / hues.sum(0)).astype(np.float32)
        return from_unit(values, np.uint8)
