"""The steps of `train`."""

import logging
from typing import TYPE_CHECKING, Any

from aurora.base import project
from aurora.base.files import write_json
from aurora.base.measures import validation_of
from aurora.base.stores import Store
from aurora.base.terminal import progress_bar
from aurora.networks.weights import Model
from aurora.settings import Settings
from aurora.sources.cache import load_signatures
from aurora.sources.landmarks import encode_compactly
from aurora.sources.named import DATASETS
from aurora.stages.preparing import learning_images
from aurora.stages.running import claimed_run
from aurora.training.checkpoints import latest_checkpoint
from aurora.training.compute import ComputeSettings, plan_training
from aurora.training.config import Job
from aurora.training.loop import Progress
from aurora.training.results import batch_rows, curves, trained_model
from aurora.workflow.trust import store_model

if TYPE_CHECKING:
    from aurora.adapters.mlflow.tracking import TrackedRun

logger = logging.getLogger(__name__)


def train_model(
    job: Job, settings: Settings, search: dict[str, Any]
) -> tuple[Model, dict[str, Any]]:
    """The model and its curves. Steps that a checkpoint holds are not taken again."""
    from aurora.adapters.mlflow.records import training_run
    from aurora.adapters.mlflow.tracking import live

    with (
        claimed_run("checkpoints", job.key) as run,
        live(training_run(run.key, job.settings(), job.dataset.digest, search["key"])) as tracked,
    ):
        if (last := latest_checkpoint(run.store)) and last.history.step >= job.train.steps:
            logger.info("This run had finished already, so there is nothing to train")
        while not last or last.history.step < job.train.steps:
            _train_to_the_end(job, run.store, settings.compute, tracked)
            last = latest_checkpoint(run.store)
        history = curves(job, last.history)
        tracked.log_curves(history["batches"], history["validations"], job.train.steps)

    credits = [DATASETS[name].credit for name in job.dataset.sources if name in DATASETS]
    images = [
        file
        for entry in learning_images()
        if entry.split == "train" and entry.source in job.dataset.sources
        for file in ([entry.file] if "clean" in entry.files else entry.files.values())
    ]
    signatures = encode_compactly(load_signatures(images, project.image_cache()))
    best = last.tensors["best"]
    return trained_model(job, best, last.history, credits, run.key, images, signatures), history


def describe_validation(model: Model) -> str:
    measure, own, noisy = validation_of(model.provenance)
    return (
        f"validation {measure.label} {measure.figure(own)} dB, "
        f"noisy input {measure.figure(noisy)} dB"
    )


def save_trained(model: Model, history: dict[str, Any]) -> None:
    store_model(model, project.MODEL)
    write_json(project.HISTORY, history)


def _train_to_the_end(
    job: Job, checkpoints: Store, compute: ComputeSettings, tracked: "TrackedRun"
) -> None:
    from aurora.adapters.mlflow.circumstances import (
        GRADIENT_SYNC_TAG,
        counting_cost,
        record_hardware,
    )
    from aurora.adapters.ray.hardware import describe_hardware
    from aurora.adapters.ray.session import possible_nodes, ray_session
    from aurora.adapters.ray.train import train_on_ray

    with progress_bar("train") as show, ray_session() as scratch:
        plan, score = plan_training(compute, job.train, possible_nodes()), ""
        worker_counts: set[int] = set()
        gradient_sync = None
        with counting_cost(tracked) as count:
            for progress in train_on_ray(job, checkpoints, compute, plan, scratch):
                count(progress.worker_count * plan.threads, progress.worker_count * plan.gpus)
                if progress.worker_count not in worker_counts:
                    worker_counts.add(progress.worker_count)
                    hardware = describe_hardware(plan, worker_counts)
                    record_hardware(tracked, hardware, max(worker_counts), plan.threads)
                if progress.gradient_sync and progress.gradient_sync != gradient_sync:
                    gradient_sync = progress.gradient_sync
                    tracked.tag(GRADIENT_SYNC_TAG, gradient_sync.value)
                    if progress.worker_count > 1:
                        logger.info("Gradients are synchronized by %s", gradient_sync.description)
                _log(progress, job, tracked)
                if progress.scores:
                    latest = progress.scores[max(progress.scores)]
                    score = f"  {latest.measure.in_words(latest.value)}"
                if rate := progress.patches_per_second:
                    detail = f"loss {progress.losses[-1]:.3f}{score}  {rate:,.0f} patches/s"
                    show(progress.step, job.train.steps, detail)
                else:
                    logger.info("Continuing from the checkpoint at step %d", progress.step)


def _log(progress: Progress, job: Job, tracked: "TrackedRun") -> None:
    scores = [{"step": step, **score.record()} for step, score in progress.scores.items()]
    tracked.log_curves(batch_rows(job, progress.step, progress.losses), scores, job.train.steps)
    if scores and (rate := progress.patches_per_second):
        speed = {"patches_per_second": rate, "data_wait": progress.data_wait}
        tracked.log(progress.step, speed | {"workers": progress.worker_count})
    tracked.send()
