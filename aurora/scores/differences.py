"""Whether one model is better than another, or the difference could be chance."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from aurora.base.measures import Measure

CONFIDENCE = 0.95
#: In dB. A smaller lead is within the bias of rounding and of the self-supervised estimate.
MIN_LEAD = 0.01
#: With fewer scenes, Student's t is too wide to use, and a stratum's subdivisions are used too.
MIN_SCENE_COUNT = 5


@dataclass(frozen=True)
class Difference:
    """One model's score less another's, on the same images."""

    mean: float
    #: Where the difference on more scenes of this kind would lie. One scene gives no interval.
    interval: tuple[float, float] | None
    wins: int
    count: int
    scenes: int
    measure: Measure = Measure.PSNR

    @property
    def is_clear(self) -> bool:
        return bool(self.interval and not self.interval[0] <= 0 <= self.interval[1])

    @property
    def is_improvement(self) -> bool:
        """Whether the whole interval is above `MIN_LEAD`."""
        return bool(self.interval and self.interval[0] > MIN_LEAD)

    def __str__(self) -> str:
        mean, *ends = (
            f"{gap:+.{self.measure.digits}f}" for gap in (self.mean, *(self.interval or ()))
        )
        if not ends:
            return f"{mean} dB, on one scene"
        return f"{mean} dB ({CONFIDENCE:.0%}: {ends[0]} to {ends[1]})"


@dataclass(frozen=True)
class Rival:
    """Another model for the same task, on the crops that a new one was scored on."""

    title: str
    #: By the measure of `lead`.
    score: float
    #: The new model less this one.
    lead: Difference
    #: Which of the built-in models it is, if any.
    reference: str | None = None


def paired_difference(
    gaps: Sequence[float],
    scenes: Sequence[Hashable],
    weights: Sequence[float] | None = None,
    measure: Measure = Measure.PSNR,
) -> Difference:
    """`gaps` has the difference on each image.

    Images of one scene rise and fall together, so the interval comes from leaving out one scene at
    a time. With as many images in each, that is Student's t on the scenes' means.
    """
    shares = np.ones(len(gaps)) if weights is None else np.asarray(weights)
    mean, scene_count = float(np.average(gaps, weights=shares)), len(set(scenes))
    interval = None
    if scene_count > 1:
        margin = _estimate_variance(np.asarray(gaps), shares, scenes).margin
        interval = mean - margin, mean + margin
    return Difference(mean, interval, sum(gap > 0 for gap in gaps), len(gaps), scene_count, measure)


class Stratum(NamedTuple):
    """Paired differences from one source, which is a fixed part of the score and not a sample."""

    gaps: np.ndarray
    #: The weight of each gap in the overall mean.
    weights: np.ndarray
    scenes: Sequence[Hashable]
    #: Other groupings of the gaps into correlated clusters, such as crops and spatial blocks.
    subdivisions: Sequence[Sequence[Hashable]]


def estimate_margin(strata: Iterable[Stratum]) -> float:
    """Return the half-width of the confidence interval of the weighted mean over `strata`."""
    parts = [(stratum.weights.sum(), _estimate_stratum_variance(stratum)) for stratum in strata]
    variances = np.array([weight**2 * variance.value for weight, variance in parts])
    if not (total := float(variances.sum())):
        return 0.0
    degrees = np.array([variance.degrees_of_freedom for _, variance in parts])
    # The Welch-Satterthwaite equation.
    return _Variance(total, 1 / float(((variances / total) ** 2 / degrees).sum())).margin


class _Variance(NamedTuple):
    """The estimated variance of a mean."""

    value: float
    degrees_of_freedom: float

    @property
    def margin(self) -> float:
        from scipy.special import stdtrit  # slow to import

        return float(stdtrit(self.degrees_of_freedom, (1 + CONFIDENCE) / 2) * np.sqrt(self.value))


def _estimate_stratum_variance(stratum: Stratum) -> _Variance:
    """With few scenes, take the widest estimate, so that scenes that disagree still count."""
    gaps, weights, scenes, subdivisions = stratum
    if len(set(scenes)) >= MIN_SCENE_COUNT:
        return _estimate_variance(gaps, weights, scenes)
    estimates = (
        _estimate_variance(gaps, weights, clusters, min_degrees=MIN_SCENE_COUNT - 1)
        for clusters in (scenes, *subdivisions)
        if len(set(clusters)) > 1
    )
    return max(estimates, key=lambda variance: variance.margin)


def _estimate_variance(
    gaps: np.ndarray, weights: np.ndarray, clusters: Sequence[Hashable], min_degrees: int = 1
) -> _Variance:
    """Estimate it by a jackknife that leaves out one cluster at a time."""
    indices = {cluster: index for index, cluster in enumerate(dict.fromkeys(clusters))}
    labels = [indices[cluster] for cluster in clusters]
    sums, sizes = np.bincount(labels, weights * gaps), np.bincount(labels, weights)
    partial_means = (sums.sum() - sums) / (sizes.sum() - sizes)
    # Clusters of unequal weight have an effective count below their number.
    effective_count = sizes.sum() ** 2 / np.square(sizes).sum()
    variance = (len(indices) - 1) * partial_means.var()
    return _Variance(float(variance), max(effective_count - 1, min_degrees))


class Scored(Protocol):
    """One model on a set of images."""

    @property
    def name(self) -> str: ...

    @property
    def images(self) -> Sequence[Any]:
        """Each has a `name`, a `scene`, and its score under the name of the measure."""


Scores = TypeVar("Scores", bound=Scored)


@dataclass(frozen=True)
class Ranking(Generic[Scores]):
    """Several models on the same images."""

    models: list[Scores]
    #: The place in `models` of the one with the highest mean.
    leader: int
    #: Each model less the leader, and None for the leader.
    differences: list[Difference | None]

    @property
    def winner(self) -> Scores | None:
        """The leader, if it is clearly ahead of every other."""
        others = [difference for difference in self.differences if difference]
        return self.models[self.leader] if others and all(d.is_clear for d in others) else None

    @property
    def verdict(self) -> str:
        if self.winner:
            return f"{self.winner.name} is better, beyond what chance would explain."
        if not (others := [difference for difference in self.differences if difference]):
            return "Name a second model to compare with."
        if others[0].scenes == 1:
            return "No winner: one scene cannot tell a difference from chance. Add test scenes."
        return f"No winner: on these {others[0].scenes} scenes, the lead could be chance."


def rank(models: list[Scores], measure: Measure = Measure.PSNR) -> Ranking[Scores]:
    scores = [[getattr(image, measure) for image in model.images] for model in models]
    leader = max(range(len(models)), key=lambda place: fmean(scores[place]))
    scenes = [image.scene or image.name for image in models[leader].images]
    differences = [
        paired_difference(np.subtract(own, scores[leader]).tolist(), scenes, measure=measure)
        if place != leader
        else None
        for place, own in enumerate(scores)
    ]
    return Ranking(models, leader, differences)
