"""The noise that was measured in a picture, and fresh draws of it.

A profile is one vector, so that it travels with each patch as a row of a table. Its noise is white
noise that is shaped by a spectrum, mixed between channels, and scaled by each pixel's level.
"""

from dataclasses import dataclass
from functools import cache
from math import comb, prod, sqrt
from typing import Self

import numpy as np
import torch
from torch import Tensor

#: The side of the blocks whose cosine coefficients a spectrum describes.
BLOCK = 16
#: The first coefficient of each band, down and across. Spectra change fastest at low frequencies.
BAND_STARTS = (0, 1, 2, 3, 5, 8, 12)
BANDS = len(BAND_STARTS)
#: The variance is known at this many levels, evenly from a channel's darkest to its brightest.
LEVELS = 32
#: Past the brightest it goes on in a line, to this many times the span.
BEYOND = 4
#: Above this, a count is as good as normally distributed.
MANY_PHOTONS = 16
#: How finely the chances of smaller counts are tabulated.
CHANCES = 1000
TINY = 1e-20


@dataclass(frozen=True)
class NoiseProfiles:
    """Those of N pictures or patches with C channels."""

    #: N×C×2: each channel's darkest and brightest value, but for outliers.
    ends: Tensor
    #: N×C: the value at which there is no light. Far below the darkest, unless photons are few.
    black: Tensor
    #: N×C×LEVELS.
    variances: Tensor
    #: N×C×C. Each column is a mixture of channels whose noise is independent of the others'.
    mixtures: Tensor
    #: N×C×BANDS×BANDS: the power of each mixture, relative to the variance.
    spectra: Tensor
    #: N×C: 1 if the noise was demosaiced, compressed or smoothed, so that a profile is rough.
    processed: Tensor

    @classmethod
    def unpack(cls, rows: Tensor, channels: int) -> Self:
        shapes = _shapes(channels)
        parts = rows.split(list(map(prod, shapes)), dim=1)
        return cls(*(part.unflatten(1, shape) for part, shape in zip(parts, shapes, strict=True)))

    def pack(self) -> Tensor:
        return torch.cat([part.flatten(1) for part in vars(self).values()], dim=1)

    @property
    def is_processed(self) -> bool:
        """Whether most of it is."""
        return float(self.processed.mean()) >= 0.5

    def correlations(self) -> Tensor:
        """N×2: between neighbours in a row, and in a column."""
        covariance = torch.fft.irfft2(self._power(2 * BLOCK, 2 * BLOCK).sum(1))
        neighbours = torch.stack([covariance[:, 0, 1], covariance[:, 1, 0]], dim=1)
        return neighbours / covariance[:, 0, :1].clamp(min=TINY)

    def draw(self, noisy: Tensor, white: Tensor, share: float) -> Tensor:
        """How the N×C×H×W `noisy` might differ, had it been made from a `share` of its light.

        With half, that is as strong as its own noise. `white` is unit Gaussian noise of the same
        shape. A profile of zeros gives no difference.
        """
        size = noisy.shape[2:]
        power = self._power(*size)
        apart = torch.fft.irfft2(torch.fft.rfft2(white) * power.sqrt(), size)
        mixed = torch.einsum("ncm,nmhw->nchw", self.mixtures, apart)
        totals = torch.fft.irfft2(power, size)[:, :, :1, :1]
        strength = torch.einsum("ncm,nmhw->nchw", self.mixtures.square(), totals).clamp(min=TINY)
        light = (noisy - self.black[..., None, None]).clamp(min=0)
        return _thinned(light, strength * self._variance_at(noisy), mixed / strength.sqrt(), share)

    def _power(self, height: int, width: int) -> Tensor:
        """At the frequencies of `rfft2`."""
        down, across = (_from_bands(side, self.spectra.device) for side in (height, width))
        return down @ self.spectra @ across[: width // 2 + 1].T

    def _variance_at(self, noisy: Tensor) -> Tensor:
        # By the noisy value, since the true one is unknown. Where the variance grows in a line, as
        # that of photons does, this is right on average.
        low, high = self.ends.split(1, dim=2)
        along = (noisy.flatten(2) - low) / (high - low).clamp(min=TINY)
        place = along.clamp(0, BEYOND) * (LEVELS - 1)
        below = place.long().clamp(max=LEVELS - 2)
        lower, upper = (self.variances.gather(2, below + step) for step in (0, 1))
        return lower.lerp(upper, place - below).clamp(min=0).view(noisy.shape)


def profile_size(channels: int) -> int:
    return sum(map(prod, _shapes(channels)))


def _shapes(channels: int) -> list[tuple[int, ...]]:
    return [(channels, *rest) for rest in ((2,), (), (LEVELS,), (channels,), (BANDS, BANDS), ())]


def _thinned(light: Tensor, variance: Tensor, normal: Tensor, share: float) -> Tensor:
    """What `light` gains if each photon is kept with the chance `share`, and the rest made up for.

    For many photons that is Gaussian. For few, a Gaussian would leave a trace of every photon, and
    a network would learn to keep the noise that it can trace.
    """
    photons = (light.square() / variance.clamp(min=TINY)).round().clamp(1, MANY_PHOTONS + 1)
    chance = (torch.special.ndtr(normal) * CHANCES).long().clamp(max=CHANCES - 1)
    kept = _binomial_quantiles(share, light.device)[photons.long(), chance]
    gaussian = normal * variance.sqrt() * sqrt((1 - share) / share)
    return torch.where(photons > MANY_PHOTONS, gaussian, light * (kept / (share * photons) - 1))


@cache
def _binomial_quantiles(share: float, device: torch.device) -> Tensor:
    """By the number of trials and the chance."""
    chances, rows = (np.arange(CHANCES) + 0.5) / CHANCES, []
    for trials in range(MANY_PHOTONS + 2):
        masses = [comb(trials, k) * share**k * (1 - share) ** (trials - k) for k in range(trials)]
        rows.append(np.searchsorted(np.cumsum(masses), chances))
    return torch.tensor(np.stack(rows), dtype=torch.float32, device=device)


@cache
def _from_bands(side: int, device: torch.device) -> Tensor:
    """The side×BANDS matrix that interpolates a spectrum to the frequencies of an FFT."""
    edges = np.array([*BAND_STARTS, BLOCK])
    centres = (edges[:-1] + edges[1:] - 1) / 2 / (2 * BLOCK)
    frequencies = np.abs(np.fft.fftfreq(side))
    columns = [np.interp(frequencies, centres, band) for band in np.eye(BANDS)]
    return torch.tensor(np.stack(columns, axis=1), dtype=torch.float32, device=device)
