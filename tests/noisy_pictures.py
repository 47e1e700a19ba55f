"""Drawn pictures with noise whose kind is known."""

import numpy as np
import torch
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter

from aurora.data.noise_profiles import measure_noise
from aurora.noise.measured import NoiseProfiles


def blobs(side=192, channels=1):
    """Soft bright shapes on a dark ground, H×W×C."""
    field = gaussian_filter(np.random.default_rng(0).normal(size=(side, side, channels)), (4, 4, 0))
    return (0.25 * field / field.std()).clip(0, 0.8)


def _smeared(noise, axis):
    return lfilter([0.6], [1, -0.6], noise, axis=axis)


#: What each adds to a clean picture, given a generator.
NOISES = {
    "white": lambda clean, random: random.normal(0, 0.05, clean.shape),
    "photons": lambda clean, random: random.poisson(clean * 60) / 60 - clean,
    "few photons": lambda clean, random: random.poisson(clean * 4) / 4 - clean,
    "along rows": lambda clean, random: _smeared(random.normal(0, 0.06, clean.shape), 1),
    "down columns": lambda clean, random: _smeared(random.normal(0, 0.06, clean.shape), 0),
}


def with_noise(clean, kind):
    return (clean + NOISES[kind](clean, np.random.default_rng(1))).astype(np.float32)


def as_batch(pixels):
    return torch.from_numpy(pixels.astype(np.float32)).permute(2, 0, 1)[None]


def measured(noisy, rgb=True):
    return torch.from_numpy(measure_noise(noisy, rgb))[None]


def drawn(noisy, share=0.5, rgb=True):
    """A draw of the noise that is measured in `noisy`, H×W×C, and its profile."""
    batch = as_batch(noisy)
    profile = NoiseProfiles.unpack(measured(noisy, rgb), noisy.shape[2])
    white = torch.randn(batch.shape, generator=torch.Generator().manual_seed(2))
    return profile.draw(batch, white, share)[0].permute(1, 2, 0).numpy(), profile
