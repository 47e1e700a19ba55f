"""Trying a network as written on a small picture, to learn what may be done with it.

A network may be anyone's code, so every quicker way to run it must first give the same answer.
"""

from collections.abc import Callable
from copy import deepcopy
from functools import cached_property
from math import inf, lcm

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from aurora.networks import Network

#: One side is odd and one even. The larger is for networks that reflect wide borders.
SMALL, LARGER = (17, 14), (65, 70)
#: A multiple of the stride of any usual stack of poolings.
COARSE_GRID = 64
#: In grey levels of 255: well above the rounding of fp32, and well below what shows.
SAME = 0.01


class Padded(nn.Module):
    """Repeats the last row and column for a network that takes only multiples of `grid`."""

    def __init__(self, network: nn.Module, grid: int) -> None:
        super().__init__()
        self.network, self.grid = network, grid

    def forward(self, image: Tensor) -> Tensor:
        below, beside = ((self.grid - image.size(axis) % self.grid) % self.grid for axis in (2, 3))
        result = self.network(F.pad(image, [0, beside, 0, below], mode="replicate"))
        return result.narrow(2, 0, result.size(2) - below).narrow(3, 0, result.size(3) - beside)


class Probe:
    """A network's own answer to a fixed picture, in fp32 on the CPU."""

    def __init__(self, network: Network) -> None:
        self.channels, self.margin, self.grid = network.channels, network.margin, network.grid
        frozen = deepcopy(network).eval().requires_grad_(False).to("cpu", torch.float32)
        self.network = frozen
        padded = (Padded(frozen, grid) for grid in (self.grid, lcm(self.grid, COARSE_GRID)))
        # If none of them answers, nothing will match, and the network will run as it is.
        #: A copy of the network that takes pictures of any size.
        self.plain: nn.Module = frozen
        for form, shape in [(frozen, SMALL), (frozen, LARGER), *((each, SMALL) for each in padded)]:
            self._picture = _picture(self.channels, *shape)
            self._expected = _answer(form, self._picture)
            if self._expected is not None:
                self.plain = form
                break

    @property
    def grids(self) -> list[int]:
        """To what multiples a traced `network` may need padding, the likeliest first.

        Tracing cannot follow padding that depends on the size, so `forward` may leave it out.
        """
        if isinstance(self.plain, Padded):
            return [self.plain.grid]
        return sorted({self.grid, 1}, reverse=True)

    def error(self, compute: Callable[[Tensor], Tensor]) -> float:
        """How far `compute` strays, in grey levels. Infinite if it fails."""
        return _distance(_answer(compute, self._picture), self._expected)

    def matches(self, compute: Callable[[Tensor], Tensor]) -> bool:
        return self.error(compute) <= SAME

    @cached_property
    def is_local(self) -> bool:
        """Whether `margin` and `grid` hold. They do not with group norm or global pooling."""
        cut = self.grid * (8 // self.grid | 1)  # An odd multiple shows up a coarser grid.
        kept = self._picture.shape[2]
        whole = _picture(self.channels, *[cut + self.margin + kept] * 2)[:1]
        whole[:, :, :cut] = whole[:, :, :, :cut] = 0
        answers = (_answer(self.plain, part) for part in (whole, whole[:, :, cut:, cut:]))
        corners = (None if answer is None else answer[:, :, -kept:, -kept:] for answer in answers)
        return _distance(*corners) <= SAME


def grey_levels(difference: Tensor) -> float:
    """The root mean square, on the scale 0 to 255."""
    return 255 * difference.square().mean().sqrt().item()


def _picture(channels: int, height: int, width: int) -> Tensor:
    """Noisy squares, once bright, where bf16 is coarsest, and once dim."""
    generator = torch.Generator().manual_seed(0)
    shades = torch.rand(2, channels, height // 6 + 1, width // 6 + 1, generator=generator)
    squares = F.interpolate(0.2 * shades, (height, width))
    ground = torch.tensor([0.7, 0.25]).view(2, 1, 1, 1)
    return ground + squares + 0.015 * torch.randn(squares.shape, generator=generator)


def _answer(compute: Callable[[Tensor], Tensor], picture: Tensor) -> Tensor | None:
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            answer = compute(picture.clone(memory_format=torch.contiguous_format))
        return answer.cpu().float() if answer.shape == picture.shape else None
    except Exception:
        return None


def _distance(one: Tensor | None, other: Tensor | None) -> float:
    if one is None or other is None:
        return inf
    return grey_levels((one - other).nan_to_num(inf))
