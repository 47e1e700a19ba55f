"""The training job that a project's settings describe."""

import logging
from dataclasses import replace

from aurora.adapters.storage import local_folder, shared_storage
from aurora.base import project
from aurora.base.files import read_json
from aurora.base.stores import FolderStore
from aurora.data.catalogue import Entry
from aurora.data.mix import Dataset
from aurora.data.references import Reference
from aurora.data.shards import CropOrigin, Manifest, copy_shards
from aurora.settings import Settings
from aurora.sources.gather import gather
from aurora.training.config import Job
from aurora.training.objectives import check_loss
from aurora.workflow.elders import start_model, teacher_of
from aurora.workflow.upgrade import require_current_stages

logger = logging.getLogger(__name__)


def project_images(settings: Settings) -> list[Entry]:
    return gather(
        settings.fetch,
        patch=settings.prepare.patch,
        locate=local_folder,
        downloads=project.state_folder() / "downloads",
        cache=project.image_cache(),
        channels=settings.prepare.channels,
        record_path=project.get_split_record_path(),
    )


def local_dataset(settings: Settings) -> Dataset:
    shards = FolderStore(project.SHARDS.resolve())
    stored = read_json(project.VALIDATION_SCENES) if project.VALIDATION_SCENES.exists() else {}
    # Up to release 0.4, each row is the scene name alone.
    origins = {
        source: [CropOrigin(row) if isinstance(row, str) else CropOrigin(*row) for row in rows]
        for source, rows in stored.items()
    }
    return Dataset(shards, replace(Manifest.load(shards), validation_scenes=origins), settings.mix)


def training_job(settings: Settings) -> Job:
    """The job as the settings have it, with its shards where every worker can read them."""
    dataset = local_dataset(settings)
    if storage := shared_storage():
        if uploaded := copy_shards(dataset.manifest, dataset.store, storage / "shards"):
            logger.info("Uploaded %d shards to %s", uploaded, storage)
        dataset = Dataset(storage / "shards", dataset.manifest, dataset.mix)
    sections = settings.model, settings.optimizer, settings.train
    start, teacher = (
        start_model(settings, dataset.scaling.rgb),
        teacher_of(settings, dataset.scaling),
    )
    check_loss(job := Job(dataset, *sections, settings.own_code, *start, teacher))
    if any(source.reference is not Reference.CLEAN for source in dataset.manifest.sources.values()):
        require_current_stages("training without clean pictures")
    return job
