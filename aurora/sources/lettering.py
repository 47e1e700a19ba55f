"""Print, and fine regular patterns. A network that has seen none takes them for noise."""

import string

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFont

from aurora.sources.drawn import SIZE, as_image, log_uniform

CHARACTERS = list(3 * string.ascii_lowercase + string.ascii_uppercase + string.digits + 16 * " ")
PATTERN_SIZE = 80


def draw_print(seed: int) -> Image.Image:
    random = np.random.default_rng([seed, 2])
    cover = _lines(random)
    if random.random() < 0.5:
        top, left = random.integers(SIZE - PATTERN_SIZE, size=2)
        cover[top : top + PATTERN_SIZE, left : left + PATTERN_SIZE] = _pattern(random)
    levels = random.permutation([random.uniform(0.5, 1), random.uniform(0, 0.4)])
    tints = random.lognormal(0, random.choice([0, 0.15]), (2, 3))
    paper, ink = (levels[:, None] * tints)[..., None, None]
    return as_image(paper + cover * (ink - paper))


def _lines(random: Generator) -> np.ndarray:
    """How much of each pixel the letters cover."""
    page, size = Image.new("L", (SIZE, SIZE)), round(log_uniform(random, 8, 40))
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(size)
    for top in range(0, SIZE, round(1.3 * size)):
        pen.text((-3, top), "".join(random.choice(CHARACTERS, 3 * SIZE // size)), 255, font)
    if random.random() < 0.6:
        page = page.rotate(random.normal(0, 8), Image.Resampling.BICUBIC)
    return np.asarray(page) / 255


def _pattern(random: Generator) -> np.ndarray:
    """Stripes or a checkerboard, of one to four pixels."""
    rows, columns = np.indices((PATTERN_SIZE, PATTERN_SIZE)) // random.choice([1, 1, 2, 3, 4])
    return (rows + columns * (random.random() < 0.6)) % 2
