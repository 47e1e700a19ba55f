"""DNG's opcodes for vignetting, distortion and lateral chromatic aberration.

Their coordinates have the origin at the optical center, and the farthest corner at radius 1.
"""

import struct
from collections.abc import Callable, Iterator
from math import hypot

import numpy as np
import pyvips
from numpy.polynomial.polynomial import polyval

BAND_HEIGHT = 128

#: Maps the coefficients, and the corrected image's x and y, to the uncorrected image's.
Distortion = Callable[[np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class _Coordinates:
    def __init__(self, image: np.ndarray, parameters: bytes) -> None:
        """`parameters` end with the center, in fractions of the image's width and height."""
        self.height, self.width = image.shape[:2]
        fraction_x, fraction_y = struct.unpack(">2d", parameters[-16:])
        if not (0 <= fraction_x <= 1 and 0 <= fraction_y <= 1):
            raise ValueError(f"the optical center ({fraction_x}, {fraction_y}) is outside [0, 1]")
        self.center_x, self.center_y = fraction_x * (self.width - 1), fraction_y * (self.height - 1)
        self.radius = hypot(
            max(self.center_x, self.width - 1 - self.center_x),
            max(self.center_y, self.height - 1 - self.center_y),
        )

    def iterate_bands(self) -> Iterator[tuple[slice, np.ndarray, np.ndarray]]:
        """Yield each band's rows, its normalized x as a row, and its normalized y as a column."""
        x = (np.arange(self.width, dtype=np.float32) - self.center_x) / self.radius
        y = (np.arange(self.height, dtype=np.float32) - self.center_y) / self.radius
        for top in range(0, self.height, BAND_HEIGHT):
            rows = slice(top, top + BAND_HEIGHT)
            yield rows, x[None], y[rows, None]

    def convert_to_pixels(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return H×W×2 columns and rows, clamped to the image."""
        columns = (self.center_x + self.radius * x).clip(0, self.width - 1)
        return np.dstack([columns, (self.center_y + self.radius * y).clip(0, self.height - 1)])


def fix_vignette(image: np.ndarray, parameters: bytes) -> np.ndarray:
    coefficients = np.array([1, *struct.unpack(">5d16x", parameters)], np.float32)
    for rows, x, y in _Coordinates(image, parameters).iterate_bands():
        image[rows] *= polyval(x**2 + y**2, coefficients)[..., None]
    return image


def warp_rectilinear(image: np.ndarray, parameters: bytes) -> np.ndarray:
    def distort(k: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        squared_radius = x**2 + y**2
        ratio = polyval(squared_radius, k[:4])
        return (
            ratio * x + 2 * k[4] * x * y + k[5] * (squared_radius + 2 * x**2),
            ratio * y + 2 * k[5] * x * y + k[4] * (squared_radius + 2 * y**2),
        )

    return _warp_image(image, parameters, distort, coefficient_count=6)


def warp_fisheye(image: np.ndarray, parameters: bytes) -> np.ndarray:
    def distort(k: np.ndarray, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        radius = np.hypot(x, y).clip(1e-6)
        angle = np.arctan(radius)
        ratio = angle * polyval(angle**2, k) / radius
        return ratio * x, ratio * y

    return _warp_image(image, parameters, distort, coefficient_count=4)


def _warp_image(
    image: np.ndarray, parameters: bytes, distort: Distortion, coefficient_count: int
) -> np.ndarray:
    """`parameters` hold one set of coefficients for all planes, or one for each."""
    sets = np.frombuffer(parameters[4:-16], ">f8").astype(np.float32)
    sets = sets.reshape(int.from_bytes(parameters[:4]), coefficient_count)
    if not np.isfinite(sets).all():
        raise ValueError("a coefficient of the warp is not finite")
    coordinates, bicubic = _Coordinates(image, parameters), pyvips.Interpolate.new("bicubic")
    for plane, coefficients in enumerate(
        np.broadcast_to(sets, (image.shape[2], coefficient_count))
    ):
        source = pyvips.Image.new_from_array(image[..., plane].copy())
        for rows, x, y in coordinates.iterate_bands():
            positions = coordinates.convert_to_pixels(*distort(coefficients, x, y))
            index = pyvips.Image.new_from_array(positions)
            image[rows, :, plane] = source.mapim(index, interpolate=bicubic, extend="copy").numpy()
    return image
