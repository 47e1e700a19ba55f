"""A sensor's noise, developed without noise reduction: as raw converters and phones give it."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from aurora.noise.base import Draws, Level
from aurora.noise.bayer import Demosaicer
from aurora.noise.colour import to_ycbcr
from aurora.noise.jpeg import Compressible

GAMMA = 2.2
#: How much of the two other colours a camera's matrix takes out of red, green and blue.
CROSSTALK = (((0.3, 1), (-0.1, 0.3)), ((0.1, 0.35), (0.05, 0.5)), ((-0.1, 0.15), (0.4, 1)))


@dataclass(frozen=True, kw_only=True)
class Raw(Compressible):
    """Takes each patch back to the mosaic of a camera of its own, adds noise, and develops it.

    The difference from the noiseless development is added to the patch. So the network is not
    taught to undo demosaicing, but does learn the cast that comes of clipping at black.
    """

    kind = "raw"
    mergeable = True
    #: The fraction of sensors whose values are clipped at black.
    clip_probability: ClassVar[float] = 0.85
    #: The number of electrons that make white; drawn log-uniformly.
    electrons: Level = (40.0, 10_000.0)
    #: The deviation at black, in electrons; drawn log-uniformly.
    read: Level = (0.5, 5.0)

    def __call__(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        colour = clean.expand(-1, 3, -1, -1).contiguous()
        draw = Draws(colour, generator)
        converter = self._draw_converter(draw)
        mosaic = converter.undo(colour)
        noise = converter.develop(self._sense(mosaic, draw)) - converter.develop(mosaic)
        return self._saved(clean + (to_ycbcr(noise)[0] if clean.shape[1] == 1 else noise), draw)

    def _draw_converter(self, draw: Draws) -> "_Converter":
        return _Converter(draw)

    def _sense(self, mosaic: Tensor, draw: Draws) -> Tensor:
        white = draw.log_uniform(self.electrons)
        field = draw.white(1)
        lines = torch.where(draw.happens(0.5), field[..., :1], field[..., :1, :])
        banding = draw.uniform((-0.15, 0.15)).clamp(min=0) * lines
        read = draw.log_uniform(self.read) * (draw.white(1) + banding)
        sensed = (torch.poisson(mosaic * white, draw.generator) + read) / white
        return torch.where(draw.happens(self.clip_probability), sensed.clamp(min=0), sensed)


@dataclass(frozen=True, kw_only=True)
class WideRaw(Raw):
    """`Raw` noise from a wider range of converters, which includes those of phones.

    A tone curve with a shoulder makes strong noise darken the midtones, where clipping at black
    lifts the shadows. A network must see both to restore the brightness.
    """

    kind = "raw-wide"
    mergeable = True
    clip_probability = 0.35
    electrons: Level = (30.0, 2000.0)
    read: Level = (0.1, 1.5)

    def _draw_converter(self, draw: Draws) -> "_Converter":
        return _ShoulderConverter(draw)


class _Converter:
    """White balance, demosaicing, a colour matrix and a tone curve, drawn for each patch."""

    S_CURVE_PROBABILITY, TOE = 0.6, (0.05, 0.2)

    def __init__(self, draw: Draws) -> None:
        self._matrix = _colour_matrix(draw)
        self._demosaic = Demosaicer(draw)
        red, blue = draw.log_uniform((1.2, 2.5)), draw.log_uniform((1.3, 2.8))
        gains = torch.cat([red, torch.ones_like(red), blue], dim=1)
        self._gains = (gains * self._demosaic.sites).sum(1, keepdim=True)
        # Black's slope is limited either by an S-curve for contrast, or by a toe like sRGB's.
        self._s_curve = draw.happens(self.S_CURVE_PROBABILITY)
        self._toe = draw.log_uniform(self.TOE) * ~self._s_curve
        self._floor = self._toe**GAMMA
        self._span = (1 + self._toe) ** GAMMA - self._floor

    def develop(self, mosaic: Tensor) -> Tensor:
        sensed = self._demosaic((mosaic * self._gains).clamp(max=1))
        light = self._compress_highlights(_mixed(self._matrix, sensed).clamp(0, 1))
        tones = (light * self._span + self._floor) ** (1 / GAMMA) - self._toe
        return torch.where(self._s_curve, tones.square() * (3 - 2 * tones), tones)

    def undo(self, picture: Tensor) -> Tensor:
        picture = picture.clamp(0, 1)
        tones = torch.where(self._s_curve, 0.5 - ((1 - 2 * picture).asin() / 3).sin(), picture)
        light = ((tones.clamp(min=0) + self._toe) ** GAMMA - self._floor) / self._span
        light = self._expand_highlights(light)
        sensed = _mixed(torch.linalg.inv_ex(self._matrix).inverse, light).clamp(min=0)
        return (sensed * self._demosaic.sites).sum(1, keepdim=True) / self._gains

    def _compress_highlights(self, light: Tensor) -> Tensor:
        return light

    def _expand_highlights(self, light: Tensor) -> Tensor:
        return light


class _ShoulderConverter(_Converter):
    """Often has a weaker color matrix, and the shoulder y = k·x / (1 + (k − 1)·x) after it."""

    S_CURVE_PROBABILITY, TOE = 0.35, (0.03, 0.2)

    def __init__(self, draw: Draws) -> None:
        super().__init__(draw)
        self._slope = torch.where(draw.happens(0.6), draw.log_uniform((1.5, 6)), 1.0)
        strength = torch.where(draw.happens(0.5), draw.uniform((0.2, 0.8)), 1.0)
        self._matrix = torch.eye(3, device=strength.device).lerp(self._matrix, strength[:, 0])

    def _compress_highlights(self, light: Tensor) -> Tensor:
        return self._slope * light / (1 + (self._slope - 1) * light)

    def _expand_highlights(self, light: Tensor) -> Tensor:
        return light / (self._slope - (self._slope - 1) * light)


def _colour_matrix(draw: Draws) -> Tensor:
    """N×3×3, with rows that sum to 1, so that grey stays grey."""
    rows = []
    for own, ranges in enumerate(CROSSTALK):
        row = [-draw.uniform(level).flatten() for level in ranges]
        row.insert(own, 1 - row[0] - row[1])
        rows.append(torch.stack(row, dim=1))
    return torch.stack(rows, dim=1)


def _mixed(matrices: Tensor, planes: Tensor) -> Tensor:
    return (matrices @ planes.flatten(2)).view_as(planes)
