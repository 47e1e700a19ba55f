"""Denoising a developed RAW image, whose noise extends below 0, with a model of photographs."""

from collections.abc import Callable, Iterator

import numpy as np

from aurora.images.tone import linear_of_srgb, srgb_of_linear

#: In sRGB, the brightnesses at which the mean is measured. Nothing is clipped above the last.
LEVELS = np.linspace(0, 0.6, 5)
#: The greatest change of a mean, as a multiple of what clipping at black added to it.
MAX_SHIFT = 2
#: A level with about this many pixels gets half of its shift, since its mean is uncertain.
PRIOR_PIXEL_COUNT = 200
BAND_HEIGHT = 64


def denoise_sensor_light(
    light: np.ndarray, denoise: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """Return linear H×W×C `light` denoised by `denoise`, which takes and returns sRGB in [0, 1].

    The model sees clipped noise, so it misjudges the shadows. The mean of `light` at each
    brightness is restored afterwards: a mean for each location would bring blotches back.
    """
    encoded = np.empty(light.shape, np.float32)
    for rows in _iterate_bands(light):
        encoded[rows] = srgb_of_linear(light[rows].clip(0, 1))
    result = denoise(encoded)
    del encoded

    residual, clipped = np.zeros((2, len(LEVELS), light.shape[2]))
    counts = np.full((len(LEVELS), 1), float(PRIOR_PIXEL_COUNT))
    for rows in _iterate_bands(light):
        weights, noisy = _compute_weights(result[rows]).T, light[rows].reshape(-1, light.shape[2])
        residual += weights @ (noisy - linear_of_srgb(result[rows]).reshape(noisy.shape))
        clipped -= weights @ np.minimum(noisy, 0)
        counts += weights.sum(1, keepdims=True)
    # The bound leaves alone a model that changes brightness on purpose, and a camera that clips.
    shifts = (residual.clip(-MAX_SHIFT * clipped, MAX_SHIFT * clipped) / counts).astype(np.float32)
    for rows in _iterate_bands(light):
        band = result[rows]
        band[:] = linear_of_srgb(band) + (_compute_weights(band) @ shifts).reshape(band.shape)
    return result


def _iterate_bands(image: np.ndarray) -> Iterator[slice]:
    return (slice(top, top + BAND_HEIGHT) for top in range(0, len(image), BAND_HEIGHT))


def _compute_weights(encoded: np.ndarray) -> np.ndarray:
    """Return pixels×levels weights that interpolate linearly between `LEVELS`."""
    brightness = np.maximum.reduce([*encoded.reshape(-1, encoded.shape[2]).T])
    return (1 - np.abs(brightness[:, None] - LEVELS.astype(np.float32)) / float(LEVELS[1])).clip(0)
