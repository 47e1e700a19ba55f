"""The search space, with the direction in which nothing changes taken out."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from aurora.base.field_limits import bounded
from aurora.training.config import Job, OptimizerSettings

Range = tuple[float, float]
MAX_TRIALS = 100_000


@dataclass(frozen=True, kw_only=True)
class TuneSettings:
    enabled: bool
    trials: int | Literal["auto"]
    steps: int = bounded(ge=1, le=10**9)
    first_check: int = bounded(ge=1)
    reduction_factor: int = bounded(ge=2)
    lr: Range | None
    alpha: Range | None
    beta: Range | None
    seed: int = bounded(ge=0, lt=2**32)

    def __post_init__(self) -> None:
        if self.trials != "auto" and not 1 <= self.trials <= MAX_TRIALS:
            raise ValueError(f"trials must be auto, or from 1 to {MAX_TRIALS:,}")
        for name in ("lr", "alpha", "beta"):
            if (span := getattr(self, name)) and not 0 < span[0] < span[1]:
                raise ValueError(f"{name} must be [low, high] with 0 < low < high, or null")
        if self.first_check > self.steps:
            raise ValueError(f"first_check must be at most steps ({self.steps})")


class Space:
    """lr and alpha act only through their product, so the search draws that: the `step`."""

    def __init__(self, tune: TuneSettings, start: OptimizerSettings) -> None:
        projects = start.name == "gpf"
        self._start = start
        self._lr = tune.lr or (start.lr, start.lr)
        self._alpha = tune.alpha if projects and tune.alpha else (start.alpha, start.alpha)
        #: The log-uniform range of each coordinate that varies.
        self.ranges: dict[str, Range] = {}
        low, high = (lr * alpha for lr, alpha in zip(self._lr, self._alpha, strict=True))
        if low < high:
            self.ranges["step"] = low, high
        if projects and tune.beta:
            self.ranges["beta"] = tune.beta

    def first_point(self) -> dict[str, float]:
        """The optimiser's own settings, which may lie outside the ranges."""
        known = {"step": self._start.lr * self._start.alpha, "beta": self._start.beta}
        return {name: known[name] for name in self.ranges}

    def first_settings(self) -> dict[str, float]:
        return {name: getattr(self._start, name) for name in ("lr", "alpha", "beta")}

    def holds(self, point: dict[str, float]) -> bool:
        return all(low <= point[name] <= high for name, (low, high) in self.ranges.items())

    def settings_at(self, point: dict[str, Any]) -> dict[str, float]:
        """lr, alpha and beta. The first two lie equally far along their ranges."""
        along = 0.0
        if "step" in self.ranges:
            low, high = self.ranges["step"]
            along = math.log(point["step"] / low) / math.log(high / low)
        lr, alpha = (low * (high / low) ** along for low, high in (self._lr, self._alpha))
        values = {"lr": lr, "alpha": alpha, "beta": point.get("beta", self._start.beta)}
        return {name: float(f"{value:.6g}") for name, value in values.items()}


def with_optimizer(job: Job, values: dict[str, Any]) -> Job:
    return replace(job, optimizer=replace(job.optimizer, **values))


def trial_job(job: Job, tune: TuneSettings) -> Job:
    """A short version of `job`, which depends only on the settings that `dvc.yaml` lists."""
    short = replace(
        job.train,
        steps=tune.steps,
        validate_every=tune.first_check,
        seed=tune.seed,
        ema=0.9,
        freeze_norm_after=1.0,
        sync_norm=False,
    )
    return replace(job, train=short)
