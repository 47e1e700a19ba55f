"""What JPEG compression does to a batch of patches, without leaving their device."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor
from torch.nn import functional

from aurora.images.cosines import cosine_matrix
from aurora.noise.base import Draws, Level, Noise, bounds, eight_bits
from aurora.noise.colour import from_ycbcr, to_ycbcr

BLOCK = 8
#: Colour is stored at half size, so the grid of blocks repeats at this distance.
GRID = 2 * BLOCK

# The example tables of the standard (ITU-T T.81, annex K), which most encoders scale.
_LUMA_STEPS = (
    (16, 11, 10, 16, 24, 40, 51, 61),
    (12, 12, 14, 19, 26, 58, 60, 55),
    (14, 13, 16, 24, 40, 57, 69, 56),
    (14, 17, 22, 29, 51, 87, 80, 62),
    (18, 22, 37, 56, 68, 109, 103, 77),
    (24, 35, 55, 64, 81, 104, 113, 92),
    (49, 64, 78, 87, 103, 121, 120, 101),
    (72, 92, 95, 98, 112, 100, 103, 99),
)
_CHROMA_STEPS = (
    (17, 18, 24, 47, 99, 99, 99, 99),
    (18, 21, 26, 66, 99, 99, 99, 99),
    (24, 26, 56, 99, 99, 99, 99, 99),
    (47, 66, 99, 99, 99, 99, 99, 99),
    *((99,) * BLOCK,) * 4,
)


@dataclass(frozen=True, kw_only=True)
class Compressible(Noise):
    """A noise whose result is saved as a camera saves it: in 8 bits, and perhaps as a JPEG."""

    #: The share of patches that are compressed, and their quality.
    jpeg: float = 0.0
    quality: Level = (70.0, 98.0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.jpeg <= 1:
            raise ValueError(f"jpeg is a share, from 0 to 1, not {self.jpeg}")
        if not all(1 <= quality <= 100 for quality in bounds(self.quality)):
            raise ValueError("quality must be from 1 to 100")

    def _saved(self, noisy: Tensor, draw: Draws) -> Tensor:
        noisy = noisy.clamp(0, 1)
        if self.jpeg:
            shape = len(noisy), 2
            offsets = torch.randint(GRID, shape, generator=draw.generator, device=noisy.device)
            compressed = compress(noisy, draw.uniform(self.quality), offsets)
            noisy = torch.where(draw.happens(self.jpeg), compressed, noisy)
        return eight_bits(noisy)


def compress(patches: Tensor, quality: Tensor, offsets: Tensor) -> Tensor:
    """Encode and decode with 4:2:0 colour, as libjpeg does.

    Each patch has its own `quality` (N×1×1×1, from 1 to 100), and lies `offsets` (N×2, below
    `GRID`) rows and columns from a corner of the grid, as a crop from a larger picture would.
    """
    height, width = patches.shape[2:]
    padded = _window(patches, -offsets, [(side // GRID + 2) * GRID for side in (height, width)])
    luma, chroma = to_ycbcr(padded)
    cosines, luma_steps, chroma_steps = _tables(patches.device)
    scale = torch.where(quality < 50, 50 / quality, 2 - quality / 50)[..., None]

    def quantise(planes: Tensor, table: Tensor) -> Tensor:
        steps = (table.flatten() * scale).round().clamp(1, 255) / 255
        blocks = planes.unfold(2, BLOCK, BLOCK).unfold(3, BLOCK, BLOCK).flatten(-2)
        blocks = ((blocks @ cosines.T / steps).round() * steps) @ cosines
        return blocks.unflatten(-1, (BLOCK, BLOCK)).transpose(3, 4).reshape(planes.shape)

    luma = quantise(luma - 128 / 255, luma_steps) + 128 / 255
    if chroma.numel():
        chroma = quantise(functional.avg_pool2d(chroma, 2), chroma_steps)
        chroma = functional.interpolate(chroma, scale_factor=2, mode="bilinear")
    return _window(from_ycbcr(luma, chroma), offsets, [height, width]).clamp(0, 1)


def _window(patches: Tensor, corners: Tensor, shape: list[int]) -> Tensor:
    """A window on each patch from its own corner. Beyond the patch, its edge repeats."""
    for axis, (corner, size) in enumerate(zip(corners.T, shape, strict=True), 2):
        places = corner[:, None] + torch.arange(size, device=patches.device)
        places = places.clamp(0, patches.shape[axis] - 1)[:, None].unsqueeze(5 - axis)
        target = [*patches.shape[:axis], size, *patches.shape[axis + 1 :]]
        patches = patches.gather(axis, places.expand(target))
    return patches


@cache
def _tables(device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The cosine transform of a flattened block, and both tables of steps."""
    luma, chroma = (torch.tensor(steps, device=device) for steps in (_LUMA_STEPS, _CHROMA_STEPS))
    return cosine_matrix(BLOCK, BLOCK, device=device), luma, chroma
