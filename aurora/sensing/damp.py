"""Denoising-based approximate message passing (Metzler, Maleki and Baraniuk, 2016)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from aurora.base.errors import AuroraError
from aurora.base.files import seed_from
from aurora.sensing.measurements import Measurements
from aurora.sensing.priors import Prior

#: The divergence's probe, as a share of the image's largest value.
PROBE = 1e-3


@dataclass(frozen=True)
class Estimate:
    #: What the denoiser was given: the image, plus an error that is nearly white and Gaussian.
    noisy: np.ndarray
    #: The estimated deviation of that error, on the scale 0 to 1.
    sigma: float
    image: np.ndarray


def iterate(measurements: Measurements, denoise: Prior, onsager: bool = True) -> Iterator[Estimate]:
    """Better and better estimates, without end. Without `onsager` it is iterative denoising."""
    operator, values = measurements.operator, measurements.values.astype(np.float32)
    random = np.random.default_rng(seed_from("probe"))  # not a seed that an operator may have had
    # From mid grey, not black: the error in the first step is then less than half as large.
    image = np.full(operator.shape, 0.5, np.float32)
    residual = values - operator.forward(image)
    while True:
        noisy = image + operator.adjoint(residual)
        sigma = float(np.linalg.norm(residual.astype(np.float64))) / len(values) ** 0.5
        image = denoise(noisy, sigma)
        if not np.isfinite(image).all():
            raise AuroraError("the reconstruction diverged; try a higher rate or another model")
        yield Estimate(noisy, sigma, image)
        memory = _divergence(denoise, noisy, sigma, image, random) / len(values) if onsager else 0
        residual = values - operator.forward(image) + memory * residual


def _divergence(
    denoise: Prior, noisy: np.ndarray, sigma: float, image: np.ndarray, random: np.random.Generator
) -> float:
    """The trace of the denoiser's Jacobian, from one random probe."""
    probe = random.standard_normal(noisy.shape, np.float32)
    size = max(PROBE * float(np.abs(noisy).max()), 1e-5)
    return float(np.vdot(probe, denoise(noisy + size * probe, sigma) - image)) / size
