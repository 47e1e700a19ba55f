"""Cutting an axis into overlapping spans whose results join without a seam."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

from torch import Tensor

#: Rows and columns.
Area = tuple[slice, slice]
#: Gives those rows and columns of a picture as the network's N×C×H×W batch, in fp32.
Read = Callable[[slice, slice], Tensor]


@dataclass(frozen=True)
class TileSize:
    """Neighbouring tiles both compute their margins, so a wide margin asks for large tiles."""

    least: int
    margins: int
    most: int

    def side(self, margin: int) -> int:
        return min(max(self.least, self.margins * margin), self.most)


#: For a tile whose features are all held at once, for one that is streamed, and on a GPU.
WHOLE_TILE = TileSize(least=448, margins=7, most=1024)
STREAMED_TILE = TileSize(least=2048, margins=64, most=8192)
GPU_TILE = TileSize(least=1536, margins=20, most=2560)


@dataclass(frozen=True)
class Span:
    #: What the network is given.
    read: slice
    #: The part of that for which its answer is the whole image's.
    write: slice

    @property
    def keep(self) -> slice:
        """`write`, counted from the start of `read`."""
        return slice(self.write.start - self.read.start, self.write.stop - self.read.start)


def spans(length: int, size: int, margin: int, grid: int = 1) -> list[Span]:
    """Cover `length` pixels evenly with spans that write about `size` at most."""

    def on_grid(pixels: float) -> int:
        return ceil(pixels / grid) * grid

    step, margin = on_grid(length / ceil(length / size)), on_grid(margin)
    # Both ends of a span keep their distance from the image's on the grid, so it may be flipped.
    beyond = margin + length % grid
    return [
        Span(
            read=slice(max(start - margin, 0), min(start + step + beyond, length)),
            write=slice(start, min(start + step, length)),
        )
        for start in range(0, length, step)
    ]
