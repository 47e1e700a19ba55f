"""A backup as a file: an uncompressed ZIP archive, with a list of what it must hold.

Weights hardly compress, and without compression an archive cannot unpack to more than its size.
"""

import json
import os
import shutil
import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from aurora import __version__
from aurora.adapters.mlflow.addresses import DATABASE
from aurora.base.errors import AuroraError, naming_full_disk
from aurora.base.files import create_output

FORMAT_VERSION = 1
MANIFEST = "aurora-backup.json"
#: The folders of `.aurora/` that a backup holds. The others can be made again.
FOLDERS = ("artifacts", "code")
MAX_MANIFEST_BYTES = 200_000_000
_MAX_NAME_BYTES, _MAX_DEPTH = 255, 64
_FORMAT_ERRORS = zipfile.BadZipFile, EOFError, KeyError, TypeError, ValueError, RuntimeError


class InvalidBackupError(AuroraError):
    def __init__(self, path: Path, reason: str) -> None:
        super().__init__(f"{path} is not a whole Aurora backup ({reason})")


def write_backup(path: Path, files: dict[str, Path], overwrite: bool, sources: list[Path]) -> None:
    """The archive is made no more readable than `sources`."""
    with create_output(path, overwrite, sources) as staged, staged.open("wb") as file:
        with zipfile.ZipFile(file, "w", strict_timestamps=False) as archive:
            manifest = {"format_version": FORMAT_VERSION, "aurora": __version__, "files": [*files]}
            archive.writestr(MANIFEST, json.dumps(manifest, indent=1))
            for name, source in files.items():
                archive.write(source, name)
        file.flush()
        os.fsync(file.fileno())


def unpack_backup(
    path: Path, directory: Path, is_selected: Callable[[str], bool] = lambda name: True
) -> list[str]:
    """Extract the selected files into the empty `directory`.

    Return the names of those that are corrupt in the archive, which are left out.
    """
    try:
        with naming_full_disk(directory), zipfile.ZipFile(path) as archive:
            names = filter(is_selected, _checked_names(archive, path))
            return [name for name in names if not _extract_member(archive, name, directory / name)]
    except _FORMAT_ERRORS as error:
        raise InvalidBackupError(path, str(error)[:200]) from error
    except OSError as error:
        raise InvalidBackupError(path, f"cannot unpack it: {error.strerror}") from error


def _extract_member(archive: zipfile.ZipFile, name: str, path: Path) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        # Only bytes are taken: no links, owners or permissions.
        with archive.open(name) as source, path.open("xb") as target:
            shutil.copyfileobj(source, target)
    except _FORMAT_ERRORS:
        path.unlink(missing_ok=True)
        return False
    return True


def _checked_names(archive: zipfile.ZipFile, path: Path) -> list[str]:
    members = archive.infolist()
    if MANIFEST not in archive.namelist():
        raise InvalidBackupError(path, f"it has no {MANIFEST}")
    if (size := archive.getinfo(MANIFEST).file_size) > min(MAX_MANIFEST_BYTES, path.stat().st_size):
        raise InvalidBackupError(path, f"its list of files claims {size:,} bytes")
    with archive.open(MANIFEST) as file:
        manifest = json.loads(file.read(size))
    # First, since another format may have other rules.
    if (version := manifest["format_version"]) != FORMAT_VERSION:
        raise AuroraError(
            f"{path} has format version {version!r:.20}, and this release reads "
            f"{FORMAT_VERSION}; upgrade Aurora"
        )
    is_stored = all(member.compress_type == zipfile.ZIP_STORED for member in members)
    if not is_stored or sum(member.file_size for member in members) > path.stat().st_size:
        raise InvalidBackupError(path, "it is compressed, or claims more than its own size")
    names = [member.filename for member in members if member.filename != MANIFEST]
    if odd := [name for name in names if not _is_allowed(name)]:
        raise InvalidBackupError(path, f"it holds {odd[0]!r:.100}, which is no part of a registry")
    if Counter(names) != Counter(set(manifest["files"])) or DATABASE not in names:
        raise InvalidBackupError(path, "its files are not those that it lists")
    return names


def _is_allowed(name: str) -> bool:
    top, *rest = name.split("/")
    if not rest:
        return top == DATABASE
    return (
        top in FOLDERS
        and len(rest) <= _MAX_DEPTH
        # `Path` also knows the backslashes and drive letters of Windows.
        and all(part not in ("", "..") and Path(part).name == part for part in rest)
        and all(len(part.encode()) <= _MAX_NAME_BYTES for part in rest)
    )
