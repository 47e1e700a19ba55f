"""Scoring any model on a project's test split."""

from dataclasses import replace

from aurora.base import project
from aurora.base.errors import AuroraError
from aurora.base.terminal import progress_bar
from aurora.data.channels import channels_for
from aurora.inference import Denoiser
from aurora.scores.evaluation import image_sets
from aurora.scores.scoring import SetScores, score_set
from aurora.workflow.jobs import project_images
from aurora.workflow.project_settings import project_settings


def score_on_test_split(denoisers: list[Denoiser]) -> list[SetScores]:
    """Every source's test images as one set, as the settings and the folders have them now."""
    if not (settings := project_settings()):
        raise AuroraError(
            "there is no project here to take a test split from; give --noisy, and --clean if "
            "there are references"
        )
    images, results = project_images(settings), list[SetScores]()
    how = (
        settings.test_noise,
        project.image_cache(),
        channels_for(images, settings.prepare.channels),
    )
    with progress_bar("compare") as show:
        for denoiser in denoisers:
            show(len(results), len(denoisers), denoiser.label)
            if not (sets := image_sets(images, denoiser.model, [], *how)):
                raise AuroraError(
                    "the project has no test images; raise fetch.test_share, name a `test` "
                    "folder with clean images, or give --noisy, with or without --clean"
                )
            examples = (
                replace(example, name=f"{source}/{example.name}", scene=f"{source}/{example.scene}")
                for name, members in sets.items()
                for source in [name.removesuffix("/test")]
                for example in members
            )
            results.append(score_set(denoiser, denoiser.label, examples))
    return results
