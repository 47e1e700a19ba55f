"""A picture of any size through an engine, piece by piece, with the whole picture's result."""

import logging
from collections.abc import Iterator
from itertools import product
from math import lcm

import numpy as np
import torch
from torch import Tensor

from aurora.images.views import VIEWS
from aurora.inference.engine import Engine, OnProgress
from aurora.inference.precision import Engines
from aurora.inference.probe import COARSE_GRID, Probe
from aurora.inference.tiles import Area, Read, Span, spans

#: The side of a tile that is held whole: for the ensemble, and for a network whose tiles would not
#: join. 64 channels of it take 1 GB.
LARGEST_TILE = 2048
#: An equivariant network also holds rows of its normalized planes, so its tiles are narrower.
MAX_EQUIVARIANT_WIDTH = 3072

log = logging.getLogger(__name__)


def restored_pieces(
    engines: Engines,
    read: Read,
    size: tuple[int, int],
    dtype: np.dtype,
    ensemble: bool = False,
    progress: OnProgress | None = None,
) -> Iterator[tuple[Area, Tensor]]:
    """Areas that cover a picture of `size` once, each with the network's N×C×H×W answer for it.

    `dtype` is that of the picture's pixels, and chooses the precision.
    """
    tile = min(engines.tile(dtype), LARGEST_TILE) if ensemble else engines.tile(dtype)
    tiles = _layout(engines.probe, tile, size)
    for number, (rows, columns) in enumerate(tiles):

        def report(fraction: float, before: int = number) -> None:
            if progress:
                progress((before + fraction) / len(tiles))

        engine = engines.for_area(read, (rows.read, columns.read), dtype)
        if ensemble:
            mean = _mean_of_views(engine, read(rows.read, columns.read), report)
            yield (rows.write, columns.write), mean[:, :, rows.keep, columns.keep]
        else:
            yield from _bands(engine, read, rows, columns, report)


def _layout(probe: Probe, tile: int, size: tuple[int, int]) -> list[tuple[Span, ...]]:
    """The rows and columns of each tile."""
    margin, grid = probe.margin, probe.grid
    if max(size) > tile and not probe.is_local:
        tile, margin, grid = LARGEST_TILE, max(margin, COARSE_GRID), lcm(grid, COARSE_GRID)
        if max(size) > tile:
            log.warning(
                "This network looks beyond its `margin` or has a coarser `grid`, so a picture "
                f"of over {tile} pixels a side may show faint seams"
            )
    width = min(tile, MAX_EQUIVARIANT_WIDTH) if probe.network.is_equivariant else tile
    return list(product(spans(size[0], tile, margin, grid), spans(size[1], width, margin, grid)))


def _bands(
    engine: Engine, read: Read, rows: Span, columns: Span, progress: OnProgress
) -> Iterator[tuple[Area, Tensor]]:
    """A tile's answer as the engine gives it, without the margins."""
    top = bottom = rows.read.start
    height, width = rows.read.stop - top, columns.read.stop - columns.read.start

    def read_rows(part: slice) -> Tensor:
        return read(slice(top + part.start, top + part.stop), columns.read)

    for band in engine.bands(read_rows, height, width):
        first, bottom = bottom, bottom + band.shape[2]
        start, stop = max(first, rows.write.start), min(bottom, rows.write.stop)
        if start < stop:
            kept = band[:, :, start - first : stop - first, columns.keep]
            yield (slice(start, stop), columns.write), kept
        progress((bottom - top) / height)


def _mean_of_views(engine: Engine, batch: Tensor, progress: OnProgress) -> Tensor:
    """Each view is padded at its own bottom and right, as the network alone would pad it."""
    total = torch.zeros_like(batch)
    for number, (transpose, flips) in enumerate(VIEWS):

        def report(fraction: float, before: int = number) -> None:
            progress((before + fraction) / len(VIEWS))

        answer = _flip(engine(_flip(batch.mT if transpose else batch, flips), report), flips)
        total.add_(answer.mT if transpose else answer)
    return total.div_(len(VIEWS))


def _flip(batch: Tensor, axes: tuple[int, ...]) -> Tensor:
    return batch.flip(axes) if axes else batch
