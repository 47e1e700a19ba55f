"""Cutting images into the patches that shards hold."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyvips

from aurora.base.field_limits import bounded
from aurora.data.channels import Channels
from aurora.data.shards import Patches

#: An imaging spectrometer has a few hundred.
MAX_CHANNELS = 1024
MAX_VALIDATION_PATCHES = 10_000


@dataclass(frozen=True, kw_only=True)
class PrepareSettings:
    channels: Channels
    patch: int = bounded(ge=8, le=1024)
    scales: list[float] = bounded(min_length=1)
    validation_patch: int = bounded(ge=16, le=1024)
    validation_patches: int | Literal["auto"]

    def __post_init__(self) -> None:
        if self.channels != "auto" and not 1 <= self.channels <= MAX_CHANNELS:
            raise ValueError(
                f"channels must be auto, or from 1 (grey) to {MAX_CHANNELS}, not {self.channels}"
            )
        count = self.validation_patches
        if count != "auto" and not 1 <= count <= MAX_VALIDATION_PATCHES:
            raise ValueError(
                f"validation_patches must be auto, or from 1 to {MAX_VALIDATION_PATCHES:,}, "
                f"not {count}"
            )
        if not all(0 < scale <= 1 for scale in self.scales):
            raise ValueError(f"scales must each be above 0 and at most 1, not {self.scales}")


def origins(length: int, size: int) -> list[int]:
    """The starts of the fewest patches that cover `length`, overlapping evenly."""
    if length < size:
        return []
    return np.linspace(0, length - size, -(-length // size)).round().astype(int).tolist()


def tile(image: Patches, size: int) -> list[Patches]:
    """Cover an H×W×C image, both of a pair or a run of frames with C×size×size views."""
    *_, height, width, _ = next(iter(image.values())).shape
    return [
        crop(image, top, left, size)
        for top in origins(height, size)
        for left in origins(width, size)
    ]


def crop(image: Patches, top: int, left: int, size: int) -> Patches:
    square = within(image, (slice(top, top + size), slice(left, left + size)))
    return {column: pixels.swapaxes(-1, -2).swapaxes(-2, -3) for column, pixels in square.items()}


def within(image: Patches, area: tuple[slice, slice]) -> Patches:
    return {column: pixels[..., area[0], area[1], :] for column, pixels in image.items()}


def stack(patches: list[Patches]) -> Patches:
    return {column: np.stack([patch[column] for patch in patches]) for column in patches[0]}


def rescale(pixels: np.ndarray, scale: float) -> np.ndarray:
    """Bicubic, with the anti-aliasing that shrinking needs."""
    if scale == 1:
        return pixels
    return np.atleast_3d(pyvips.Image.new_from_array(pixels).resize(scale, kernel="cubic").numpy())
