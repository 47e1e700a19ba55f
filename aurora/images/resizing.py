"""Resizing what no network sees: alpha, and the levels of a pyramid."""

import numpy as np
from PIL import Image

from aurora.images.pixels import as_type


def resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """H×W×C in its own type: by a cubic if larger, and by the mean of each area if smaller."""
    if pixels.shape[:2] == (height, width):
        return pixels
    method = Image.Resampling.BICUBIC if height > len(pixels) else Image.Resampling.BOX
    planes = (Image.fromarray(plane.astype(np.float32)) for plane in pixels.transpose(2, 0, 1))
    new = [np.asarray(plane.resize((width, height), method)) for plane in planes]
    return as_type(np.dstack(new), pixels.dtype)
