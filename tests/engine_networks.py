"""Small networks that between them use every kind of layer that inference must handle."""

from inspect import signature

import torch
import torch.nn.functional as F
from torch import nn

from aurora.networks import NETWORKS, build_network
from aurora.networks.base import Network, PixelConv


class MaskedConv(nn.Conv2d):
    def forward(self, features):
        return self._conv_forward(features, self.weight * (self.weight > -0.05), self.bias)


class Bordered(Network):
    """Biases, sigmoids, masked weights, and a border of −1 in place of padding."""

    name, margin = "bordered", 5

    def __init__(self, channels):
        super().__init__(channels)
        self.layers = nn.Sequential(
            PixelConv(channels, 6, 5), nn.Sigmoid(), MaskedConv(6, 6, 5), nn.Sigmoid(),
            nn.Conv2d(6, channels, 3),
        )  # fmt: skip

    def forward(self, image):
        return self.layers(F.pad(image, (5, 5, 5, 5), value=-1.0)).float().sigmoid()


class Gated(Network):
    """Features with several readers, where a careless fold would change them for all."""

    name, margin = "gated", 4

    def __init__(self, channels):
        super().__init__(channels)
        self.head = PixelConv(channels, 32, 3, padding=1)
        self.body = nn.Conv2d(32, 32, 3, padding="same")
        self.gate = nn.Conv2d(64, 32, 3, padding=1)
        self.norms = nn.ModuleList(nn.BatchNorm2d(32) for _ in range(2))
        self.tail = nn.Conv2d(32, channels, 3, padding=1)

    def forward(self, image):
        first = self.head(image).relu()
        shared = self.body(first)
        both = torch.cat([first, F.relu(self.norms[0](shared))], 1)
        gate = torch.sigmoid(self.norms[1](self.gate(both)))
        return image - 0.2 * self.tail((first + shared) * (1 - gate))


class Summing(Network):
    """A ReLU after a residual sum, which a GPU computes in one call with the convolution."""

    name, margin = "summing", 3

    def __init__(self, channels):
        super().__init__(channels)
        self.head = PixelConv(channels, 16, 3, padding=1)
        self.body = nn.Conv2d(16, 16, 3, padding=1)
        self.tail = nn.Conv2d(16, channels, 3, padding=1)

    def forward(self, image):
        features = self.head(image)
        return image - 0.2 * self.tail(F.relu(features + self.body(features)))


class Pooled(Network):
    """Pooling on a grid, which rules out streaming."""

    name, margin, grid = "pooled", 6, 4

    def __init__(self, channels):
        super().__init__(channels)
        self.head = PixelConv(channels, 6, 3, padding=1)
        self.tail = nn.Conv2d(6, channels, 3, padding=1)

    def forward(self, image):
        features = F.relu(self.head(image))
        coarse = F.interpolate(F.max_pool2d(features, 4, ceil_mode=True), scale_factor=4)
        return image - 0.2 * self.tail(features - coarse[..., : image.size(2), : image.size(3)])


class Branching(Pooled):
    """Looks at its input's shape, which rules out tracing."""

    name = "branching"

    def forward(self, image):
        return super().forward(image) if image.shape[0] > 0 else image


ODD_NETWORKS = {kind.name: kind for kind in (Bordered, Gated, Summing, Pooled, Branching)}
EVERY_NAME = [*NETWORKS, *ODD_NETWORKS]


def narrowed(name, width):
    options = {"width": width, "widths": [width, width, 2 * width]}
    return {key: options[key] for key in options.keys() & signature(NETWORKS[name]).parameters}


def disturbed(name="auroranet", channels=3, width=8):
    """A network whose every weight and statistic matters, as after training."""
    torch.manual_seed(0)
    if name in ODD_NETWORKS:
        network = ODD_NETWORKS[name](channels)
    else:
        network = build_network(name, channels, **narrowed(name, width))
    with torch.no_grad():
        for weight in network.parameters():
            weight += 0.1 * torch.randn_like(weight) / weight[0].numel() ** 0.5
        for layer in network.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.running_mean.normal_(0, 0.05)
                layer.running_var.uniform_(0.8, 1.25)
    return network.eval()


def batch_of(height, width, count=1):
    generator = torch.Generator().manual_seed(height * width)
    return 0.3 + 0.4 * torch.rand(count, 3, height, width, generator=generator)


def relative_error(engine, network, batch):
    """The error as a share of the correction that the network makes."""
    expected = network(batch)
    return (
        (engine(batch.to(engine.device)).cpu() - expected).norm() / (expected - batch).norm()
    ).item()
