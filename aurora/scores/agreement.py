"""Scoring without clean pictures: how well a result predicts another exposure of its scene.

That exposure's noise is independent of the result, so the squared error against it is the true
one plus a constant, and ranks models alike. Repeated frames give the exposure. For a single picture
the error is estimated by Stein's identity, from the noise that was measured in it.

Constant areas of the noisy picture have no noise, and are excluded.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from aurora.base.errors import AuroraError
from aurora.data.held_out import Crops
from aurora.networks.normalization import find_constant_areas
from aurora.noise.measured import NoiseProfiles

#: A model is nudged by showing it this share of a picture's light. With much less, a model would
#: take the picture for a noisier one; with nearly all, one that rounds could hide what it follows.
SHARE = 0.8
#: In dB. Smaller errors are float32's rounding.
MAX_SCORE = 130.0
#: A patch with a smaller mean squared error has no noise: rounding to 16 bits gives 2e-11.
MIN_NOISE_VARIANCE = 1e-12
#: A patch is scored only if at least this fraction of it lies outside constant areas.
MIN_VALID_FRACTION = 0.05
#: In dB. The input's error is twice the noise variance, and a perfect result's is half that.
MAX_GAIN = 3.01
#: In dB. It allows for a measured variance that is 40% too high.
GAIN_TOLERANCE = 1.5

#: A model's result for N×C×H×W patches.
Answer = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Unreferenced:
    """N×C×H×W patches that have no clean side."""

    noisy: Tensor
    #: For frames, the mean of each one's others.
    others: Tensor | None = None
    #: For single pictures, draws of their own noise.
    nudges: tuple[Tensor, ...] = ()
    #: False if the estimate does not hold for this noise, and may favour a model that keeps it.
    is_reliable: bool = True

    @classmethod
    def of_single(cls, noisy: Tensor, profiles: Tensor) -> Self:
        """The draws are always the same, so that much of their chance cancels between models."""
        noise = NoiseProfiles.unpack(profiles, noisy.shape[1])
        white = torch.randn(noisy.shape, generator=torch.Generator().manual_seed(0))
        is_valid = ~find_constant_areas(noisy)
        nudges = tuple(noise.draw(noisy, sign * white, SHARE) * is_valid for sign in (1, -1))
        return cls(noisy, nudges=nudges, is_reliable=not noise.is_processed)

    @classmethod
    def of_crops(cls, crops: Crops) -> Self:
        if crops.target is None and crops.profiles is not None:
            return cls.of_single(crops.noisy, crops.profiles)
        return cls(crops.noisy, crops.target)

    def errors(self, answer: Answer) -> Tensor:
        """Each patch's mean squared error against another exposure."""
        return self.compute_error_maps(answer).mean((1, 2))

    def compute_error_maps(self, answer: Answer) -> Tensor:
        """Return the N×H×W squared errors against another exposure, averaged over channels.

        They are 0 in constant areas, and scaled so that their mean is that of the other pixels.
        """
        result, is_valid = answer(self.noisy), ~find_constant_areas(self.noisy)
        weight = is_valid / is_valid.float().mean((1, 2, 3), keepdim=True).clamp(min=1e-9)
        if self.others is not None:
            return (weight * (result - self.others).square()).mean(1)
        # A result that follows its input's noise is closer to this exposure than to another, by
        # twice the covariance of the two. The nudges show how far it follows.
        moves = [nudge * (answer(self.noisy + nudge) - result) for nudge in self.nudges]
        followed = (weight * torch.stack(moves)).mean((0, 2)) * SHARE / (1 - SHARE)
        is_positive = followed.mean((1, 2), keepdim=True) > 0
        return (weight * (result - self.noisy).square()).mean(1) + 2 * followed * is_positive

    def find_scorable_rows(self) -> list[int]:
        """The patches that have noise outside constant areas, or all if none has."""
        valid_fractions = (~find_constant_areas(self.noisy)).float().mean((1, 2, 3))
        has_noise = self.errors(unchanged) > MIN_NOISE_VARIANCE
        rows = (has_noise & (valid_fractions >= MIN_VALID_FRACTION)).nonzero().flatten().tolist()
        return rows or list(range(len(self.noisy)))

    @property
    def has_gain_limit(self) -> bool:
        """Frames give a measured error, and an unreliable estimate never counts as evidence."""
        return self.others is None and self.is_reliable

    def part(self, rows: slice | list[int], device: torch.device) -> Self:
        return replace(
            self,
            noisy=self.noisy[rows].to(device),
            others=None if self.others is None else self.others[rows].to(device),
            nudges=tuple(nudge[rows].to(device) for nudge in self.nudges),
        )


def check_gain(gain: float, subject: str) -> None:
    """Raise if the agreement that `subject` gains on single images, in dB, is impossible."""
    if gain > MAX_GAIN + GAIN_TOLERANCE:
        raise AuroraError(
            f"{subject} gains {gain:.1f} dB of agreement, and a perfect result gains "
            f"{MAX_GAIN:.1f} dB. The measured noise is stronger than the real one, so the score is "
            "invalid. Crop areas that were interpolated or filled, or use repeated frames"
        )


def decibels(errors: Tensor) -> Tensor:
    return (-10 * errors.log10()).clamp(max=MAX_SCORE)


def unchanged(patches: Tensor) -> Tensor:
    """The `Answer` that scores the noisy input."""
    return patches
