"""Letting an optimiser step each kernel's cosine coefficients instead of its taps.

Neighbouring pixels are alike, so a kernel's taps get nearly the same gradient. An element-wise
optimiser then moves them together: it changes the kernel's sum fast, and its shape hardly at all.
In the cosine basis each frequency has a step of its own. The network itself is unchanged.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from aurora.images.cosines import cosine_matrix


class CosineBasis:
    """Rotates buffers that are laid out like `flat`, of which the `parameters` are views.

    A coefficient takes the place of the tap with its number. All kernels of a shape share one
    product, since a GPU takes about as long for a small one.
    """

    def __init__(self, flat: Tensor, parameters: Iterable[Tensor]) -> None:
        places = torch.arange(len(flat), dtype=torch.int32)
        by_shape: dict[torch.Size, list[Tensor]] = {}
        for weight in parameters:
            if weight.ndim == 4 and weight.shape[2:].numel() > 1:
                own = places.as_strided(weight.shape, weight.stride(), weight.storage_offset())
                by_shape.setdefault(weight.shape[2:], []).append(own.flatten(0, 1).flatten(1).T)
        self._matrices = [cosine_matrix(*shape, device=flat.device) for shape in by_shape]
        # Each block has a row for each tap, and a column for each kernel.
        blocks = [torch.cat(kernels, dim=1).flatten() for kernels in by_shape.values()]
        self._sizes = [len(block) for block in blocks]
        others = torch.ones(len(flat), dtype=torch.bool)
        for block in blocks:
            others[block] = False
        order = torch.cat([*blocks, places[others]])
        self._order = order.to(flat.device)
        self._back = torch.empty_like(order).index_put_((order,), places).to(flat.device)

    def to_coefficients(self, values: Tensor) -> None:
        self._rotate(values, self._matrices)

    def to_taps(self, values: Tensor) -> None:
        self._rotate(values, [matrix.T for matrix in self._matrices])

    def _rotate(self, values: Tensor, matrices: list[Tensor]) -> None:
        if matrices:
            ordered = values.index_select(0, self._order)
            blocks = ordered[: sum(self._sizes)].split(self._sizes)
            for block, matrix in zip(blocks, matrices, strict=True):
                taps = block.view(len(matrix), -1)
                taps.copy_(matrix @ taps)
            torch.index_select(ordered, 0, self._back, out=values)
