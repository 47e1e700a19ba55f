"""The training loop on Ray Train's workers, which Ray restarts when one is lost."""

import logging
import os
import secrets
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray
from ray.train import (
    Checkpoint,
    CheckpointConfig,
    FailureConfig,
    RunConfig,
    ScalingConfig,
    UserCallback,
)
from ray.train.torch import TorchTrainer

from aurora.adapters.ray import cluster_address
from aurora.adapters.ray.mailbox import Mailbox
from aurora.adapters.ray.nodes import own_node_is_leaving
from aurora.adapters.ray.private import get_train_controllers
from aurora.adapters.ray.rendezvous import PrivateTorchConfig
from aurora.adapters.ray.session import log_path
from aurora.adapters.ray.watching import watch
from aurora.adapters.ray.worker import Measured, Saved, run_worker
from aurora.base.files import write_json
from aurora.base.stores import Store
from aurora.base.termination import interrupt, on_sigterm
from aurora.training.allocation import read_allocation, write_allocation
from aurora.training.checkpoints import KEPT
from aurora.training.compute import ComputeSettings, Plan
from aurora.training.config import Job
from aurora.training.loop import Progress

#: How long the workers have to save, once the driver has had notice.
GRACE_SECONDS = 15
#: How long Ray Train has to tidy a cluster, when its run is cut short.
ABORT_SECONDS = 3
#: The timeout of a collective, as a fraction of the driver's. It must expire first, so that Ray
#: restarts the workers, and by default it must exceed `OUTAGE_SECONDS`, the wait for S3.
COLLECTIVE_TIMEOUT_FRACTION = 0.75

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Failed:
    rank: int


class _ControllerCallback(UserCallback):
    """Runs in Ray Train's controller, which is on the driver's node."""

    def __init__(self, mailbox: Mailbox) -> None:
        self._mailbox = mailbox

    def after_report(
        self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Checkpoint | None
    ) -> None:
        """Write the pointer to our store's file. Other nodes cannot reach Ray's run directory."""
        if checkpoint:
            write_json(Path(checkpoint.path, "pointer.json"), {"uri": metrics[0]["uri"]})

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        self._mailbox.put_nowait(_Failed(min(worker_exceptions)))


class _Notice:
    """SIGTERM to the driver, or the draining of its node."""

    def __init__(self) -> None:
        self._deadline: float | None = None

    def give(self) -> None:
        self._deadline = self._deadline or time.monotonic() + GRACE_SECONDS

    def given(self) -> bool:
        if own_node_is_leaving():
            self.give()
        return self._deadline is not None

    def run_out(self) -> bool:
        return self._deadline is not None and time.monotonic() > self._deadline


def train_on_ray(
    job: Job,
    checkpoints: Store,
    compute: ComputeSettings,
    plan: Plan,
    scratch: Path,
) -> Iterator[Progress]:
    """Train until the last checkpoint is written. After a restart, some steps are told twice.

    Notice to a worker's node moves the run to other nodes. Notice to the driver ends it with
    `KeyboardInterrupt`. Either way, a checkpoint is written first.
    """
    for note in plan.notes:
        logger.warning("%s", note)
    mailbox, notice, saved, working = Mailbox(), _Notice(), 0, False
    allocation = f"workers-of-{plan.most}"
    if plan.measures_network and (worker_count := read_allocation(checkpoints, allocation)):
        plan = _fix_worker_count(plan, worker_count)

    def next_event(seconds: float) -> Any:
        if notice.given():
            if not working or notice.run_out():
                logger.warning("Told to stop. Run again to continue from the last checkpoint.")
                interrupt()
            mailbox.request_stop()
        return mailbox.get(seconds)

    with on_sigterm(notice.give):
        while saved < job.train.steps:
            trainer = _build_trainer(job, checkpoints, compute, plan, scratch, mailbox)
            for event in watch(trainer.fit, _abort, next_event, compute.patience_seconds):
                working = not isinstance(event, Saved | Measured | _Failed)
                match event:
                    case logging.LogRecord():
                        logger.handle(event)
                    case _Failed(rank):
                        logger.warning("Worker %d failed or hung (log: %s)", rank, log_path())
                    case Measured(worker_count):
                        write_allocation(checkpoints, allocation, worker_count)
                        plan = _fix_worker_count(plan, worker_count)
                    case Saved(saved):
                        if saved < job.train.steps:
                            logger.warning("Saved step %d, on notice of a shutdown.", saved)
                    case _:
                        yield event


def scaling(plan: Plan) -> ScalingConfig:
    workers: Any = plan.most if plan.least == plan.most else (plan.least, plan.most)
    return ScalingConfig(
        num_workers=workers,
        use_gpu=bool(plan.gpus),
        resources_per_worker={"CPU": plan.threads} | ({"GPU": 1} if plan.gpus else {}),
    )


def _fix_worker_count(plan: Plan, worker_count: int) -> Plan:
    if worker_count < plan.most:
        logger.warning(
            "Using %d of %d workers: over this network, more nodes do not shorten the step. "
            "Raise train.batch_size, or set compute.workers to override this.",
            *(worker_count, plan.most),
        )
    return replace(plan, least=worker_count, most=worker_count, measures_network=False)


def _build_trainer(
    job: Job,
    checkpoints: Store,
    compute: ComputeSettings,
    plan: Plan,
    scratch: Path,
    mailbox: Mailbox,
) -> TorchTrainer:
    timeout = max(1, int(COLLECTIVE_TIMEOUT_FRACTION * compute.patience_seconds))
    # If every worker hangs, no collective times out, and only the controller's polls can tell.
    os.environ["RAY_TRAIN_WORKER_HEALTH_CHECK_TIMEOUT_S"] = str(timeout)
    return TorchTrainer(
        lambda: run_worker(job, checkpoints, compute, plan, mailbox),
        torch_config=PrivateTorchConfig(
            timeout_s=timeout, folder=None if cluster_address() else scratch
        ),
        scaling_config=scaling(plan),
        run_config=RunConfig(
            # Unique, since the loop resumes from our store, and Ray must not resume by name.
            name=f"train-{job.key[:8]}-{secrets.token_hex(3)}",
            storage_path=str(scratch),
            failure_config=FailureConfig(max_failures=compute.max_restarts),
            checkpoint_config=CheckpointConfig(num_to_keep=KEPT),
            callbacks=[_ControllerCallback(mailbox)],  # type: ignore[list-item]
        ),
    )


def _abort() -> None:
    """Make `fit` return. Ray Train offers that only to the main thread, and only for Ctrl-C."""
    for controller in get_train_controllers():
        if cluster_address():  # Killed, it would leave a helper there that outlives the job.
            ray.wait([controller.abort.remote()], timeout=ABORT_SECONDS)
        ray.kill(controller)
