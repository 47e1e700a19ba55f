"""Linear, unclipped detector noise on scenes of high dynamic range, for equivariant networks."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from aurora.noise.base import Draws, Level, Noise
from aurora.noise.bayer import Demosaicer

#: Larger counts are drawn from a normal distribution. CUDA's Poisson sampler saturates at 2³².
MAX_POISSON_MEAN = 1000.0
#: Structures are sized in units of the noise, or of this deviation if that is larger.
MIN_DEVIATION = 0.2 / 255
SPOT_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class Detector(Noise):
    """Poisson and Gaussian noise. Spots, steps, ramps and masks appear in the target as well.

    Each patch has its own detector. Values may lie far outside [0, 1].
    """

    kind = "detector"
    mergeable = True
    #: The photon noise's deviation at white, where 255 is one photon; drawn log-uniformly.
    shot: Level = (3.0, 300.0)
    #: The deviation of additive Gaussian noise, from 0 to 255; drawn log-uniformly.
    sigma: Level = 0.0
    #: The fraction of patches with read noise, uneven gain, smear or rounding, not exact counts.
    analog: float = 0.7
    #: The fraction of RGB patches whose noise is white-balanced and demosaiced.
    mosaic: float = 0.0
    #: The fraction of patches with bright spots; likewise with steps, ramps and constant masks.
    structures: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("analog", "mosaic", "structures"):
            if not 0 <= getattr(self, name) <= 1:
                raise ValueError(f"{name} must be from 0 to 1, not {getattr(self, name)}")

    def __call__(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        draw = Draws(clean, generator)
        return self._add_noise(clean, *self._draw_levels(draw), draw)

    def make_pair(self, clean: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        draw = Draws(clean, generator)
        photon, sigma = self._draw_levels(draw)
        # Removing the darkest level leaves backgrounds with almost no photons.
        light = clean - clean.amin((2, 3), keepdim=True) * draw.uniform((-1, 2)).clamp(0, 0.98)
        deviation = _estimate_deviation(light, photon, sigma).clamp(min=MIN_DEVIATION)
        light = light + draw.happens(self.structures) * deviation * _draw_spots(draw)
        steps = draw.happens(self.structures) * deviation * _draw_steps(draw)
        has_shot_noise = draw.happens(0.4)
        light = light + steps.abs() * has_shot_noise
        bias = steps * ~has_shot_noise + draw.happens(self.structures) * deviation * _draw_ramp(
            draw
        )
        noisy, target = self._add_noise(light, photon, sigma, draw) + bias, light + bias

        has_mask = draw.happens(self.structures)
        background = target[..., :1, :1].mean(1, keepdim=True)
        offset = deviation * draw.log_uniform((2, 10_000))
        is_saturated = has_mask & draw.happens(0.3)
        ceiling = (background + offset).masked_fill(~is_saturated, math.inf)
        mask = has_mask & ~is_saturated & _draw_mask(draw)
        fill = background + offset * torch.where(draw.happens(0.75), -1, 1)
        return fill.where(mask, noisy.minimum(ceiling)), fill.where(mask, target.minimum(ceiling))

    def _draw_levels(self, draw: Draws) -> tuple[Tensor, Tensor]:
        """The value of one photon, and the deviation of the Gaussian noise."""
        return (draw.log_uniform(self.shot) / 255).square(), draw.log_uniform(self.sigma) / 255

    def _add_noise(self, light: Tensor, photon: Tensor, sigma: Tensor, draw: Draws) -> Tensor:
        is_analog = draw.happens(self.analog)
        is_mosaic = draw.happens(self.mosaic) & (light.shape[1] == 3)
        is_scanned = is_analog & ~is_mosaic & draw.happens(0.45)
        mean = light.clamp(min=0) / photon
        count = torch.poisson(mean.clamp(max=MAX_POISSON_MEAN), draw.generator)
        # A photomultiplier gives each photon a different gain.
        spread = draw.uniform((-0.5, 0.9)).clamp(min=0) * (is_analog & ~is_mosaic)
        variance, white = (spread.square() / count.clamp(min=1)).log1p(), draw.white()
        counted = photon * count * (variance.sqrt() * white - variance / 2).exp()
        approximated = light + photon * (mean * (1 + spread.square())).sqrt() * white
        noise = approximated.where(mean > MAX_POISSON_MEAN, counted) - light
        read = photon * draw.log_uniform((0.05, 4)) * is_analog
        is_read_smeared = draw.happens(0.5)
        gaussian = (sigma.square() + read.square()).sqrt() * draw.white()
        noise = _smear(noise + gaussian * is_read_smeared, is_scanned, draw)
        noise = noise + gaussian * ~is_read_smeared
        if light.shape[1] == 3:
            noise = _demosaic_noise(light, noise, draw).where(is_mosaic, noise)
        noisy = light + noise
        step = noise.abs().sqrt().mean((1, 2, 3), keepdim=True).square() * draw.uniform((0.3, 2))
        is_rounded = is_analog & draw.happens(0.3) & (step > 1e-6)
        return ((noisy / step).round() * step).where(is_rounded, noisy)


def _estimate_deviation(light: Tensor, photon: Tensor, sigma: Tensor) -> Tensor:
    return (photon * light.mean((1, 2, 3), keepdim=True) + sigma.square()).sqrt()


def _smear(noise: Tensor, is_scanned: Tensor, draw: Draws) -> Tensor:
    """Spread the noise along the scan line, and less across it."""
    along = draw.uniform((0, 0.5)) * is_scanned
    across, is_horizontal = along * draw.uniform((0, 1)).square(), draw.happens(0.5)
    for axis, is_line in ((3, is_horizontal), (2, ~is_horizontal)):
        weight = along.where(is_line, across)
        noise = (noise + weight * (noise.roll(1, axis) + noise.roll(-1, axis))) / (1 + 2 * weight)
    return noise


def _demosaic_noise(light: Tensor, noise: Tensor, draw: Draws) -> Tensor:
    """The effect of `noise` after white balance, demosaicing and a color matrix."""
    demosaic = Demosaicer(draw)
    red, blue = draw.log_uniform((1, 2.2)), draw.log_uniform((1, 2.2))
    noise = noise * torch.cat([red, torch.ones_like(red), blue], dim=1)
    noisy, clean = (
        demosaic((planes * demosaic.sites).sum(1, keepdim=True))
        for planes in (light + noise, light)
    )
    noise = noisy - clean
    return noise + sum(draw.uniform((0, 0.5)) * (noise - noise.roll(shift, 1)) for shift in (1, 2))


def _draw_coordinates(draw: Draws) -> tuple[Tensor, Tensor]:
    """Perpendicular distances in pixels from a random point, with a random rotation or none."""
    rows, columns = (
        torch.arange(size, device=draw.batch.device) - draw.uniform((-0.05 * size, 1.05 * size))
        for size in draw.batch.shape[2:]
    )
    quarter_turns = draw.uniform((0, 4))
    angle = quarter_turns.floor().where(draw.happens(0.5), quarter_turns) * (math.pi / 2)
    cosine, sine = angle.cos(), angle.sin()
    return cosine * columns + sine * rows.mT, cosine * rows.mT - sine * columns


def _draw_spots(draw: Draws) -> Tensor:
    """Gaussian spots and sharp-edged disks, of up to 30,000 in each channel."""
    total = torch.zeros_like(draw.batch)
    for index in range(SPOT_COUNT):
        along, across = _draw_coordinates(draw)
        stretch = draw.log_uniform((1, 4)).where(draw.happens(0.25), 1.0)
        radius, width = (along / stretch).hypot(across), draw.log_uniform((0.4, 10))
        gaussian = (-0.5 * (radius / width).square()).clamp(min=-40).exp()
        disk = ((1.5 * width - radius) / draw.log_uniform((0.05, 1.5))).clamp(min=-40).sigmoid()
        tint = (0.5 * draw.white()[..., :1, :1]).exp()
        peak = draw.log_uniform((10, 30_000)) * draw.happens(0.5**index) * tint
        total = total + peak * gaussian.where(draw.happens(0.75), disk)
    return total


def _draw_steps(draw: Draws) -> Tensor:
    """Perfectly sharp edges and corners, whose height and sign differ between channels."""
    along, across = _draw_coordinates(draw)
    is_inside = along.abs() < draw.log_uniform((2, 200))
    height = draw.log_uniform((5, 10_000))
    return height * sum(
        area * draw.happens(0.7) * draw.white()[..., :1, :1]
        for area in (along > 0, across > 0, is_inside & (across > 0))
    )


def _draw_ramp(draw: Draws) -> Tensor:
    """A slope of up to 50 per pixel, which is linear or part of a long wave."""
    along, _ = _draw_coordinates(draw)
    length = draw.log_uniform((20, 2000))
    return draw.log_uniform((0.03, 50)) * length * (along / length).sin()


def _draw_mask(draw: Draws) -> Tensor:
    """A border along an edge, a half plane, a disk, the outside of a disk, or a thin line."""
    along, across = _draw_coordinates(draw)
    radius, shape = along.hypot(across), draw.uniform((0, 1))
    size = min(draw.batch.shape[2:])
    border = along - along.amin((2, 3), keepdim=True) < draw.log_uniform((1, 1 + size / 3))
    alternatives = (
        (0.55, along < 0),
        (0.7, radius < draw.log_uniform((3, 3 + size / 3))),
        (0.8, radius > draw.uniform((size / 2, size))),
        (0.9, along.abs() < draw.log_uniform((0.5, 5))),
    )
    for threshold, alternative in alternatives:
        border = alternative.where(shape > threshold, border)
    return border
