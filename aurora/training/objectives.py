"""What a network learns from. An objective takes the network and a batch, and gives a loss.

It does so in two parts. `lesson` makes all that is random or not the network's own. The call then
only computes, on tensors of fixed shapes, so that a GPU can record it and replay it.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Protocol

import torch
from torch import Tensor

from aurora.base.errors import AuroraError
from aurora.base.files import seed_from
from aurora.data.feed import Batch
from aurora.data.references import Reference
from aurora.images.views import VIEWS
from aurora.networks.channels import answer_to
from aurora.networks.normalization import find_constant_areas
from aurora.noise.measured import NoiseProfiles
from aurora.training.config import Job
from aurora.training.losses import MEDIAN_LOSSES
from aurora.training.team import Team
from aurora.training.weighting import select_error_weighting

Forward = Callable[[Tensor], Tensor]
#: N×C×H×W tensors, of which the first is the noisy patches.
Lesson = tuple[Tensor, ...]


class Objective(Protocol):
    #: Whether the feed may transpose patches, which turns a scan line into a column.
    transposing: bool

    def lesson(self, batch: Batch, step: int) -> Lesson:
        """The same for the same batch and step."""

    def __call__(self, network: Forward, *lesson: Tensor) -> Tensor:
        """The loss, summed over the patches."""


class Supervised:
    """Against clean patches, or against other frames, whose noise averages out (Noise2Noise)."""

    transposing = True

    def __init__(self, job: Job) -> None:
        self._loss, self._weigh_errors = job.loss, select_error_weighting(job)

    def lesson(self, batch: Batch, step: int) -> Lesson:
        return tuple(batch)

    def __call__(self, network: Forward, *lesson: Tensor) -> Tensor:
        noisy, target = lesson
        return self._loss(self._weigh_errors(network(noisy), target, noisy), target)


class Recorrupted:
    """Splits an exposure into two halves, by adding a draw of its noise and by taking that away.

    The noise of the two is uncorrelated, so each is a target for the other, as in
    Recorrupted-to-Recorrupted. Patches that have a target get no noise, and use that.
    """

    transposing = False

    def __init__(self, job: Job, team: Team) -> None:
        self._loss, self._seed = job.loss, (job.train.seed, "noise", team.rank)
        self._turns, self._weigh_errors = job.dataset.symmetric, select_error_weighting(job)

    def lesson(self, batch: Batch, step: int) -> Lesson:
        assert batch.profiles is not None
        generator = torch.Generator(batch.noisy.device).manual_seed(seed_from(*self._seed, step))
        profiles = NoiseProfiles.unpack(batch.profiles, batch.noisy.shape[1])
        white = batch.noisy.new_empty(batch.noisy.shape).normal_(generator=generator)
        noise = profiles.draw(batch.noisy, white, share=0.5)
        sides = batch.noisy, batch.target, noise.masked_fill(find_constant_areas(batch.noisy), 0)
        return tuple(side.mT for side in sides) if self._turns and step % 2 else sides

    def __call__(self, network: Forward, *lesson: Tensor) -> Tensor:
        noisy, target, noise = lesson
        # Taught both ways round, most of what the draw adds to the gradient cancels. The two are
        # set one above the other, so that a loss which weighs each patch weighs them alike.
        inputs, targets = (
            torch.cat([noisy + noise, noisy - noise]),
            (target - noise, target + noise),
        )
        results = self._weigh_errors(network(inputs), torch.cat(targets), inputs)
        return self._loss(torch.cat(results.chunk(2), dim=2), torch.cat(targets, dim=2)) / 2


class Distilled(Supervised):
    """Against a teacher's results."""

    def __init__(self, job: Job, team: Team, autocast: Callable[[], torch.autocast]) -> None:
        super().__init__(job)
        assert job.teacher
        network = deepcopy(job.teacher.model.network).to(team.device).eval()
        network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._teacher, self._autocast = replace(job.teacher.model, network=network), autocast
        self._rgb = job.dataset.scaling.rgb
        self._views = VIEWS if job.train.teacher_ensemble else VIEWS[:1]

    @torch.no_grad()
    def lesson(self, batch: Batch, step: int) -> Lesson:
        # Training averages over its targets. So one view at each step teaches the mean of all.
        transpose, flips = self._views[step % len(self._views)]
        view = (batch.noisy.mT if transpose else batch.noisy).flip(flips)
        with self._autocast():
            answer = answer_to(self._teacher, view, self._rgb).float().flip(flips)
        return batch.noisy, answer.mT if transpose else answer


def objective_for(job: Job, team: Team, autocast: Callable[[], torch.autocast]) -> Objective:
    if job.teacher:
        return Distilled(job, team, autocast)
    if Reference.NONE in job.dataset.references.values():
        return Recorrupted(job, team)
    return Supervised(job)


def check_loss(job: Job) -> None:
    """Noise averages out of a target only for a loss whose optimum is the mean."""
    noisy = [name for name, kind in job.dataset.references.items() if kind is not Reference.CLEAN]
    if noisy and not job.teacher and job.train.loss in MEDIAN_LOSSES:
        raise AuroraError(
            f"train.loss: mix.{noisy[0]} has no clean pictures, and on noisy targets "
            f"{job.train.loss} learns their median, which darkens faint light; use balanced"
        )
