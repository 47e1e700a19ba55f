"""Stained cells: bodies, fibres and grains that glow, and add up, on a dark ground."""

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from aurora.sources.drawn import SIZE, as_image, blurred, clouds, log_uniform

#: Strokes are drawn this many times too large, so that shrinking smooths them.
OVERSIZE = 2


def draw_cells(seed: int) -> Image.Image:
    random = np.random.default_rng([seed, 3])
    stains = np.stack([_stain(random) for _ in range(3)])
    if random.random() < 0.6:  # one dye, in one hue
        stains = stains[:1] * random.lognormal(0, 0.2, (3, 1, 1))
    # A detector's offset keeps even the empty ground above zero.
    return as_image(stains + random.uniform(0, 0.25) ** 2)


def _stain(random: Generator) -> np.ndarray:
    bodies = clouds(random, log_uniform(random, 5, 28)) - random.uniform(-0.8, 1.2)
    inside = 0.5 + 0.5 * np.tanh(bodies * log_uniform(random, 3, 60))
    mottling = np.exp(random.uniform(0, 0.35) * clouds(random, log_uniform(random, 1, 6)))
    membranes = np.exp(-((bodies * log_uniform(random, 8, 30)) ** 2))
    fibres = _strokes(random, round(log_uniform(random, 20, 900)), log_uniform(random, 12, 120))
    grains = _strokes(random, round(log_uniform(random, 40, 1500)), log_uniform(random, 1, 8))
    parts = np.stack([inside * mottling, membranes, inside * fibres, inside * grains])
    shares = random.dirichlet([0.9, 0.3, 0.7, 0.6]) * [1, 1, 2, 2]
    light = np.tensordot(shares, parts, 1) * np.exp(0.5 * random.random() * clouds(random, 14))
    # What lies outside the focal plane shows as a halo.
    halo = random.uniform(0, 0.6) * blurred(light, log_uniform(random, 3, 14))
    light = blurred(light, log_uniform(random, 0.5, 2.2)) + halo
    return light * (log_uniform(random, 0.15, 1.1) / np.quantile(light, 0.998))


def _strokes(random: Generator, count: int, length: float) -> np.ndarray:
    """Gently bent lines that follow a common flow, more or less."""
    flow = random.uniform(0, np.pi) + 0.6 * clouds(random, 30)
    disorder, thickness = log_uniform(random, 0.05, 2), log_uniform(random, 1.5, 6)
    canvas = Image.new("F", (OVERSIZE * SIZE,) * 2)
    pen, along = ImageDraw.Draw(canvas), np.linspace(-0.5, 0.5, 6)
    for brightness in np.sort(random.lognormal(-0.5, 0.6, count)):
        x, y = random.uniform(0, SIZE, 2)
        bent = (along + 0.2j * random.normal() * along**2) * length * random.lognormal(0, 0.4)
        turn = np.exp(1j * (flow[int(y), int(x)] + disorder * random.normal()))
        points = OVERSIZE * (complex(x, y) + bent * turn)
        pen.line(points.view(np.float64).tolist(), float(brightness), round(thickness))
    return np.asarray(canvas.reduce(OVERSIZE))
