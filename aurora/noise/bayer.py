"""A Bayer mosaic, and the common ways of filling in its missing colours."""

import torch
from torch import Tensor
from torch.nn import functional

from aurora.noise.base import Draws


def bayer_sites(draw: Draws) -> Tensor:
    """N×3×H×W: 1 where a pixel senses that colour. Each patch has one of the four phases."""
    row, column = (
        (torch.arange(size, device=draw.batch.device) + draw.uniform((0, 2)).floor()) % 2
        for size in draw.batch.shape[2:]
    )
    red, blue = row.mT * column, (1 - row.mT) * (1 - column)
    return torch.cat([red, 1 - red - blue, blue], dim=1)


class Demosaicer:
    """For each patch one method: bilinear, along edges, or Malvar, He and Cutler's (2004)."""

    def __init__(self, draw: Draws) -> None:
        self.sites = bayer_sites(draw)
        self._malvar = draw.happens(0.55)
        self._follows_edges = ~self._malvar & draw.happens(0.7)
        #: How much one colour's detail informs the others. With 0 every method is bilinear.
        self._sharing = torch.where(draw.happens(0.6), 1.0, draw.uniform((0, 1.5)))

    def __call__(self, mosaic: Tensor) -> Tensor:
        """From N×1×H×W to N×3×H×W."""
        bend_x, bend_y = (2 * mosaic - _both_sides(mosaic, axis, 2) for axis in (3, 2))
        green = self._green(mosaic, bend_x, bend_y)
        sites = self.sites[:, ::2]
        # Red and blue are interpolated as differences from green, or else corrected afterwards.
        base = self._sharing * ~self._malvar * green
        others = (mosaic - base) * sites
        for axis in (3, 2):
            others = others + _both_sides(others, axis) / 2
        corners = 4 * mosaic - _both_sides(_both_sides(mosaic, 3), 2)
        in_row, in_column = sites.amax(3, keepdim=True), sites.amax(2, keepdim=True)
        correction = (
            in_row * (1 - in_column) * (corners + bend_x - bend_y / 2)
            + in_column * (1 - in_row) * (corners + bend_y - bend_x / 2)
            + (1 - in_row) * (1 - in_column) * 1.5 * (bend_x + bend_y)
        )
        red, blue = (base + others + self._sharing * self._malvar * correction / 8).split(1, dim=1)
        return torch.cat([red, green, blue], dim=1)

    def _green(self, mosaic: Tensor, bend_x: Tensor, bend_y: Tensor) -> Tensor:
        guesses, steepness = [], []
        for axis, bend in ((3, bend_x), (2, bend_y)):
            before, after = _neighbours(mosaic, axis)
            guesses.append((before + after) / 2 + self._sharing * bend / 4)
            steepness.append((before - after).abs() + bend.abs())
        along_edge = torch.where(steepness[0] < steepness[1], guesses[0], guesses[1])
        guess = torch.where(self._follows_edges, along_edge, (guesses[0] + guesses[1]) / 2)
        return guess.lerp(mosaic, self.sites[:, 1:2])


def _neighbours(planes: Tensor, axis: int, distance: int = 1) -> tuple[Tensor, Tensor]:
    """The planes shifted either way. Mirroring at the edges keeps the mosaic's phase."""
    sides = [distance, distance, 0, 0] if axis == 3 else [0, 0, distance, distance]
    padded, size = functional.pad(planes, sides, mode="reflect"), planes.shape[axis]
    return padded.narrow(axis, 0, size), padded.narrow(axis, 2 * distance, size)


def _both_sides(planes: Tensor, axis: int, distance: int = 1) -> Tensor:
    return torch.add(*_neighbours(planes, axis, distance))
