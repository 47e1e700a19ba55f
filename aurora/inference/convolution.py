"""A convolution with all that is fused into it, computed by the device's fastest library call.

The fastest calls are private to torch, so each is used only after it has matched the public one.
"""

from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from aurora.inference.rows import CHANNELS_LAST, gathered, joined, spread, stacked

RowsColumns = tuple[int, int]
#: How far rounding may take a convolution, as a share of its result.
ROUNDING = {torch.float32: 1e-5, torch.bfloat16: 1e-2}
#: A stream has strips of about this many shapes: the first few, the usual one and the last.
SHAPES_KEPT = 4


@dataclass(frozen=True)
class Filter:
    """What a convolution computes, whatever computes it. Tensors are fp32."""

    weight: Tensor
    bias: Tensor
    stride: RowsColumns
    padding: RowsColumns
    dilation: RowsColumns
    groups: int
    #: Its channels are spread over squares of this side. See `spread` for their order.
    shuffle: int = 1
    #: A second input, the addend, is added to that.
    adds: bool = False
    #: The ReLU comes last.
    relu: bool = False
    #: It reads pixel values, so it stays in fp32 at every precision.
    exact: bool = False

    @property
    def overlap(self) -> int:
        """The rows that an output row reads, less one."""
        return (self.weight.shape[2] - 1) * self.dilation[0]

    @property
    def channels(self) -> int:
        """Of the result."""
        return len(self.weight) // self.shuffle**2

    @property
    def form(self) -> Hashable:
        """Everything but the values of its weights."""
        return self.weight.shape, *(v for v in vars(self).values() if not isinstance(v, Tensor))

    def to(self, device: torch.device) -> Self:
        return replace(self, weight=self.weight.to(device), bias=self.bias.to(device))


class Conv(nn.Module):
    """The public form, which the faster ones must match."""

    #: Whether `convolve` leaves its result in the addend's memory.
    overwrites = False

    def __init__(self, filter: Filter, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.filter = filter
        self.dtype = self.sum_dtype = dtype
        # Weight decay leaves dead filters with denormal weights, which some CPUs multiply slowly.
        self.weight = F.hardshrink(filter.weight, 1e-20).to(dtype, memory_format=CHANNELS_LAST)
        self.bias = filter.bias.to(dtype)

    def forward(self, features: Tensor, *addend: Tensor) -> Tensor:
        features = features.to(self.dtype).contiguous(memory_format=CHANNELS_LAST)
        return self.compute(features, self.filter.padding, addend)

    def accept(self, features: Tensor) -> Tensor:
        """`features` as `on_strips` takes them, which is in any floating-point type."""
        return features

    def on_strips(
        self, strips: Sequence[Tensor], above: int, below: int, addend: Sequence[Tensor]
    ) -> Tensor:
        """The same for inputs that come in strips, with so many rows of padding."""
        features = stacked(strips, self.dtype, (above, below, 0))
        return self.compute(features, (0, self.filter.padding[1]), addend)

    def compute(self, features: Tensor, padding: RowsColumns, addend: Sequence[Tensor]) -> Tensor:
        side, total = self.filter.shuffle, None
        if addend and side > 1:
            total = gathered(joined(addend), side, self.sum_dtype)
        elif addend:
            total = stacked(addend, self.sum_dtype) if self.overwrites else joined(addend)
        result = self.convolve(features, padding, total)
        return spread(result, side) if side > 1 else result

    def convolve(self, features: Tensor, padding: RowsColumns, addend: Tensor | None) -> Tensor:
        f = self.filter
        with torch.autocast(features.device.type, enabled=False):
            result = F.conv2d(
                features, self.weight, self.bias, f.stride, padding, f.dilation, f.groups
            )
        return self._finished(result, addend)

    def _finished(self, result: Tensor, addend: Tensor | None) -> Tensor:
        if addend is not None:
            result += addend
        return result.relu_() if self.filter.relu else result


class OneDnnConv(Conv):
    """One pass on a CPU, with the weights laid out beforehand."""

    overwrites = True

    def __init__(self, filter: Filter, dtype: torch.dtype) -> None:
        super().__init__(filter, dtype)
        if not filter.adds:  # The call that adds takes only a bias of the features' type.
            self.bias = filter.bias
        self.laid_out = layouts(
            filter, partial(torch.ops.mkldnn._reorder_convolution_weight, self.weight)
        )

    def convolve(self, features: Tensor, padding: RowsColumns, addend: Tensor | None) -> Tensor:
        f, calls = self.filter, torch.ops.mkldnn
        weight = self.laid_out(features, padding)
        plain = features, weight, self.bias, padding, f.stride, f.dilation, f.groups
        if addend is None:
            return calls._convolution_pointwise(*plain, "relu" if f.relu else "none", [], "")
        last = "relu" if f.relu else None
        return calls._convolution_pointwise_(addend, *plain, "add", 1.0, last, [], None)


class CudnnConv(Conv):
    """One pass on a GPU, where separate passes for bias and ReLU cost more than the products."""

    def convolve(self, features: Tensor, padding: RowsColumns, addend: Tensor | None) -> Tensor:
        f = self.filter
        rest = self.bias, f.stride, padding, f.dilation, f.groups
        if addend is None:
            return torch.cudnn_convolution_relu(features, self.weight, *rest)
        addend = addend.to(self.dtype).contiguous(memory_format=CHANNELS_LAST)
        return torch.cudnn_convolution_add_relu(features, self.weight, addend, 1.0, *rest)


class StrictConv(Conv):
    """Declines a GPU's 10-bit TF32, which the public call can do only by changing a global."""

    def convolve(self, features: Tensor, padding: RowsColumns, addend: Tensor | None) -> Tensor:
        f = self.filter
        with torch.autocast(features.device.type, enabled=False):
            result = torch._convolution(
                features, self.weight, self.bias, f.stride, padding, f.dilation, False, (0, 0),
                f.groups, benchmark=False, deterministic=False, cudnn_enabled=True,
                allow_tf32=False,
            )  # fmt: skip
        return self._finished(result, addend)


def fastest_conv(filter: Filter, dtype: torch.dtype, proven: set[Hashable]) -> Conv:
    """`proven` gathers the forms whose fast call was right, since most recur in a network."""
    dtype = torch.float32 if filter.exact else dtype
    kind: type[Conv] = OneDnnConv
    if not filter.weight.is_cpu:
        kind = CudnnConv if filter.relu and dtype != torch.float32 else StrictConv
    # The libraries take only some shapes and types, and have no way to ask which.
    with suppress(Exception):
        conv = kind(filter, dtype)
        if filter.form in proven or _is_right(conv):
            proven.add(filter.form)
            return conv
    return Conv(filter, dtype)


def _is_right(conv: Conv) -> bool:
    f, generator = conv.filter, torch.Generator().manual_seed(0)
    sides = (size * step + 2 for size, step in zip(f.weight.shape[2:], f.dilation, strict=True))
    inputs = [torch.randn(2, f.weight.shape[1] * f.groups, *sides, generator=generator)]
    public = Conv(f.to(inputs[0].device))
    if f.adds:  # Of the result's own size, so that neither hides a fault in the other.
        inputs.append(public(*inputs).flip(0))
    expected = public(*inputs)
    result = conv(*(each.to(f.weight.device) for each in inputs)).cpu()
    error = (result - expected).norm()
    # Strictly less, so that a filter of zeros vouches for no other.
    return result.shape == expected.shape and bool(error < ROUNDING[conv.dtype] * expected.norm())


def layouts(
    filter: Filter, lay_out: Callable[..., Tensor]
) -> Callable[[Tensor, RowsColumns], Tensor]:
    """Gives the weights as oneDNN wants them for some features and padding, from a small cache.

    Its choice varies with their shape, the threads and the CPU. Weights in another of its layouts
    are converted in every call, which can take ten times as long as the convolution.
    """
    # Most shapes get the same layout, and so share one copy.
    by_layout: dict[bytes, Tensor] = {}

    @lru_cache(SHAPES_KEPT)
    def for_shape(shape: torch.Size, padding: RowsColumns, threads: int) -> Tensor:
        weight = lay_out(padding, filter.stride, filter.dilation, filter.groups, list(shape))
        layout = torch.ops.mkldnn._get_mkldnn_serialized_md(weight)
        return by_layout.setdefault(layout.numpy().tobytes(), weight)

    return lambda features, padding: for_shape(features.shape, padding, torch.get_num_threads())
