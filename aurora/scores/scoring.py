"""Scoring a model on a set of images, always beside the score of its noisy input."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Protocol, runtime_checkable

import numpy as np

from aurora.base.errors import AuroraError
from aurora.images.photographs import is_photograph_array
from aurora.images.pixels import with_channels
from aurora.images.preview import Preview
from aurora.images.ranges import UNIT, ValueRange
from aurora.scores.crops import Area, detailed_area, wrongest_area
from aurora.scores.metrics import psnr, ssim

MEASURES = ("psnr", "ssim", "input_psnr", "input_ssim")
KEPT_CROPS = 4
WORST_CROPS = 2
REMOVED_GAIN = 4


class Restorer(Protocol):
    def restore(self, pixels: np.ndarray, value_range: ValueRange, rgb: bool, /) -> np.ndarray: ...


@runtime_checkable
class SelectingRestorer(Restorer, Protocol):
    """A restorer that may have one model for photographs and another for all other images."""

    label: str

    @property
    def is_range_free(self) -> bool: ...
    def select(self, is_photograph: bool) -> "SelectingRestorer": ...


def select_restorer(restorer: Restorer, is_photograph: bool) -> Restorer:
    return restorer.select(is_photograph) if isinstance(restorer, SelectingRestorer) else restorer


#: Applies a function to an image in linear light, and encodes the result as the image is read.
LinearSource = Callable[[Callable[[np.ndarray], np.ndarray]], np.ndarray]


@dataclass(frozen=True)
class PairRanges:
    #: What the model sees as 0 to 1, in the noisy picture's numbers and in the clean one's.
    noisy: ValueRange
    clean: ValueRange
    #: What PSNR and SSIM take as the clean picture's range. It is the same for every model.
    peak: ValueRange


@dataclass(frozen=True)
class Example:
    """Two H×W×C arrays. With synthetic noise, `noisy` is unclipped float32."""

    name: str
    noisy: np.ndarray
    clean: np.ndarray
    seen_in_training: bool = False
    #: Score the input clipped, as the output is. Published figures for test sets do not.
    clip_input: bool = False
    #: Empty if it is a scene by itself.
    scene: str = ""
    #: By default, those of the two types.
    ranges: PairRanges | None = None
    rgb: bool = True
    #: By default, what `clean` is as an array.
    is_photograph: bool | None = None
    #: The source of `noisy`, if that was encoded from linear light.
    linear_source: LinearSource | None = None


@dataclass(frozen=True)
class ImageScore:
    name: str
    psnr: float
    ssim: float
    input_psnr: float
    input_ssim: float
    seen_in_training: bool = False
    scene: str = ""

    @property
    def gain(self) -> float:
        return self.psnr - self.input_psnr


@dataclass(frozen=True)
class Crop:
    """The same small area of an example and of the model's output, as previews."""

    score: ImageScore
    before: np.ndarray
    after: np.ndarray
    reference: np.ndarray

    @property
    def removed(self) -> np.ndarray:
        return removed_between(self.before, self.after)


def removed_between(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Magnified about mid grey. Any picture that shows in it is detail that was lost."""
    return (128 + REMOVED_GAIN * (before.astype(np.int16) - after)).clip(0, 255).astype(np.uint8)


@dataclass(frozen=True)
class SetScores:
    name: str
    images: list[ImageScore]
    crops: list[Crop]
    #: The model's own speed, without reading and scoring.
    megapixels_per_second: float
    #: The images that gained least, each where the output is furthest from the reference.
    worst: list[Crop]
    #: How many images each model got, by label, if the restorer selected between models.
    models_used: dict[str, int] = field(default_factory=dict)

    @property
    def seen_in_training(self) -> int:
        return sum(image.seen_in_training for image in self.images)

    @property
    def channels(self) -> int:
        return max(crop.reference.shape[-1] for crop in self.crops)

    def summary(self) -> dict[str, float]:
        means = {key: fmean(getattr(image, key) for image in self.images) for key in MEASURES}
        return {"count": len(self.images), **means}


def score_set(denoiser: Restorer, name: str, examples: Iterable[Example]) -> SetScores:
    """Score `examples` one at a time, keeping crops of a few that are spread over the set.

    Crops are chosen without a look at the output, so that all models show the same ones.
    """
    images: list[ImageScore] = []
    crops: list[Crop] = []
    worst: list[Crop] = []
    stride, pixels, seconds = 1, 0, 0.0
    models_used = Counter[str]()
    for index, example in enumerate(examples):
        noisy, clean, ranges = _sides(example)
        is_photograph = example.is_photograph
        if is_photograph is None:
            is_photograph = is_photograph_array(clean, example.rgb)
        selected = select_restorer(denoiser, is_photograph)
        if selected is not denoiser and isinstance(selected, SelectingRestorer):
            models_used[selected.label] += 1
        if not index:  # The first call prepares the engine, which is no part of its speed.
            selected.restore(noisy[:8, :8], ranges.noisy, example.rgb)
        started = time.perf_counter()
        restored = _restore(selected, example, noisy, ranges.noisy)
        seconds += time.perf_counter() - started
        pixels += clean.shape[0] * clean.shape[1]
        limits = _limits(clean, ranges.clean)
        output = _rounded(restored, limits, ranges.clean, clean.dtype, example.name)
        del restored  # Or it would still be in memory while the next is made.
        if example.clip_input or ranges.noisy != ranges.clean:
            noisy = ranges.noisy.to_unit(noisy)
            noisy = ranges.clean.from_unit(
                noisy.clip(*limits) if example.clip_input else noisy, np.float32
            )
        before, after = (_measured(side, clean, ranges.peak) for side in (noisy, output))
        facts = example.seen_in_training, example.scene
        images.append(ImageScore(example.name, *after, *before, *facts))
        crop = partial(_crop, images[-1], (noisy, output, clean), ranges.peak, example.rgb)
        if len(worst) < WORST_CROPS or images[-1].gain < worst[-1].score.gain:
            worst.append(crop(wrongest_area(output, clean, ranges.peak)))
            worst = sorted(worst, key=lambda kept: kept.score.gain)[:WORST_CROPS]
        if index % stride == 0:
            crops.append(crop(detailed_area(clean)))
            if len(crops) > KEPT_CROPS:
                crops, stride = crops[::2], stride * 2
    if not images:
        raise AuroraError(f"{name} has no images to score")
    return SetScores(name, images, crops, pixels / seconds / 1e6, worst, dict(models_used))


def _restore(
    restorer: Restorer, example: Example, noisy: np.ndarray, value_range: ValueRange
) -> np.ndarray:
    """As `aurora denoise` does, which gives linear light to a range-free model without a curve."""
    if example.linear_source and isinstance(restorer, SelectingRestorer) and restorer.is_range_free:
        encoded = example.linear_source(lambda light: restorer.restore(light, UNIT, example.rgb))
        return value_range.to_unit(with_channels(encoded, noisy.shape[2]))
    return restorer.restore(noisy, value_range, example.rgb)


def _sides(example: Example) -> tuple[np.ndarray, np.ndarray, PairRanges]:
    clean = example.clean
    noisy = with_channels(example.noisy, clean.shape[-1])
    if noisy.shape != clean.shape:
        raise AuroraError(
            f"{example.name}: the noisy image is {_size(noisy)}, the clean one {_size(clean)}"
        )
    own, theirs = (ValueRange.of_type(side.dtype) for side in (noisy, clean))
    return noisy, clean, example.ranges or PairRanges(own, theirs, theirs)


def _limits(clean: np.ndarray, value_range: ValueRange) -> tuple[float, float]:
    """0 and 1, widened to hold the reference, so that a perfect result is not clipped."""
    extremes = value_range.to_unit(np.stack([clean.min(0).min(0), clean.max(0).max(0)]))
    return min(float(extremes.min()), 0), max(float(extremes.max()), 1)


def _rounded(
    restored: np.ndarray,
    limits: tuple[float, float],
    levels: ValueRange,
    dtype: np.dtype,
    name: str,
) -> np.ndarray:
    output = np.empty(restored.shape, dtype)
    for top in range(0, len(output), 64):  # By strips, or a photograph's temporaries take 1 GB.
        strip = restored[top : top + 64]
        if not np.isfinite(strip).all():
            raise AuroraError(f"{name}: the model's output has NaN or infinite pixels")
        output[top : top + 64] = levels.from_unit(strip.clip(*limits), dtype)
    return output


def _measured(image: np.ndarray, clean: np.ndarray, peak: ValueRange) -> tuple[float, float]:
    return psnr(image, clean, peak), ssim(image, clean, peak)


def _crop(
    score: ImageScore, sides: tuple[np.ndarray, ...], peak: ValueRange, rgb: bool, area: Area
) -> Crop:
    preview = Preview.of(sides[0], peak, rgb)
    return Crop(score, *(preview(side[area]) for side in sides))


def _size(pixels: np.ndarray) -> str:
    return f"{pixels.shape[1]}×{pixels.shape[0]}"
