"""A U-Net with f(a·x + b) = a·f(x) + b for a > 0, which needs no value range.

See Mohan et al., 2020 (bias-free networks) and Herbreteau et al., 2023 (normalization-equivariant
networks). Here the normalization is local, so a bright object does not affect distant pixels.
"""

from collections.abc import Sequence

from torch import Tensor

from aurora.networks.local import LocalOperator, PreserveLocalMeans
from aurora.networks.normalization import FEATURE_COUNT, FEATURE_UNIT, Normalize
from aurora.networks.unet import NOISE_SCALE, UNet

#: The gate is sigmoid(GATE_GAIN · output + GATE_BIAS). It is nearly open before training.
GATE_GAIN, GATE_BIAS = 8.0, 3.0


class EquivariantUNet(UNet):
    """Estimates the noise in units of a local scale, from features that never show the level.

    Each channel has its own scale, so the gain and the offset may differ between channels.
    Constant areas have a scale of 0, and are returned unchanged.
    """

    name = "equivariant"
    is_equivariant = True
    inputs_per_channel = FEATURE_COUNT
    extra_outputs = 1  # The gate.

    def __init__(
        self,
        channels: int = 3,
        widths: Sequence[int] = (64, 96, 128),
        blocks: Sequence[int] = (1, 2, 4),
        separate: bool = False,
    ) -> None:
        super().__init__(channels, widths, blocks, separate)
        self.normalize = Normalize()
        self.denormalize = Denormalize(channels, channels if separate else 1)
        self.preserve_means = PreserveLocalMeans()
        self.margin += self.normalize.margin + self.preserve_means.margin

    def _restore(self, image: Tensor) -> Tensor:
        normalized = self.normalize(image)
        output = self._run_layers(normalized[:, : FEATURE_COUNT * self.channels])
        correction = self.denormalize(normalized, output)
        # Training minimizes the layers' own bias, so that little is left to redistribute.
        return image + (correction if self.training else self.preserve_means(correction))


class Denormalize(LocalOperator):
    """Converts the layers' output to a correction in the image's units.

    Each group of channels has a noise estimate for each channel, and then one gate. Where detail
    is far stronger than the noise, a closed gate gives a correction much closer to 0 than a
    convolution can.
    """

    margin = 0

    def __init__(self, channels: int, groups: int) -> None:
        super().__init__()
        self._channels, self._groups = channels, groups

    def forward(self, normalized: Tensor, output: Tensor) -> Tensor:
        scale, output = normalized[:, -self._channels :], output.to(normalized.dtype)
        if self._groups == 1:
            noise, gate = output[:, :-1], output[:, -1:]
        else:
            noise, gate = output[:, 0::2], output[:, 1::2]
        return (
            scale * noise * ((GATE_GAIN * gate + GATE_BIAS).sigmoid() * -NOISE_SCALE / FEATURE_UNIT)
        )
