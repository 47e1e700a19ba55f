"""The denoisers that D-AMP can use."""

from collections.abc import Callable
from typing import Any

import numpy as np

from aurora.base.errors import AuroraError
from aurora.inference import Denoiser
from aurora.networks.weights import Model
from aurora.noise.base import bounds

#: Takes H×W×C floats and the deviation of their white noise, both on the scale 0 to 1.
Prior = Callable[[np.ndarray, float], np.ndarray]

#: On the scale 0 to 255. The iterations start above this range, and end near its foot.
NEEDED_SIGMAS = (5, 50)


def model_prior(model: Model, device: str) -> Prior:
    """A blind Gaussian denoiser. Noise beyond its training is met by lowering the contrast."""
    strongest = _strongest_sigma(model) / 255
    # The divergence is a difference of two nearly equal answers, which bf16 would drown.
    denoiser = Denoiser(model, device, "fp32")

    def denoise(image: np.ndarray, sigma: float) -> np.ndarray:
        contrast = strongest / max(sigma, strongest)
        return 0.5 + (denoiser.restore(0.5 + (image - 0.5) * contrast) - 0.5) / contrast

    return denoise


def bm3d_prior() -> Prior:
    try:
        import bm3d
    except ImportError:
        raise AuroraError(
            "BM3D is not installed; it is Aurora's extra `bm3d`, for non-commercial use only"
        ) from None
    return lambda image, sigma: bm3d.bm3d(image, sigma).reshape(image.shape).astype(np.float32)


def _strongest_sigma(model: Model) -> float:
    mix: dict[str, Any] = model.provenance.get("settings", {}).get("mix", {})
    noises = [part["noise"] for part in mix.values() if part["weight"] and part["noise"]]
    ranges = sorted(bounds(noise["sigma"]) for noise in noises if noise["kind"] == "gaussian")
    least, most = NEEDED_SIGMAS
    reach: float = least
    for low, high in ranges:
        if low <= reach:
            reach = max(reach, high)
    if reach < most:
        raise AuroraError(
            f"D-AMP needs a model that was trained on Gaussian noise of every σ from {least} to "
            f"{most}, and this one (task {model.task}) was not; train the recipe gaussian-blind"
        )
    return reach
