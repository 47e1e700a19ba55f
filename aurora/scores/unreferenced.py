"""Scoring a model by agreement, on a set of pictures that have no clean side."""

import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Self

import numpy as np
import torch
from torch import Tensor

from aurora.base.errors import AuroraError
from aurora.base.measures import Measure
from aurora.data.catalogue import Entry
from aurora.data.held_out import validation_crops
from aurora.data.mix import Dataset, unit_floats
from aurora.data.noise_profiles import measure_noise, sample_tiles
from aurora.data.references import Reference
from aurora.data.shards import Patches
from aurora.data.views import scored_views
from aurora.images.pixels import to_unit
from aurora.images.preview import Preview
from aurora.images.ranges import UNIT
from aurora.noise.measured import NoiseProfiles
from aurora.scores.agreement import Unreferenced, check_gain, decibels, unchanged
from aurora.scores.crops import detailed_area
from aurora.scores.examples import as_pixels
from aurora.scores.scoring import KEPT_CROPS, Restorer, removed_between, select_restorer

#: A large picture is scored on so many tiles of this side.
TILES, TILE = 16, 256
UNRELIABLE = (
    "This noise was demosaiced, compressed or smoothed, so agreement may favour a model that keeps "
    "it. Judge by eye, or take repeated frames."
)


@dataclass(frozen=True)
class Picture:
    name: str
    scene: str
    tiles: Unreferenced
    rgb: bool
    #: That of its noise, between neighbours in a row and in a column. Frames need no such measure.
    correlations: tuple[float, float] | None = None
    #: Selects the built-in model.
    is_photograph: bool = False

    @classmethod
    def of(cls, name: str, scene: str, view: Patches, rgb: bool, file_name: str) -> Self:
        """`view` has H×W×C arrays: "noisy", and for a frame the "mean" of the others."""
        pixels = {column: to_unit(side) for column, side in view.items()}
        tiles = {
            column: unit_floats(torch.from_numpy(sample_tiles(side, TILE, TILES)))
            for column, side in pixels.items()
        }
        if "mean" in tiles:
            return cls(
                name, scene, _drop_constant(Unreferenced(tiles["noisy"], tiles["mean"])), rgb
            )
        profile = torch.from_numpy(measure_noise(pixels["noisy"], rgb, file_name))[None]
        single = Unreferenced.of_single(tiles["noisy"], profile.expand(len(tiles["noisy"]), -1))
        return cls(name, scene, _drop_constant(single), rgb, _correlations(profile, single))


@dataclass(frozen=True)
class Agreement:
    name: str
    scene: str
    agreement: float
    input_agreement: float
    correlations: tuple[float, float] | None
    is_reliable: bool


@dataclass(frozen=True)
class Glimpse:
    """The same small area of a picture and of the model's result, as previews."""

    score: Agreement
    before: np.ndarray
    after: np.ndarray

    @property
    def removed(self) -> np.ndarray:
        return removed_between(self.before, self.after)


@dataclass(frozen=True)
class AgreementScores:
    name: str
    images: list[Agreement]
    crops: list[Glimpse]
    megapixels_per_second: float
    #: How many of the images the model was trained on.
    seen_in_training: int = 0

    def summary(self) -> dict[str, float]:
        own = fmean(image.agreement for image in self.images)
        noisy = fmean(image.input_agreement for image in self.images)
        return {"count": len(self.images), **Measure.AGREEMENT.named(own, noisy)}

    @property
    def caveat(self) -> str:
        """Empty if agreement holds for most of these pictures."""
        return UNRELIABLE * (fmean(image.is_reliable for image in self.images) <= 0.5)

    @property
    def correlations(self) -> list[float]:
        """The means of those of the images, if they were measured."""
        known = [image.correlations for image in self.images if image.correlations]
        return [fmean(direction) for direction in zip(*known, strict=True)]


def unreferenced_validation(dataset: Dataset) -> dict[str, Iterator[Picture]]:
    """The validation crops of each ingredient that has no clean ones."""

    def pictures(all_crops: Unreferenced, profiles: Tensor | None) -> Iterator[Picture]:
        for row in all_crops.find_scorable_rows():
            crop = all_crops.part(rows := slice(row, row + 1), torch.device("cpu"))
            measured = None if profiles is None else _correlations(profiles[rows], crop)
            yield Picture(f"crop {row + 1}", "", crop, dataset.scaling.rgb, measured)

    return {
        f"{name}/validation": pictures(Unreferenced.of_crops(crops), crops.profiles)
        for name, crops in validation_crops(dataset).items()
        if crops.reference is not Reference.CLEAN
    }


def unreferenced_tests(
    catalogue: list[Entry], images: Path, dataset: Dataset
) -> dict[str, Iterator[Picture]]:
    """Each source's test pages and frames, if they have no clean side."""

    def pictures(entries: list[Entry]) -> Iterator[Picture]:
        for entry in entries:
            for view in scored_views(entry, images, dataset.manifest.channels):
                yield Picture.of(entry.name, entry.scene, view, dataset.scaling.rgb, entry.file)

    sets: dict[str, list[Entry]] = {}
    for entry in catalogue:
        if entry.split == "test" and entry.reference is not Reference.CLEAN:
            sets.setdefault(f"{entry.source}/test", []).append(entry)
    return {name: pictures(entries) for name, entries in sets.items()}


def score_agreement(
    denoisers: list[tuple[str, Restorer]], pictures: Iterable[Picture]
) -> list[AgreementScores]:
    """Each model on the same pictures, whose noise is measured and drawn only once."""
    runs = [_Run(name, denoiser) for name, denoiser in denoisers]
    kept: list[tuple[float, int, Picture]] = []
    for index, picture in enumerate(pictures):
        noisy = float(decibels(picture.tiles.errors(unchanged).mean()))
        for run in runs:
            run.score(picture, noisy)
        # The noisiest are shown: in a microscope's pictures the others are empty background.
        kept = sorted([*kept, (noisy, index, picture)])[:KEPT_CROPS]
    if not kept:
        raise AuroraError("there are no images to score")
    return [run.outcome([(index, picture) for _, index, picture in kept]) for run in runs]


class _Run:
    def __init__(self, name: str, denoiser: Restorer) -> None:
        self._name, self._denoiser = name, denoiser
        self._images: list[Agreement] = []
        self._speeds: list[float] = []
        self._limited_gains: list[float] = []

    def score(self, picture: Picture, noisy: float) -> None:
        def answer(tiles: Tensor) -> Tensor:
            results = [self._restore(as_pixels(tile), picture) for tile in tiles]
            return torch.from_numpy(np.stack(results)).permute(0, 3, 1, 2)

        own = float(decibels(picture.tiles.errors(answer).mean()))
        if picture.tiles.has_gain_limit:
            self._limited_gains.append(own - noisy)
        facts = picture.correlations, picture.tiles.is_reliable
        self._images.append(Agreement(picture.name, picture.scene, own, noisy, *facts))

    def outcome(self, shown: list[tuple[int, Picture]]) -> AgreementScores:
        if self._limited_gains:
            check_gain(fmean(self._limited_gains), self._name)
        crops = []
        for index, picture in shown:
            tiles = picture.tiles.noisy
            noisy = as_pixels(tiles[tiles.std((2, 3)).sum(1).argmax()])
            preview, area = Preview.of(noisy, UNIT, picture.rgb), detailed_area(noisy)
            sides = (preview(side[area]) for side in (noisy, self._restore(noisy, picture)))
            crops.append(Glimpse(self._images[index], *sides))
        # The median, since the first call prepares the engine.
        return AgreementScores(self._name, self._images, crops, float(np.median(self._speeds)))

    def _restore(self, pixels: np.ndarray, picture: Picture) -> np.ndarray:
        selected = select_restorer(self._denoiser, picture.is_photograph)
        started = time.perf_counter()
        restored = selected.restore(pixels, UNIT, picture.rgb)
        self._speeds.append(pixels[..., 0].size / (time.perf_counter() - started) / 1e6)
        return restored


def _drop_constant(tiles: Unreferenced) -> Unreferenced:
    return tiles.part(tiles.find_scorable_rows(), tiles.noisy.device)


def _correlations(profile: Tensor, tiles: Unreferenced) -> tuple[float, float]:
    along, down = NoiseProfiles.unpack(profile, tiles.noisy.shape[1]).correlations()[0].tolist()
    return along, down
