"""Bicubic enlargement by a whole factor: what a super-resolution model starts from."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from aurora.images.pixels import as_type, white, working_type

#: A bicubic reads this many pixels to each side.
REACH = 2
STRIP_ROWS = 256


class Enlarge(nn.Module):
    """Keys's cubic with a = −0.5, as in MATLAB and Pillow. Beyond the image, its edge repeats.

    It is written as a convolution, since ONNX export offers only another cubic.
    """

    phases: Tensor

    def __init__(self, scale: int) -> None:
        super().__init__()
        self.scale = scale
        offsets = (torch.arange(scale) + 0.5) / scale - 0.5
        distance = (offsets[:, None] - torch.arange(-REACH, REACH + 1)).abs()
        near = (1.5 * distance - 2.5) * distance**2 + 1
        far = -0.5 * (distance - 1) * (distance - 2).clamp(max=0) ** 2
        taps = torch.where(distance < 1, near, far)
        self.register_buffer("phases", torch.einsum("ay,bx->abyx", taps, taps).flatten(0, 1))

    def forward(self, images: Tensor) -> Tensor:
        planes = functional.pad(images, [REACH] * 4, mode="replicate").split(1, dim=1)
        phases = [functional.conv2d(plane, self.phases[:, None]) for plane in planes]
        return functional.pixel_shuffle(torch.cat(phases, dim=1), self.scale)


def enlarge_pixels(pixels: np.ndarray, scale: int) -> np.ndarray:
    """H×W×C pixels made `scale` times as high and wide, in their own dtype."""
    if scale == 1:
        return pixels
    height, width, channels = pixels.shape
    larger = np.empty((height * scale, width * scale, channels), pixels.dtype)
    wide = working_type(pixels.dtype)
    enlarge = Enlarge(scale).to(getattr(torch, wide.name))
    low = float(np.fmin.reduce(pixels, axis=None, initial=0))
    high = float(np.fmax.reduce(pixels, axis=None, initial=white(pixels.dtype)))
    for top in range(0, height, STRIP_ROWS):  # By strips, or the floats would take gigabytes.
        above = min(top, REACH)
        rows = torch.from_numpy(pixels[top - above : top + STRIP_ROWS + REACH].astype(wide))
        strip = enlarge(rows.permute(2, 0, 1)[None])[0].permute(1, 2, 0)
        strip = strip[above * scale : (above + STRIP_ROWS) * scale].clamp(low, high)
        larger[top * scale : (top + STRIP_ROWS) * scale] = as_type(strip.numpy(), pixels.dtype)
    return larger
