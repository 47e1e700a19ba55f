"""Restoring a project's registry from backups."""

import filecmp
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from aurora.adapters.mlflow import database
from aurora.adapters.mlflow.addresses import DATABASE, project_database
from aurora.adapters.mlflow.database import DamagedDatabaseError
from aurora.adapters.mlflow.integrity import StoredVersion
from aurora.base.errors import AuroraError
from aurora.base.files import whole_file
from aurora.base.partials import scratch_folder
from aurora.base.permissions import restrict_permissions
from aurora.base.project import state_folder
from aurora.workflow.backup import Contents, format_timestamp, require_own_registry, verify_registry
from aurora.workflow.backup_file import FOLDERS, InvalidBackupError, unpack_backup
from aurora.workflow.version_copies import (
    extract_sound_copies,
    find_damaged_versions,
    list_version_paths,
)

#: SQLite would apply these to whichever database has the name.
_JOURNALS = ("-journal", "-wal", "-shm")


@dataclass(frozen=True)
class Recovery:
    #: The newest usable archive.
    archive: Path
    #: The versions that were damaged in it or absent, and the older archive that supplied each.
    older_archives: dict[StoredVersion, Path]
    contents: Contents
    file_count: int
    #: Whether the project's own database stayed, and only got its files back.
    only_files: bool
    #: Where whatever was in the way has gone.
    set_aside: Path | None
    #: Newer archives that are unusable, and corrupt files that no archive could replace.
    problems: list[str]


@dataclass(frozen=True)
class _Unpacked:
    archive: Path
    root: Path
    corrupt_names: list[str]
    #: The error of each newer archive.
    skipped_errors: list[str]


def recover(archives: list[Path], replace: bool = False) -> Recovery:
    """Take the database from the first usable archive, and each version from the first sound copy.

    Nothing is deleted. A registry in use gives way only with `replace`.
    """
    require_own_registry()
    aside = state_folder() / "set-aside" / format_timestamp()
    with _unpack_first_usable(archives) as unpacked, database.exclusive():
        root, older = unpacked.root, archives[archives.index(unpacked.archive) + 1 :]
        if only_files := not replace and _is_in_use():
            database.follow_move(project_database())
        before = verify_registry(project_database() if only_files else root / DATABASE)

        _replace_corrupt_files(unpacked.corrupt_names, older, root)
        lost_names = [name for name in unpacked.corrupt_names if not (root / name).exists()]
        unsound = find_damaged_versions(before.damage, root, lost_names)
        origins = extract_sound_copies(list(unsound), older, root)
        repairable = [v for v in before.damage if v not in unsound or v in origins]
        names = _select_files(root, before, repairable, only_files)

        restrict_permissions([state_folder()], {unpacked.archive, *origins.values()})
        # The database goes last, so that after a kill the same command finishes the job.
        placed = [_place(root / name, state_folder() / name, aside / name) for name in names]
        if not only_files:
            for name in (DATABASE + suffix for suffix in _JOURNALS):
                _set_aside(project_database().with_name(name), aside / name)
            restrict_permissions([root / DATABASE], [unpacked.archive])
            _place(root / DATABASE, project_database(), aside / DATABASE)
    problems = unpacked.skipped_errors + [
        f"{name} is corrupt in {unpacked.archive}"
        for name in lost_names
        if not (state_folder() / name).exists()
    ]
    contents, set_aside = verify_registry(project_database()), aside if aside.exists() else None
    return Recovery(
        unpacked.archive, origins, contents, sum(placed), only_files, set_aside, problems
    )


@contextmanager
def _unpack_first_usable(archives: list[Path]) -> Iterator[_Unpacked]:
    errors: list[str] = []
    for archive in archives:
        with scratch_folder(state_folder()) as root:
            try:
                corrupt_names = unpack_backup(archive, root)
                _adopt_database(archive, root / DATABASE)
            except InvalidBackupError as error:
                errors.append(str(error))
            else:
                yield _Unpacked(archive, root, corrupt_names, errors)
                return
    raise AuroraError("\n  ".join(errors) + "; nothing was changed")


def _adopt_database(archive: Path, path: Path) -> None:
    if not path.exists():
        raise InvalidBackupError(archive, f"{DATABASE} does not match its checksum")
    try:
        database.require_sound(path)
        database.adopt(path)
    except DamagedDatabaseError as error:
        raise InvalidBackupError(archive, f"the database in it is damaged: {error.sign}") from error


def _replace_corrupt_files(names: list[str], archives: list[Path], root: Path) -> None:
    for archive in archives:
        if missing := {name for name in names if not (root / name).exists()}:
            with suppress(InvalidBackupError):
                unpack_backup(archive, root, missing.__contains__)


def _select_files(
    root: Path, current: Contents, repairable: list[StoredVersion], only_files: bool
) -> list[Path]:
    """The files of `root` to restore. Only a sound copy may displace a file of a version."""
    repaired = {path for version in repairable for path in list_version_paths(version, root)}
    protected = {path for v in current.versions for path in list_version_paths(v, state_folder())}
    archived = database.list_versions(root / DATABASE)
    is_same_registry = bool(archived) and set(archived) <= set(current.versions)

    def is_selected(name: Path) -> bool:
        if not repaired.isdisjoint(lineage := (name, *name.parents)):
            return True
        if not (state_folder() / name).exists():
            return is_same_registry or not only_files
        return not only_files and protected.isdisjoint(lineage)

    files = (path for top in FOLDERS for path in (root / top).rglob("*") if path.is_file())
    names = list(filter(is_selected, (path.relative_to(root) for path in files)))
    if only_files and not names and not (is_same_registry and current.damage):
        raise AuroraError(
            "this project has a registry, which was left as it is; --replace sets it aside in "
            ".aurora/set-aside/ and puts the backup's in its place"
        )
    return names


def _is_in_use() -> bool:
    try:
        database.require_sound(project_database())
    except DamagedDatabaseError:
        return False
    return project_database().exists() and database.is_used(project_database())


def _place(new: Path, target: Path, aside: Path) -> bool:
    if target.is_file() and filecmp.cmp(new, target, shallow=False):
        return False
    _set_aside(target, aside)
    with whole_file(target) as partial:
        shutil.move(new, partial)
    return True


def _set_aside(path: Path, aside: Path) -> None:
    if os.path.lexists(path):
        aside.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, aside)
