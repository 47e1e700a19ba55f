"""Points of light on a dark ground: a night sky, or beads under a microscope.

A network that has seen none takes them for noise.
"""

import numpy as np
from PIL import Image

from aurora.sources.drawn import SIZE, as_image, blurred, clouds, log_uniform


def draw_stars(seed: int) -> Image.Image:
    random = np.random.default_rng([seed, 1])
    count, width = round(log_uniform(random, 10, 600)), log_uniform(random, 0.6, 2)
    # Most are faint, as in the sky.
    peaks = log_uniform(random, 0.03, 0.12) * random.random(count) ** -0.8
    points = np.zeros((3, SIZE, SIZE))
    rows, columns = random.integers(SIZE, size=(2, count))
    points[:, rows, columns] = peaks * random.lognormal(0, 0.15, (3, count)) * 2 * np.pi * width**2
    haze = np.exp(random.uniform(0, 0.4) * clouds(random, log_uniform(random, 4, 32)))
    sky = 0.3 * random.random() ** 2 * random.lognormal(0, 0.25, (3, 1, 1)) * haze
    return as_image(sky + blurred(points, width))
