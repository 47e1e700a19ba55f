"""A simple likeness of camera noise: fine grain in brightness, and blotches in colour."""

from dataclasses import dataclass

import torch
from torch import Tensor

from aurora.noise.base import Draws, Level, Noise

BLUR_RADIUS = 5


@dataclass(frozen=True, kw_only=True)
class Correlated(Noise):
    """y = x + strength · (L + chroma · Ch) · (1.2 − falloff · brightness), clipped.

    L is one blurred field shared by the channels. Ch is a blurred field for each channel, less
    their mean. `strength` is on the scale 0 to 255, and drawn log-uniformly.
    """

    kind = "correlated"
    mergeable = True
    strength: Level = (1.5, 10.0)
    chroma: Level = (0.3, 1.0)
    falloff: Level = (0.0, 0.8)

    def __call__(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        draw = Draws(clean, generator)
        grain = _blur(draw.white(1, BLUR_RADIUS), draw.uniform((0.35, 0.9)))
        blotches = _blur(draw.white(border=BLUR_RADIUS), draw.uniform((0.6, 2.0)))
        field = grain + draw.uniform(self.chroma) * (blotches - blotches.mean(1, keepdim=True))
        shading = 1.2 - draw.uniform(self.falloff) * clean.mean(1, keepdim=True)
        return (clean + draw.log_uniform(self.strength) / 255 * field * shading).clamp(0, 1)


def _blur(field: Tensor, sigma: Tensor) -> Tensor:
    """Blur each patch with its own Gaussian, keeping white noise at unit variance."""

    def band(size: int) -> Tensor:
        position = torch.arange(size, device=field.device)
        distance = position[BLUR_RADIUS:-BLUR_RADIUS, None] - position
        exponent = -0.5 * (distance / sigma).square()
        # The floor keeps denormals, which are slow, out of the products.
        taps = exponent.clamp(min=-20).exp() * (distance.abs() <= BLUR_RADIUS)
        return taps / taps.norm(dim=-1, keepdim=True)

    return band(field.shape[-2]) @ field @ band(field.shape[-1]).mT
