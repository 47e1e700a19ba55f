"""Sets of pictures that Aurora draws itself. They have no noise of their own, and no owner."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from numpy.random import Generator
from PIL import Image

from aurora.base.files import whole_file
from aurora.data.catalogue import Found

CREDIT = "Pictures drawn by Aurora."

#: Names the folder of finished pictures. Raise it when a drawing changes.
VERSION = 1
#: The other pictures are for validation.
TRAINING_SHARE = 0.9
DRAWING_THREADS = 4
SIZE = 192


def find_drawn(
    name: str, seeds: range, draw: Callable[[int], Image.Image], downloads: Path
) -> list[Found]:
    trained_on = seeds[: round(TRAINING_SHARE * len(seeds))]

    def find(seed: int) -> Found:
        path = downloads / f"{name}-{VERSION}" / f"{seed:03}.png"
        if not path.exists():
            with whole_file(path) as partial:
                draw(seed).save(partial, "PNG", compress_level=1)
        return Found(path.stem, path.stem, "train" if seed in trained_on else "validation", path)

    with ThreadPoolExecutor(DRAWING_THREADS) as pool:
        return list(pool.map(find, seeds))


def log_uniform(random: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** random.random())


def blurred(planes: np.ndarray, width: float) -> np.ndarray:
    """A Gaussian blur of …×SIZE×SIZE planes, whose opposite edges meet."""
    offsets = np.fft.fftfreq(SIZE, 1 / SIZE)
    taps = np.exp(-0.5 * (offsets / width) ** 2)
    return np.fft.irfft2(
        np.fft.rfft2(planes) * np.fft.rfft2(np.outer(taps, taps) / taps.sum() ** 2)
    )


def clouds(random: Generator, width: float) -> np.ndarray:
    """A smooth field of unit deviation."""
    field = blurred(random.standard_normal((SIZE, SIZE)), width)
    return (field - field.mean()) / field.std()


def as_image(planes: np.ndarray) -> Image.Image:
    """From 3×SIZE×SIZE values in [0, 1]."""
    return Image.fromarray((255 * np.dstack([*planes]).clip(0, 1)).round().astype(np.uint8))
