"""Networks as people write them, with no thought of what inference would like."""

import torch
import torch.nn.functional as F
from torch import nn

from aurora.networks.base import Network


class Residual(Network):
    name, margin = "own", 8

    def __init__(self, channels=3):
        super().__init__(channels)
        self.head = nn.Conv2d(channels, 8, 3, padding=1)
        self.body = nn.Conv2d(8, 8, 3, padding=2, dilation=2)
        self.tail = nn.Conv2d(8, channels, 3, padding=1)
        self.extra = self.layer()

    def layer(self):
        return nn.Dropout(0.5)

    def middle(self, features):
        return self.extra(self.body(features))

    def forward(self, image):
        return image - 0.2 * self.tail(self.middle(self.head(image).relu()))


class Aliased(Residual):
    def middle(self, features):
        skip = features
        features += self.body(features)
        return features * skip


class Overwriting(Residual):
    def forward(self, image):
        image -= 0.5
        return image.mul_(2).sub_(0.4 * self.tail(self.head(image))) / 2 + 0.5


class SharedRelu(Residual):
    def middle(self, features):
        found = self.body(features)
        return self.body(found) + F.relu(found, inplace=True) + found


class Viewing(Residual):
    def middle(self, features):
        count, _, height, width = features.shape
        return features.view(count * 2, 4, height, width).softmax(1).view(features.shape)


class ViewingWhenLarge(Viewing):
    def middle(self, features):
        return super().middle(features) if features.shape[2] > 30 else features


class Suspicious(Residual):
    def middle(self, features):
        return self.body(features) if isinstance(features, torch.Tensor) else features


class Recurrent(Residual):
    def layer(self):
        return nn.BatchNorm2d(8)

    def middle(self, features):
        return self.body(self.extra(self.body(features)).relu())


class Reflecting(Residual):
    def middle(self, features):
        return self.body(F.pad(features, [20] * 4, mode="reflect"))[..., 20:-20, 20:-20]


class Grouped(Residual):
    def layer(self):
        return nn.GroupNorm(2, 8)


class BatchStatistics(Residual):
    def layer(self):
        return nn.BatchNorm2d(8, track_running_stats=False)


class Halving(Residual):
    """Takes only even sizes, and declares no grid."""

    def layer(self):
        return nn.ConvTranspose2d(8, 8, 2, stride=2)

    def middle(self, features):
        return features + self.extra(self.body(F.max_pool2d(features, 2)))


class HalvingOnGrid(Halving):
    grid = 2


class Direct(Residual):
    """Carries the picture itself through every layer."""

    def __init__(self, channels=3):
        super().__init__(channels)
        with torch.no_grad():
            for conv in (self.head, self.body, self.tail):
                conv.weight.mul_(0.05).add_(nn.init.dirac_(torch.empty_like(conv.weight)))
                conv.bias.mul_(0.1)

    def forward(self, image):
        return self.tail(self.body(self.head(image).relu()).relu())


OWN_NETWORKS = [
    *(Residual, Aliased, Overwriting, SharedRelu, Viewing, ViewingWhenLarge, Suspicious, Recurrent),
    *(Reflecting, Grouped, BatchStatistics, Halving, HalvingOnGrid, Direct),
]
