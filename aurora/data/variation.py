"""Varying clean patches, so that a few pictures stand for more than they show."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from aurora.noise.base import Draws, Level, bounds


@dataclass(frozen=True, kw_only=True)
class Variation:
    """Each range is drawn from log-uniformly, for each patch."""

    #: A camera's full-size picture is far smoother than one that was shrunk for a screen.
    zoom: Level = 1.0
    #: Values are raised to this power. Above 1 it leaves bright things on a dark ground.
    gamma: Level = 1.0
    #: Values are then multiplied by this, and clip at white.
    exposure: Level = 1.0
    #: Whether a colour network sees the patch as it would a grey file: one plane, one noise.
    grey: bool = False

    def __post_init__(self) -> None:
        for name, least in {"zoom": 1, "gamma": 0.1, "exposure": 0.001}.items():
            low, high = bounds(getattr(self, name))
            if not least <= low <= high <= 16:
                raise ValueError(f"{name} must be from {least} to 16, or [low, high] in order")

    def __call__(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        draw = Draws(clean, generator)
        if self.grey:
            clean = clean.mean(1, keepdim=True)
        if self.zoom != 1:
            clean = _magnified(clean, draw.log_uniform(self.zoom)).clamp(0, 1)
        if self.gamma != 1:
            clean = clean ** draw.log_uniform(self.gamma)
        return (clean * draw.log_uniform(self.exposure)).clamp(max=1)


def _magnified(patches: Tensor, zoom: Tensor) -> Tensor:
    """The middle of each patch, bicubically."""
    matrices = torch.eye(2, 3, device=patches.device) / zoom[:, 0]
    places = functional.affine_grid(matrices, list(patches.shape), align_corners=False)
    return functional.grid_sample(patches, places, "bicubic", "border", align_corners=False)
