"""Drawing a microscope's pictures, and taking them from folders to shards."""

from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import tifffile
import torch
from folders import scene

from aurora.base.files import seed_from
from aurora.base.stores import FolderStore
from aurora.data.catalogue import load_catalogue, save_catalogue
from aurora.data.feed import Feed
from aurora.data.mix import Dataset, Ingredient
from aurora.data.patches import PrepareSettings
from aurora.data.sharding import write_shards
from aurora.data.shards import Manifest, read_shard
from aurora.sources.gather import FetchSettings, check_mix, gather

PATCH = 32
#: From values of 0 to 255, the same picture as other instruments store it.
STORAGE = {
    "8 bits": lambda a: a.clip(0, 255).round().astype(np.uint8),
    "dim, with an offset": lambda a: (a * 2 + 2000).round().astype(np.uint16),
    "signed": lambda a: (a * 8 - 3000).round().astype(np.int16),
    "32 bits": lambda a: (a * 1000 + 100_000).round().astype(np.uint32),
    "tiny floats": lambda a: (a * 4e-6).astype(np.float32),
    "counts": lambda a: (a * 4).astype(np.float64),
}


def specimen(seed, side=96):
    return scene(seed, side).mean(2)


def shot(picture, seed=0, sigma=10):
    return np.random.default_rng(seed_from(seed)).normal(picture, sigma)


def write(path, pixels, axes=None, storage="8 bits"):
    """An array with more than two axes is a stack, unless `axes` says more."""
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = STORAGE[storage](np.asarray(pixels)) if storage else pixels
    ome = {"ome": True, "metadata": {"axes": axes}} if axes else {}
    tifffile.imwrite(path, pixels, photometric="minisblack", **ome)


def fetched(root, channels="auto", **folders):
    """As `prepare` finds it, in a file."""
    settings = FetchSettings(datasets=[], folders=folders, validation_share=0.2, test_share=0.1)
    places = {"locate": root.joinpath, "downloads": root / "downloads", "cache": root / "cache"}
    catalogue = gather(settings, patch=PATCH, channels=channels, **places)
    save_catalogue(catalogue, root / "catalogue.json")
    assert load_catalogue(root / "catalogue.json") == catalogue
    return catalogue


def prepared(root, mix=None, channels="auto", **folders):
    mix = mix or {name: Ingredient(source=name) for name in folders}
    check_mix(mix, catalogue := fetched(root, channels, **folders))
    settings = PrepareSettings(
        channels=channels, patch=PATCH, scales=[1, 0.7], validation_patch=32, validation_patches=6
    )
    store = FolderStore(root / "shards")
    with ThreadPoolExecutor(1) as pool:
        manifest = write_shards(catalogue, root / "cache", settings, store, pool, 1)
    assert Manifest.load(store) == manifest
    return Dataset(store, manifest, mix)


def stored(dataset, column, split="train", source="own"):
    shards = getattr(dataset.manifest.sources[source], split)
    return np.concatenate([read_shard(dataset.store, shard.name)[column] for shard in shards])


def batches(dataset, count, first=0, **options):
    options = {"batch_size": 12, "patch": PATCH, "seed": 0} | options
    return list(islice(Feed(dataset, device=torch.device("cpu"), **options).batches(first), count))
