"""The function that each Ray Train worker runs."""

import logging
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from logging.handlers import QueueHandler
from pathlib import PurePosixPath
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as dist
from pyarrow.fs import LocalFileSystem
from ray.train import Checkpoint, CheckpointUploadMode
from ray.train.torch import get_device, prepare_model

from aurora.adapters.ray.mailbox import Mailbox
from aurora.adapters.ray.nodes import own_node_is_leaving
from aurora.base.errors import AuroraError
from aurora.base.hardware import resolve_device
from aurora.base.stores import Store
from aurora.base.terminal import send_messages_to
from aurora.training.compute import ComputeSettings, Plan
from aurora.training.config import Job
from aurora.training.loop import Progress, Training
from aurora.training.scaling import choose_worker_count, list_worker_counts, measure_step_times
from aurora.training.team import Team

#: A GPU is idle while its worker waits for the reply.
STOP_POLL_SECONDS = 1

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Saved:
    """The workers have ended, with a checkpoint of this step."""

    step: int


@dataclass(frozen=True)
class Measured:
    """This many workers give the shortest step. If there are more, they end without training."""

    worker_count: int


def run_worker(
    job: Job, checkpoints: Store, compute: ComputeSettings, plan: Plan, mailbox: Mailbox
) -> None:
    torch.set_num_threads(plan.threads)
    send_messages_to(QueueHandler(mailbox))
    team = Team.from_process_group(resolve_device(get_device()))
    build_training = partial(Training, graphed=compute.cuda_graph, repeatable=compute.repeatable)
    try:
        if plan.measures_network and not _are_all_nodes_useful(job, team, build_training, mailbox):
            return
        if team.leads:
            logger.info("Training on %d %s worker(s)", team.size, "GPU" if plan.gpus else "CPU")
        training = build_training(
            job,
            team,
            checkpoints,
            compute.checkpoint_seconds,
            compiled=compute.compiles(bool(plan.gpus), job.train.steps),
            stop=_make_stop_check(mailbox),
            prepare_model=_prepare_model,
        )
        for progress in training.run():
            if team.leads:
                mailbox.put_nowait(progress)
            if progress.checkpoint:
                _report_checkpoint(training, progress, team)
    except AuroraError as error:
        mailbox.put_nowait(error)  # a restart would raise it again
        raise
    if team.leads:
        mailbox.put_nowait(Saved(training.history.step))


def _prepare_model(network: torch.nn.Module, **ddp_options: Any) -> Any:
    return prepare_model(network, move_to_device=False, parallel_strategy_kwargs=ddp_options)


def _make_stop_check(mailbox: Mailbox) -> Callable[[], bool]:
    polled_at = -math.inf

    def must_stop() -> bool:
        nonlocal polled_at
        if time.monotonic() - polled_at < STOP_POLL_SECONDS:
            return False
        polled_at = time.monotonic()
        return mailbox.is_stop_requested() or own_node_is_leaving()

    return must_stop


def _are_all_nodes_useful(
    job: Job, team: Team, build_training: Callable[[Job, Team], Training], mailbox: Mailbox
) -> bool:
    node_ids = [""] * team.size
    dist.all_gather_object(node_ids, ray.get_runtime_context().get_node_id())
    if len(worker_counts := list_worker_counts(node_ids)) == 1:
        return True
    times = measure_step_times(job, team, worker_counts, build_training)
    worker_count = choose_worker_count(times)
    if team.leads:
        for step in times:
            logger.info(
                "With %d worker(s), a step takes %.1f ms, of which the all-reduce is %.1f ms",
                *(step.worker_count, 1000 * step.seconds, 1000 * step.all_reduce_seconds),
            )
        mailbox.put_nowait(Measured(worker_count))
    return worker_count == team.size


def _report_checkpoint(training: Training, progress: Progress, team: Team) -> None:
    """Every rank calls this. Ray gets a pointer, which the controller writes; see `train.py`."""
    history = training.history
    metrics = {"step": history.step, "loss": history.losses[-1], "uri": progress.checkpoint}
    if history.scores:
        score = history.scores[max(history.scores)]
        metrics |= score.measure.named(score.value, score.input_value, "validation_")
    # After a restart, the restored step may be reported a second time.
    name = f"step-{history.step:09}-{time.time_ns()}"
    directory = PurePosixPath(ray.train.get_context().get_storage().experiment_fs_path, name)
    ray.train.report(
        metrics,
        checkpoint=Checkpoint(str(directory), LocalFileSystem()) if team.leads else None,
        checkpoint_upload_mode=CheckpointUploadMode.NO_UPLOAD,
    )
