"""Dead leaves: pictures of shapes that fall on each other, with the statistics of photographs.

Unlike photographs they have no noise of their own and no owner. Each is a few layers of shaded
and textured shapes, and each layer is blurred as if by a lens focused on another.
"""

from dataclasses import dataclass
from io import BytesIO

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw, ImageFilter

from aurora.sources.drawn import SIZE, log_uniform

CREDIT = "Dead-leaves pictures drawn by Aurora, after Lee, Mumford and Huang (2001)."

#: Shapes are drawn this large, so that shrinking smooths their edges.
CANVAS = 2 * SIZE
LAYERS = 3
TEXTURES = 4


@dataclass(frozen=True)
class Style:
    """One set of pictures. Each pair is a range from which a picture draws its own value."""

    name: str
    seeds: range
    #: The blur of what is in focus, in pixels.
    lens: tuple[float, float] = (0.2, 1.3)
    #: How fast a texture's amplitude falls with frequency, and how deep textures are.
    falloff: tuple[float, float] = (0.9, 2.6)
    depth: tuple[float, float] = (0.02, 0.25)
    #: The radius of a layer's smallest shapes, on the canvas.
    radius: tuple[float, float] = (4, 120)
    #: How much the finished picture's centre is magnified.
    zoom: tuple[float, float] | None = None
    #: The JPEG quality at which it has been saved.
    quality: tuple[int, int] | None = None


PLAIN = Style("leaves", range(160))
STYLES = [
    PLAIN,
    # A camera's full-size picture is far smoother than one shrunk for a screen. Only a network
    # that has seen both can tell weak noise on the first from texture in the second.
    Style("leaves-soft", range(1000, 1600), zoom=(1.2, 4.5)),
    Style("leaves-fine", range(2000, 2400), (0.05, 0.5), falloff=(0.2, 1.7), depth=(0.04, 0.35)),
    # Small specks of colour, and a good JPEG's traces, are easily taken for noise.
    Style(
        "leaves-busy",
        range(3000, 3300),
        lens=(0.05, 0.7),
        falloff=(0.5, 2),
        radius=(2, 12),
        quality=(85, 98),
    ),
    # From sharp to soft in one small set, for a run that cannot wait a minute for its pictures.
    Style("leaves-mixed", range(4000, 4160), zoom=(1.0, 4.0)),
]


def draw_leaves(seed: int, style: Style = PLAIN) -> Image.Image:
    random = np.random.default_rng(seed)
    textures = np.stack([_texture(random, style) for _ in range(TEXTURES)])
    palette = _palette(random)
    lens = log_uniform(random, *style.lens)
    picture: np.ndarray = np.zeros((SIZE, SIZE, 3), np.float32)
    for layer in range(LAYERS):
        labels = _scatter(random, style, cover=(1.5, 0.5, 0.25)[layer])
        cover = (labels > 0) | (layer == 0)
        paint = _paint(labels, palette, textures, random, style)
        planes = np.dstack([paint * cover[..., None], cover]) * np.float32(255)
        defocus = log_uniform(random, 0.7, 6) if random.random() < (0.5, 0.3, 0.15)[layer] else 0
        # "RGBa" tells Pillow that the colours are already multiplied by their cover.
        drawn = Image.frombytes("RGBa", (CANVAS, CANVAS), (planes + 0.5).astype(np.uint8).tobytes())
        drawn = drawn.filter(ImageFilter.GaussianBlur(2 * float(np.hypot(lens, defocus))))
        planes = np.asarray(drawn.resize((SIZE, SIZE), Image.Resampling.LANCZOS), np.float32)
        picture = planes[..., :3] + picture * (1 - planes[..., 3:] / 255)
    sharpening = ImageFilter.UnsharpMask(random.uniform(0.8, 2), int(random.integers(90)), 0)
    image = Image.fromarray(picture.round().clip(0, 255).astype(np.uint8)).filter(sharpening)
    return _finish(image, random, style)


def _finish(image: Image.Image, random: Generator, style: Style) -> Image.Image:
    if style.zoom:
        edge = SIZE * (1 - 1 / log_uniform(random, *style.zoom)) / 2
        centre = edge, edge, SIZE - edge, SIZE - edge
        image = image.resize(image.size, Image.Resampling.BICUBIC, centre)
    if style.quality:
        image.save(saved := BytesIO(), "JPEG", quality=int(random.integers(*style.quality)))
        image = Image.open(saved).convert("RGB")
    return image


def _scatter(random: Generator, style: Style, cover: float) -> np.ndarray:
    """The number of the topmost shape at each pixel, or 0 where none fell."""
    # Radii of density 1/r³ make a picture that looks alike at every scale.
    radii = log_uniform(random, *style.radius) / np.sqrt(random.uniform(1e-3, 1, 1000))
    areas = np.cumsum(2 * np.minimum(radii, CANVAS / 3) ** 2)
    radii = radii[: 1 + np.searchsorted(areas, cover * CANVAS**2)]
    kinds = random.choice(3, len(radii), p=random.dirichlet([0.6, 0.6, 0.5]))
    heading, disorder = random.uniform(0, np.pi), random.choice([0.02, 0.3, 3])
    image = Image.new("I", (CANVAS, CANVAS))
    pen = ImageDraw.Draw(image)
    for label, (radius, kind) in enumerate(zip(radii, kinds, strict=True), 1):
        if kind == 0:  # an ellipse
            outline = np.exp(2j * np.pi * np.arange(40) / 40)
        elif kind == 1:  # a box
            outline = np.array([1 + 1j, 1 - 1j, -1 - 1j, -1 + 1j])
        else:  # a stroke, like a wire, a twig or a letter
            along = np.linspace(-1.5, 1.5, 16)
            outline = along + 1j * random.normal() * np.sin(along * random.uniform(0, 3))
        outline = outline.real + 1j * outline.imag * log_uniform(random, 0.15, 1)
        turn = np.exp(1j * (heading + disorder * random.normal()))
        points = outline * radius * turn + complex(*random.uniform(0, CANVAS, 2))
        corners = points.view(np.float64).tolist()
        if kind == 2:
            pen.line(corners, label, round(log_uniform(random, 1.5, 10)), joint="curve")
        else:
            pen.polygon(corners, label)
    return np.asarray(image)


def _palette(random: Generator) -> np.ndarray:
    """A scene's few materials, which differ more in brightness than in hue."""
    count = random.integers(2, 10)
    brightness = random.uniform(0.1, 0.75) + random.normal(0, random.uniform(0.05, 0.3), (count, 1))
    hues = random.normal(0, 0.12, 3) + random.normal(0, log_uniform(random, 0.04, 0.6), (count, 3))
    return (np.abs(brightness) * np.exp(hues)).clip(0.02, 1)


def _paint(
    labels: np.ndarray, palette: np.ndarray, textures: np.ndarray, random: Generator, style: Style
) -> np.ndarray:
    """Give each shape a colour, and its own blend of the textures."""
    count = labels.max() + 1
    colours = palette[random.integers(len(palette), size=count)]
    colours = colours * np.exp(random.normal(0, log_uniform(random, 0.04, 0.4), (count, 1)))
    depths = log_uniform(random, *style.depth) * random.normal(size=(TEXTURES, count))
    depths *= random.random(depths.shape) < 0.4
    relief = (depths.astype(np.float32).take(labels, axis=1) * textures).sum(axis=0)
    tint = random.normal(1, 0.15, 3).astype(np.float32)
    paint = colours.astype(np.float32).take(labels, axis=0) * np.exp(relief[..., None] * tint)
    return paint.clip(0, 1)


def _texture(random: Generator, style: Style) -> np.ndarray:
    """A field of unit deviation: smooth shading, fractal roughness, wood grain or a weave."""
    frequency = np.fft.rfftfreq(CANVAS) + 1j * np.fft.fftfreq(CANVAS)[:, None]
    frequency = (frequency * np.exp(1j * random.uniform(0, np.pi))).astype(np.complex64)
    stretch = log_uniform(random, 1, 12) if random.random() < 0.4 else 1
    distance = np.hypot(frequency.real * stretch, frequency.imag) + 1 / CANVAS
    gains = distance ** -random.uniform(*style.falloff)
    if random.random() < 0.2:
        gains = 1 / (1e-5 + np.abs(frequency - log_uniform(random, 0.02, 0.14)) ** 2)
    white = random.standard_normal((*gains.shape, 2), np.float32).view(np.complex64)[..., 0]
    field = np.fft.irfft2(white * gains)
    field = (field - field.mean()) / field.std()
    return np.tanh(4 * field) if random.random() < 0.25 else field
