"""Small H×W planes of brightness, on which pictures of any size are compared at a fixed cost."""

import numpy as np
from PIL import Image

from aurora.images.pixels import LUMA, white

#: An overview keeps at least this many pixels each way.
OVERVIEW_SIDE = 160


def brightness(pixels: np.ndarray) -> np.ndarray:
    """On the scale 0 to 1. Channels that are no colours count alike."""
    scale = np.float32(1 / white(pixels.dtype))
    if pixels.shape[2] == 1:
        return pixels[..., 0] * scale
    if pixels.shape[2] != len(LUMA):
        return pixels.mean(2, dtype=np.float32) * scale
    red, green, blue = (pixels[..., index] * (scale * share) for index, share in enumerate(LUMA))
    return red + green + blue


def overview(pixels: np.ndarray) -> np.ndarray:
    return brightness(sampled(pixels))


def sampled(pixels: np.ndarray) -> np.ndarray:
    """Evenly spaced pixels, from all over the picture."""
    down, across = (max(1, side // OVERVIEW_SIDE) for side in pixels.shape[:2])
    return pixels[down // 2 :: down, across // 2 :: across]


def shrink(plane: np.ndarray, side: int) -> np.ndarray:
    """As a square, whatever its shape was."""
    return np.asarray(Image.fromarray(plane).resize((side, side), Image.Resampling.BILINEAR))


def detail(planes: np.ndarray) -> np.ndarray:
    """How far each inner value lies above its four neighbours."""
    rows, columns = planes[..., 1:-1, :], planes[..., 1:-1]
    around = columns[..., :-2, :] + columns[..., 2:, :] + rows[..., :-2] + rows[..., 2:]
    return rows[..., 1:-1] - around / 4


def turns(planes: np.ndarray) -> list[np.ndarray]:
    """The eight flips and rotations of the last two axes, starting with none."""
    sides = (planes, planes.swapaxes(-1, -2))
    return [side[..., ::down, ::across] for side in sides for down in (1, -1) for across in (1, -1)]


def correlation(one: np.ndarray, other: np.ndarray) -> float:
    """Pearson's, and 0 if either is flat."""
    one, other = one - one.mean(), other - other.mean()
    spread = float(np.sqrt(np.vdot(one, one)) * np.sqrt(np.vdot(other, other)))
    return float(np.vdot(one, other)) / spread if spread else 0.0
