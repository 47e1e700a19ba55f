"""The loss of resolution that a super-resolution model undoes."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from aurora.images.enlarging import Enlarge
from aurora.noise.base import Noise, eight_bits
from aurora.noise.blur import gaussian_blur

GAUSSIAN_WIDTH, GAUSSIAN_SIZE = 1.6, 7


@dataclass(frozen=True, kw_only=True)
class Downsample(Noise):
    """Shrinks each patch, and enlarges it again bicubically. Both results have 8 bits."""

    kind = "downsample"
    scale: Literal[2, 3, 4] = 2
    method: Literal["bicubic", "gaussian"] = "bicubic"

    @property
    def task(self) -> str:
        return f"super-resolution-x{self.scale}" + "-gaussian" * (self.method == "gaussian")

    @property
    def enlargement(self) -> int:
        return self.scale

    def __call__(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        height, width = clean.shape[2:]
        whole = functional.pad(
            clean, [0, -width % self.scale, 0, -height % self.scale], "replicate"
        )
        size = [side // self.scale for side in whole.shape[2:]]
        if self.method == "bicubic":
            small = functional.interpolate(whole, size, mode="bicubic", antialias=True)
        else:
            # Sampled at the centre of each block, so that the enlargement is not shifted.
            blurred = gaussian_blur(whole, GAUSSIAN_WIDTH, GAUSSIAN_SIZE)
            small = functional.interpolate(blurred, size, mode="bilinear")
        enlarged = Enlarge(self.scale).to(clean, non_blocking=True)(eight_bits(small))
        return eight_bits(enlarged[..., :height, :width])
