"""Choosing between a folder and S3 by the form of a location."""

import os
from pathlib import Path, PurePosixPath
from urllib.parse import quote

from aurora.base.errors import AuroraError
from aurora.base.project import project_root, state_folder
from aurora.base.stores import FolderStore, Store
from aurora.images.folders import PICTURES
from aurora.images.formats import ZARR

STORAGE_VARIABLE = "AURORA_STORAGE"


def shared_storage(patient: bool = True) -> Store | None:
    """The place that every node can reach, if the environment names one."""
    location = os.environ.get(STORAGE_VARIABLE)
    if not location:
        return None
    if location.startswith("s3://"):
        from aurora.adapters.s3 import S3Store

        return S3Store.at(location, patient)
    if "://" in location:
        raise AuroraError(f"{STORAGE_VARIABLE} must be s3://BUCKET/PREFIX or a shared folder")
    return FolderStore(local_path(location))


def state_storage(patient: bool = True) -> Store:
    """Where checkpoints and search state go."""
    return shared_storage(patient) or FolderStore(state_folder())


def local_path(location: str) -> Path:
    """Relative paths start at the project, also in an experiment's temporary copy of it."""
    return project_root() / Path(location).expanduser()


def local_folder(location: str) -> Path:
    """The folder at a path in the project, or an up-to-date copy of the images under an S3 URL."""
    if not location.startswith("s3://"):
        return local_path(location)
    from aurora.adapters.s3 import S3Store
    from aurora.adapters.s3.mirror import mirror

    name = quote(str(S3Store.at(location)).removeprefix("s3://"), safe="")
    folder = state_folder() / "s3" / name
    mirror(location, folder, wanted=_is_of_a_picture)
    return folder


def _is_of_a_picture(key: PurePosixPath) -> bool:
    is_within_zarr = any(folder.suffix.lower() == ZARR.suffix for folder in key.parents)
    return is_within_zarr or key.suffix.lower() in PICTURES
