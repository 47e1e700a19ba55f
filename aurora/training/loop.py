"""The training loop: restore, then step, validate and save until the job is done."""

import math
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import torch
from torch.nn.parallel import DistributedDataParallel

from aurora.base.errors import AuroraError
from aurora.base.hardware import keep_freed_memory
from aurora.base.stores import Store
from aurora.data.feed import Batch, Feed
from aurora.networks.weights import snapshot
from aurora.training.checkpoints import Checkpoint, History, latest_checkpoint, save_checkpoint
from aurora.training.config import Job
from aurora.training.gradient_sync import GradientSync, PrepareModel
from aurora.training.learner import Learner, Tensors
from aurora.training.repeating import choose_algorithms
from aurora.training.team import Team
from aurora.training.validation import Score, Validator

#: Steps between looks at the loss. Each look makes the host wait for the device.
STEPS_PER_LOOK = {"cpu": 5, "cuda": 100}
#: Slow steps get more looks than that, so that a run which is told to stop soon does.
SECONDS_PER_LOOK = 3.0


class DivergedError(AuroraError):
    """The loss or the weights stopped being finite."""


@dataclass(frozen=True)
class Progress:
    """What happened in the steps that end at `step`."""

    step: int
    losses: list[float]
    scores: dict[int, Score]
    #: None for steps that were restored from a checkpoint.
    patches_per_second: float | None = None
    #: The share of these steps' time that went on waiting for patches.
    data_wait: float = 0.0
    validation_seconds: float = 0.0
    worker_count: int = 1
    #: None for steps that were restored from a checkpoint.
    gradient_sync: GradientSync | None = None
    #: The path or address of the checkpoint at `step`, if there is one. The same on every rank.
    checkpoint: str | None = None


class Training:
    """Every member of the team makes one of these and iterates over `run()`.

    `stop` is asked at each look. Once any member's says yes, `run()` saves and ends for all.
    """

    def __init__(
        self,
        job: Job,
        team: Team,
        checkpoints: Store | None = None,
        checkpoint_seconds: float = 30,
        compiled: bool = False,
        stop: Callable[[], bool] = lambda: False,
        graphed: bool = True,
        repeatable: bool = True,
        prepare_model: PrepareModel = DistributedDataParallel,
    ) -> None:
        job.require_same_code()
        keep_freed_memory()
        if team.device.type == "cuda":
            choose_algorithms(repeatable, unknown_operations=compiled or bool(job.own_code))
        self._job, self._team, self._stop = job, team, stop
        self._checkpoints, self._checkpoint_seconds = checkpoints, checkpoint_seconds
        self._saved_step, self._saved_at = 0, time.monotonic()
        self._validator = Validator(job.dataset, team)
        self.learner = Learner(job, team, compiled, graphed, prepare_model)
        self.history = History()
        #: The averaged weights at their best validation score.
        self.best: Tensors = {}

    def run(self) -> Generator[Progress, None, None]:
        settings, history = self._job.train, self.history
        if restored := self._restore():
            yield Progress(
                history.step,
                list(history.losses),
                dict(history.scores),
                worker_count=self._team.size,
                checkpoint=restored,
            )
        feed = Feed(
            self._job.dataset,
            batch_size=settings.batch_size,
            patch=settings.patch,
            seed=settings.seed,
            device=self._team.device,
            rank=self._team.rank,
            workers=self._team.size,
            transposing=self.learner.objective.transposing,
        )
        with closing(feed.batches(history.step)) as batches:
            stopping, affordable = False, 1
            while history.step < settings.steps and not stopping:
                started, feed.seconds_waited = time.perf_counter(), 0.0
                losses = self._advance(batches, affordable)
                seconds = time.perf_counter() - started
                rate = len(losses) * settings.batch_size / seconds
                finished = history.step == settings.steps
                waited, scores = feed.seconds_waited / seconds, {}
                if finished or history.step % settings.validate_every == 0:
                    scores[history.step] = self._validate()
                validating = time.perf_counter() - started - seconds
                stopping, due, affordable = self._confer(seconds / len(losses))
                yield Progress(
                    history.step,
                    losses,
                    scores,
                    rate,
                    waited,
                    validating,
                    worker_count=self._team.size,
                    gradient_sync=self.learner.gradient_sync,
                    checkpoint=self._save() if finished or stopping or due else None,
                )

    def _advance(self, batches: Iterator[Batch], most: int) -> list[float]:
        """Take the steps up to the next look, and return their losses."""
        settings, done = self._job.train, self.history.step
        periods = STEPS_PER_LOOK[self._team.device.type], settings.validate_every, settings.steps
        count = min(most, *(period - done % period for period in periods))
        numbered = enumerate(islice(batches, count), done)
        parts = torch.stack([self.learner.step(batch, step) for step, batch in numbered])
        # The order of the sum depends on how many steps share a look. In doubles that is harmless.
        losses = self._team.sum(parts.double()).float().tolist()
        for step, loss in enumerate(losses, done + 1):
            self._require_finite(loss, f"the loss at step {step}")
        self.history.losses += losses
        return losses

    def _confer(self, seconds_per_step: float) -> tuple[bool, bool, int]:
        """Agree on whether to stop, whether to save, and the step count of the next interval."""
        due = time.monotonic() - self._saved_at >= self._checkpoint_seconds
        stopping, saving, slowest = self._team.greatest(
            self._stop(), due and self._team.leads, seconds_per_step
        )
        return bool(stopping), bool(saving), max(1, int(SECONDS_PER_LOOK / slowest))

    def _validate(self) -> Score:
        step, average = self.history.step, self.learner.average
        self._team.follow_leader(average.buffers())  # each worker has its own batch statistics
        with self.learner.autocast():
            score = self._validator(average)
        self._require_finite(score.value, f"the validation score at step {step}")
        self.history.scores[step] = score
        if self.history.best_step == step:
            self.best = snapshot(average)
        return score

    def _require_finite(self, value: float, what: str) -> None:
        if not math.isfinite(value):
            kept = f"the last good checkpoint is step {self._saved_step} in {self._checkpoints}"
            raise DivergedError(
                f"training diverged: {what} is {value}; lower optimizer.lr "
                f"({kept if self._saved_step else 'no checkpoint had been written yet'})"
            )

    def _save(self) -> str | None:
        """Return the checkpoint's location on every rank, or None if there is no store."""
        location = None
        if self._checkpoints and self._team.leads:
            tensors = self.learner.state() | {"best": self.best}
            # Weights that the last step spoilt would only show in the next loss.
            total = sum(float(weights.double().sum()) for weights in tensors["network"].values())
            self._require_finite(total, f"the sum of the weights at step {self.history.step}")
            location = save_checkpoint(self._checkpoints, Checkpoint(self.history, tensors))
            self._saved_step, self._saved_at = self.history.step, time.monotonic()
        return self._team.leaders(location)

    def _restore(self) -> str | None:
        """Return the location of the checkpoint that was restored, if any."""
        store = self._checkpoints if self._team.leads else None
        checkpoint = self._team.leaders(latest_checkpoint(store) if store else None)
        if checkpoint:
            self.learner.restore(checkpoint.tensors)
            self.best = checkpoint.tensors.get("best", {})
            self.history.losses = checkpoint.history.losses
            self.history.scores = checkpoint.history.scores
            self._saved_step = self.history.step
        return checkpoint.location if checkpoint else None
