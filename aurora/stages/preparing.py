"""The steps of `prepare`."""

import os
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

from aurora.adapters.ray import cluster_address
from aurora.base import project
from aurora.base.files import write_json
from aurora.base.stores import FolderStore
from aurora.base.terminal import progress_bar
from aurora.data.catalogue import Entry, load_catalogue
from aurora.data.sharding import write_shards
from aurora.data.shards import Manifest
from aurora.settings import Settings

#: Beyond this many threads, cutting patches is bound by the disk.
MAX_LOCAL_TASKS = 16


def learning_images() -> list[Entry]:
    """The training and validation images that `fetch` found."""
    return load_catalogue(project.LEARNING_CATALOGUE)


def all_images() -> list[Entry]:
    return load_catalogue(project.TEST_CATALOGUE) + learning_images()


def cut_shards(images: list[Entry], settings: Settings) -> Manifest:
    store = FolderStore(project.SHARDS)
    with progress_bar("prepare") as show, _executor(settings) as (executor, parallelism):
        manifest = write_shards(
            images, project.image_cache(), settings.prepare, store, executor, parallelism, show
        )
    write_json(project.VALIDATION_SCENES, manifest.validation_scenes)
    return manifest


@contextmanager
def _executor(settings: Settings) -> Iterator[tuple[Executor, int]]:
    """Yield an executor and its parallelism: the cluster's free CPUs, or else local threads."""
    if cluster_address():
        from aurora.adapters.ray.tasks import cluster_executor

        with cluster_executor(settings.compute.patience_seconds) as executor:
            if executor:
                yield executor
                return
    threads = min(os.cpu_count() or 1, MAX_LOCAL_TASKS)
    with ThreadPoolExecutor(threads) as pool:
        yield pool, threads
