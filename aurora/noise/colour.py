"""Brightness and colour as JPEG separates them. Grey patches have no colour planes."""

import torch
from torch import Tensor

RED, GREEN, BLUE = 0.299, 0.587, 0.114


def to_ycbcr(patches: Tensor) -> tuple[Tensor, Tensor]:
    """Luma, N×1×H×W, and chroma about zero, N×2×H×W."""
    if patches.shape[1] == 1:
        return patches, patches[:, :0]
    red, green, blue = patches.split(1, dim=1)
    luma = RED * red + GREEN * green + BLUE * blue
    return luma, torch.cat([(blue - luma) / (2 - 2 * BLUE), (red - luma) / (2 - 2 * RED)], dim=1)


def from_ycbcr(luma: Tensor, chroma: Tensor) -> Tensor:
    if chroma.shape[1] == 0:
        return luma
    blue, red = luma + (2 - 2 * BLUE) * chroma[:, :1], luma + (2 - 2 * RED) * chroma[:, 1:]
    return torch.cat([red, (luma - RED * red - BLUE * blue) / GREEN, blue], dim=1)
