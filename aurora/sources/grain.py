"""Why a clean side has the more fine detail: it is the noisy one, or the other side is blurred."""

import numpy as np
import scipy

from aurora.images.planes import brightness, detail
from aurora.sources.alignment import Planes, frequencies, phases, spectra

#: A finding that is no fault: the noisy side has lost detail, to a blur or to compression.
SOFTER = "softer"
#: How much more fine detail the flat parts of a clean side may have than those of the noisy one.
ROUGHNESS_RATIO = 1.5


def compare_grain(parts: list[Planes], pixels: Planes) -> dict[str, str]:
    noisy, clean = (np.concatenate([_fine_energy(p[side]) for p in parts]) for side in (0, 1))
    # The flattest third, short of where there is nothing at all.
    order = (noisy + clean).argsort()
    order = order[noisy[order] > 0]
    flat = order[: len(order) // 3]
    if len(flat) < 3 or np.median(clean[flat] / noisy[flat]) < ROUGHNESS_RATIO:
        return {}
    noisy_steps, clean_steps = map(_blockiness, pixels)
    if noisy_steps > clean_steps * (1.1 if clean_steps < 1.2 else 1.3):
        return {SOFTER: ""}
    coherence, whiteness = np.mean([_difference(*part) for part in parts], axis=0)
    if coherence < (0.35 if whiteness > 0.6 else 0.16):
        return {"swapped": "seems swapped: it is less noisy than"}
    return {SOFTER: ""} if coherence > 0.25 else {}


def _fine_energy(plane: np.ndarray) -> np.ndarray:
    """That of the finest detail, in each 8×8 block."""
    fine = np.square(detail(plane))
    rows, columns = (side // 8 for side in fine.shape)
    return fine[: rows * 8, : columns * 8].reshape(rows, 8, columns, 8).mean((1, 3)).ravel()


def _blockiness(pixels: np.ndarray) -> float:
    """How much larger the steps are between JPEG's blocks than elsewhere."""
    steps = np.abs(np.diff(brightness(pixels[:: max(1, len(pixels) // 128), :1024])))
    return float((steps[:, 7::8].mean() + 1e-5) / (steps.mean() + 1e-5))


def _difference(noisy: np.ndarray, clean: np.ndarray) -> tuple[float, float]:
    """How far the sides' difference is a filter of the noisy one, and how far it is white.

    Pure noise gives under 0.1 and about 1. What a blur takes away gives 0.3 to 0.9, and mostly
    fades towards the finest detail.
    """
    difference, own = spectra(clean - noisy, noisy)
    frequency = frequencies(*clean.shape)
    agreement = (
        np.abs(scipy.ndimage.uniform_filter(phases(difference * own.conj()), 5, mode="wrap")) ** 2
    )
    finest, middle = (
        np.median(np.abs(difference[band]) ** 2)
        for band in (frequency > 0.4, (frequency > 0.1) & (frequency < 0.25))
    )
    return float(agreement[frequency < 0.15].mean()), float(finest / max(middle, 1e-20))
