"""The steps of `register`. MLflow is imported late, so that other stages start without it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from aurora.base import project
from aurora.base.files import read_json
from aurora.base.measures import Measure
from aurora.builtin import BUILTIN
from aurora.networks.weights import Model
from aurora.scores.differences import MIN_LEAD
from aurora.settings import Settings
from aurora.settings.document import settings_text
from aurora.stages.preparing import all_images
from aurora.stages.tuning import load_search
from aurora.training.judging import judge_on
from aurora.workflow.jobs import local_dataset
from aurora.workflow.references import resolve
from aurora.workflow.trust import open_model


@dataclass(frozen=True)
class Registration:
    #: MLflow's `ModelVersion`.
    version: Any
    is_new: bool
    competes: bool


def register_model(model: Model, settings: Settings) -> Registration:
    """Add the model and its scores to MLflow, unless the same weights are there already."""
    from aurora.adapters.mlflow import champion
    from aurora.adapters.mlflow.against_builtin import Meeting
    from aurora.adapters.mlflow.connection import reliably
    from aurora.adapters.mlflow.records import record_evaluation
    from aurora.adapters.mlflow.registry import register
    from aurora.workflow.lineage import new_lineage

    name, metrics, images = settings.model_name, read_json(project.METRICS), all_images()
    history, files = read_json(project.HISTORY), [project.REPORT, project.CROPS]
    run = record_evaluation(model, history, load_search()["key"], metrics, files, images)
    competes = settings.register.promote and not project.in_experiment()
    tags = {champion.CONTEST_TAG: champion.PENDING if competes else champion.ABSENT}
    if experiment := project.experiment_name():
        tags["experiment"] = experiment

    def lineage() -> dict[str, Any]:
        return new_lineage(run, settings_text(Path("params.yaml")), images)

    version, is_new = reliably(lambda: register(model, name, run, metrics, tags, lineage))
    if builtin := metrics.get("beside", {}).get("builtin"):
        theirs = builtin[measure := Measure.of(builtin)]
        facts = builtin.get("reliable", True), builtin.get("lead_low", 0) > MIN_LEAD
        meeting = Meeting(theirs + builtin["lead"], theirs, measure, *facts)
        reliably(lambda: meeting.record(name, int(version.version)))
    return Registration(version, is_new, competes)


def hold_contest(registration: Registration, settings: Settings) -> str | None:
    """Let the version compete for `champion`, and against other networks. Returns the verdict."""
    from aurora.adapters.mlflow.champion import VersionScorer, compete
    from aurora.adapters.mlflow.connection import reliably
    from aurora.adapters.mlflow.job_default import challenge_default

    if not registration.competes:
        return None
    judge, beside = judge_on(local_dataset(settings)), read_json(project.METRICS).get("beside", {})
    others = {name: rival[Measure.of(rival)] for name, rival in beside.items()}
    builtin_reference = beside.get("builtin", {}).get("model", BUILTIN)
    scorer = VersionScorer(
        lambda path: judge(open_model(path)),
        (lambda: judge(resolve(builtin_reference)[0])) if "builtin" in beside else None,
    )
    verdicts = [
        reliably(lambda: compete(registration.version, scorer, others)),
        reliably(
            lambda: challenge_default(registration.version, bool(settings.register.name), scorer)
        ),
    ]
    return ". It ".join(filter(None, verdicts)) or None


def describe_champion(settings: Settings) -> list[str]:
    """Which version holds the alias, and whether commands will use it."""
    from aurora.adapters.mlflow.champion import current_champion
    from aurora.adapters.mlflow.connection import reliably
    from aurora.adapters.mlflow.job_default import find_default_champion

    name, is_custom_name = settings.model_name, bool(settings.register.name)
    if not (champion := reliably(lambda: current_champion(name))):
        return []
    number = champion.version.version
    lines = [f"{champion.address} is version {number}."]
    default = reliably(lambda: find_default_champion(name, is_custom_name)) or champion
    override = f"unless you give --model or run `aurora promote {number}`"
    if meeting := default.behind_builtin:
        verdict = "does" if meeting.builtin > meeting.own else "may do"
        lines.append(f"The built-in model {verdict} better, so commands use it {override}.")
    elif default.address != champion.address:
        lines.append(f"Commands use {default.address} {override}.")
    return lines
