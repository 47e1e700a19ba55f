"""The job that the benchmark times: the default recipe, with no images and no settings file."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from aurora.base.stores import FolderStore
from aurora.data.mix import Dataset, Ingredient
from aurora.data.shards import Manifest, Shard, SourceShards, encode_shard
from aurora.networks.purpose import DEFAULT_MODEL_NAME
from aurora.noise import Camera
from aurora.training.config import Job, ModelSettings, OptimizerSettings, TrainSettings

STORED_SIZE, ROWS_PER_SHARD = 48, 600
#: More than a reader keeps in memory, so that it loads and checks shards all the time.
SHARDS = 48
NEVER = 10**9
#: Its mix has the most components and kinds of noise.
UNET_RECIPE = "builtin-grey"


def write_dataset(folder: Path) -> Dataset:
    store, random = FolderStore(folder), np.random.default_rng(0)

    def write(rows: int) -> Shard:
        patches = random.integers(96, 160, (rows, 3, STORED_SIZE, STORED_SIZE), dtype=np.uint8)
        shard, data = encode_shard({"clean": patches})
        store.write(shard.name, data)
        return shard

    source = SourceShards(False, [write(ROWS_PER_SHARD) for _ in range(SHARDS)], [write(4)])
    mix = {"random": Ingredient(source="random", noise=Camera(strength=(2.0, 14.0)))}
    return Dataset(store, Manifest(3, {"random": source}), mix)


def make_job(
    dataset: Dataset, batch_size: int, patch: int, precision: Literal["auto", "fp32"] = "auto"
) -> Job:
    optimizer = OptimizerSettings(
        name="gpf",
        lr=0.003,
        alpha=0.1,
        beta=20000,
        momentum=0.8,
        projection="arctan",
        placement="velocity",
        weight_decay=0,
        basis="cosine",
    )
    train = TrainSettings(
        steps=NEVER,
        batch_size=batch_size,
        micro_batch=batch_size,
        patch=patch,
        loss="balanced",
        schedule="cosine",
        warmup_steps=20,
        ema=0.99,
        freeze_norm_after=1,
        sync_norm=False,
        precision=precision,
        validate_every=NEVER,
        seed=0,
    )
    model = ModelSettings(
        network=DEFAULT_MODEL_NAME, options={"width": 64, "init": "mirrored"}, start_from=None
    )
    return Job(dataset, model, optimizer, train)


def make_unet_job(batch_size: int, patch: int) -> Job:
    """Return a job that trains the U-Net on the mix of `UNET_RECIPE`, with synthetic patches."""
    # Imported late, so that the other rows need neither pydantic nor pyvips.
    from ruamel.yaml import YAML

    from aurora.bench.made_up import made_up_dataset
    from aurora.recipes import render_recipe
    from aurora.settings import parse_settings

    recipe = YAML(typ="safe").load(render_recipe(UNET_RECIPE))
    recipe["model"]["start_from"] = None
    settings = parse_settings(recipe)
    mix = {name: part for name, part in settings.mix.items() if part.weight}
    dataset = made_up_dataset(mix, replace(settings.prepare, patch=patch, validation_patches=1))
    model = ModelSettings(network="unet", options={}, start_from=None)
    return replace(make_job(dataset, batch_size, patch), model=model)
