"""The convolutional network of Jain and Seung (2008)."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from aurora.networks.base import Network, PixelConv, require_count
from aurora.networks.layers import convs_of, start_faint, start_on_detail

MAPS, INPUTS_PER_MAP, SPARSE_LAYERS, SIZE = 24, 8, 3, 5
#: The paper's rates are 0.1, and 0.001 for the output layer.
LAST_RATE = 0.01
#: A sigmoid's slope at zero is a quarter; weights this much larger pass a signal on unchanged.
GAIN = 4.0


class SparseConv(PixelConv):
    """Each map reads its own number in the layer before and seven others, drawn at random.

    Only those filters are parameters. `sources` says which map each of them reads.
    """

    sources: Tensor

    def __init__(self) -> None:
        super().__init__(INPUTS_PER_MAP, MAPS, SIZE)
        # With its own number first, no map is left unread.
        order = (torch.rand(MAPS, MAPS) - torch.eye(MAPS)).argsort(dim=1)
        self.register_buffer("sources", order[:, :INPUTS_PER_MAP].clone())

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        # Three times the products of the sparse form, but in one fast call.
        places = self.sources[..., None, None].expand_as(weight)
        dense = weight.new_zeros(MAPS, MAPS, SIZE, SIZE).scatter(1, places, weight)
        return functional.conv2d(input, dense, bias)


class JainSeung(Network):
    """Four hidden layers of sigmoid units make the image itself, with no skip connection.

    So every layer carries pixel values, and all of them stay in fp32.
    """

    name = "jain-seung"
    margin = (SPARSE_LAYERS + 2) * (SIZE // 2)

    def __init__(self, channels: int = 3) -> None:
        super().__init__(channels)
        require_count("channels", channels, most=MAPS)
        sparse = (SparseConv() for _ in range(SPARSE_LAYERS))
        self.hidden = nn.ModuleList([PixelConv(channels, MAPS, SIZE), *sparse])
        self.last = PixelConv(MAPS, channels, SIZE)
        with torch.no_grad():
            self._start_as_smoothing()

    def forward(self, image: Tensor) -> Tensor:
        maps = functional.pad(image, [self.margin] * 4, value=-1.0)
        for layer in self.hidden:
            maps = layer(maps).sigmoid()
        return self.last(maps).sigmoid()

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        return [
            {"params": list(self.hidden.parameters()), "lr": lr},
            {"params": list(self.last.parameters()), "lr": lr * LAST_RATE},
        ]

    def _start_as_smoothing(self) -> None:
        """The first maps carry the blurred image to the output, and the others its details.

        The paper grows the network layer by layer instead, since random sigmoids learn slowly.
        """
        first, *sparse = convs_of(self.hidden)
        carriers = torch.arange(self.channels)
        start_on_detail(first, 2.0)
        first.weight[carriers] = 0
        taps = torch.tensor([0.02, 0.23, 0.5, 0.23, 0.02])
        first.weight[carriers, carriers] = GAIN * taps.outer(taps)
        for layer in sparse:
            start_faint(layer, 0.1)[:, 0, SIZE // 2, SIZE // 2] += GAIN
        last = start_faint(self.last, 0.3)
        last[carriers, carriers, SIZE // 2, SIZE // 2] += GAIN
        for layer in convs_of(self):  # Centre each sigmoid on the middle of its inputs' range.
            layer.get_parameter("bias").copy_(-0.5 * layer.weight.sum(dim=(1, 2, 3)))
