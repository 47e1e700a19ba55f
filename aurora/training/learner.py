"""The network, its optimiser and its running average, and one step that updates all three."""

from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from aurora.base.files import seed_from
from aurora.base.seeding import seeded
from aurora.data.feed import Batch
from aurora.networks import Network, build_network
from aurora.networks.weights import snapshot
from aurora.training import graphs
from aurora.training.config import Job
from aurora.training.gradient_sync import (
    MAX_GRAPHED_GRADIENT_BYTES,
    GradientSync,
    PrepareModel,
    wrap_in_ddp,
)
from aurora.training.objectives import Forward, Lesson, objective_for
from aurora.training.optimizers import FlatOptimizer, flatten, rate_factor
from aurora.training.precision import uses_bf16
from aurora.training.shortcuts import Form, Rehearsal
from aurora.training.team import Team

Tensors = dict[str, Tensor]


def initial_network(job: Job) -> Network:
    if job.start:
        return deepcopy(job.start.network)
    with seeded(job.train.seed, torch.device("cpu")):
        kind = job.own_code.get(job.model.network, job.model.network)
        return build_network(kind, job.dataset.manifest.channels, **job.model.options)


class Learner:
    """All that varies from step to step lies in tensors that stay in place, so a GPU can replay."""

    def __init__(
        self,
        job: Job,
        team: Team,
        compiled: bool = False,
        graphed: bool = True,
        prepare_model: PrepareModel = DistributedDataParallel,
    ) -> None:
        settings = job.train
        self._settings, self._team, self._loss_of = settings, team, job.loss
        self.objective = objective_for(job, team, self.autocast)
        self._passes, self._has_own_code = settings.passes(team.size), bool(job.own_code)
        network: Any = initial_network(job).to(team.device)
        team.follow_leader(network.state_dict().values())  # A project's own may ignore the seed.
        network.to(memory_format=torch.channels_last)
        #: The running average of the weights: what is validated and shipped.
        self.average: Network = deepcopy(network).eval()
        if settings.sync_norm and team.size > 1:
            network = nn.SyncBatchNorm.convert_sync_batchnorm(network)
            # A rehearsal that failed for one member would leave the others waiting in a layer.
            compiled = graphed = False
        self.network: Network = network.train()
        self._compiled, self._graphed = compiled, graphed and graphs.can_record(team.device)
        self._frozen = False
        self._form: Form = []
        self._prepare_model = prepare_model
        self._ddp: DistributedDataParallel | None = None

        self._optimizer = FlatOptimizer(network.parameter_groups(job.optimizer.lr), job.optimizer)
        if team.size > 1 and self._optimizer.gradient.nbytes > MAX_GRAPHED_GRADIENT_BYTES:
            self._graphed = False
        groups = self.average.parameter_groups(job.optimizer.lr)
        averaged = flatten([parameter for group in groups for parameter in group["params"]])
        self._current = [self._optimizer.weights, *_statistics(self.network)]
        self._averages = [averaged, *_statistics(self.average)]

        patches = len(range(team.rank, settings.batch_size, team.size))
        blank = averaged.new_zeros(patches, network.channels, settings.patch, settings.patch)
        blank = blank.contiguous(memory_format=torch.channels_last)
        self._lesson: Lesson = ()
        self._share_of_rate, self._blend, self._loss = (blank.new_zeros(()) for _ in range(3))
        self.bf16 = uses_bf16(settings, self.average, blank.tensor_split(self._passes)[0], team)

    @property
    def gradient_sync(self) -> GradientSync:
        """The mode of the last step, which is the same on every rank."""
        if self._team.size == 1:
            return GradientSync.NONE
        return GradientSync.DDP if self._ddp else GradientSync.ALL_REDUCE

    def autocast(self) -> torch.autocast:
        # Its cache of rounded weights must not outlive a recording.
        device = self._team.device.type
        return torch.autocast(device, torch.bfloat16, enabled=self.bf16, cache_enabled=False)

    def step(self, batch: Batch, done: int) -> Tensor:
        """Learn from a batch, and return this worker's part of the loss, still on the device."""
        if not self._frozen and done >= self._settings.freeze_norm_after * self._settings.steps:
            self._freeze_norms()
        lesson = self.objective.lesson(batch, done)
        self._lesson = self._lesson or tuple(
            torch.empty_like(side, memory_format=torch.channels_last) for side in lesson
        )
        self._form = self._form or self._fastest_form(lesson)
        return self._take(self._form, lesson, done, self._team)

    def state(self) -> dict[str, Tensors]:
        moments = self._optimizer.moments
        return {
            "network": snapshot(self.network),
            "average": snapshot(self.average),
            "optimizer": {name: moment.to("cpu", copy=True) for name, moment in moments.items()},
        }

    def restore(self, state: dict[str, Tensors]) -> None:
        self.network.load_state_dict(state["network"])
        self.average.load_state_dict(state["average"])
        for name, moment in self._optimizer.moments.items():
            moment.copy_(state["optimizer"][name])

    def _take(self, form: Form, lesson: Lesson, done: int, team: Team) -> Tensor:
        for place, side in zip(self._lesson, lesson, strict=True):
            place.copy_(side)
        self._share_of_rate.fill_(rate_factor(self._settings, done))
        # A short memory at first, or the untrained weights would linger in the average.
        self._blend.fill_(1 - min(self._settings.ema, (1 + done) / (10 + done)))
        with seeded(seed_from(self._settings.seed, "step", team.rank, done), team.device):
            for number, part in enumerate(form):
                if number:  # GPF is not linear, so it must see the gradient of the whole batch.
                    team.sum(self._optimizer.gradient)
                part()
        return self._loss.clone()

    def _backpropagate(self, forward: Forward) -> None:
        def network(inputs: Tensor) -> Tensor:
            with self.autocast():
                return forward(inputs)

        self._optimizer.gradient.zero_()
        self._loss.zero_()
        sides = (side.tensor_split(self._passes) for side in self._lesson)
        for number, share in enumerate(zip(*sides, strict=True), 1):
            with self._ddp.no_sync() if self._ddp and number < self._passes else nullcontext():
                loss = self.objective(network, *share) / self._settings.batch_size
                # DDP averages over the ranks, but GPF must see the sum: the whole batch's gradient.
                (loss * self._team.size if self._ddp else loss).backward()
            self._loss += loss.detach()

    def _update(self) -> None:
        self._optimizer.step(self._share_of_rate)
        for average, current in zip(self._averages, self._current, strict=True):
            average.lerp_(current, self._blend)

    def _form_over(self, forward: Forward) -> Form:
        def whole() -> None:
            self._backpropagate(forward)
            self._update()

        if self.gradient_sync is GradientSync.ALL_REDUCE:
            return [partial(self._backpropagate, forward), self._update]
        return [whole]

    def _fastest_form(self, lesson: Lesson) -> Form:
        """Every rank replays a CUDA graph, or every rank uses DDP."""
        if self._team.size == 1:
            return self._optimize_form(self.network, lesson)
        if self._can_all_ranks_capture():
            form = self._optimize_form(self.network, lesson)
            if self._can_all_ranks_capture():
                return form
        self._ddp = self._ddp or wrap_in_ddp(self.network, self._prepare_model)
        with self._ddp.no_sync():  # A rank on which compilation fails takes fewer trial steps.
            return self._optimize_form(self._ddp, lesson)

    def _can_all_ranks_capture(self) -> bool:
        (any_rank_cannot,) = self._team.greatest(not self._graphed)
        self._graphed = not any_rank_cannot
        return self._graphed

    def _optimize_form(self, module: nn.Module, lesson: Lesson) -> Form:
        """Compile and capture the step where that works, without communicating."""
        form, device = self._form_over(module), self._team.device
        if not (self._compiled or self._graphed):
            return form

        def losses_of(candidate: Form) -> Tensor:
            first = self._take(candidate, lesson, 0, Team(device))
            second = self._take(candidate, tuple(side.flip(3) for side in lesson), 1, Team(device))
            return torch.stack([first, second])

        def compile_() -> Form:
            return self._form_over(torch.compile(module, dynamic=False))

        def record() -> Form:
            with seeded(0, device):
                if self._has_own_code:
                    graphs.require_no_host_state(form[0], [*self.network.modules(), self._loss_of])
                return [graphs.recorded(part, device) for part in form]

        state = [self._optimizer.weights, *self.network.buffers(), *self._averages]
        rehearsal = Rehearsal([*state, *self._optimizer.moments.values()], losses_of)
        if self._compiled:
            form = rehearsal.choose("torch.compile", compile_, form, same_kernels=False)
        if self._graphed:
            captured = rehearsal.choose("a CUDA graph", record, form, same_kernels=True)
            self._graphed, form = captured is not form, captured
        return form

    def _freeze_norms(self) -> None:
        """Train on with the averaged statistics, which are the ones that inference will use."""
        self._frozen, self._form = True, []
        self._team.follow_leader(self.average.buffers())
        for own, averaged in zip(self.network.buffers(), self.average.buffers(), strict=True):
            own.copy_(averaged)
        for layer in self.network.modules():
            if getattr(layer, "track_running_stats", False):
                layer.eval()


def _statistics(network: Network) -> list[Tensor]:
    return [buffer for buffer in network.buffers() if buffer.is_floating_point()]
