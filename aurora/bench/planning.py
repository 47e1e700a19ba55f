"""What a project's search and training will take, from a few timed steps of each."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from math import ceil
from statistics import median

from aurora.bench.made_up import made_up_dataset
from aurora.search.space import Space, TuneSettings, trial_job
from aurora.settings import Settings
from aurora.training.compute import Plan, count_trials, plan_search, plan_training
from aurora.training.config import Job
from aurora.training.loop import STEPS_PER_LOOK, Progress
from aurora.workflow.elders import start_model, teacher_of

#: The first look is left out, since it has the warming up.
LOOKS = 4


@dataclass(frozen=True)
class Pace:
    step_seconds: float
    validation_seconds: float
    worker_count: int = 1

    def seconds(self, steps: int, validate_every: int) -> float:
        return steps * self.step_seconds + ceil(steps / validate_every) * self.validation_seconds


@dataclass(frozen=True)
class Cost:
    steps: int
    #: Workers, or trials at once.
    processes: int
    step_seconds: float
    seconds: float
    gpu_hours: float
    core_hours: float


@dataclass(frozen=True)
class Estimate:
    training: Cost
    search: Cost | None
    #: The search, should ASHA stop no trial.
    longest_search: Cost | None

    @property
    def warnings(self) -> list[str]:
        search, training = self.search, self.training
        if search and (search.seconds > training.seconds or _hours(search) > _hours(training)):
            return ["The search costs more than the training; lower tune.trials or tune.steps."]
        return []


def estimate(settings: Settings) -> Estimate:
    """Run the project's job briefly on the workers that `dvc repro` would get."""
    from aurora.adapters.ray.session import possible_nodes, ray_session
    from aurora.adapters.ray.train import train_on_ray

    tune, compute = settings.tune, settings.compute
    sections = settings.model, settings.optimizer, settings.train, settings.own_code
    folders = settings.fetch.folders.items()
    single = {name for name, own in folders if not (own.clean or own.frames)}
    prepare = replace(settings.prepare, channels=settings.channels)
    dataset = made_up_dataset(settings.mix, prepare, single)
    job = Job(dataset, *sections, *start_model(settings), teacher_of(settings))
    with ray_session() as scratch:
        nodes = possible_nodes()

        def pace(job: Job, plan: Plan, compiled: bool) -> Pace:
            chosen, nowhere = replace(compute, compile=compiled), job.dataset.store / "checkpoints"
            look = STEPS_PER_LOOK["cuda" if plan.gpus else "cpu"]
            return _pace(
                job, look, lambda brief: train_on_ray(brief, nowhere, chosen, plan, scratch)
            )

        team = plan_training(compute, job.train, nodes)
        team_pace = pace(job, team, compute.compiles(bool(team.gpus), job.train.steps))
        seconds = team_pace.seconds(job.train.steps, job.train.validate_every)
        training = _cost(
            job.train.steps, replace(team, most=team_pace.worker_count), team_pace, seconds
        )
        if not (tune.enabled and Space(tune, job.optimizer).ranges):
            return Estimate(training, None, None)

        trial_count = count_trials(compute, nodes) if tune.trials == "auto" else tune.trials
        tune, trials = replace(tune, trials=trial_count), plan_search(compute, trial_count, nodes)
        alone = pace(trial_job(job, tune), Plan(1, 1, trials.threads, ceil(trials.gpus)), False)
    # Trials that share a GPU take turns on it.
    shared = replace(alone, step_seconds=alone.step_seconds / (trials.gpus or 1))
    likely, longest = (search_cost(tune, trials, shared, n) for n in (tune.reduction_factor, 1))
    return Estimate(training, likely, longest)


def search_cost(tune: TuneSettings, plan: Plan, pace: Pace, reduction_factor: int) -> Cost:
    """If one trial in `reduction_factor` goes on from each rung."""
    lengths, left, rung = [], int(tune.trials), tune.first_check
    while rung < tune.steps:
        stopped = left - ceil(left / reduction_factor)
        lengths += [rung] * stopped
        left, rung = left - stopped, rung * tune.reduction_factor
    lengths += [tune.steps] * left
    times = [pace.seconds(steps, tune.first_check) for steps in lengths]
    return _cost(sum(lengths), plan, pace, max(sum(times) / plan.most, *times))


def describe(estimate: Estimate) -> str:
    lines = ["Search    off"]
    if (search := estimate.search) and (longest := estimate.longest_search):
        lines = [
            f"Search    {_summary(search, 'trial(s) at once')}",
            f"          {_duration(longest.seconds)} if no trial is stopped early",
        ]
    lines.append(f"Training  {_summary(estimate.training, 'worker(s)')}")
    total = sum(cost.seconds for cost in (search, estimate.training) if cost)
    lines.append(f"In all    {_duration(total)}, without start-up and fetching the shards")
    return "\n".join(lines)


def _pace(job: Job, look: int, train: Callable[[Job], Iterable[Progress]]) -> Pace:
    brief = replace(job.train, steps=LOOKS * look, validate_every=2 * look, freeze_norm_after=1)
    # A rate that suits the real patches might diverge on these.
    gentle = replace(job.optimizer, lr=job.optimizer.lr / 1000)
    looks = [p for p in train(replace(job, train=brief, optimizer=gentle)) if p.step > look]
    rates = [p.patches_per_second for p in looks if p.patches_per_second]
    validations = [p.validation_seconds for p in looks if p.scores]
    return Pace(brief.batch_size / median(rates), min(validations), looks[-1].worker_count)


def _cost(steps: int, plan: Plan, pace: Pace, seconds: float) -> Cost:
    hours = plan.most * seconds / 3600
    return Cost(
        steps, plan.most, pace.step_seconds, seconds, hours * plan.gpus, hours * plan.threads
    )


def _hours(cost: Cost) -> float:
    return cost.gpu_hours or cost.core_hours


def _summary(cost: Cost, processes: str) -> str:
    unit = "GPU-hours" if cost.gpu_hours else "core-hours"
    return (
        f"{_duration(cost.seconds)}, {_hours(cost):,.2f} {unit}: "
        f"{cost.steps:,} steps of {cost.step_seconds * 1000:,.1f} ms, {cost.processes} {processes}"
    )


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:,.1f} h"
