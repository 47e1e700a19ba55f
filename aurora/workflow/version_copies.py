"""Verifying copies of registered versions, and searching backups for sound ones.

A `root` is a directory laid out like `.aurora/`: the project's own, or an unpacked archive.
"""

import shutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from aurora.adapters.mlflow.integrity import StoredVersion, find_damage, is_valid_json
from aurora.base.files import read_json
from aurora.base.partials import scratch_folder
from aurora.workflow.backup_file import InvalidBackupError, unpack_backup

_ARTIFACTS, _CODE = Path("artifacts"), Path("code")


def find_damaged_versions(
    versions: Iterable[StoredVersion], root: Path, corrupt_names: Sequence[str] = ()
) -> dict[StoredVersion, str]:
    """The first defect of each. `corrupt_names` are the files that could not be unpacked."""
    corrupt_paths = {path for name in corrupt_names for path in (Path(name), *Path(name).parents)}

    def find_defect(version: StoredVersion) -> str | None:
        if defect := find_damage(version, root / _ARTIFACTS):
            return defect
        paths = list_version_paths(version, root)
        if not corrupt_paths.isdisjoint(paths):
            return "one of its files is corrupt in the archive"
        # A version that was published from another project has no file in code/.
        invalid = (p for p in paths[1:] if (root / p).exists() and not is_valid_json(root / p))
        return next((f".aurora/{path.as_posix()} is not valid JSON" for path in invalid), None)

    return {version: defect for version in versions if (defect := find_defect(version))}


def list_version_paths(version: StoredVersion, root: Path) -> list[Path]:
    """Relative to `root`: its model directory, then the source of its custom network, if any."""
    if not version.directory:
        return []
    paths = [directory := _ARTIFACTS / version.directory]
    with suppress(OSError, ValueError, KeyError, TypeError):
        if str(digest := read_json(root / directory / "data/own-code.json")["digest"]).isalnum():
            paths.append(_CODE / f"{digest}.json")
    return paths


def extract_sound_copies(
    versions: Sequence[StoredVersion], archives: Iterable[Path], root: Path
) -> dict[StoredVersion, Path]:
    """Put the first sound copy of each version into `root`. Return the archive that had it."""
    origins: dict[StoredVersion, Path] = {}
    for archive in archives:
        if not (remaining := [v for v in versions if v.directory and v not in origins]):
            break
        # An unusable archive has no sound copy, and the next one may.
        with scratch_folder(root) as unpacked, suppress(InvalidBackupError):
            for version in _unpack_sound_versions(remaining, archive, unpacked):
                for path in list_version_paths(version, unpacked):
                    _move_over(unpacked / path, root / path)
                origins[version] = archive
    return origins


def _unpack_sound_versions(
    versions: list[StoredVersion], archive: Path, root: Path
) -> list[StoredVersion]:
    directories = {_CODE, *(path for v in versions for path in list_version_paths(v, root))}
    corrupt_names = unpack_backup(
        archive, root, lambda name: not directories.isdisjoint(Path(name).parents)
    )
    damage = find_damaged_versions(versions, root, corrupt_names)
    return [version for version in versions if version not in damage]


def _move_over(source: Path, target: Path) -> None:
    if source.exists():  # Versions may share it, and then it has been moved already.
        if target.is_dir():
            shutil.rmtree(target)
        target.parent.mkdir(parents=True, exist_ok=True)
        source.replace(target)
