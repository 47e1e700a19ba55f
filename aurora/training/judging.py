"""Scoring finished models on the validation crops, so that any two can be compared."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product
from math import log
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d

from aurora.base.measures import Measure
from aurora.data.mix import Dataset
from aurora.data.shards import CropOrigin
from aurora.networks.channels import answer_to
from aurora.networks.weights import Model
from aurora.scores.agreement import MAX_SCORE
from aurora.scores.differences import Difference, Stratum, estimate_margin
from aurora.training.team import Team
from aurora.training.validation import Validator, score_crops

#: Each crop is scored in a grid of this many cells each way.
GRID_SIZE = 4
#: Spatial blocks are as large as a crop, and are halved until a source has this many.
MIN_BLOCK_COUNT = 8


@dataclass(frozen=True)
class CropScores:
    """One model's scores on the crops of one ingredient."""

    source: str
    origins: Sequence[CropOrigin]
    crop_size: int
    #: N×GRID_SIZE² values in dB. The mean of a row is the score of its crop.
    cells: np.ndarray


@dataclass(frozen=True)
class Judgement:
    input_score: float
    #: By ingredient.
    crops: dict[str, CropScores]
    measure: Measure = Measure.PSNR
    #: Whether that measure holds for the crops' noise.
    is_reliable: bool = True

    @property
    def score(self) -> float:
        return fmean(scores.cells.mean() for scores in self.crops.values())

    def __sub__(self, other: "Judgement") -> Difference:
        gaps = {name: own.cells - other.crops[name].cells for name, own in self.crops.items()}
        strata = []
        # The ingredients of one source have the same crops, so their gaps are correlated.
        for source, scores in {own.source: own for own in self.crops.values()}.items():
            shared = [gaps[name] for name, own in self.crops.items() if own.source == source]
            strata.append(_build_stratum(scores, np.mean(shared, 0), len(shared) / len(gaps)))
        mean, margin = self.score - other.score, estimate_margin(strata)
        crop_gaps = np.concatenate([cells.mean(1) for cells in gaps.values()])
        scene_count = sum(len(set(stratum.scenes)) for stratum in strata)
        counts = int((crop_gaps > 0).sum()), len(crop_gaps), scene_count
        return Difference(mean, (mean - margin, mean + margin), *counts, self.measure)


def judge_on(dataset: Dataset) -> Callable[[Model], Judgement]:
    """Scores in fp32 on the CPU, so that every machine agrees. It reads the crops when called."""
    validator = cache(lambda: Validator(dataset, Team(torch.device("cpu"))))

    def score_ingredient(source: str, rows: list[int], batches: Iterable[Tensor]) -> CropScores:
        sizes, cells = zip(*((maps.shape[-1], _score_cells(maps)) for maps in batches), strict=True)
        unknown = [CropOrigin(str(index)) for index in range(max(rows) + 1)]
        origins = dataset.manifest.validation_scenes.get(source, unknown)
        return CropScores(source, [origins[row] for row in rows], sizes[0], np.concatenate(cells))

    def judge(model: Model) -> Judgement:
        answer = partial(answer_to, model, rgb=dataset.scaling.rgb)
        crops = {
            name: score_ingredient(
                part.source, validator().rows[name], validator().compute_error_maps(answer, name)
            )
            for name, part in sorted(dataset.mix.items())
            if dataset.manifest.sources[part.source].validation
        }
        facts = validator().measure, validator().is_reliable
        return Judgement(validator().input_score, crops, *facts)

    return judge


def _score_cells(error_maps: Tensor) -> np.ndarray:
    """Linearize each crop's score in the errors of its cells, which may be zero or negative."""
    scores = np.array(score_crops(error_maps))[:, None]
    errors = adaptive_avg_pool2d(error_maps.double(), GRID_SIZE).flatten(1).numpy()
    means = errors.mean(1, keepdims=True)
    ratios = np.divide(errors, means, out=np.ones_like(errors), where=scores < MAX_SCORE)
    return scores - 10 / log(10) * (ratios - 1)


def _build_stratum(scores: CropScores, gaps: np.ndarray, weight: float) -> Stratum:
    scenes = [origin.scene for origin in scores.origins for _ in range(GRID_SIZE**2)]
    crop_indices = np.repeat(range(len(gaps)), GRID_SIZE**2).tolist()
    for divisor in (1, 2, GRID_SIZE):
        if (
            len(set(blocks := _assign_blocks(scores, scores.crop_size / divisor)))
            >= MIN_BLOCK_COUNT
        ):
            break
    weights = np.full(gaps.size, weight / gaps.size)
    return Stratum(gaps.ravel(), weights, scenes, [crop_indices, blocks])


def _assign_blocks(scores: CropScores, block_size: float) -> list[Hashable]:
    """Label each cell by position, so that overlapping crops and all pages share their blocks."""
    centers = ((np.arange(GRID_SIZE) + 0.5) * scores.crop_size / GRID_SIZE).tolist()
    return [
        (scene, (top + row) // block_size, (left + column) // block_size)
        for scene, top, left in scores.origins
        for row, column in product(centers, centers)
    ]
