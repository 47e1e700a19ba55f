"""Getting pieces to the tasks that cut them, on nodes that cannot read this one's disk."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from aurora.base.errors import AuroraError
from aurora.data.catalogue import Entry
from aurora.data.noise_profiles import measure_noise
from aurora.data.pieces import Piece, evenly_spaced
from aurora.data.references import Reference
from aurora.data.shards import Patches
from aurora.data.views import scored_count, scored_views, training_views
from aurora.images.folders import content_digest
from aurora.images.pixels import to_unit

#: Noise is measured on this many of a stack's pages at most. Each other takes the nearest's.
MEASURED_PAGES = 4

#: A piece's pixels, and the facts that go with each of its patches.
Unpacked = tuple[Patches, Patches]
#: A stack travels as decoded pages. Other pictures go as their files, so that nodes share the work.
Cargo = Unpacked | list[bytes]


def pack(pieces: Iterator[Piece], images: Path, channels: int) -> Iterator[Cargo]:
    """That of each piece in turn. A stack stays open, however many groups it fills."""
    for _, members in groupby(pieces, lambda piece: id(piece.entry)):
        own = list(members)
        entry = own[0].entry
        paths = [images / name for name in entry.files.values()]
        if entry.frames or entry.pages > 1 or any(map(Path.is_dir, paths)):
            yield from _read(own, images, channels)
        else:
            yield [path.read_bytes() for path in paths]


def unpack(piece: Piece, cargo: Cargo, channels: int) -> Unpacked:
    if isinstance(cargo, tuple):
        return cargo
    with TemporaryDirectory() as folder:
        for name, data in zip(piece.entry.files.values(), cargo, strict=True):
            Path(folder, name).write_bytes(data)
        (unpacked,) = _read([piece], Path(folder), channels)
    return unpacked


def _read(pieces: list[Piece], images: Path, channels: int) -> Iterator[Unpacked]:
    entry, places = pieces[0].entry, [piece.place for piece in pieces]
    if any(content_digest(images / name) != Path(name).stem for name in entry.files.values()):
        raise AuroraError(f"{entry.source}/{entry.name} has changed; run `dvc repro` again")
    if entry.split == "train":
        views = training_views(entry, images, channels)
    else:
        views = scored_views(entry, images, channels, places)
    if entry.reference is Reference.NONE:
        yield from _with_profiles(views, places, entry, images, channels)
    else:
        yield from ((view, {}) for view in views)


def _with_profiles(
    views: Iterator[Patches], places: list[int], entry: Entry, images: Path, channels: int
) -> Iterator[Unpacked]:
    def measured(view: Patches) -> Patches:
        return {"profile": measure_noise(to_unit(view["noisy"]), entry.scaling.rgb, entry.file)}

    if (count := scored_count(entry)) <= MEASURED_PAGES:
        yield from ((view, measured(view)) for view in views)
        return
    chosen = evenly_spaced(MEASURED_PAGES, count)
    profiles = list(map(measured, scored_views(entry, images, channels, chosen)))
    for place, view in zip(places, views, strict=True):
        yield view, profiles[place * MEASURED_PAGES // count]
