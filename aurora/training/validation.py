"""Scoring a network on the validation crops."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import torch
from torch import Tensor

from aurora.base.measures import Measure
from aurora.data.held_out import Crops, validation_crops
from aurora.data.mix import Dataset
from aurora.data.references import Reference
from aurora.scores.agreement import (
    MIN_NOISE_VARIANCE,
    Answer,
    Unreferenced,
    check_gain,
    decibels,
    unchanged,
)
from aurora.training.team import Team

CROPS_PER_PASS = 4
#: A crop's PSNR counts up to 60 dB, or up to 20 dB above its noisy input's if that is more.
#: Otherwise a flat or noiseless crop would decide the mean.
MIN_ERROR, MIN_RELATIVE_ERROR = 1e-6, 0.01


@dataclass(frozen=True)
class Score:
    """In dB."""

    value: float
    input_value: float
    #: The score of each ingredient of the mix; `value` is their mean.
    parts: dict[str, float]
    measure: Measure = Measure.PSNR

    def record(self) -> dict[str, Any]:
        return {**self.measure.named(self.value, self.input_value), "parts": self.parts}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> Self:
        measure = Measure.of(record)
        return cls(*measure.read(record), record["parts"], measure)


def measure_of(crops: Iterable[Crops]) -> Measure:
    """A mean is no PSNR if any of its parts is not."""
    all_clean = all(own.reference is Reference.CLEAN for own in crops)
    return Measure.PSNR if all_clean else Measure.AGREEMENT


class Validator:
    """Scores networks, each member of the team taking its share of the crops."""

    def __init__(self, dataset: Dataset, team: Team) -> None:
        self._team = team
        crops = validation_crops(dataset)
        self.measure = measure_of(crops.values())
        exams = {name: _exam(own) for name, own in crops.items()}
        #: For each ingredient, the indices of the crops that are scored.
        self.rows = {name: exam.find_scorable_rows() for name, exam in exams.items()}
        exams = {name: e.part(self.rows[name], torch.device("cpu")) for name, e in exams.items()}
        self._counts = {name: len(rows) for name, rows in self.rows.items()}
        self._limited = [name for name, exam in exams.items() if exam.has_gain_limit]
        self.is_reliable = all(isinstance(e, _Pairs) or e.is_reliable for e in exams.values())
        self._input_scores = {
            name: fmean(score_crops(exam.compute_error_maps(unchanged)))
            for name, exam in exams.items()
        }
        self.input_score = fmean(self._input_scores.values())
        stride = team.size * CROPS_PER_PASS
        self._passes = {
            name: [
                exam.part(slice(start, start + stride, team.size), team.device)
                for start in range(team.rank, self._counts[name], stride)
            ]
            for name, exam in exams.items()
        }

    def __call__(self, network: Answer) -> Score:
        own = [
            sum(sum(score_crops(maps)) for maps in self.compute_error_maps(network, name))
            for name in self._counts
        ]
        totals = self._team.sum(torch.tensor(own, dtype=torch.float64, device=self._team.device))
        sums = zip(self._counts.items(), totals.tolist(), strict=True)
        parts = {name: total / count for (name, count), total in sums}
        for name in self._limited:
            check_gain(parts[name] - self._input_scores[name], f"mix.{name}: the model")
        return Score(fmean(parts.values()), self.input_score, parts, self.measure)

    @torch.no_grad()
    def compute_error_maps(self, network: Answer, ingredient: str) -> Iterator[Tensor]:
        """Yield the N×H×W squared errors of this rank's crops of `ingredient`, batch by batch."""

        def answer(crops: Tensor) -> Tensor:
            return network(crops.contiguous(memory_format=torch.channels_last)).float()

        for exam in self._passes[ingredient]:
            yield exam.compute_error_maps(answer)


@dataclass(frozen=True)
class _Pairs:
    noisy: Tensor
    clean: Tensor

    has_gain_limit = False

    def find_scorable_rows(self) -> list[int]:
        return list(range(len(self.noisy)))

    def part(self, rows: slice | list[int], device: torch.device) -> Self:
        return type(self)(self.noisy[rows].to(device), self.clean[rows].to(device))

    def compute_error_maps(self, answer: Answer) -> Tensor:
        # Input and output are clipped alike, or doing nothing would count as a gain.
        low = self.clean.amin((1, 2, 3), keepdim=True).clamp(max=0)
        high = self.clean.amax((1, 2, 3), keepdim=True).clamp(min=1)
        errors = (answer(self.noisy).clamp(low, high) - self.clean).square().mean(1)
        noise = (self.noisy - self.clean).square().mean((1, 2, 3)).view(-1, 1, 1)
        floor = (MIN_RELATIVE_ERROR * noise).clamp(max=MIN_ERROR)
        floor = floor.where(noise > MIN_NOISE_VARIANCE, MIN_ERROR)
        return floor.where(errors.mean((1, 2), keepdim=True) < floor, errors)


def _exam(crops: Crops) -> _Pairs | Unreferenced:
    if crops.reference is Reference.CLEAN and crops.target is not None:
        return _Pairs(crops.noisy, crops.target)
    return Unreferenced.of_crops(crops)


def score_crops(error_maps: Tensor) -> list[float]:
    """Return each crop's score in dB."""
    return decibels(error_maps.mean((1, 2), dtype=torch.float64)).tolist()
