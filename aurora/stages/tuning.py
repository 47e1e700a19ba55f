"""The steps of `tune`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from aurora.base import project
from aurora.base.files import read_json, write_json
from aurora.base.terminal import progress_bar
from aurora.data.held_out import validation_crops
from aurora.search.space import Space, trial_job
from aurora.search.trials import Search, search_key
from aurora.settings import Settings
from aurora.stages.running import claimed_run
from aurora.training.compute import ComputeSettings, count_trials, plan_search
from aurora.training.config import Job
from aurora.training.validation import measure_of

if TYPE_CHECKING:
    from aurora.adapters.mlflow.records import SearchRecord


def search_optimizer(job: Job, settings: Settings) -> dict[str, Any]:
    """The search's `key`, its `best` settings and its `trials`. Those that ended are kept."""
    tune = settings.tune
    space = Space(tune, job.optimizer)
    if not (tune.enabled and space.ranges):
        return {"key": None, "best": space.first_settings(), "trials": []}

    # Imported late, since it takes seconds and the search may be off.
    from aurora.adapters.mlflow.records import recording_search

    job, measure = trial_job(job, tune), measure_of(validation_crops(job.dataset).values())
    described = job.settings() | {"tune": asdict(tune)}
    with (
        claimed_run("searches", search_key(job, tune)) as run,
        recording_search(run.key, described, job.dataset.digest, measure) as record,
    ):
        search = Search(tune, space, run.store)
        for trial in search.ended:
            record.update(trial)
        if not search.is_complete:
            _run_trials(search, job, settings.compute, record)
        outcome = search.outcome(measure)
        record.run.log(0, {f"best_{name}": value for name, value in outcome["best"].items()})
    return {"key": run.key, **outcome}


def save_search(search: dict[str, Any]) -> None:
    write_json(project.SEARCH, search)


def load_search() -> dict[str, Any]:
    return read_json(project.SEARCH)


def _run_trials(search: Search, job: Job, compute: ComputeSettings, record: "SearchRecord") -> None:
    from aurora.adapters.mlflow.circumstances import counting_cost
    from aurora.adapters.ray.session import possible_nodes, ray_session
    from aurora.adapters.ray.tune import search_on_ray

    with progress_bar("tune") as show, ray_session() as scratch:
        nodes = possible_nodes()
        if not search.trial_count:
            search.set_trial_count(count_trials(compute, nodes))
        plan = plan_search(compute, search.trial_count, nodes)
        with counting_cost(record.run) as count:
            for trial in search_on_ray(search, job, compute, plan, scratch):
                count(plan.most * plan.threads, plan.most * plan.gpus)
                record.update(trial)
                record.run.send()
                best = max(t.score or 0 for t in [trial, *search.ended])
                news = f"trial {trial.number} at step {trial.steps}"
                show(
                    len(search.ended),
                    search.trial_count,
                    news + f", best {record.measure.in_words(best)}" * bool(best),
                )
