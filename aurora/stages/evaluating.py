"""The steps of `evaluate`."""

import logging
from collections.abc import Sequence
from functools import cache
from typing import Any

from aurora.adapters.mlflow.addresses import has_registry
from aurora.base import project
from aurora.base.errors import AuroraError
from aurora.base.files import read_json, write_json
from aurora.base.terminal import progress_bar
from aurora.builtin import select_builtin
from aurora.data.mix import Dataset
from aurora.images.codec import open_image
from aurora.inference import Denoiser
from aurora.networks.weights import Model
from aurora.pages.contact_sheet import crops_png
from aurora.pages.report import write_report
from aurora.scores.differences import Rival
from aurora.scores.evaluation import image_sets, metrics, validation_sets, write_plots
from aurora.scores.scoring import SetScores, score_set
from aurora.scores.unreferenced import (
    AgreementScores,
    score_agreement,
    unreferenced_tests,
    unreferenced_validation,
)
from aurora.settings import Settings
from aurora.stages.preparing import all_images
from aurora.stages.tuning import load_search
from aurora.training.judging import judge_on
from aurora.workflow.elders import start_model, start_reference, teacher_of
from aurora.workflow.jobs import local_dataset
from aurora.workflow.references import resolve
from aurora.workflow.trust import open_model

logger = logging.getLogger(__name__)


def load_trained() -> Model:
    return open_model(project.MODEL)


def score_sets(model: Model, settings: Settings) -> list[SetScores]:
    """Each source's test images, the `evaluate.whole_sets`, and the validation crops."""
    whole, noise = settings.evaluate.whole_sets, settings.test_noise
    examples = {
        **image_sets(
            all_images(), model, whole, noise, project.image_cache(), model.network.channels
        ),
        **validation_sets(local_dataset(settings)),
    }
    denoiser, sets = Denoiser(model), list[SetScores]()
    with progress_bar("evaluate") as show:
        for name, images in examples.items():
            show(len(sets), len(examples), name)
            sets.append(score_set(denoiser, name, images))
        show(len(sets), len(examples))
    return sets


def score_agreements(model: Model, settings: Settings) -> list[AgreementScores]:
    """The test images and validation crops that have no clean side, and so no PSNR."""
    dataset, denoiser = local_dataset(settings), Denoiser(model)
    tests = unreferenced_tests(all_images(), project.image_cache(), dataset)
    sets = tests | unreferenced_validation(dataset)
    return [score_agreement([(name, denoiser)], pictures)[0] for name, pictures in sets.items()]


def score_rivals(model: Model, settings: Settings) -> dict[str, Rival]:
    """The champion, its start, its teacher and `builtin` on the validation crops, if they can."""
    dataset, teacher = local_dataset(settings), teacher_of(settings)
    builtin, builtin_reference = resolve(select_builtin(_is_photographic(dataset)))
    ref, (start, _) = start_reference(settings), start_model(settings, dataset.scaling.rgb)
    # Not by their weights, which differ once they are fitted to other channels.
    is_start = start and start.provenance == builtin.provenance
    builtin_title = f"The built-in model ({builtin_reference})"
    others = {
        "champion": _champion(settings),
        "start_from": (start, f"Its starting point, {ref}") if start and not is_start else None,
        "teacher": (teacher.model, "Its teacher, in one pass") if teacher else None,
        "builtin": (
            builtin,
            builtin_title + ", its start" * bool(is_start),
        ),
    }
    judge = judge_on(dataset)
    own, rivals = cache(lambda: judge(model)), {}
    for key, (other, title) in ((key, found) for key, found in others.items() if found):
        is_itself = key == "champion" and other.provenance.get("key") == model.provenance["key"]
        if (key == "teacher" or other.task == model.task) and not is_itself:
            theirs = judge(other)
            rivals[key] = Rival(
                title, theirs.score, own() - theirs, builtin_reference if key == "builtin" else None
            )
    return rivals


def save_reports(
    model: Model,
    sets: list[SetScores],
    rivals: dict[str, Rival],
    agreements: Sequence[AgreementScores] = (),
) -> None:
    history: dict[str, Any] = read_json(project.HISTORY)
    is_doubtful = any(each.caveat for each in agreements if each.name.endswith("/validation"))
    doubt = {"reliable": False} if is_doubtful else {}
    # Without the champion, so that the metrics follow from this run alone.
    beside = {key: _summarize_rival(r) | doubt for key, r in rivals.items() if key != "champion"}
    write_json(project.METRICS, metrics([*sets, *agreements]) | {"beside": beside})
    write_plots(project.PLOTS, sets, history)
    write_report(
        project.REPORT,
        model,
        sets,
        history,
        load_search(),
        all_images(),
        rivals.values(),
        agreements,
    )
    project.CROPS.write_bytes(crops_png(sets[0] if sets else agreements[0]))


def _summarize_rival(rival: Rival) -> dict[str, float | str]:
    values = {rival.lead.measure.value: rival.score, "lead": rival.lead.mean}
    values |= zip(("lead_low", "lead_high"), rival.lead.interval or (), strict=False)
    model = {"model": rival.reference} if rival.reference else {}
    return {**{key: round(value, 4) for key, value in values.items()}, **model}


def _is_photographic(dataset: Dataset) -> bool:
    """Whether at least half of the sources are photographs, going by one file of each."""
    entries = {entry.source: entry for entry in all_images() if entry.source in dataset.sources}
    votes = []
    for entry in entries.values():
        with open_image(project.image_cache() / entry.file) as file:
            page = file.pages[0]
            # A gray model's crops of a color photograph are gray arrays.
            is_reduced = dataset.manifest.channels < page.channels
            votes.append(file.is_photograph(page) and dataset.scaling.rgb and not is_reduced)
    return 2 * sum(votes) >= len(votes)


def _champion(settings: Settings) -> tuple[Model, str] | None:
    if not has_registry():
        return None
    from aurora.adapters.mlflow.connection import reliably
    from aurora.adapters.mlflow.job_default import find_default_champion

    name, is_custom_name = settings.model_name, bool(settings.register.name)
    try:
        if not (champion := reliably(lambda: find_default_champion(name, is_custom_name))):
            return None
        version = champion.version
        label = f"{version.name} " * (version.name != name) + f"version {version.version}"
        model = resolve(f"models:/{version.name}/{version.version}")[0]
        return model, f"The champion before it, {label}"
    except AuroraError as error:
        logger.warning("The report leaves the champion out: %s", error)
        return None
