"""Seeded detector images with a known noise-free reference."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import distance_transform_edt, gaussian_filter

from aurora.images.pixels import as_type, limits_of

SIDE = 160
DTYPES = ["uint8", "uint16", "int16", "int32", "float32", "float64"]


def draw_cells(side, seed):
    """Return smooth blobs in [0, 1] on a zero background."""
    field = gaussian_filter(np.random.default_rng(seed).normal(size=(side, side)), 5)
    blobs = gaussian_filter(np.maximum(field / field.std() - 0.5, 0), 1)
    return blobs / blobs.max()


def draw_discs(side, seed):
    generator, (y, x) = np.random.default_rng(seed), np.indices((side, side)) / side
    image = np.zeros((side, side))
    for row, column, radius, level in generator.uniform((0, 0, 0.03, 0), (1, 1, 0.2, 1), (14, 4)):
        image[np.hypot(y - row, x - column) < radius] = level
    return gaussian_filter(image, 0.6)


def draw_fibers(side, seed):
    field = gaussian_filter(np.random.default_rng(seed).normal(size=(side, side)), 9)
    distance = field / np.hypot(*np.gradient(field))
    return gaussian_filter(np.exp(-np.square(distance)), 0.7)


def draw_puncta(side, seed):
    generator = np.random.default_rng(seed)
    points = generator.random((side, side)) * (generator.random((side, side)) < 0.004)
    image = gaussian_filter(points, 1.4)
    return image / image.max()


def draw_rectangles(side, seed):
    """Flat patches with edges that no lens has blurred."""
    return np.random.default_rng(seed).random((7, 5)).repeat(23, 0).repeat(37, 1)[:side, :side]


def draw_flat_field(side, seed):
    return np.ones((side, side))


SCENES = [draw_cells, draw_discs, draw_fibers, draw_puncta, draw_rectangles, draw_flat_field]


@dataclass(frozen=True)
class Sample:
    description: str
    noisy: np.ndarray
    clean: np.ndarray
    #: The noise variance of each pixel, and the value of zero photons.
    variance: np.ndarray
    offset: float
    #: The same scene and noise without the bright spot and the border.
    undisturbed: np.ndarray
    #: Each pixel's distance from the spot and the border.
    distance: np.ndarray
    border: np.ndarray


def draw_sample(seed):
    generator, (y, x) = np.random.default_rng(seed), np.indices((SIDE, SIDE))

    def draw_log_uniform(low, high):
        return np.exp(generator.uniform(np.log(low), np.log(high)))

    draw_scene, peak = SCENES[seed % len(SCENES)], draw_log_uniform(0.1, 10_000)
    photons = peak * (draw_scene(SIDE, seed) + generator.uniform(0.05, 0.5))
    read_sigma = draw_log_uniform(0.3, 5) * (generator.random() < 0.6)
    sigma = np.sqrt(photons.mean() + read_sigma**2)
    # The ramp is a background without shot noise, with a slope in σ per pixel.
    slope, angle = draw_log_uniform(0.01, 3) * (generator.random() < 0.3), generator.uniform(0, 7)
    ramp = slope * sigma * (x * np.cos(angle) + y * np.sin(angle))
    ramp -= ramp.min()
    counts = generator.poisson(photons) + generator.normal(0, read_sigma, photons.shape) + ramp

    height = draw_log_uniform(10, 10_000) * (generator.random() < 0.5)
    (row, column), width = generator.uniform(0, SIDE, 2), draw_log_uniform(1, 6)
    spot = height * sigma * np.exp(-((y - row) ** 2 + (x - column) ** 2) / (2 * width**2))
    thickness = int(generator.integers(2, 30)) * (generator.random() < 0.4)
    border = np.rot90(y < thickness, generator.integers(4))
    disturbed = counts + generator.poisson(spot)

    dtype = generator.choice([name for name in DTYPES if limits_of(name)[1] > disturbed.max() + 30])
    if np.issubdtype(dtype, np.integer):
        low, high = limits_of(dtype)
        least, span = min(counts.min(), 0), disturbed.max() - min(counts.min(), 0)
        largest_gain = np.clip((high - low) / span, 1, 1e6)
        gain = 1 if generator.random() < 0.5 else draw_log_uniform(1, largest_gain)
        slack = max(high - low - gain * span, 0) * generator.random() * (generator.random() < 0.7)
        offset = np.ceil(low - gain * least) + np.floor(slack)
    else:
        gain = draw_log_uniform(1e-6, 1e6)
        largest_offset = 1e4 if dtype == "float32" else 1e9
        offset = gain * sigma * generator.choice([-1, 0, 1]) * draw_log_uniform(1, largest_offset)

    noisy, undisturbed = (as_type(gain * values + offset, dtype) for values in (disturbed, counts))
    clean = gain * (photons + ramp + spot) + offset
    noisy[border] = clean[border] = generator.choice([0, noisy.min(), noisy.max()])
    is_disturbed = border | (spot > sigma)
    return Sample(
        f"seed {seed}: {draw_scene.__name__}, {peak:.3g} photons, read noise {read_sigma:.2g}, "
        f"slope {slope:.2g}, spot {height:.0f} σ of width {width:.1f}, border {thickness}, "
        f"{dtype}, gain {gain:.2g}, offset {offset:.2g}",
        noisy,
        clean,
        gain**2 * (photons + spot + read_sigma**2) * ~border,
        offset,
        undisturbed,
        distance_transform_edt(~is_disturbed) if is_disturbed.any() else np.full(y.shape, np.inf),
        border,
    )


def average_blocks(values, side=32):
    return values.reshape(len(values) // side, side, -1, side).mean((1, 3))


def measure_block_harm(sample, result):
    """Return the largest increase of a block's squared error, in dB."""
    before, after = (average_blocks(np.square(x - sample.clean)) for x in (sample.noisy, result))
    return 10 * np.log10(np.max(after / before))


def measure_mean_drift(sample, result):
    """Return the largest change of a block's mean, as a multiple of its bound."""
    drift = np.abs(average_blocks(result.astype(float) - sample.noisy))
    standard_error = np.sqrt(average_blocks(sample.variance)) / 32
    # 2% of the signal, so that a large offset does not loosen the bound.
    signal = average_blocks((sample.clean - sample.offset) * ~sample.border)
    return np.max(drift / np.maximum(2 * standard_error, 0.02 * signal))


def measure_distant_loss(sample, result, undisturbed_result):
    """Return what the spot and the border cost beyond 32 pixels from them, in dB."""
    is_distant = sample.distance > 32
    errors = [np.square(x - sample.clean)[is_distant].mean() for x in (result, undisturbed_result)]
    return 10 * np.log10(errors[0] / errors[1])
