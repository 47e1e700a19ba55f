"""DBDnet (Ma et al., 2021): a deep boosting denoising network."""

import torch
from torch import Tensor, nn

from aurora.base.errors import AuroraError
from aurora.networks.base import Network, PixelConv, require_count
from aurora.networks.layers import normalised_conv, start_faint, start_mirrored, start_on_detail

BOOSTERS = 6
EPS = 1e-3
#: The longest chain of convolutions through a module of each kind.
REACH = {"A": 4, "B": 6}


class Booster(nn.Module):
    """Adds the noise that the features miss, and gates out the detail mistaken for noise.

    A sequential one gates the sum; the other computes both corrections from its input.
    """

    def __init__(self, width: int, sequential: bool) -> None:
        super().__init__()
        self.sequential = sequential
        self.search = nn.Sequential(*(normalised_conv(width, width, 3, EPS) for _ in range(2)))
        self.missed = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.review = nn.Sequential(
            nn.BatchNorm2d(width, EPS), nn.ReLU(inplace=True), normalised_conv(width, width, 3, EPS)
        )
        self.merge = normalised_conv(2 * width, width, 3, EPS)
        self.gate = nn.Conv2d(width, width, 3, padding=1, bias=False)
        self.gate_norm = nn.BatchNorm2d(width, EPS)
        # Both corrections start small, so that the first layer's features reach the last.
        start_faint(self.missed, 0.1)
        nn.init.constant_(self.gate_norm.weight, 0.5)
        nn.init.constant_(self.gate_norm.bias, -2.0)

    def forward(self, features: Tensor) -> Tensor:
        found = self.search(features)
        boosted = features + self.missed(found)
        gated = boosted if self.sequential else features
        evidence = self.merge(torch.cat([found, self.review(gated)], dim=1))
        return boosted - gated * self.gate_norm(self.gate(evidence)).sigmoid()


class DBDnet(Network):
    """Six modules refine a map of the noise. `module="B"` is the authors' released network."""

    name = "dbdnet"

    def __init__(self, channels: int = 3, width: int = 64, module: str = "B") -> None:
        super().__init__(channels, width=width, module=module)
        require_count("width", width)
        if module not in list(REACH):
            raise AuroraError(f"there is no module '{module}'; choose from {', '.join(REACH)}")
        self.margin = BOOSTERS * REACH[module] + 2
        self.first = PixelConv(channels, width, 3, padding=1)
        self.boosters = nn.Sequential(*(Booster(width, module == "B") for _ in range(BOOSTERS)))
        self.last = nn.Conv2d(width, channels, 3, padding=1)
        start_on_detail(self.first, 5.0)
        start_mirrored(self.first, [])
        start_faint(self.last, 0.001)

    def forward(self, image: Tensor) -> Tensor:
        features = self.first(image).relu()
        return image - self.last(self.boosters(features))
