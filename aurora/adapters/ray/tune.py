"""The search on Ray Tune. Each trial is one process that calls the training loop."""

import logging
from collections.abc import Iterator
from contextlib import closing
from copy import deepcopy
from pathlib import Path
from queue import SimpleQueue
from types import SimpleNamespace
from typing import Any

import torch
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher

from aurora.adapters.ray.nodes import require_gpu
from aurora.adapters.ray.session import log_path
from aurora.adapters.ray.watching import watch
from aurora.base.errors import AuroraError
from aurora.base.hardware import resolve_device
from aurora.search.space import with_optimizer
from aurora.search.trials import Search, Trial
from aurora.training.compute import ComputeSettings, Plan
from aurora.training.config import Job
from aurora.training.loop import DivergedError, Training
from aurora.training.team import Team

logger = logging.getLogger(__name__)


def search_on_ray(
    search: Search, job: Job, compute: ComputeSettings, plan: Plan, scratch: Path
) -> Iterator[Trial]:
    """Run the trials that are left, and yield each one whenever it has news."""
    for note in plan.notes:
        logger.warning("%s", note)
    events: SimpleQueue[Trial | AuroraError] = SimpleQueue()
    brake = _Brake()
    trial = tune.with_parameters(_run_trial, job=job, compute=compute, plan=plan)
    tuner = tune.Tuner(
        tune.with_resources(trial, trial_resources(plan)),
        tune_config=tune.TuneConfig(
            search_alg=_Searcher(search, events),
            scheduler=_scheduler(search),
            num_samples=search.trial_count - len(search.ended),
            max_concurrent_trials=plan.most,
            reuse_actors=True,
        ),
        # `Search` keeps the trials, so Ray's storage holds nothing of value.
        run_config=tune.RunConfig(
            name="tune",
            storage_path=str(scratch),
            verbose=0,
            callbacks=[brake],
            failure_config=tune.FailureConfig(max_failures=compute.max_restarts),
        ),
    )
    patience = compute.patience_seconds
    return watch(tuner.fit, brake.pull, lambda seconds: events.get(timeout=seconds), patience)


def trial_resources(plan: Plan) -> dict[str, float]:
    return {"cpu": plan.threads, "gpu": plan.gpus}


def _run_trial(values: dict[str, float], job: Job, compute: ComputeSettings, plan: Plan) -> None:
    torch.set_num_threads(plan.threads)
    try:
        if plan.gpus:
            require_gpu(0)
        training = Training(
            with_optimizer(job, values),
            Team(resolve_device("cuda" if plan.gpus else "cpu")),
            graphed=compute.cuda_graph,
            repeatable=compute.repeatable,
        )
        with closing(training.run()) as run:
            for progress in run:
                score = progress.scores.get(progress.step)
                tune.report({"step": progress.step} | ({"score": score.value} if score else {}))
    except DivergedError:
        tune.report({"diverged": True})
    except AuroraError as error:
        tune.report({"refusal": str(error)})


def _scheduler(search: Search) -> ASHAScheduler:
    """ASHA, told of the trials that ended before an interruption."""
    settings = search.settings
    scheduler = ASHAScheduler(
        time_attr="step",
        metric="score",
        mode="max",
        max_t=settings.steps,
        grace_period=settings.first_check,
        reduction_factor=settings.reduction_factor,
    )
    no_controller: Any = None
    for trial in search.ended:
        earlier: Any = SimpleNamespace(trial_id=f"earlier-{trial.number}")
        scheduler.on_trial_add(no_controller, earlier)
        for step, score in trial.scores.items():
            scheduler.on_trial_result(no_controller, earlier, {"step": step, "score": score})
    return scheduler


class _Brake(tune.Callback):
    """Ends Tune's loop at once. A `Stopper` would wait for the trials, and call them complete."""

    def __init__(self) -> None:
        self._pulled = False

    def pull(self) -> None:
        self._pulled = True

    def on_step_begin(self, iteration: int, trials: list[Any], **info: Any) -> None:
        if self._pulled:
            raise SystemExit


class _Searcher(Searcher):
    """Asks `Search` for trials, and tells it how they fare."""

    def __init__(self, search: Search, events: SimpleQueue[Trial | AuroraError]) -> None:
        super().__init__(metric="score", mode="max")
        self._search, self._events = search, events
        self._running: dict[str, Trial] = {}

    def suggest(self, trial_id: str) -> dict[str, float]:
        self._running[trial_id] = self._search.propose()
        return dict(self._running[trial_id].values)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        trial = self._running[trial_id]
        trial.steps = result.get("step", trial.steps)
        if "score" in result:
            trial.scores[trial.steps] = result["score"]
        self._events.put(deepcopy(trial))

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if error or not result or "refusal" in result:
            failure = f"a trial failed on every attempt (log: {log_path()})"
            self._events.put(AuroraError((result or {}).get("refusal", failure)))
            return
        self.on_trial_result(trial_id, result)
        trial = self._running.pop(trial_id)
        self._search.end(trial, diverged="diverged" in result)
        self._events.put(trial)

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher for `Tuner.restore`, which is not how this one resumes."""
        return {}

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()
