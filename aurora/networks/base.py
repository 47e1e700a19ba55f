"""What training, inference and the registry may know about a network."""

from typing import Any, ClassVar

import torch
from torch import Tensor, fx, nn

from aurora.base.errors import AuroraError
from aurora.base.own_code import OwnCode

#: No width or depth is larger, so that a slip of the keyboard is refused at once.
MAX_COUNT = 2048


class Network(nn.Module):
    """Maps N×C×H×W images in [0, 1] to restored images of the same shape.

    A subclass initialises its weights in its constructor, from torch's global generator.
    Inference traces `forward` with torch.fx to fuse its layers. One that branches on its input's
    values or shape cannot be traced, and runs as written.
    """

    #: As `model.network` has it.
    name: str
    #: An output pixel depends on no input pixel further away than this.
    margin: int
    #: A tile's origin must be a multiple of this for the tile to match the whole image.
    grid: int = 1
    #: Whether f(a·x + b) = a·f(x) + b for a > 0, so that images may have any units and offset.
    is_equivariant: ClassVar[bool] = False
    #: The options that only shape the initial weights, and so come with weights to start from.
    initial_options: ClassVar[tuple[str, ...]] = ()
    #: The source of a project's own network.
    code: OwnCode | None = None

    def __init__(self, channels: int = 3, **options: Any) -> None:
        super().__init__()
        require_count("channels", channels)
        self.channels = channels
        #: The constructor's other arguments, which are stored with the weights.
        self.options = options

    def parameter_groups(self, lr: float) -> list[dict[str, Any]]:
        """The optimiser's parameter groups, given the base learning rate."""
        return [{"params": [p for p in self.parameters() if p.requires_grad], "lr": lr}]

    def with_channels(self, channels: int) -> "Network | None":
        """The same function for another number of channels, if this network can give it."""
        return None


def require_count(option: str, value: object, least: int = 1, most: int = MAX_COUNT) -> None:
    if type(value) is not int or not least <= value <= most:
        raise AuroraError(
            f"{option} must be a whole number from {least} to {most}, not {value!r:.40}"
        )


class PixelConv(nn.Conv2d):
    """A convolution that reads pixel values, for which bf16 has too few bits."""

    def forward(self, input: Tensor) -> Tensor:
        if isinstance(input, fx.Proxy):  # Inference is tracing it, and sets the precision itself.
            return super().forward(input)
        with torch.autocast(input.device.type, enabled=False):
            return super().forward(input.to(self.weight.dtype))
