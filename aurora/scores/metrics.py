"""PSNR and SSIM of H×W or H×W×C arrays.

Both are read on `value_range`, whose width is the peak. Without one, each is read on the scale of
its own dtype, so an 8-bit image can be scored against a 16-bit reference. Nothing is clipped,
rounded, cropped or converted to luma.
"""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch.nn.functional import conv2d

from aurora.base.errors import AuroraError
from aurora.images.ranges import ValueRange

#: The score of identical images. It is finite, so that means and JSON can hold it.
MAX_PSNR = 100.0
WINDOW, SIGMA = 11, 1.5
C1, C2 = 0.01**2, 0.03**2
#: Work goes tile by tile, which bounds its memory and keeps it in the processor's cache.
TILE = 256


def psnr(image: np.ndarray, reference: np.ndarray, value_range: ValueRange | None = None) -> float:
    """Peak signal-to-noise ratio in dB, over all pixels and channels."""
    tiles = _tiles(image, reference, value_range, overlap=0)
    squares = sum(float(a.sub_(b).square_().sum()) for a, b in tiles)
    return min(-10 * math.log10(squares / image.size), MAX_PSNR) if squares else MAX_PSNR


def ssim(image: np.ndarray, reference: np.ndarray, value_range: ValueRange | None = None) -> float:
    """Structural similarity (Wang et al., 2004), averaged over channels and whole windows.

    The window is an 11×11 Gaussian with σ = 1.5, cut down for an image smaller than that.
    """
    size = min(WINDOW, *image.shape[:2])
    window = torch.softmax(-((torch.arange(size) - (size - 1) / 2) ** 2) / (2 * SIGMA**2), dim=0)
    total, count = 0.0, 0
    for a, b in _tiles(image, reference, value_range, overlap=size - 1):
        for planes in zip(a.unbind(2), b.unbind(2), strict=True):
            similarity = _similarity(*planes, window)
            total += float(similarity.sum())
            count += similarity.numel()
    return total / count


def _similarity(a: torch.Tensor, b: torch.Tensor, window: torch.Tensor) -> torch.Tensor:
    # In terms of s = a + b and d = a − b, SSIM takes four blurs where it usually takes five:
    # 4·cov(a, b) = var(s) − var(d) and 2·(var(a) + var(b)) = var(s) + var(d), and so for the means.
    s, d = a + b, a - b
    centre = s.mean()  # Taken out so that float32 keeps the variance of a bright, flat area.
    s -= centre
    mean_s, mean_d, square_s, square_d = _blur(torch.stack([s, d, s * s, d * d]), window)
    light_d = mean_d.square()
    variance_s, variance_d = square_s - mean_s.square() + 2 * C2, square_d - light_d
    light_s = (mean_s + centre).square_() + 2 * C1
    luminance = (light_s - light_d) / (light_s + light_d)
    return luminance * (variance_s - variance_d) / (variance_s + variance_d)


def _blur(maps: torch.Tensor, window: torch.Tensor) -> torch.Tensor:
    """N×H×W maps, weighted by `window` down and across wherever it fits whole, and transposed."""
    return _blur_down(_blur_down(maps, window).mT.contiguous(), window)


def _blur_down(maps: torch.Tensor, window: torch.Tensor) -> torch.Tensor:
    # With each column as a channel, a convolution fills the processor's vector lanes.
    count, height, width = maps.shape
    columns = maps.view(count, height, 1, width).permute(0, 3, 1, 2)
    blurred = conv2d(columns, window.repeat(width, 1, 1)[..., None], groups=width)
    return blurred.permute(0, 2, 3, 1)[:, :, 0]


def _tiles(
    image: np.ndarray, reference: np.ndarray, value_range: ValueRange | None, overlap: int
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    image, reference = np.atleast_3d(image), np.atleast_3d(reference)
    if image.shape != reference.shape:
        raise AuroraError(f"cannot score a {image.shape} image against a {reference.shape} one")
    own, theirs = (value_range or ValueRange.of_type(side.dtype) for side in (image, reference))
    for top in range(0, image.shape[0] - overlap, TILE):
        for left in range(0, image.shape[1] - overlap, TILE):
            area = np.s_[top : top + TILE + overlap, left : left + TILE + overlap]
            a, b = own.to_unit(image[area]), theirs.to_unit(reference[area])
            yield torch.from_numpy(a), torch.from_numpy(b)
