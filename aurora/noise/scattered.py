"""Pixels that are lost at random."""

from dataclasses import dataclass

import torch
from torch import Tensor

from aurora.noise.base import Draws, Level, Noise, bounds, level_name


@dataclass(frozen=True, kw_only=True)
class _Scattered(Noise):
    share: Level

    def __post_init__(self) -> None:
        low, high = bounds(self.share)
        if not 0 <= low <= high < 1:
            raise ValueError("share must be from 0 to below 1, or [low, high] in order")


@dataclass(frozen=True, kw_only=True)
class Missing(_Scattered):
    """A `share` of the pixels is black in every channel."""

    kind = "missing"
    mergeable = True
    share: Level = 0.5

    @property
    def task(self) -> str:
        return f"inpaint-{level_name(self.share, 100)}"

    def __call__(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        draw = Draws(clean, generator)
        return clean * ~draw.chosen(draw.uniform(self.share), channels=1)


@dataclass(frozen=True, kw_only=True)
class Impulse(_Scattered):
    """Salt and pepper: a `share` of the values, channel by channel, is black or white."""

    kind = "impulse"
    mergeable = True
    share: Level = 0.1

    @property
    def task(self) -> str:
        return f"impulse-{level_name(self.share, 100)}"

    def __call__(self, clean: Tensor, generator: torch.Generator) -> Tensor:
        draw = Draws(clean, generator)
        return torch.where(draw.chosen(draw.uniform(self.share)), draw.chosen(0.5).to(clean), clean)
