"""AuroraNet: the two-branch residual network of DudeNet (Tian et al., 2021)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from aurora.base.errors import AuroraError, suggest
from aurora.networks.base import Network, PixelConv, require_count
from aurora.networks.layers import convs_of, start_mirrored, start_near_identity, start_on_detail

DEPTH = 15
DILATED_LAYERS = (2, 5, 9, 12)
#: Of the learning rate. With no batch norm to hold them, the plain branch's features otherwise
#: grow a thousandfold in a long run.
MIRRORED_PLAIN_RATE = 0.3


class AuroraNet(Network):
    """Estimates the noise with a sparse and a plain branch, and subtracts it.

    With `init="identity"` the untrained network returns its input. `"mirrored"` does too, and
    learns faster. `"dudenet"` is the random initialisation of DudeNet's released code.
    """

    name = "auroranet"
    initial_options = ("init",)
    margin = DEPTH + len(DILATED_LAYERS) + 1

    def __init__(self, channels: int = 3, width: int = 64, init: str = "identity") -> None:
        super().__init__(channels, width=width, init=init)
        schemes = {
            "identity": self._start_as_identity,
            "mirrored": self._start_mirrored,
            "dudenet": self._start_as_dudenet,
        }
        if init not in schemes:
            raise AuroraError(f"there is no init '{init}'; {suggest(str(init), schemes)}")
        require_count("width", width)

        self.sparse = nn.Sequential()
        self.plain = nn.Sequential()
        for layer in range(1, DEPTH + 1):
            conv, inputs = (PixelConv, channels) if layer == 1 else (nn.Conv2d, width)
            reach = 2 if layer in DILATED_LAYERS else 1
            self.sparse.append(conv(inputs, width, 3, padding=reach, dilation=reach, bias=False))
            self.sparse.extend([nn.BatchNorm2d(width), nn.ReLU(inplace=True)])
            self.plain.extend([conv(inputs, width, 3, padding=1, bias=False), nn.ReLU(True)])
        self.sparse.append(nn.Conv2d(width, width, 3, padding=1, bias=False))
        self.plain.append(nn.Conv2d(width, width, 1, bias=False))
        self.enhance = nn.Sequential(nn.BatchNorm2d(2 * width), nn.ReLU(inplace=True))
        self.compress = nn.Conv2d(2 * width, channels, 1, bias=False)
        self.estimate = PixelConv(2 * channels, channels, 1, bias=False)
        with torch.no_grad():
            schemes[init]()

    def forward(self, image: Tensor) -> Tensor:
        features = self.enhance(torch.cat([self.sparse(image), self.plain(image)], dim=1))
        return image - self.estimate(torch.cat([image, self.compress(features)], dim=1))

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        if self.options["init"] != "mirrored":
            return super().parameter_groups(lr)
        others = [p for name, p in self.named_parameters() if not name.startswith("plain.")]
        return [
            {"params": others, "lr": lr},
            {"params": list(self.plain.parameters()), "lr": lr * MIRRORED_PLAIN_RATE},
        ]

    def _start_mirrored(self) -> None:
        self._start_as_identity()
        for branch in (self.sparse, self.plain):
            first, *inner = convs_of(branch)
            start_mirrored(first, inner)

    def _start_as_identity(self) -> None:
        for branch in (self.sparse, self.plain):
            first, *inner = convs_of(branch)
            start_on_detail(first)
            for conv in inner:
                start_near_identity(conv)
        self.compress.weight.zero_()
        self.estimate.weight.zero_()
        self.estimate.weight[:, self.channels :, 0, 0] = 0.1 * torch.eye(self.channels)

    def _start_as_dudenet(self) -> None:
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.BatchNorm2d):
                layer.weight.normal_(0, math.sqrt(2 / 576))
            if isinstance(layer, nn.BatchNorm2d):
                layer.weight.copy_(layer.weight.abs().clamp(min=0.025).copysign(layer.weight))
                layer.get_buffer("running_var").fill_(0.01)
