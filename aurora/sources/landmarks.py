"""Local features that identify a region of an image, wherever a crop or a tile was cut."""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Sequence
from math import ceil, log2, sqrt
from typing import NamedTuple, Self

import numpy as np
import scipy
from PIL import Image

from aurora.images.planes import brightness

#: `level` is the base-2 logarithm of the reduction. The position is in pixels of that level.
LANDMARK = np.dtype([("descriptor", "<u8"), ("row", "<f2"), ("column", "<f2"), ("level", "u1")])
#: The level of the image resized to a fixed size, in which a resized copy has the same landmarks.
NORMALIZED_LEVEL, NORMALIZED_SIZE = 255, 96
#: Pyramid levels are used while the geometric mean of their sides is in this range.
MIN_LEVEL_SIZE, MAX_LEVEL_SIZE = 44, 352
#: Landmarks are this far from the border, so that their descriptors do not depend on it.
MARGIN = 8
#: The suppression window grows with the level, so that it has about this many landmarks at most.
LANDMARKS_PER_LEVEL = 150
#: Descriptors with fewer nonzero samples are of flat areas, which are alike in all images.
MIN_NONZERO_SAMPLES = 48
#: Descriptors this close to another of the same level, in bits, are of edges or periodic patterns.
MIN_DISTINCT_DISTANCE = 12
#: A weights file has about this many landmarks at most, within these limits for each level.
STORED_LANDMARK_BUDGET, MIN_STORED_COUNT, MAX_STORED_COUNT = 100_000, 8, 16
#: Keeps the header of a weights file below the 100 MB that safetensors allows.
MAX_STORED_IMAGES = 50_000

_BINOMIAL = np.array([1, 4, 6, 4, 1]) / 16
_LATTICE = np.mgrid[-6:7, -6:7].reshape(2, -1).T[::2]
#: The 64 points of a checkerboard lattice that are nearest to, but not at, its center.
_SAMPLE_OFFSETS = _LATTICE[np.square(_LATTICE).sum(1).argsort(stable=True)[1:65]]


class Signature(NamedTuple):
    """An image's size and landmarks. Its pixels cannot be recovered from them."""

    height: int
    width: int
    #: Of type `LANDMARK`, by level and then by falling contrast.
    landmarks: np.ndarray

    def encode(self) -> str:
        size = np.array([self.height, self.width], "<u4")
        return b64encode(size.tobytes() + self.landmarks.tobytes()).decode()

    @classmethod
    def decode(cls, text: str) -> Self:
        data = b64decode(text)
        height, width = np.frombuffer(data, "<u4", count=2).tolist()
        return cls(height, width, np.frombuffer(data, LANDMARK, offset=8))

    def get_level_shape(self, level: int) -> tuple[float, float]:
        if level == NORMALIZED_LEVEL:
            return NORMALIZED_SIZE, NORMALIZED_SIZE
        return self.height / 2**level, self.width / 2**level


def compute_signature(pixels: np.ndarray, for_query: bool = False) -> Signature:
    """Find the landmarks of H×W×C `pixels`. They are invariant to gain and offset.

    With `for_query`, a small image gets the normalized level too, as it may be a reduced copy.
    """
    pyramid = _build_pyramid(pixels, for_query)
    levels = [_detect_landmarks(plane, level) for level, plane in pyramid]
    return Signature(pixels.shape[0], pixels.shape[1], np.concatenate(levels, dtype=LANDMARK))


def encode_compactly(signatures: Sequence[Signature]) -> list[str]:
    """Encode a sample of each level's landmarks, for a weights file."""
    signatures = signatures[:MAX_STORED_IMAGES]
    levels = [
        np.split(own.landmarks, np.flatnonzero(np.diff(own.landmarks["level"])) + 1)
        for own in signatures
    ]
    count = STORED_LANDMARK_BUDGET // max(1, sum(map(len, levels)))
    count = min(max(count, MIN_STORED_COUNT), MAX_STORED_COUNT)
    # From the stronger half, which survives compression. The strongest may all be of a watermark.
    samples = (
        np.concatenate([level[:: max(1, len(level) // (2 * count))][:count] for level in own])
        for own in levels
    )
    pairs = zip(signatures, samples, strict=True)
    return [own._replace(landmarks=sample).encode() for own, sample in pairs]


def _build_pyramid(pixels: np.ndarray, for_query: bool) -> Iterator[tuple[int, np.ndarray]]:
    """Yield smoothed planes. Reductions are powers of two, so images of any size share levels."""
    size = sqrt(pixels.shape[0] * pixels.shape[1])
    level = max(0, ceil(log2(size / MAX_LEVEL_SIZE)))
    # The last halving follows a smoothing, or aliasing would depend on the offset of a crop.
    source = _reduce(pixels, 2 ** max(0, level - 1))
    plane = _smooth(source)[::2, ::2] if level else source
    while True:
        yield level, (plane := _smooth(plane))
        level, plane = level + 1, plane[::2, ::2]
        if size / 2**level < MIN_LEVEL_SIZE:
            break
    if for_query or size >= NORMALIZED_SIZE:
        resized = Image.fromarray(source).resize((NORMALIZED_SIZE,) * 2, Image.Resampling.BILINEAR)
        yield NORMALIZED_LEVEL, _smooth(np.asarray(resized))


def _reduce(pixels: np.ndarray, factor: int) -> np.ndarray:
    """Return the brightness in blocks of `factor`² pixels, without a full-size float copy."""
    if factor > 1:
        factor = min(factor, *pixels.shape[:2])
        rows = pixels[: len(pixels) // factor * factor].reshape(-1, factor, *pixels.shape[1:])
        pixels = rows.sum(1, dtype=np.float32)
    plane = brightness(pixels).astype(np.float32, copy=False)
    if pixels.dtype.kind == "f":
        plane = np.nan_to_num(plane, posinf=0, neginf=0)
    return np.asarray(Image.fromarray(plane).reduce((factor, 1))) if factor > 1 else plane


def _smooth(plane: np.ndarray) -> np.ndarray:
    vertical = scipy.ndimage.correlate1d(plane, _BINOMIAL, 0, mode="mirror")
    return scipy.ndimage.correlate1d(vertical, _BINOMIAL, 1, mode="mirror")


def _detect_landmarks(plane: np.ndarray, level: int) -> np.ndarray:
    """Take the maxima of the Hessian's determinant, and the Laplacian's signs around each."""
    if min(plane.shape) <= 2 * MARGIN:
        return np.empty(0, LANDMARK)
    plane = plane / max(float(np.ptp(plane)), 1e-30)  # The determinant must not overflow.
    twice_center, vertical = 2 * plane[1:-1, 1:-1], plane[2:] - plane[:-2]
    dyy = plane[2:, 1:-1] + plane[:-2, 1:-1] - twice_center
    dxx = plane[1:-1, 2:] + plane[1:-1, :-2] - twice_center
    response = np.abs(dyy * dxx - np.square(vertical[:, 2:] - vertical[:, :-2]) / 16)
    window = max(5, round(sqrt(plane.size / LANDMARKS_PER_LEVEL)) | 1)
    is_peak = (response == scipy.ndimage.maximum_filter(response, window)) & (response > 0)
    inset, width = MARGIN - 1, response.shape[1]
    rows, columns = np.nonzero(is_peak[inset:-inset, inset:-inset])
    response, laplacian = response.ravel(), (dyy + dxx).ravel()
    peaks = (rows + inset) * width + columns + inset
    # The limit matters for periodic patterns, whose peaks tie.
    peaks = peaks[(-response[peaks]).argsort(stable=True)[: 2 * LANDMARKS_PER_LEVEL]]

    # A parabola through each peak and its neighbors gives its subpixel position.
    strides = np.array([[width], [1]])
    before, after = response[peaks - strides], response[peaks + strides]
    shifts = (after - before) / (4 * response[peaks] - 2 * (before + after)).clip(min=1e-30)
    positions = np.array(np.divmod(peaks, width)) + shifts.clip(-0.5, 0.5)
    corners = positions.astype(np.intp)
    down, right = (positions - corners).astype(np.float32)[..., None]
    indices = (corners[0] * width + corners[1])[:, None] + _SAMPLE_OFFSETS @ strides[:, 0]
    top, bottom = (
        laplacian[row] * (1 - right) + laplacian[row + 1] * right
        for row in (indices, indices + width)
    )
    samples = top * (1 - down) + bottom * down

    landmarks = np.empty(len(peaks), LANDMARK)
    landmarks["descriptor"] = np.packbits(samples > 0, axis=1).view("<u8")[:, 0]
    landmarks["row"], landmarks["column"] = positions + 1
    landmarks["level"] = level
    descriptors = landmarks["descriptor"]
    is_similar = np.bitwise_count(descriptors[:, None] ^ descriptors) < MIN_DISTINCT_DISTANCE
    is_textured = (np.abs(samples) > 1e-6).sum(1) >= MIN_NONZERO_SAMPLES
    return landmarks[is_textured & (is_similar.sum(1) == 1)]
