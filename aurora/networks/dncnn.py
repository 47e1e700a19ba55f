"""DnCNN (Zhang et al., 2017)."""

from torch import Tensor, nn

from aurora.networks.base import Network, PixelConv, require_count
from aurora.networks.layers import (
    convs_of,
    normalised_conv,
    start_faint,
    start_mirrored,
    start_on_detail,
)


class DnCNN(Network):
    """One stack of `depth` convolutions estimates the noise. The paper's blind model has 20."""

    name = "dncnn"

    def __init__(self, channels: int = 3, width: int = 64, depth: int = 17) -> None:
        super().__init__(channels, width=width, depth=depth)
        require_count("width", width)
        require_count("depth", depth, least=2)
        self.margin = depth
        self.first = PixelConv(channels, width, 3, padding=1)
        self.body = nn.Sequential(*(normalised_conv(width, width, 3) for _ in range(depth - 2)))
        self.last = nn.Conv2d(width, channels, 3, padding=1)
        start_on_detail(self.first)
        start_mirrored(self.first, convs_of(self.body))
        start_faint(self.last, 0.001)

    def forward(self, image: Tensor) -> Tensor:
        return image - self.last(self.body(self.first(image).relu()))
