"""Noise as a camera makes it: born on the sensor, and shaped by all that develops the picture."""

from dataclasses import dataclass

import torch
from torch import Tensor

from aurora.noise.base import Draws, Level
from aurora.noise.bayer import bayer_sites
from aurora.noise.colour import from_ycbcr, to_ycbcr
from aurora.noise.jpeg import Compressible

GAMMA = 2.2
#: The pixel value at which `strength` is stated.
MID_GREY = 0.4
#: The share of the noise in brightness that demosaicing typically leaves.
DEMOSAICING_GAIN = 0.75


@dataclass(frozen=True, kw_only=True)
class Camera(Compressible):
    """Takes each patch back to linear light, and develops it again through a camera of its own.

    Shot and read noise pass through white balance, demosaicing, a colour matrix, a tone curve,
    noise reduction, sharpening, perhaps JPEG, and rounding to 8 bits. Before JPEG the filters
    touch only the noise, since the clean photograph has been through a camera's already.
    """

    kind = "camera"
    mergeable = True
    #: About the deviation of brightness at mid grey, from 0 to 255; drawn log-uniformly.
    strength: Level = (1.5, 12.0)
    #: The deviation of colour, relative to that of brightness; drawn log-uniformly.
    chroma: Level = (0.25, 1.0)
    #: The radius of the colour blotches in pixels; drawn log-uniformly.
    blotch: Level = (0.5, 3.0)
    jpeg: float = 0.4

    def __call__(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        colour = clean.expand(-1, 3, -1, -1).contiguous()
        draw = Draws(colour, generator)
        luma, chroma = self._finish(self._expose(colour, draw), draw)
        noise = luma if clean.shape[1] == 1 else from_ycbcr(luma, chroma)
        return self._saved(clean + noise, draw)

    def _expose(self, clean: Tensor, draw: Draws) -> Tensor:
        """The sensor's noise, as it is after the tone curve."""
        tone = _ToneCurve(toe=draw.log_uniform((0.05, 0.35)), shoulder=draw.uniform((0.3, 1.8)))
        # The colour matrix restores the saturation that the sensor's overlapping filters lose.
        saturation = draw.uniform((1.0, 1.8))
        red, blue = draw.log_uniform((1.1, 2.4)), draw.log_uniform((1.3, 3.0))
        gains = torch.cat([red, torch.ones_like(red), blue], dim=1)

        light = tone.to_light(clean)
        grey = tone.to_light(torch.full_like(red, MID_GREY))
        strength = draw.log_uniform(self.strength) / 255
        spread = (tone.to_light(MID_GREY + strength) - tone.to_light(MID_GREY - strength)) / 2
        # Photons vary in proportion to their number, and read noise is the same everywhere.
        read = draw.log_uniform((0.01, 0.5))
        shot = (1 - read) * _saturate(light, 1 / saturation).clamp(min=0) / (gains * grey)
        noise = _demosaic(gains * spread * (shot + read).sqrt() * draw.white(1), draw)
        noise = _saturate(noise, saturation) / DEMOSAICING_GAIN
        # Taken both ways, so that the curve's bend does not teach the network to brighten.
        return (tone.to_pixels(light + noise) - tone.to_pixels(light - noise)) / 2

    def _finish(self, noise: Tensor, draw: Draws) -> tuple[Tensor, Tensor]:
        """Noise reduction and sharpening, which set the size of the grain and the blotches."""
        luma, chroma = to_ycbcr(noise)
        size = _deviation(luma)
        luma = _smooth(luma, draw.uniform((0.2, 0.9)))
        luma = luma + draw.uniform((0, 1.5)) * (luma - _smooth(luma, draw.uniform((0.8, 2.0))))
        chroma = _smooth(chroma, draw.log_uniform(self.blotch))
        colour_size = size * draw.log_uniform(self.chroma)
        return luma * (size / _deviation(luma)), chroma * (colour_size / _deviation(chroma))


@dataclass(frozen=True, kw_only=True)
class Smoothed(Camera):
    """What a camera's adaptive noise reduction leaves: specks, mostly where there is detail.

    Such noise is far from Gaussian, so a network that has seen none takes it for texture.
    """

    kind = "smoothed"
    mergeable = True
    strength: Level = (2.0, 8.0)
    chroma: Level = (0.15, 0.8)
    blotch: Level = (0.7, 5.0)
    jpeg: float = 0.7
    quality: Level = (65.0, 92.0)

    def _expose(self, clean: Tensor, draw: Draws) -> Tensor:
        luma, radius = to_ycbcr(clean)[0], draw.log_uniform((1.0, 3.0))
        detail = _smooth((luma - _smooth(luma, radius)).abs(), radius)
        chance = _smooth(draw.white(1), radius)
        spared = 1 + draw.uniform((0, 2)) * (detail / draw.log_uniform((0.004, 0.03))).tanh()
        spared = spared * (draw.uniform((0, 0.4)) * chance / _deviation(chance)).exp()
        return super()._expose(clean, draw) * (spared / _deviation(spared))

    def _finish(self, noise: Tensor, draw: Draws) -> tuple[Tensor, Tensor]:
        luma, chroma = super()._finish(noise, draw)
        size = _deviation(luma)
        # Small differences from the neighbours are evened out, and large ones stay.
        fine = luma - _smooth(luma, draw.uniform((0.8, 2.0)))
        threshold = draw.uniform((0.01, 1.5)) * size
        luma = luma - draw.uniform((0, 1)) * threshold * (fine / threshold).tanh()
        return luma * (size / _deviation(luma)), chroma


@dataclass(frozen=True, kw_only=True)
class Sharpened(Smoothed):
    """`Smoothed` noise on a scene whose finest detail the camera has exaggerated.

    In real pairs, a single frame has more of such detail than the mean of many frames has.
    """

    kind = "sharpened"
    mergeable = True
    #: The amount of an unsharp mask whose radius is under one pixel.
    amount: Level = (0.0, 1.2)

    def __call__(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        draw = Draws(clean, generator)
        detail = clean - _smooth(clean, draw.uniform((0.6, 0.85)))
        # Cameras limit the overshoot at strong edges.
        limit = draw.log_uniform((8 / 255, 40 / 255))
        sharpened = clean + draw.uniform(self.amount) * limit * (detail / limit).tanh()
        return super().__call__(sharpened.clamp(0, 1), generator)


@dataclass(frozen=True)
class _ToneCurve:
    """A gamma curve whose `toe` limits the slope at black, and whose `shoulder` flattens white."""

    toe: Tensor
    shoulder: Tensor

    def to_light(self, pixels: Tensor) -> Tensor:
        encoded = (pixels.clamp(0, 1) * self.shoulder.tanh()).atanh() / self.shoulder
        return (encoded + self.toe) ** GAMMA - self.toe**GAMMA

    def to_pixels(self, light: Tensor) -> Tensor:
        encoded = (light + self.toe**GAMMA).clamp(min=0) ** (1 / GAMMA) - self.toe
        return (encoded * self.shoulder).tanh() / self.shoulder.tanh()


def _saturate(light: Tensor, factor: Tensor) -> Tensor:
    return light.mean(1, keepdim=True).lerp(light, factor)


def _demosaic(noise: Tensor, draw: Draws) -> Tensor:
    """Keep one colour at each pixel of a Bayer mosaic, and estimate the other two."""
    sites = bayer_sites(draw)
    radius = draw.uniform((0.5, 0.9))
    planes = _smooth(noise * sites, radius) / _smooth(sites, radius).clamp(min=1e-3)
    # Plain interpolation gives a pixel's fine detail to its own colour; better methods, to all.
    detail = ((noise - _smooth(planes, radius)) * sites).sum(1, keepdim=True)
    return planes + draw.uniform((0, 1)) * detail


def _smooth(planes: Tensor, radius: Tensor) -> Tensor:
    """Blur each patch with a Gaussian of its own deviation."""

    def band(size: int) -> Tensor:
        position = torch.arange(size, device=planes.device)
        exponent = -0.5 * ((position[:, None] - position) / radius).square()
        # The floor keeps denormals, which are slow, out of the products.
        return exponent.clamp(min=-30).softmax(dim=-1)

    return band(planes.shape[-2]) @ planes @ band(planes.shape[-1]).mT


def _deviation(noise: Tensor) -> Tensor:
    return noise.square().mean(dim=(1, 2, 3), keepdim=True).sqrt().clamp(min=1e-8)
