"""Keeping what a project derives from its images as private as the images."""

from collections.abc import Iterable
from pathlib import Path

from aurora.base import project
from aurora.base.permissions import restrict_permissions
from aurora.data.catalogue import Entry
from aurora.images.folders import files_of, find_pictures


def restrict_project_directories(images: Iterable[Entry]) -> None:
    """Restrict the directories that hold patches, crops and thumbnails of `images`.

    File modes would not do, because DVC resets them when it caches or checks out an output.
    """
    root = project.project_root()
    outputs = [root / path.parts[0] for path in (project.SHARDS, project.REPORT)]
    for directory in outputs:
        directory.mkdir(exist_ok=True)
    # .dvc holds the cache of the outputs, and the workspaces of queued experiments.
    directories = filter(Path.exists, [*outputs, project.state_folder(), root / ".dvc"])
    cache = project.image_cache()
    paths = (cache / name for image in images for name in image.files.values())
    restrict_permissions(directories, _expand_images(paths))


def list_image_files(noisy: Path | None, clean: Path | None) -> list[Path]:
    """The files that a comparison may show: those in the directories, or else the project's."""
    directories = filter(None, (noisy, clean)) if noisy else [project.image_cache()]
    paths = (path for directory in directories for path in find_pictures(directory))
    return _expand_images(path for path in paths if path.exists())


def _expand_images(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in {path, *files_of(path)}]
