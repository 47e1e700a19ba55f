"""What every noise model offers, and the random draws that they share."""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, fields
from functools import cached_property
from typing import Any, ClassVar

import torch
from torch import Tensor

#: One value, or the [low, high] range from which each patch draws its own.
Level = float | tuple[float, float]
#: Stands in for a bound of 0 in a log-uniform draw.
LOG_FLOOR = 1e-6


@dataclass(frozen=True, eq=False)
class PatchRanges:
    """A `Level` whose bounds differ between patches. Both tensors are N×1×1×1."""

    low: Tensor
    high: Tensor

    @cached_property
    def logarithms(self) -> "PatchRanges":
        return PatchRanges(*(bound.clamp(min=LOG_FLOOR).log() for bound in (self.low, self.high)))


def bounds(level: Level) -> tuple[float, float]:
    return (level[0], level[1]) if isinstance(level, tuple | list) else (level, level)


def eight_bits(patches: Tensor) -> Tensor:
    return (patches * 255).round().clamp(0, 255) / 255


def level_name(level: Level, factor: float = 1) -> str:
    """For the name of a task. A model that is trained on a range is blind to the level."""
    low, high = bounds(level)
    return f"{low * factor:g}" if low == high else "blind"


@dataclass(frozen=True, kw_only=True)
class Noise(ABC):
    """Degrades N×C×H×W patches on their own device. Its fields are its settings."""

    #: Its name in the settings.
    kind: ClassVar[str]
    #: Whether a flipped or rotated result could have come from this degradation as well.
    symmetric: ClassVar[bool] = True
    #: Whether every field is read only through `Draws`, so that it may hold `PatchRanges` and one
    #: call can serve several components of a mix. A subclass must declare it again.
    mergeable: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for field in fields(self):
            if field.type == Level:
                low, high = bounds(getattr(self, field.name))
                if not 0 <= low <= high:
                    raise ValueError(f"{field.name} must be at least 0, or [low, high] in order")

    @property
    def task(self) -> str:
        """Models compete for an alias only with models of the same task."""
        return "denoise"

    @property
    def enlargement(self) -> int:
        """How many times a user's image must be enlarged to look like this degradation's result."""
        return 1

    @property
    def files(self) -> dict[str, str]:
        """A digest of what it read from each file that its settings name."""
        return {}

    def settings(self) -> dict[str, Any]:
        return {"kind": self.kind, **asdict(self)}

    def make_pair(self, clean: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The input and the target for training. Override it to change the scene in both."""
        return self(clean, generator), clean

    @abstractmethod
    def __call__(self, clean: Tensor, generator: torch.Generator) -> Tensor: ...


@dataclass(frozen=True)
class Draws:
    """Random numbers shaped to broadcast against a batch of patches."""

    batch: Tensor
    generator: torch.Generator

    def uniform(self, level: Level | PatchRanges) -> Tensor:
        """One value for each patch."""
        if isinstance(level, PatchRanges):
            return level.low.lerp(level.high, self.uniform((0, 1)))
        values = self.batch.new_empty(len(self.batch), 1, 1, 1)
        return values.uniform_(*bounds(level), generator=self.generator)

    def log_uniform(self, level: Level | PatchRanges) -> Tensor:
        if isinstance(level, PatchRanges):
            return self.uniform(level.logarithms).exp()
        low, high = (math.log(max(bound, LOG_FLOOR)) for bound in bounds(level))
        return self.uniform((low, high)).exp()

    def happens(self, chance: float | PatchRanges) -> Tensor:
        """True or false for each patch."""
        return self.uniform((0, 1)) < (chance.low if isinstance(chance, PatchRanges) else chance)

    def chosen(self, share: Tensor | float, channels: int | None = None) -> Tensor:
        """A mask that is true for about `share` of the patches' values."""
        values = torch.empty_like(self.batch[:, :channels], memory_format=torch.contiguous_format)
        return values.uniform_(generator=self.generator) < share

    def white(self, channels: int | None = None, border: int = 0) -> Tensor:
        """A field of unit Gaussians, `border` pixels larger than the patches on every side."""
        count, own_channels, height, width = self.batch.shape
        shape = count, channels or own_channels, height + 2 * border, width + 2 * border
        return self.batch.new_empty(shape).normal_(generator=self.generator)
