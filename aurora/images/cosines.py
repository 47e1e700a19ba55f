"""The discrete cosine transform of a small block, as a matrix."""

import math

import torch
from torch import Tensor
from torch.nn import functional


def cosine_matrix(rows: int, columns: int, *, device: torch.device) -> Tensor:
    """Orthonormal, for a flattened block. Its transpose undoes it."""

    def along(size: int) -> Tensor:
        index = torch.arange(size, device=device)
        return functional.normalize(torch.cos(math.pi / size * index[:, None] * (index + 0.5)))

    return torch.kron(along(rows), along(columns))
