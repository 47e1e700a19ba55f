"""Choosing how many nodes to train on, from a measured step and a measured all-reduce."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice

import torch
import torch.distributed as dist

from aurora.training.config import Job
from aurora.training.learner import initial_network
from aurora.training.loop import Training
from aurora.training.team import Team

#: More nodes must shorten the step by this factor, which exceeds the error of the measurement.
MIN_SPEEDUP = 1.05
#: The fastest of these counts. The first includes the warm-up.
INTERVAL_COUNT, ALL_REDUCE_COUNT = 5, 4


@dataclass(frozen=True)
class StepTime:
    worker_count: int
    compute_seconds: float
    all_reduce_seconds: float

    @property
    def seconds(self) -> float:
        return self.compute_seconds + self.all_reduce_seconds


def list_worker_counts(node_ids: Sequence[str]) -> list[int]:
    """Return the rank counts that fill 1, 2, 4, … and all nodes. `node_ids` is grouped by node."""
    ends = [rank for rank in range(1, len(node_ids)) if node_ids[rank] != node_ids[rank - 1]]
    return [end for nodes, end in enumerate(ends, 1) if nodes.bit_count() == 1] + [len(node_ids)]


def choose_worker_count(times: Sequence[StepTime]) -> int:
    """Return the count with the shortest step. `times` is in ascending order of count."""
    best = times[0]
    for candidate in times[1:]:
        if candidate.seconds * MIN_SPEEDUP < best.seconds:
            best = candidate
    return best.worker_count


def measure_step_times(
    job: Job,
    team: Team,
    worker_counts: Sequence[int],
    build_training: Callable[[Job, Team], Training],
) -> list[StepTime]:
    """Time a step for each count. Every rank calls this, and gets the same result."""
    # Rank i computes the step of count i, so that all counts are timed at once.
    compute = team.greatest(
        *(
            _time_local_step(job, count, Team(team.device), build_training)
            if index == team.rank
            else 0.0
            for index, count in enumerate(worker_counts)
        )
    )
    size = sum(p.numel() for p in initial_network(job).parameters() if p.requires_grad)
    gradient = torch.zeros(size, device=team.device)
    exchange = team.greatest(*(_time_all_reduce(gradient, count) for count in worker_counts))
    return list(map(StepTime, worker_counts, compute, exchange))


def _time_local_step(
    job: Job, worker_count: int, alone: Team, build_training: Callable[[Job, Team], Training]
) -> float:
    batch_size = -(-job.train.batch_size // worker_count)
    train = replace(job.train, batch_size=batch_size, steps=10**9, validate_every=10**9)
    # The configured rate might diverge at this batch size.
    optimizer = replace(job.optimizer, lr=job.optimizer.lr / 1000)
    training = build_training(replace(job, train=train, optimizer=optimizer), alone)
    with closing(training.run()) as run:
        return batch_size / max(p.patches_per_second or 0 for p in islice(run, INTERVAL_COUNT))


def _time_all_reduce(gradient: torch.Tensor, worker_count: int) -> float:
    """Return the time among the first `worker_count` ranks, or 0 on the others."""
    group = dist.new_group(list(range(worker_count)))
    if worker_count == 1 or dist.get_rank() >= worker_count:
        return 0.0
    durations = []
    for _ in range(ALL_REDUCE_COUNT):
        started = time.perf_counter()
        dist.all_reduce(gradient, group=group)
        gradient[0].item()  # NCCL returns before it has finished.
        durations.append(time.perf_counter() - started)
    return min(durations)
