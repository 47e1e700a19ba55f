"""Noise that is independent from pixel to pixel. Levels are on the scale 0 to 255."""

from dataclasses import dataclass

import torch
from torch import Tensor

from aurora.noise.base import Draws, Level, Noise, level_name


@dataclass(frozen=True, kw_only=True)
class Gaussian(Noise):
    """y = x + sigma · n, unclipped. A range of `sigma` trains a blind denoiser."""

    kind = "gaussian"
    mergeable = True
    sigma: Level = 25.0

    @property
    def task(self) -> str:
        return f"gaussian-{level_name(self.sigma)}"

    def __call__(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        draw = Draws(clean, generator)
        return clean + draw.uniform(self.sigma) / 255 * draw.white()


@dataclass(frozen=True, kw_only=True)
class PoissonGaussian(Noise):
    """y = g · Poisson(x / g) + read · n, clipped, where g = shot².

    So `shot` is the photon noise's deviation at white, and `read` the deviation at black.
    """

    kind = "poisson-gaussian"
    mergeable = True
    shot: Level = (2.0, 25.0)
    read: Level = (0.0, 8.0)

    def __call__(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        draw = Draws(clean, generator)
        gain = (draw.uniform(self.shot) / 255).square().clamp(min=1e-8)
        photons = torch.poisson(clean / gain, generator)
        return (gain * photons + draw.uniform(self.read) / 255 * draw.white()).clamp(0, 1)


@dataclass(frozen=True, kw_only=True)
class Speckle(Noise):
    """y = x · (1 + sigma · n), clipped. So `sigma` is the deviation at white."""

    kind = "speckle"
    mergeable = True
    sigma: Level = 50.0

    @property
    def task(self) -> str:
        return f"speckle-{level_name(self.sigma)}"

    def __call__(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        draw = Draws(clean, generator)
        return (clean * (1 + draw.uniform(self.sigma) / 255 * draw.white())).clamp(0, 1)
