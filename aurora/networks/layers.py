"""Layers and initialisations that several networks share."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional


def pad_to_grid(image: Tensor, grid: int) -> Tensor:
    height, width = image.shape[2:]
    return functional.pad(image, [0, -width % grid, 0, -height % grid], "replicate")


def normalised_conv(inputs: int, outputs: int, size: int, eps: float = 1e-5) -> nn.Sequential:
    """Convolution, batch norm and ReLU. It starts by passing its first channels on."""
    conv = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False)
    start_near_identity(conv)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs, eps), nn.ReLU(inplace=True))


@torch.no_grad()
def start_near_identity(conv: nn.Conv2d) -> None:
    """A deep stack of these trains in hundreds of steps, where a random one takes thousands."""
    start_faint(conv, 0.1)
    conv.weight += nn.init.dirac_(torch.empty_like(conv.weight))


@torch.no_grad()
def start_mirrored(first: nn.Conv2d, inner: Iterable[nn.Conv2d]) -> None:
    """Pair each channel with its negative, so that ReLUs between the layers lose nothing.

    The stack then starts as a linear filter. This adds to the weights
    that `start_on_detail` and `start_near_identity` gave. With an odd width, one channel is single.
    """
    half = len(first.weight) // 2
    own = torch.arange(2 * half)
    opposite = own.roll(half)
    first.weight[half : 2 * half] = -first.weight[:half]
    for conv in inner:
        centre = conv.kernel_size[0] // 2
        conv.weight[own, opposite, centre, centre] -= 1


@torch.no_grad()
def start_on_detail(conv: nn.Conv2d, gain: float = 1.0) -> None:
    """Without their mean, a first layer's filters answer to noise and edges, not to brightness."""
    weight = start_faint(conv, gain)
    weight -= weight.mean(dim=(2, 3), keepdim=True)


def convs_of(module: nn.Module) -> list[nn.Conv2d]:
    return [layer for layer in module.modules() if isinstance(layer, nn.Conv2d)]


@torch.no_grad()
def start_faint(conv: nn.Conv2d, gain: float) -> Tensor:
    """He's initialisation times `gain`, with no bias."""
    if conv.bias is not None:
        conv.bias.zero_()
    return nn.init.kaiming_normal_(conv.weight).mul_(gain)
