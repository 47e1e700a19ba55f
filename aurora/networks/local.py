"""Fixed filters with a bounded receptive field, which inference can stream beside convolutions."""

import torch
from torch import Tensor, nn
from torch.nn import functional

TINY = torch.finfo(torch.float32).tiny


class LocalOperator(nn.Module):
    """Maps N×C×H×W tensors to one tensor of the same height and width.

    Inference does not trace `forward`. It calls it on strips with `margin` extra rows above and
    below, so `forward` may use any operation and any padding. It must not modify its arguments.
    """

    #: An output pixel depends on no input pixel further away than this.
    margin: int
    #: A strip's first row is a multiple of this.
    grid: int = 1


class PreserveLocalMeans(LocalOperator):
    """Removes the local mean of a correction, so that denoising conserves the signal locally.

    The mean is removed in proportion to the correction's local energy, which estimates the noise
    variance. The shot noise of a bright object therefore stays out of its dark surroundings, and
    pixels with a correction of 0 keep it. H and W must be multiples of `grid`.
    """

    grid = 4
    #: The radius of the low-pass filter, in cells of `grid` pixels. It is applied twice.
    radius = 5
    margin = grid * (2 * radius + 2)

    def forward(self, correction: Tensor) -> Tensor:
        is_active = (correction != 0).to(correction.dtype)
        mean, energy, coverage = (
            functional.avg_pool2d(values, self.grid)
            for values in (correction, correction * correction, is_active)
        )
        weight = _blur(energy, 1)
        # `_blur` is self-adjoint, so the offsets add up to the sum of the correction.
        ratio = _blur(mean, self.radius) / _blur(weight * coverage, self.radius).clamp(min=TINY)
        offset = weight * _blur(ratio, self.radius)
        return correction - is_active * functional.interpolate(offset, scale_factor=self.grid)


def _blur(values: Tensor, radius: int) -> Tensor:
    """Repeated 3×3 box filters. Unlike a wider filter, they conserve the sum at the edges too."""
    for _ in range(radius):
        values = functional.avg_pool2d(functional.pad(values, [1] * 4, "replicate"), 3, 1)
    return values
