"""Copying a project's registry with its files to a safe place."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from aurora.adapters.mlflow import addresses, database
from aurora.adapters.mlflow.addresses import DATABASE, project_database
from aurora.adapters.mlflow.integrity import StoredVersion
from aurora.base.errors import AuroraError, refuse
from aurora.base.partials import PREFIX, scratch_folder
from aurora.base.project import find_project, state_folder
from aurora.workflow.backup_file import FOLDERS, write_backup
from aurora.workflow.version_copies import extract_sound_copies, find_damaged_versions


@dataclass(frozen=True)
class Contents:
    versions: list[StoredVersion]
    #: The first defect of each damaged version.
    damage: dict[StoredVersion, str]


def default_folder() -> Path:
    """Beside the project, out of the reach of `git clean`."""
    root = require_own_registry()
    return root.with_name(f"{root.name}-backups")


def backup_name() -> str:
    return f"registry-{format_timestamp()}.zip"


def list_backups(directory: Path) -> list[Path]:
    """Newest first."""
    if found := sorted(directory.glob("registry-*.zip"), reverse=True):
        return found
    raise AuroraError(f"there is no backup in {directory}; name the backup's file")


def back_up(path: Path, overwrite: bool = False) -> Contents:
    require_own_registry()
    if not project_database().exists():
        raise AuroraError("there is no registry to back up yet; run `dvc repro`")
    if path.resolve().is_relative_to(state_folder().resolve()):
        raise AuroraError(f"{path} would lie among the files that it protects; name another place")
    with scratch_folder(state_folder()) as scratch:
        copy = scratch / DATABASE
        with database.exclusive():
            database.require_sound(project_database())
            database.copy_database(project_database(), copy)
        if not database.is_used(copy):
            raise AuroraError("the registry is empty, so there is nothing to back up")
        database.follow_move(copy)
        contents = verify_registry(copy)
        if path.exists():
            refuse(
                f"{path} was not replaced, because it has sound copies of versions that are "
                "damaged in the project; restore them with `aurora recover`, or name another file",
                (v.label for v in extract_sound_copies(list(contents.damage), [path], scratch)),
            )
        # After the database: a version's files are written before its row, and never change.
        files = _state_files()
        sources = [project_database(), state_folder(), *files.values()]
        write_backup(path, {DATABASE: copy} | files, overwrite, sources)
        return contents


def verify_registry(database_path: Path) -> Contents:
    """Check the project's files of every version that the database lists."""
    versions = database.list_versions(database_path)
    return Contents(versions, find_damaged_versions(versions, state_folder()))


def require_own_registry() -> Path:
    if not (root := find_project()):
        raise AuroraError(
            "this folder is not in a project; go to one, or make one by `aurora init`"
        )
    for variable in (addresses.TRACKING_VARIABLE, addresses.REGISTRY_VARIABLE):
        if addresses.configured_uri(variable):
            raise AuroraError(
                f"{variable} names another store, whose database and files are backed up where "
                f"they are; unset it to work on the project's {DATABASE}"
            )
    return root


def format_timestamp() -> str:
    return f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}"[:-3]


def _state_files() -> dict[str, Path]:
    def fail(error: OSError) -> None:
        raise error

    files = {}
    for top in filter(Path.exists, (state_folder() / name for name in FOLDERS)):
        for folder, folders, names in os.walk(top, onerror=fail, followlinks=True):
            folders[:] = sorted(filter(_is_kept, folders))
            for path in (Path(folder, name) for name in sorted(filter(_is_kept, names))):
                files[path.relative_to(state_folder()).as_posix()] = path
    return files


def _is_kept(name: str) -> bool:
    return name != "__pycache__" and not name.startswith(PREFIX)
