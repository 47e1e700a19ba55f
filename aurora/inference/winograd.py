"""3×3 convolutions with half the multiplications: Winograd's F(4, 3) along the height.

Six input rows are combined into six others, each is convolved with a 1×3 kernel of its own, and the
results are combined into four output rows (Lavin and Gray, 2016). The six convolutions are the
groups of one library call. Transforming the width too would need four times the weights, which
the few rows of a strip do not amortize.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from math import ceil

import torch
from torch import Tensor

from aurora.inference.convolution import Conv, OneDnnConv, fastest_conv
from aurora.inference.rows import Queue, joined

TILE_ROWS, PRODUCT_COUNT = 4, 6
#: With fewer input or output channels, the transforms cost more than they save.
MIN_CHANNELS = 64
#: The last tile is padded. If a smaller fraction of all rows is real, the direct form is faster.
MIN_ROW_UTILIZATION = 0.7
#: Nor do the transforms' 30 calls pay for fewer output pixels than these.
MIN_PIXELS = 768
#: Transformed values for each thread and call. They stay in the cache until they are used.
CHUNK_ELEMENTS = 2**19
KERNEL_TRANSFORM = (
    (1 / 4, 0, 0),
    (-1 / 6, -1 / 6, -1 / 6),
    (-1 / 6, 1 / 6, -1 / 6),
    (1 / 24, 1 / 12, 1 / 6),
    (1 / 24, -1 / 12, 1 / 6),
    (0, 0, 1),
)


def apply_winograd(conv: Conv, proven: set[Hashable]) -> Conv:
    """Return a faster equivalent of `conv` if there is one. `proven` is as for `fastest_conv`."""
    f = conv.filter
    if not (
        isinstance(conv, OneDnnConv)
        and torch.backends.cpu.get_cpu_capability().startswith("AVX")
        and conv.dtype == torch.float32
        and (f.weight.shape[2:], f.stride, f.dilation, f.groups) == ((3, 3), (1, 1), (1, 1), 1)
        and f.shuffle == 1
        and min(f.weight.shape[:2]) >= MIN_CHANNELS
    ):
        return conv
    weight = torch.einsum("pr,oirc->poic", torch.tensor(KERNEL_TRANSFORM), f.weight)
    bias = torch.zeros(PRODUCT_COUNT, len(f.bias))
    bias[1] = f.bias  # Product 1 enters every output row with a coefficient of 1.
    grouped = replace(
        f, weight=weight.flatten(0, 1)[:, :, None], bias=bias.flatten(), padding=(0, f.padding[1])
    )
    grouped = replace(grouped, groups=PRODUCT_COUNT, adds=False, relu=False)
    products = fastest_conv(grouped, torch.float32, proven)
    return WinogradConv(conv, products) if isinstance(products, OneDnnConv) else conv


class WinogradConv(Conv):
    """Computes what `direct` does, and delegates to it for inputs on which that is faster."""

    def __init__(self, direct: Conv, products: Conv) -> None:
        super().__init__(direct.filter)
        self.direct, self.products = direct, products
        # Keep no second copy of either's weights.
        self.weight, products.filter = (
            direct.weight,
            replace(products.filter, weight=products.weight),
        )

    def forward(self, features: Tensor, *addend: Tensor) -> Tensor:
        padding = self.filter.padding[0]
        if not _is_faster(features, features.shape[2] + 2 * padding - self.filter.overlap):
            return self.direct(features, *addend)
        return self.on_strips([features], padding, padding, addend)

    def on_strips(
        self, strips: Sequence[Tensor], above: int, below: int, addend: Sequence[Tensor]
    ) -> Tensor:
        row_count = above + sum(strip.shape[2] for strip in strips) + below - self.filter.overlap
        if not _is_faster(strips[0], row_count):
            return self.direct.on_strips(strips, above, below, addend)
        count, channels, _, width = strips[0].shape
        # A chunk that lies within one strip is read in place, so the input is never copied whole.
        rows, zero = Queue(), torch.zeros((), dtype=self.dtype)
        rows.add(zero.expand(count, channels, above, width) if above else None)
        for strip in strips:
            rows.add(strip.to(self.dtype))
        rows.add(zero.expand(count, channels, below + TILE_ROWS, width))

        padding = self.products.filter.padding
        tile_shape = TILE_ROWS, width + 2 * padding[1] - 2, self.filter.channels
        result = zero.new_empty(count, ceil(row_count / TILE_ROWS), *tile_shape)
        tile_row_size = count * width * channels * PRODUCT_COUNT
        step = max(CHUNK_ELEMENTS * torch.get_num_threads() // tile_row_size, 1)
        for out in result.split(step, 1):
            chunk = joined(rows.take(out.shape[1] * TILE_ROWS + 2, keep=2))
            _transform_output(self.products.convolve(_transform_input(chunk), padding, None), out)
        result = result.flatten(1, 2).permute(0, 3, 1, 2)[:, :, :row_count]
        top = 0
        for strip in addend:
            result[:, :, top : (top := top + strip.shape[2])].add_(strip)
        return self._finished(result, None)


def _is_faster(features: Tensor, row_count: int) -> bool:
    """Whether the transforms pay for `row_count` output rows of the width of `features`."""
    padded_count = TILE_ROWS * ceil(row_count / TILE_ROWS)
    pixel_count = len(features) * row_count * features.shape[3]
    return row_count >= MIN_ROW_UTILIZATION * padded_count and pixel_count >= MIN_PIXELS


def _transform_input(features: Tensor) -> Tensor:
    """From N×C×(4T + 2)×W to N×6C×T×W."""
    tiles = features.unfold(2, PRODUCT_COUNT, TILE_ROWS).permute(0, 2, 3, 1, 4)
    result = tiles.new_empty(tiles.mT.shape)
    row, out = tiles.unbind(4), result.unbind(3)
    even, odd = row[4].sub(row[2], alpha=4), row[3].sub(row[1], alpha=4)
    torch.add(even, odd, out=out[1])
    torch.sub(even, odd, out=out[2])
    torch.sub(row[4], row[2], out=even)
    torch.sub(row[3], row[1], out=odd)
    torch.add(even, odd, alpha=2, out=out[3])
    torch.sub(even, odd, alpha=2, out=out[4])
    torch.add(even, row[0] - row[2], alpha=4, out=out[0])
    torch.sub(row[5] - row[3], odd, alpha=4, out=out[5])
    return result.flatten(3).permute(0, 3, 1, 2)


def _transform_output(products: Tensor, result: Tensor) -> None:
    """From N×6C×T×W into `result`, N×T×4×W×C."""
    product = products.permute(0, 2, 3, 1).unflatten(3, (PRODUCT_COUNT, -1)).unbind(3)
    out = result.unbind(2)
    inner, outer = product[1] + product[2], product[3] + product[4]
    torch.add(inner, outer, out=out[0]).add_(product[0])
    torch.add(inner, outer, alpha=4, out=out[2])
    torch.sub(product[1], product[2], out=inner)
    torch.sub(product[3], product[4], out=outer)
    torch.add(inner, outer, alpha=2, out=out[1])
    torch.add(inner, outer, alpha=8, out=out[3]).add_(product[5])
