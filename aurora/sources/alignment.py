"""Whether the two sides of a pair show the same thing in the same place."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from statistics import median

import numpy as np
import scipy  # It loads its parts on first use, which most stages never come to.

from aurora.images.planes import brightness, correlation, detail, shrink, turns

WINDOW = 96
#: Strengths of a match, in deviations of that between unrelated planes, which peaks at 4 to 5.
#: Two JPEGs can reach the first by the grid of their blocks alone.
FOUND, CERTAIN = 8.0, 14.0
#: Below this `Match.sharpness`, a side is blurred.
BLURRED = 0.7
#: How many pixels camera shake may move a blurred side.
SHAKE = 16

#: The noisy plane and the clean one.
Planes = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Match:
    """Where the noisy plane lies on the clean one, by phase correlation."""

    down: int
    across: int
    #: How well they agree at that offset, and at none.
    strength: float
    in_place: float
    #: How much of the clean plane's edges the noisy one has there: 1, or less if it is blurred.
    sharpness: float

    @property
    def moved(self) -> bool:
        """A straight edge, a repeating pattern or half a pixel also agrees well in place."""
        return self.strength > FOUND and self.in_place < min(0.6 * self.strength, self.strength - 5)


def windows(noisy: np.ndarray, clean: np.ndarray, clean_overview: np.ndarray) -> list[Planes]:
    """At full size, the most detailed part of each quarter; or all of a small picture."""
    size = np.array(clean.shape[:2])
    if size.max() < 2 * WINDOW:
        return [(brightness(noisy), brightness(clean))]
    cells = np.abs(detail(shrink(clean_overview, 34))).reshape(2, 4, 4, 2, 4, 4).mean((2, 5))
    found = []
    for row, column in product((0, 1), repeat=2):
        best = np.unravel_index(cells[row, :, column].argmax(), (4, 4))
        centre = (4 * np.array([row, column]) + best + 0.5) / 8 * size
        top, left = (centre - WINDOW / 2).clip(0, np.maximum(size - WINDOW, 0)).astype(int)
        part = np.s_[top : top + WINDOW, left : left + WINDOW]
        found.append((brightness(noisy[part]), brightness(clean[part])))
    return found


def misplacement(parts: list[Planes], overviews: Planes, size: tuple[int, ...]) -> dict[str, str]:
    """That the noisy side is turned, unrelated or shifted, if it is, and the words for it."""
    matches = []
    for part in parts:
        if (found := _match(*part)).strength > 2 * CERTAIN and not (found.down or found.across):
            return {}
        matches += [found] * (found.strength > FOUND)
    moved = [found for found in matches if found.moved]
    certain = any(found.strength > CERTAIN for found in matches)
    if certain and not moved:
        return {}
    noisy, clean = (shrink(plane, 24) for plane in overviews)
    gain = min(1, float(noisy.mean() / max(clean.mean(), 1e-9)))
    edges = detail(clean)
    likeness = [correlation(turn, edges) for turn in turns(detail(noisy))]
    if max(likeness) > max(0.7, likeness[0] + 0.3):
        return {
            "turned": "is turned (rotated or mirrored), so its pixels are unrelated to those of"
        }
    if not certain:
        # The shift may be larger than a window, or the detail drowned in noise.
        side = min(WINDOW, *overviews[1].shape)
        whole = _match(*(shrink(plane, side) for plane in overviews))
        down, across = whole.down * size[0] / side, whole.across * size[1] / side
        if whole.moved and np.hypot(down, across) > SHAKE:
            return {"shifted": f"is shifted by about {across:.0f} across, {down:.0f} down from"}
        if whole.strength < FOUND and _unrelated(noisy, clean, gain):
            return {"unrelated": "is unrelated to, or far out of line with,"}
    if 2 * len(moved) > len(matches):
        best = max(moved, key=lambda found: found.strength)
        sharp = median(found.sharpness for found in moved) > BLURRED * gain
        if sharp or (best.strength > CERTAIN and np.hypot(best.down, best.across) > SHAKE):
            return {"shifted": f"is shifted by {best.across} across, {best.down} down from"}
    return {}


def share_shapes(overviews: Planes) -> bool:
    """Whether two noisy planes are about as alike as one is to itself a little further on.

    Frames of one scene are, however little of their fine detail is more than noise.
    """
    one, other = (shrink(plane, 24) for plane in overviews)
    return correlation(one, other) > min(_smoothness(other)) - 0.2


def spectra(*planes: np.ndarray) -> np.ndarray:
    """Their Fourier transforms, with the borders faded out so that those match nothing."""
    taper = _taper(*planes[0].shape)
    return scipy.fft.rfft2([(plane - plane.mean()) * taper for plane in planes])


def phases(spectrum: np.ndarray) -> np.ndarray:
    return spectrum / np.maximum(np.abs(spectrum), 1e-20)


def frequencies(height: int, width: int) -> np.ndarray:
    """In cycles per pixel, for each place in a spectrum."""
    return np.hypot(scipy.fft.fftfreq(height)[:, None], scipy.fft.rfftfreq(width))


def _match(noisy: np.ndarray, clean: np.ndarray) -> Match:
    first, second = spectra(noisy, clean)
    weights, edges = _bands(*clean.shape)
    cross = first * second.conj()
    agreement, shared, own = scipy.fft.irfft2(
        [phases(cross) * weights, cross * edges, second * second.conj() * edges], clean.shape
    )
    peak = np.unravel_index(agreement.argmax(), clean.shape)
    down, across = (
        int((at + n // 2) % n - n // 2) for at, n in zip(peak, clean.shape, strict=True)
    )
    sharpness = float(shared[peak] / max(own[0, 0], 1e-20))
    return Match(down, across, float(agreement[peak]), float(agreement[0, 0]), sharpness)


@lru_cache(maxsize=16)
def _taper(height: int, width: int) -> np.ndarray:
    down, across = (np.hanning(side + 2)[1:-1] for side in (height, width))
    return np.sqrt(np.outer(down, across), dtype=np.float32)


@lru_cache(maxsize=16)
def _bands(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Weights of unit deviation that leave out the finest, noisiest detail; and those of edges."""
    frequency = frequencies(height, width).astype(np.float32)
    weights = np.exp(-0.5 * (5 * frequency) ** 2) * (frequency > 0)
    return weights / scipy.fft.irfft2(weights, (height, width)).std(), (frequency * weights) ** 2


def _smoothness(plane: np.ndarray) -> tuple[float, float]:
    return correlation(plane[2:], plane[:-2]), correlation(plane[:, 2:], plane[:, :-2])


def _unrelated(noisy: np.ndarray, clean: np.ndarray, gain: float) -> bool:
    """Whether the clean side has shapes that would show through the noise, and that do not."""
    # Grain is no shape: it is faint, and differs from one place to the next.
    smoothness = sum(_smoothness(clean))
    if clean.std() < 0.08 * clean.mean() or smoothness < 0.8 or correlation(noisy, clean) > 0.7:
        return False
    one, other = detail(noisy), detail(clean)
    # They would be this alike if the noisy side held the clean one's detail at half its strength.
    expected = 0.5 * gain * other.std() / max(one.std(), 1e-9)
    return correlation(one, other) < min(0.25, expected - 0.1)
