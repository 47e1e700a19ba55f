"""A U-Net of plain convolutions, which does nearly all its arithmetic at reduced sizes."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import ClassVar, Self

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from aurora.base.errors import AuroraError
from aurora.networks.base import Network, PixelConv, require_count
from aurora.networks.layers import pad_to_grid, start_faint, start_on_detail

MAX_LEVELS, MAX_BLOCKS = 5, 32
#: Features are of about unit size, and noise is a tenth of that.
NOISE_SCALE = 0.1


class UNet(Network):
    """Estimates the noise at a half, a quarter and an eighth of the picture's size.

    Each level has a width, and a number of residual blocks on the way down and again on the way
    up; the last level has them once. The untrained network returns its input.

    With `separate`, each channel has a grey network of these widths to itself.
    """

    name = "unet"
    #: The head's input planes for each channel, and the tail's output planes beyond one for each.
    inputs_per_channel: ClassVar[int] = 1
    extra_outputs: ClassVar[int] = 0

    def __init__(
        self,
        channels: int = 3,
        widths: Sequence[int] = (64, 96, 128),
        blocks: Sequence[int] = (1, 2, 4),
        separate: bool = False,
    ) -> None:
        _check_levels(widths, blocks)
        if not isinstance(separate, bool):
            raise AuroraError(f"separate must be true or false, not {separate!r:.40}")
        rare = {"separate": True} if separate else {}  # so that the usual options stay as they were
        super().__init__(channels, widths=list(widths), blocks=list(blocks), **rare)
        self.grid = 2 ** len(widths)
        # A convolution reaches one cell of its level further, and a block has two. The head adds
        # a pixel and the tail two, and a pixel may lie at the far side of the coarsest cell.
        *outer, middle = (2 * count * 2**level for level, count in enumerate(blocks, 1))
        self.margin = 1 + 2 * sum(outer) + middle + 2 + (self.grid - 1)

        groups = channels if separate else 1
        widths = [groups * width for width in widths]
        conv, stack = partial(nn.Conv2d, groups=groups), partial(_blocks, groups=groups)
        inputs, outputs = self.inputs_per_channel * channels, channels + groups * self.extra_outputs
        self.head = PixelConv(
            inputs, widths[0], 4, stride=2, padding=1, groups=groups, padding_mode="replicate"
        )
        self.encoders = nn.ModuleList(map(stack, widths[:-1], blocks))
        self.downs = nn.ModuleList(conv(a, b, 2, stride=2) for a, b in pairwise(widths))
        self.middle = stack(widths[-1], blocks[-1])
        self.ups = nn.ModuleList(conv(b, 4 * a, 1) for a, b in pairwise(widths))
        self.decoders = nn.ModuleList(map(stack, widths[:-1], blocks))
        self.tail = conv(widths[0], 4 * outputs, 3, padding=1)

        start_on_detail(self.head, 4.0)
        for layers, gain in ((self.downs, 0.7), (self.ups, 0.3), ([self.tail], 0.0)):
            for layer in layers:
                start_faint(layer, gain)  # type: ignore[arg-type]

    def forward(self, image: Tensor) -> Tensor:
        if isinstance(image, fx.Proxy):  # Inference is tracing it, and pads to the grid itself.
            return self._restore(image)
        height, width = image.shape[2:]
        return self._restore(pad_to_grid(image, self.grid))[..., :height, :width]

    def with_channels(self, channels: int) -> Self | None:
        if self.channels not in (1, 3) or "separate" in self.options:
            return None
        # A grey picture goes in as equal channels, and comes out as their mean.
        state = self.state_dict()
        state["head.weight"] = state["head.weight"].unflatten(1, (self.channels, -1)).sum(1)
        for name in ("tail.weight", "tail.bias"):
            own, extra = state[name].tensor_split([4 * self.channels])
            state[name] = torch.cat([own.unflatten(0, (self.channels, -1)).mean(0), extra])
        with torch.random.fork_rng(devices=[]):
            network = type(self)(channels, **self.options, separate=channels > 1)
        network.load_state_dict({name: torch.cat([own] * channels) for name, own in state.items()})
        return network

    def _restore(self, image: Tensor) -> Tensor:
        return image - NOISE_SCALE * self._run_layers(image).to(torch.float32)

    def _run_layers(self, inputs: Tensor) -> Tensor:
        features, skips = self.head(inputs), []
        for encoder, down in zip(self.encoders, self.downs, strict=True):
            skips.append(encoder(features))
            features = down(skips[-1])
        features = self.middle(features)
        for decoder, up in zip(reversed(self.decoders), reversed(self.ups), strict=True):
            features = decoder(skips.pop() + functional.pixel_shuffle(up(features), 2))
        return functional.pixel_shuffle(self.tail(features), 2)


class _Block(nn.Module):
    def __init__(self, width: int, groups: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1, groups=groups)
        self.second = nn.Conv2d(width, width, 3, padding=1, groups=groups)
        start_faint(self.first, 0.7)
        start_faint(self.second, 0.1)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.second(functional.relu(self.first(features)))


def _blocks(width: int, count: int, groups: int) -> nn.Sequential:
    return nn.Sequential(*(_Block(width, groups) for _ in range(count)))


def _check_levels(widths: object, blocks: object) -> None:
    if not (
        isinstance(widths, list | tuple)
        and isinstance(blocks, list | tuple)
        and 1 <= len(widths) == len(blocks) <= MAX_LEVELS
    ):
        raise AuroraError(
            f"widths and blocks must be lists of the same length, from 1 to {MAX_LEVELS}"
        )
    for width, count in zip(widths, blocks, strict=True):
        require_count("each of widths", width)
        require_count("each of blocks", count, most=MAX_BLOCKS)
