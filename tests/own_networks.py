"""Networks with the habits that a project's own may have."""

import random

import torch
from torch import nn

from aurora.networks import Network


class Plain(Network):
    name, margin = "plain", 2

    def __init__(self, channels):
        super().__init__(channels)
        self.first, self.norm = nn.Conv2d(channels, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.last = nn.Conv2d(4, channels, 3, padding=1)
        self.register_buffer("level", torch.zeros(()))
        self.calls = 0

    def forward(self, image):
        features = self.norm(self.first(image)).relu()
        return image - 0.1 * self.last(self.habit(features) if self.training else features)

    def habit(self, features):
        return features


class Dropping(Plain):
    def habit(self, features):
        return nn.functional.dropout(features)


class Waiting(Plain):
    def habit(self, features):
        return features / features.max().item()


class Counting(Plain):
    def habit(self, features):
        self.calls += 1
        return features * (self.calls < 1000)


class Gambling(Plain):
    def habit(self, features):
        return features * (random.random() < 2)


class Reassigning(Plain):
    def habit(self, features):
        self.level = features.detach().mean()
        return features
