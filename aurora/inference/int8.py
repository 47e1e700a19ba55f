"""Convolutions in 8-bit integers, at twice the rate of bf16.

Features are uint8, with a step and a zero for each channel, and pass from one convolution to the
next without conversion. So do the sums of residuals and skips, whose terms share one coding.
Whatever that would harm stays in floating point.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import prod
from typing import Any

import torch
from torch import Tensor, fx

from aurora.inference.calibration import WHOLE, Calibration, Coding, low_bytes
from aurora.inference.convolution import Conv, Filter, RowsColumns, fastest_conv, layouts
from aurora.inference.graph import filters
from aurora.inference.rows import stacked

#: A convolution that reads fewer values for each output would spend its gain on conversions.
MIN_TAPS = 256
#: So would one between floats, that multiplies each value that it reads fewer times.
MIN_PRODUCTS = 280
#: Keeps the rounding from leaning on directions that the calibration scene happens to lack.
DAMPING = 0.01


class Int8Conv(Conv):
    overwrites = True

    def __init__(
        self, filter: Filter, coding: Coding, moments: Tensor | None, dtype: torch.dtype
    ) -> None:
        """It reads features in `coding`, and gives `filter`'s result as `dtype`.

        `moments` are the mean products of the features under the kernel.
        """
        super().__init__(filter)
        self.dtype, self.sum_dtype, self.coding = torch.uint8, dtype, coding
        weight = filter.weight * coding.step
        self.scale = weight.abs().amax((1, 2, 3)).clamp(min=1e-12) / 127
        taps = weight.flatten(1) / self.scale[:, None]
        if moments is not None:
            steps = coding.step.expand_as(weight[0]).flatten()
            taps = round_jointly(taps, moments / steps.outer(steps))
        integers = taps.round().view(weight.shape)
        # The library's own zero point is one for all channels, and costs it up to a quarter more.
        self.bias = filter.bias - self.scale * (integers * coding.zero).sum((1, 2, 3))
        self.border = coding.zero.to(torch.uint8) if coding.zero.any() else None
        self.zeros = torch.zeros(len(weight), dtype=torch.long)
        self.weight = integers.to(torch.int8)
        self.laid_out = layouts(filter, partial(_laid_out, self.weight, self.scale))

    def forward(self, features: Tensor, *addend: Tensor) -> Tensor:
        above = below = self.filter.padding[0]
        return self.on_strips([self.accept(features)], above, below, addend)

    def accept(self, features: Tensor) -> Tensor:
        return self.coding.of(features) if features.is_floating_point() else features

    def on_strips(
        self, strips: Sequence[Tensor], above: int, below: int, addend: Sequence[Tensor]
    ) -> Tensor:
        if self.border is None:
            return super().on_strips(strips, above, below, addend)
        border = above, below, self.filter.padding[1]
        return self.compute(stacked(strips, self.dtype, border, self.border), (0, 0), addend)

    def convolve(self, features: Tensor, padding: RowsColumns, addend: Tensor | None) -> Tensor:
        f, calls = self.filter, torch.ops.onednn
        factors = features, 1.0, 0, self.laid_out(features, padding), self.scale, self.zeros
        rest = self.bias, f.stride, padding, f.dilation, f.groups, 1.0, 0, self.sum_dtype
        last: tuple[str, list[float], str] = "relu" if f.relu else "none", [], ""
        if addend is None:
            return calls.qconv_pointwise(*factors, *rest, *last)
        return calls.qconv2d_pointwise.binary(*factors, addend, *rest, 1.0, 0, "sum", 1.0, *last)


class Encoder(Conv):
    """A convolution in floating point whose readers all take integers."""

    def __init__(self, conv: Conv) -> None:
        super().__init__(conv.filter, conv.dtype)
        self.conv = conv

    def convolve(self, features: Tensor, padding: RowsColumns, addend: Tensor | None) -> Tensor:
        return low_bytes(self.conv.convolve(features, padding, addend).add_(WHOLE))


def int8_convs(
    graph: fx.GraphModule, scene: Tensor, grid: int, dtype: torch.dtype
) -> dict[fx.Node, Conv]:
    """Stand-ins for the convolutions that gain by it and bear it. Others are handed `dtype`."""
    every = filters(graph)
    wide = [node for node, filter in every.items() if _gains(filter)]
    seen = Calibration(graph, scene, grid, wide)
    codings = {node: seen.coding([node], node.all_input_nodes[:1]) for node in wide}
    # The convolutions in integers, each with the coding that it would like to read.
    chosen = {node: coding for node, coding in codings.items() if coding}

    # The convolutions whose results are integers. bf16 has too few bits to count steps in.
    coded: dict[fx.Node, Coding] = {}
    for terms in _sums(every):
        readers = dict.fromkeys(reader for node in terms for reader in node.users)
        if not readers or readers.keys() - chosen:
            continue
        if all(node in chosen or every[node].exact for node in terms):
            alone = len(readers) == len(terms) == 1
            coding = chosen[next(iter(readers))] if alone else seen.coding(readers, terms)
            # A fused ReLU cuts at the code 0.
            if coding and not (coding.zero.any() and any(every[node].relu for node in terms)):
                coded |= dict.fromkeys(terms, coding)

    convs: dict[fx.Node, Conv] = {}
    for node, filter in every.items():
        if node in coded:
            filter = _in_steps(filter, coded[node])
        source = node.all_input_nodes[0]
        products = filter.weight[:, 0].numel() / prod(filter.stride)
        if node in chosen and (node in coded or source in coded or products >= MIN_PRODUCTS):
            read = coded.get(source, chosen[node])
            result = torch.uint8 if node in coded else dtype
            convs[node] = Int8Conv(filter, read, seen.moments.get(node), result)
        elif node in coded:
            convs[node] = Encoder(fastest_conv(filter, torch.float32, set()))
    return convs


def round_jointly(weight: Tensor, moments: Tensor) -> Tensor:
    """Round column by column, letting the later columns make up for each error.

    This is GPTQ (Frantar et al., 2023). A filter with one large tap has only a step or two for
    each of the others, and rounding them one by one loses most of what it has learnt.
    """
    damped = moments + DAMPING * moments.diag().mean().clamp(min=1e-6) * torch.eye(len(moments))
    # With damped = U·Uᵀ and U upper triangular, each column's cost involves only earlier ones.
    factor = torch.linalg.cholesky(damped.flip(0, 1)).flip(0, 1)
    spread = (factor / factor.diag()).T.contiguous().numpy()
    columns = weight.T.contiguous().numpy()
    errors = columns * 0
    for tap, column in enumerate(columns):
        errors[tap] = column - (column + spread[tap, :tap] @ errors[:tap]).round().clip(-127, 127)
    return torch.from_numpy(columns - errors).round().T


def _laid_out(weight: Tensor, scale: Tensor, padding: Any, stride: Any, *rest: Any) -> Tensor:
    return torch.ops.onednn.qconv_prepack(weight, scale, 1.0, 0, stride, padding, *rest)


def _gains(filter: Filter) -> bool:
    """However narrow, one that adds is taken: in floats, it would keep its whole sum in floats."""
    wide = filter.adds or filter.weight[0].numel() >= MIN_TAPS
    return wide and not filter.exact and filter.groups == 1


def _sums(every: dict[fx.Node, Filter]) -> list[list[fx.Node]]:
    """The convolutions, with those whose results are added to one another in one list."""
    first: dict[fx.Node, fx.Node] = {}
    for node, filter in every.items():
        first[node] = first[node.all_input_nodes[-1]] if filter.adds else node
    return [[n for n in every if first[n] is node] for node in every if first[node] is node]


def _in_steps(filter: Filter, coding: Coding) -> Filter:
    """The filter whose result is in `coding`. An addend brings the zero with it."""
    step, zero = (part.flatten().repeat(filter.shuffle**2) for part in (coding.step, coding.zero))
    bias = filter.bias / step + (0 if filter.adds else zero)
    return replace(filter, weight=filter.weight / step[:, None, None, None], bias=bias)
