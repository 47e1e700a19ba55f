"""Moving N×C×H×W features about. All results have their channels last in memory."""

from collections import deque
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

CHANNELS_LAST = torch.channels_last


class Queue:
    """Rows that await their turn. They stay in the strips that they came in."""

    def __init__(self) -> None:
        self._strips: deque[Tensor] = deque()
        self.rows = 0

    def add(self, strip: Tensor | None) -> None:
        if strip is not None:
            self._strips.append(strip)
            self.rows += strip.shape[2]

    def take(self, rows: int, keep: int = 0) -> list[Tensor]:
        """The first `rows` rows, of which the last `keep` stay in the queue."""
        taken, wanted = [], rows
        for strip in self._strips:
            if wanted > 0:
                taken.append(strip if strip.shape[2] <= wanted else strip[:, :, :wanted])
            wanted -= strip.shape[2]
        self._drop(rows - keep)
        return taken

    def _drop(self, rows: int) -> None:
        self.rows -= rows
        while rows:
            strip = self._strips.popleft()
            if strip.shape[2] > rows:
                # A copy of a few rows lets the next layer reuse the strip's memory, still cached.
                rest = strip[:, :, rows:]
                self._strips.appendleft(rest.clone() if rest.shape[2] < rows else rest)
            rows = max(rows - strip.shape[2], 0)


def stacked(
    strips: Sequence[Tensor],
    dtype: torch.dtype | None = None,
    border: tuple[int, int, int] = (0, 0, 0),
    fill: Tensor | float = 0,
) -> Tensor:
    """A copy of `strips`, one below another, with a border above, below and on either side."""
    (count, channels, _, width), (above, below, beside) = strips[0].shape, border
    height = above + sum(strip.shape[2] for strip in strips) + below
    inside = whole = _empty(strips[0], (count, channels, height, width + 2 * beside), dtype)
    if beside:
        whole[..., :beside] = whole[..., -beside:] = fill
        inside = whole[..., beside:-beside]
    if above:
        inside[:, :, :above] = fill
    if below:
        inside[:, :, -below:] = fill
    for strip in strips:
        inside[:, :, above : (above := above + strip.shape[2])] = strip
    return whole


def joined(strips: Sequence[Tensor]) -> Tensor:
    """Like `stacked`, but with no copy of a single strip."""
    return strips[0] if len(strips) == 1 else stacked(strips)


def spread(features: Tensor, side: int) -> Tensor:
    """A pixel shuffle of channels in the order row, column, channel, which moves whole runs."""
    count, channels, height, width = features.shape
    fine = _empty(features, (count, channels // side**2, height * side, width * side))
    _blocks(fine, side).copy_(features.permute(0, 2, 3, 1).unflatten(3, (side, side, -1)))
    return fine


def gathered(features: Tensor, side: int, dtype: torch.dtype) -> Tensor:
    """The inverse of `spread`."""
    count, channels, height, width = features.shape
    coarse = _empty(features, (count, channels * side**2, height // side, width // side), dtype)
    coarse.permute(0, 2, 3, 1).unflatten(3, (side, side, -1)).copy_(_blocks(features, side))
    return coarse


def on_grid(batch: Tensor, grid: int) -> Tensor:
    """A copy whose sides are multiples of `grid`, with the last row and column repeated."""
    below, beside = -batch.shape[2] % grid, -batch.shape[3] % grid
    if not (below or beside):
        return batch.clone(memory_format=CHANNELS_LAST)
    return F.pad(batch, [0, beside, 0, below], "replicate").contiguous(memory_format=CHANNELS_LAST)


def _blocks(features: Tensor, side: int) -> Tensor:
    """N × block's row × block's column × y × x × C, as a view."""
    return features.unfold(2, side, side).unfold(3, side, side).movedim(1, -1)


def _empty(like: Tensor, shape: tuple[int, ...], dtype: torch.dtype | None = None) -> Tensor:
    dtype = dtype or like.dtype
    return torch.empty(shape, dtype=dtype, device=like.device, memory_format=CHANNELS_LAST)
