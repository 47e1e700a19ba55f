"""Compressed sensing with a model that a reference names."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path

import numpy as np

from aurora.base.errors import AuroraError
from aurora.inference import Denoiser
from aurora.sensing import Measurements, iterate
from aurora.sensing.priors import Prior, bm3d_prior, model_prior
from aurora.workflow.references import resolve

ITERATIONS = 12


def reconstruct(
    measurements: Measurements,
    model: str | Path | Denoiser | Prior | None = None,
    iterations: int = ITERATIONS,
    onsager: bool = True,
    device: str = "auto",
    progress: Callable[[int], None] = lambda done: None,
) -> np.ndarray:
    """The image, as H×W or H×W×3 floats from 0 to 1.

    `model` is what `aurora.load` takes or returns, or "bm3d", or a function of an image and its σ.
    """
    if iterations < 1:
        raise AuroraError(f"iterations must be at least 1, not {iterations}")
    denoise = model if callable(model) else load_prior(model, device)[0]
    for done, estimate in enumerate(islice(iterate(measurements, denoise, onsager), iterations), 1):
        image = estimate.image.clip(0, 1)
        progress(done)
    return image[..., 0] if image.shape[2] == 1 else image


def load_prior(ref: str | Path | Denoiser | None, device: str = "auto") -> tuple[Prior, str]:
    """The denoiser that `ref` names, and a label that tells the user which one it is."""
    if ref == "bm3d":
        return bm3d_prior(), "BM3D"
    model, label = (ref.model, ref.label) if isinstance(ref, Denoiser) else resolve(ref)
    return model_prior(model, device), label
