"""A network prepared for one device and one precision."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from copy import deepcopy
from functools import partial
from math import ceil, inf

import torch
from torch import Tensor, fx, nn

from aurora.base.errors import AuroraError
from aurora.base.hardware import has_fast_bf16
from aurora.inference.additions import fuse_additions
from aurora.inference.calibration import calibration_scene
from aurora.inference.convolution import fastest_conv
from aurora.inference.graph import filters, fused_graph, install
from aurora.inference.int8 import int8_convs
from aurora.inference.probe import Probe
from aurora.inference.rows import on_grid
from aurora.inference.streaming import can_stream, stream
from aurora.inference.tiles import GPU_TILE, STREAMED_TILE, WHOLE_TILE
from aurora.inference.winograd import TILE_ROWS, WinogradConv, apply_winograd
from aurora.networks import Network

#: With 64 channels, a few strips of this size fit each core's share of the cache.
STRIP_BYTES_PER_CHANNEL = 32_768
#: Strips stop growing at so many of those. Past 32 MB, malloc maps fresh pages every time.
MAX_STRIP_SHARES = 12
PROBE_ROWS = 9

#: Is told the fraction that is done.
OnProgress = Callable[[float], None]
#: Gives those rows of a batch.
ReadRows = Callable[[slice], Tensor]


class Engine:
    """Computes `network(batch)`, on a copy of the weights as they are now.

    It fuses, streams and changes the layout only where that gives the network's own answer.
    """

    def __init__(self, network: Network | Probe, device: torch.device, precision: str) -> None:
        self.device = device
        self.precision = precision
        reduced = precision == "bf16" or (precision == "int8" and has_fast_bf16(device))
        self.dtype = torch.bfloat16 if reduced else torch.float32
        self.probe = probe = network if isinstance(network, Probe) else Probe(network)
        self._plain = probe.plain if device.type == "cpu" else deepcopy(probe.plain).to(device)
        #: What is given batches with their channels last: the fused graph, if there is one.
        self.module: nn.Module = self._plain
        #: It is given only sides that are multiples of this.
        self._grid = 1
        #: The side, in pixels, of a cell of the first features.
        self._cell = 1
        self._streamed: fx.GraphModule | None = None

        if graph := fused_graph(deepcopy(probe.network)):
            self._adopt(graph)
        #: What the precision costs on the probe's picture, in grey levels.
        self.error = probe.error(self._on_probe)
        self._is_quick = self.error < inf
        if not self._is_quick:
            self._streamed = None
            self.precision, self.dtype, self.error = "fp32", torch.float32, 0.0
        size = GPU_TILE if device.type != "cpu" else STREAMED_TILE if self._streamed else WHOLE_TILE
        self.tile = size.side(probe.margin)

    def __call__(self, batch: Tensor, progress: OnProgress = lambda _: None) -> Tensor:
        """N×C×H×W fp32 in and out. `progress` is told the fraction that is done."""
        result, done = torch.empty_like(batch), 0
        for band in self.bands(lambda rows: batch[:, :, rows], *batch.shape[2:]):
            result[:, :, done : (done := done + band.shape[2])] = band
            progress(done / batch.shape[2])
        return result

    def bands(self, read: ReadRows, height: int, width: int) -> Iterator[Tensor]:
        """The answer from top to bottom. If it streams, only a few rows are read at a time."""
        if self._streamed and (rows := self._strip_rows(read, height, width)) < height:
            with _blaming_network(height, width):
                bands = _in_strips(self._streamed, self._grid, read, height, width, rows)
                while (band := self._next(bands)) is not None:
                    yield band
            return
        batch, result = read(slice(0, height)), None
        if self._is_quick:
            # At this size, `forward` may take a branch that is untried.
            with suppress(Exception), torch.no_grad(), self._autocast():
                result = _whole(self.module, self._grid, batch)
        yield self._as_written(batch) if result is None or result.shape != batch.shape else result

    def _adopt(self, graph: fx.GraphModule) -> None:
        """Use `graph`, if it gives the network's answer with or without padding to the grid."""
        probe, streams = self.probe, can_stream(graph)
        if streams:
            fuse_additions(graph)
        grids = (grid for grid in probe.grids if probe.matches(partial(_whole, graph, grid)))
        if not (grid := next(grids, None)):
            return
        # A GPU has no cache for strips, and wants few, large calls.
        if streams and self.device.type == "cpu" and probe.matches(partial(_striped, graph, grid)):
            self._streamed = graph
        every, integers, proven = filters(graph), {}, set[Hashable]()
        self._cell = min((min(f.stride) for f in every.values() if f.exact), default=1)
        if self.precision == "int8":
            scene = calibration_scene(probe.channels, min(self._cell, 2))
            with suppress(Exception):  # It needs private calls, which any release may change.
                integers = int8_convs(graph, scene, grid, self.dtype)
        for node, filter in every.items():
            conv = integers.get(node) or fastest_conv(filter.to(self.device), self.dtype, proven)
            install(graph, node, apply_winograd(conv, proven))
        self.module, self._grid = graph.to(self.device), grid

    def _on_probe(self, batch: Tensor) -> Tensor:
        with self._autocast():
            if self._streamed:
                return _striped(self._streamed, self._grid, batch)
            return _whole(self.module, self._grid, batch.to(self.device))

    def _autocast(self) -> AbstractContextManager[object]:
        """As in training, for whatever is not a known convolution."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype != torch.float32)

    def _next(self, bands: Iterator[Tensor]) -> Tensor | None:
        with torch.no_grad(), self._autocast():  # They must not hold while the caller runs.
            return next(bands, None)

    def _as_written(self, batch: Tensor) -> Tensor:
        plain_types = torch.autocast(self.device.type, enabled=False)
        with _blaming_network(*batch.shape[2:]), torch.no_grad(), plain_types:
            result = self._plain(batch.clone(memory_format=torch.contiguous_format)).float()
        if result.shape != batch.shape:
            raise AuroraError(
                f"the network must keep the shape of its input, but turns {tuple(batch.shape)} "
                f"into {tuple(result.shape)}"
            )
        return result

    def _strip_rows(self, read: ReadRows, height: int, width: int) -> int:
        """A multiple of the grid, so only the last strip is padded, and the shapes soon repeat."""
        grid, area = max(self.probe.grid, self._grid), self._cell**2
        # Coarse levels have few rows in a strip, and each call costs as much as a row or two.
        shares = min(torch.get_num_threads() * min(grid, 2), MAX_STRIP_SHARES)
        pixels = STRIP_BYTES_PER_CHANNEL * shares * area // self.dtype.itemsize
        strips = ceil(height / max(pixels // (len(read(slice(0, 1))) * width), 8))
        cells = ceil(height / strips / grid)
        # Winograd's tiles must divide a strip's rows at every level, or else at most levels.
        has_winograd = any(isinstance(module, WinogradConv) for module in self.module.children())
        if has_winograd and strips > 1 and cells > 2:
            cells = TILE_ROWS * ((cells + 1) // TILE_ROWS)
        return grid * cells


@contextmanager
def _blaming_network(height: int, width: int) -> Iterator[None]:
    try:
        yield
    except AuroraError:
        raise
    except Exception as error:
        raise AuroraError(f"the network fails on {width}×{height} pixels: {error}") from error


def _whole(module: nn.Module, grid: int, batch: Tensor) -> Tensor:
    # Calling a graph itself would print a traceback, if it fails.
    forward = module.forward if isinstance(module, fx.GraphModule) else module
    result = forward(on_grid(batch, grid)).float()
    return result[:, :, : batch.shape[2], : batch.shape[3]] if grid > 1 else result


def _striped(graph: fx.GraphModule, grid: int, batch: Tensor) -> Tensor:
    height, width = batch.shape[2:]
    strips = on_grid(batch, grid).split(PROBE_ROWS, dim=2)
    return torch.cat(list(stream(graph, strips)), dim=2)[:, :, :height, :width]


def _in_strips(
    graph: fx.GraphModule, grid: int, read: ReadRows, height: int, width: int, rows: int
) -> Iterator[Tensor]:
    tops, left = range(0, height, rows), height
    strips = (on_grid(read(slice(top, min(top + rows, height))), grid) for top in tops)
    for band in stream(graph, strips):
        if band.shape[3] < width:
            break
        if left > 0:
            yield band[:, :, :left, :width].float()
        left -= band.shape[2]
    if left > 0:
        raise ValueError("it does not keep the shape of its input")
