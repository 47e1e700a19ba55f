"""What the pipeline writes to MLflow about a search and a training run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from aurora.adapters.mlflow.circumstances import SEARCH_RUN_TAG, record_data
from aurora.adapters.mlflow.connection import reliably
from aurora.adapters.mlflow.tracking import EXPERIMENT_TAG, TrackedRun, find_run, live, metric_name
from aurora.base.files import file_digest, fingerprint
from aurora.base.measures import Measure, validation_of
from aurora.data.catalogue import Entry
from aurora.networks.weights import Model
from aurora.search.trials import Trial

EVALUATION_TAG = "aurora.evaluation"


class SearchRecord:
    """One run for the search, with a child for each trial."""

    def __init__(self, run: TrackedRun, key: str, measure: Measure) -> None:
        self.run, self._key, self.measure = run, key, measure
        self._children: dict[int, TrackedRun] = {}

    def update(self, trial: Trial) -> None:
        if trial.number not in self._children:
            # With its values in the key: a trial that is begun again may be drawn differently.
            key = fingerprint(self._key, trial.number, trial.values)
            described = {"number": trial.number, **trial.values}
            self._children[trial.number] = self.run.child("trial", key, described)
        child = self._children[trial.number]
        for step, value in trial.scores.items():
            child.log(step, {f"validation_{self.measure}": value})
        child.send()
        if trial.status != "running":
            child.tag("aurora.outcome", trial.status)
            score = "diverged" if trial.score is None else self.measure.in_words(trial.score)
            child.rename(f"{score}, trial {trial.number}")
            self._children.pop(trial.number).end("FAILED" if trial.score is None else "FINISHED")

    def abandon_running_trials(self) -> None:
        for child in self._children.values():
            child.end("KILLED")


@contextmanager
def recording_search(
    key: str, settings: dict[str, Any], data_hash: str, measure: Measure
) -> Iterator[SearchRecord]:
    with live(TrackedRun("search", key, settings, {"aurora.data_hash": data_hash})) as run:
        record = SearchRecord(run, key, measure)
        try:
            yield record
        finally:
            record.abandon_running_trials()


def training_run(
    key: str, settings: dict[str, Any], data_hash: str, search_key: str | None
) -> TrackedRun:
    tags = {"aurora.data_hash": data_hash}
    if search_key:
        tags["aurora.search_key"] = search_key
        if search := reliably(lambda: find_run(search_key)):
            tags[SEARCH_RUN_TAG] = search.info.run_id
    return TrackedRun("train", key, settings, tags)


def record_evaluation(
    model: Model,
    history: dict[str, Any],
    search_key: str | None,
    metrics: dict[str, Any],
    files: list[Path],
    images: list[Entry],
) -> str:
    """Complete the model's run, even if DVC restored it from a cache, and return the run's id."""
    provenance = model.provenance
    evaluation = fingerprint(metrics, [file_digest(path) for path in files])
    known = reliably(lambda: find_run(provenance["key"]))
    if known and known.data.tags.get(EVALUATION_TAG) == evaluation:
        return known.info.run_id
    run = training_run(
        provenance["key"], provenance["settings"], provenance["data_hash"], search_key
    )
    steps = len(history["batches"])
    run.log_curves(history["batches"], history["validations"], steps)
    for source, parts in metrics["scores"].items():
        for part, summary in parts.items():
            named = {metric_name(f"{source}/{part}/{key}"): value for key, value in summary.items()}
            run.log(steps, named, again=True)
    for path in files:
        run.attach(path)
    record_data(run, images)
    # The table of runs shows no metric until a user asks for it, but always the name.
    experiment = run.run.data.tags.get(EXPERIMENT_TAG)
    measure, score, _ = validation_of(provenance)
    run.rename(f"{measure.in_words(score)}, {experiment or 'train-' + provenance['key'][:8]}")
    run.end()
    run.tag(EVALUATION_TAG, evaluation)
    return run.id
