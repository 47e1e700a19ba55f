"""Writing files whole, and naming things by their content."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from aurora.base.errors import AuroraError, naming_full_disk
from aurora.base.partials import partial_in, scratch_folder
from aurora.base.permissions import restrict_permissions


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write, which becomes `path` only if the block succeeds."""
    with naming_full_disk(path):
        partial = partial_in(path.parent, path.suffix)
        try:
            yield partial
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


@contextmanager
def create_output(path: Path, overwrite: bool, sources: Iterable[Path] = ()) -> Iterator[Path]:
    """`whole_file` for a command's output, which is made no more readable than `sources`.

    Without `overwrite`, it fails if `path` has been created since the command checked for it.
    """
    with naming_full_disk(path), scratch_folder(path.parent) as staging_directory:
        yield (staged := staging_directory / path.name)
        restrict_permissions([staged], sources)
        if not overwrite:
            try:
                path.touch(exist_ok=False)  # Atomic, also on file systems without hard links.
            except FileExistsError:
                raise AuroraError(
                    f"{path} was created by another process while this command ran, and was not "
                    "replaced; choose another name"
                ) from None
        staged.replace(path)


def replace_path(staged: Path, target: Path) -> None:
    """Rename a file or a directory. A directory at `target` is moved beside `staged` first."""
    if target.is_dir() and staged.is_dir():
        target.replace(staged.with_name("replaced"))
    staged.replace(target)


def write_json(path: Path, value: Any) -> None:
    with whole_file(path) as partial:
        partial.write_text(json.dumps(value, indent=1, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def append_to_journal(path: Path, value: Any) -> None:
    """Add a JSON value in one write, so that threads and processes can share the file."""
    with naming_full_disk(path), path.open("ab") as file:
        # The line break comes first, to part this entry from one that was cut short.
        file.write(b"\n" + json.dumps(value).encode())


def read_journal(path: Path) -> list[Any]:
    return parse_journal(path.read_bytes()) if path.is_file() else []


def parse_journal(data: bytes) -> list[Any]:
    """The entries that were written whole, oldest first."""
    entries = []
    for line in data.splitlines():
        with suppress(ValueError):
            entries.append(json.loads(line))
    return entries


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(*values: Any) -> str:
    """A short name for JSON values, the same in every process and on every machine."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def seed_from(*values: Any) -> int:
    """An independent random seed for each distinct list of JSON values."""
    return int(fingerprint(*values), 16) >> 1
