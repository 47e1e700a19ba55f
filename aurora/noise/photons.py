"""The noise of a detector that counts few photons: a microscope's, a telescope's or an X-ray's."""

from dataclasses import dataclass

import torch
from torch import Tensor

from aurora.noise.base import Draws, Level, Noise, eight_bits


@dataclass(frozen=True, kw_only=True)
class Photons(Noise):
    """Poisson noise above a black level, amplified unevenly and smeared along the scan line.

    Each patch has a detector of its own. The result is clipped, and has 8 bits.
    """

    kind = "photons"
    mergeable = True
    #: The photon noise's deviation at white, from 0 to 255; drawn log-uniformly.
    shot: Level = (4.0, 70.0)
    #: The deviation at black; drawn log-uniformly.
    read: Level = (0.2, 6.0)
    #: In the half of the patches that are scanned, the share of a pixel's noise in each neighbour.
    smear: Level = (0.0, 0.3)

    def __call__(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        draw = Draws(clean, generator)
        black = clean.amin((2, 3), keepdim=True) * draw.uniform((0, 3)).clamp(max=0.98)
        photon = (draw.log_uniform(self.shot) / 255).square()
        count = torch.poisson((clean - black) / photon, generator)
        # A photomultiplier gives each photon another gain. A camera's sensor does not.
        spread = draw.uniform((-0.4, 0.9)).clamp(min=0)
        variance = (spread.square() / count.clamp(min=1)).log1p()
        gains = (variance.sqrt() * draw.white() - variance / 2).exp()
        noise = black + photon * count * gains - clean

        smear = draw.uniform(self.smear) * draw.happens(0.5)
        along_rows = draw.happens(0.5)
        across = smear * draw.uniform((0, 0.6))
        for axis, is_line in ((3, along_rows), (2, ~along_rows)):
            share = torch.where(is_line, smear, across)
            noise = (noise + share * (noise.roll(1, axis) + noise.roll(-1, axis))) / (1 + 2 * share)
        return eight_bits(clean + noise + draw.log_uniform(self.read) / 255 * draw.white())
