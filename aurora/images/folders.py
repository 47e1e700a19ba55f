"""Telling the pictures in a folder from everything else that collects there."""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from aurora.base.errors import AuroraError
from aurora.base.files import file_digest
from aurora.images.formats import RAW, SUFFIXES, UNREAD, is_zarr

PICTURES = SUFFIXES
#: Of files that differ only in their suffix, as in RAW + JPEG shooting, the earliest kind counts.
PREFERRED = [
    {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".webp"},
    SUFFIXES - {*RAW.suffixes.split(), *UNREAD},
    set(RAW.suffixes.split()),
    set(UNREAD),
]
_RANKS = {suffix: rank for rank, kind in reversed([*enumerate(PREFERRED)]) for suffix in kind}
#: Left by archivers, network drives and Windows, and full of thumbnails or deleted files.
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


def find_pictures(folder: Path) -> list[Path]:
    """Every picture under `folder`, sorted, whether or not Aurora reads its format."""
    if not folder.is_dir():
        raise AuroraError(f"{folder} is not a folder")
    if is_zarr(folder):
        raise AuroraError(f"{folder} is one picture; name the folder that holds it")
    try:
        return sorted(_walk(folder, frozenset()), key=lambda path: path.parts)
    except OSError as error:
        raise AuroraError(f"cannot list {error.filename}: {error.strerror}") from error


def find_images(folder: Path) -> list[Path]:
    """The pictures under `folder`, less those with a twin of a preferred kind.

    Other pictures of a foreign format stay in, so that reading them tells the user why not.
    """
    pictures = find_pictures(folder)
    ranks = [_RANKS[path.suffix.lower()] for path in pictures]
    if len(set(ranks)) < 2:
        return pictures
    ranked = list(zip(ranks, pictures, strict=True))
    best = {path.with_suffix(""): rank for rank, path in sorted(ranked, reverse=True)}
    return [path for rank, path in ranked if rank == best[path.with_suffix("")]]


def files_of(picture: Path) -> list[Path]:
    """The picture itself, or what an OME-Zarr folder holds."""
    if not is_zarr(picture):
        return [picture]
    return sorted(path for path in picture.rglob("*") if path.is_file())


def content_digest(picture: Path) -> str:
    if not is_zarr(picture):
        return file_digest(picture)
    listed = [(str(path.relative_to(picture)), file_digest(path)) for path in files_of(picture)]
    return hashlib.sha256(json.dumps(listed).encode()).hexdigest()


def name_within(folder: Path, path: Path) -> str:
    """The path of a picture found under `folder`, from there on and without its extension."""
    return "/".join([*path.parts[len(folder.parts) : -1], path.stem])


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    # Linked folders are followed, unless they lead back to where the walk came from.
    if (real := folder.resolve()) in ancestors:
        return
    for entry in list(os.scandir(folder)):
        if entry.name.startswith(".") or entry.name in SYSTEM_FOLDERS:
            continue
        path = folder / entry.name
        if entry.is_dir() and not is_zarr(path):
            yield from _walk(path, ancestors | {real})
        elif path.suffix.lower() in PICTURES:
            yield path
