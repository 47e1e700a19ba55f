"""A recipe's preparing and training in this process, for benchmarks that count processor time."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from ruamel.yaml import YAML

from aurora.base import project
from aurora.base.errors import refuse
from aurora.base.stores import FolderStore
from aurora.data.catalogue import save_catalogue
from aurora.data.sharding import write_shards
from aurora.images.pairs import find_pairs
from aurora.inference import Denoiser
from aurora.networks.weights import Model
from aurora.recipes import render_recipe
from aurora.scores.examples import read_examples
from aurora.scores.scoring import Example, Restorer, score_set
from aurora.settings import parse_settings
from aurora.training.loop import Training
from aurora.training.results import trained_model
from aurora.training.team import Team
from aurora.workflow.jobs import project_images, training_job


def kept_models(recipe: str, source: dict[str, Any], *overlays: dict[str, Any]) -> Iterator[Model]:
    """After each validation, the model that would be shipped. There is no search.

    `source` takes the place of the recipe's folders.
    """
    text = render_recipe(recipe, {"fetch": {"folders": {"noisy": source}}}, *overlays)
    with TemporaryDirectory() as folder, chdir(folder), ThreadPoolExecutor(1) as pool:
        settings = parse_settings(YAML(typ="safe").load(text))
        images = [entry for entry in project_images(settings) if entry.split != "test"]
        save_catalogue(images, project.LEARNING_CATALOGUE)
        store = FolderStore(project.SHARDS)
        write_shards(images, project.image_cache(), settings.prepare, store, pool, 1)
        # Read again, since `channels: auto` has a meaning only now.
        job = training_job(parse_settings(YAML(typ="safe").load(text)))
        training = Training(job, Team(torch.device("cpu")))
        for progress in training.run():
            if progress.scores:
                yield trained_model(job, training.best, training.history, [])


def examples_in(noisy: Path, clean: Path) -> list[Example]:
    pairs, problems = find_pairs(noisy, clean)
    examples = list(read_examples(pairs, problems.append))
    refuse("these files cannot be scored", problems)
    return examples


def true_psnr(model: Model | Restorer, examples: list[Example]) -> float:
    restorer = Denoiser(model, "cpu") if isinstance(model, Model) else model
    return score_set(restorer, "", examples).summary()["psnr"]
