"""DIVA and DIVA-A (Dutta et al., 2022): denoising by a quantum many-body analogy."""

from itertools import product
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from aurora.base.errors import AuroraError
from aurora.networks.base import Network, PixelConv, require_count
from aurora.networks.layers import (
    convs_of,
    normalised_conv,
    start_faint,
    start_mirrored,
    start_near_identity,
    start_on_detail,
)

SIZE, EPS = 5, 1e-4
REACH = SIZE // 2
#: Each square of this side, counted from the image's corner, has a kernel of its own.
CELL = 40
#: The authors' discrete Laplacian.
LAPLACIAN = ((2.0, -1.0, 0.0), (-1.0, 4.0, -1.0), (0.0, -1.0, 2.0))


class Hamiltonian(nn.Module):
    """Filters each channel of each cell with the 3×3 kernel planck · ∇² + the pooled potentials."""

    laplacian: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        # Mostly the centre at first: a full Laplacian would hide coarse noise from later layers.
        self.planck = nn.Parameter(functional.pad(torch.ones(width, 1, 1), [1] * 4, value=0.1))
        self.register_buffer("laplacian", torch.tensor(LAPLACIAN), persistent=False)

    def forward(self, features: Tensor, potentials: list[Tensor]) -> Tensor:
        count, width, high, wide = (features.size(axis) for axis in range(4))
        rows, columns = (high + CELL - 1) // CELL, (wide + CELL - 1) // CELL
        below, beside = rows * CELL - high, columns * CELL - wide

        def cells(maps: Tensor) -> Tensor:
            """N × row × CELL × column × CELL × channel, as a view."""
            return maps.permute(0, 2, 3, 1).reshape(count, rows, CELL, columns, CELL, width)

        kernels = self.laplacian * self.planck
        for potential in potentials:
            squares = cells(functional.pad(potential, [0, beside, 0, below])).transpose(2, 3)
            squares = squares.reshape(-1, CELL, CELL, width).permute(0, 3, 1, 2)
            kernels = kernels + functional.max_pool2d(squares, 21, 15, 5, ceil_mode=True)
        taps = kernels.permute(2, 3, 0, 1).reshape(3, 3, count, rows, 1, columns, 1, width)
        taps = taps.type_as(features).contiguous()

        padded = functional.pad(features, [1, beside + 1, 1, below + 1])

        def shifted(y: int, x: int) -> Tensor:
            return cells(padded[:, :, y : y + rows * CELL, x : x + columns * CELL])

        filtered = shifted(0, 0) * taps[0, 0]
        for y, x in list(product(range(3), repeat=2))[1:]:
            filtered = filtered.addcmul(shifted(y, x), taps[y, x])
        filtered = filtered.reshape(count, rows * CELL, columns * CELL, width)
        return filtered.permute(0, 3, 1, 2)[:, :, :high, :wide]


class Diva(Network):
    """Projects the features with a kernel made from them, thresholds, and projects back.

    `interaction=False` leaves out the interaction layer. `hamiltonian=False` puts an ordinary
    convolution, of the features plus their interaction, in the kernel's place.
    """

    name = "diva"
    inverse_layers: ClassVar[int] = 2
    neutralises: ClassVar[bool] = False

    def __init__(
        self, channels: int = 3, width: int = 64, interaction: bool = True, hamiltonian: bool = True
    ) -> None:
        super().__init__(channels, width=width, interaction=interaction, hamiltonian=hamiltonian)
        require_count("width", width)
        if not (isinstance(interaction, bool) and isinstance(hamiltonian, bool)):
            raise AuroraError("interaction and hamiltonian must each be true or false")

        def conv(bias: bool = False) -> nn.Conv2d:
            layer = nn.Conv2d(width, width, SIZE, padding=REACH, bias=bias)
            start_near_identity(layer)
            return layer

        self.first = PixelConv(channels, width, SIZE, padding=REACH)
        self.interaction = conv(bias=True) if interaction else None
        self.projection = Hamiltonian(width) if hamiltonian else conv()
        self.inverse = nn.Sequential(
            *(normalised_conv(width, width, SIZE, EPS) for _ in range(self.inverse_layers))
        )
        if self.neutralises:
            self.inverse.extend([conv(), conv(), nn.ReLU(inplace=True)])
        self.last = nn.Conv2d(width, channels, SIZE, padding=REACH, bias=False)
        start_on_detail(self.first, 0.2)
        start_mirrored(self.first, convs_of(self.inverse))
        start_faint(self.last, 0.001)

        self.grid = CELL if hamiltonian else 1
        self.margin = len(convs_of(self)) * REACH + self.grid - 1

    def forward(self, image: Tensor) -> Tensor:
        features = self.first(image).relu()
        interactions = [self.interaction(features).relu()] if self.interaction else []
        if isinstance(self.projection, Hamiltonian):
            projected = self.projection(features, [features, *interactions])
        else:
            projected = self.projection(sum(interactions, features))
        return image - self.last(self.inverse(projected.relu()))


class DivaA(Diva):
    """DIVA for harder inverse problems: deeper, and with neutralisation layers at the end."""

    name = "diva-a"
    inverse_layers = 5
    neutralises = True
