"""Turning a catalogue into shards, a bounded group of pages at a time."""

from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Executor, Future
from itertools import islice
from pathlib import Path

import numpy as np

from aurora.base.files import seed_from
from aurora.base.stores import Store
from aurora.data.cargo import Cargo, pack, unpack
from aurora.data.catalogue import Entry
from aurora.data.channels import channels_for
from aurora.data.patches import PrepareSettings, crop, rescale, stack, tile, within
from aurora.data.pieces import Group, Piece, plan_groups, stored_type
from aurora.data.shards import CropOrigin, Manifest, Patches, Shard, SourceShards, encode_shard
from aurora.images.pixels import from_unit, to_unit

SHARD_BYTES = 4 * 2**20

#: A shard, its bytes, and the origin of each of its patches.
_Cut = tuple[Shard, bytes, list[CropOrigin]]


def write_shards(
    catalogue: list[Entry],
    images: Path,
    settings: PrepareSettings,
    store: Store,
    executor: Executor,
    parallelism: int,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Manifest:
    """Write shards and their manifest. The bytes do not depend on the executor."""
    groups = list(plan_groups(catalogue, settings))
    channels = channels_for(catalogue, settings.channels)
    sources = {
        name: _described([entry for entry in catalogue if entry.source == name])
        for name in dict.fromkeys(entry.source for entry in catalogue)
    }
    cargo = pack((piece for group in groups for piece in group.pieces), images, channels)
    running: deque[Future[list[_Cut]]] = deque()
    validation_scenes: dict[str, list[CropOrigin]] = {}
    for done, group in enumerate(groups):
        for waiting in groups[done + len(running) : done + parallelism + 1]:
            own = list(islice(cargo, len(waiting.pieces)))
            running.append(executor.submit(_cut, waiting, own, channels, settings.scales))
        for shard, data, origins in running.popleft().result():
            store.write(shard.name, data)
            getattr(sources[group.source], group.split).append(shard)
            if group.split == "validation":
                validation_scenes.setdefault(group.source, []).extend(origins)
        progress(done + 1, len(groups))
    manifest = Manifest(channels, sources, validation_scenes)
    manifest.save(store)
    return manifest


def _described(source: list[Entry]) -> SourceShards:
    """As yet without shards."""
    typical = next((entry for entry in source if entry.split == "train"), source[0])
    return SourceShards(
        typical.files.keys() == {"clean", "noisy"},
        train=[],
        validation=[],
        reference=typical.reference,
        floats=stored_type(source) == "float32",
        scaling=typical.scaling,
    )


def _cut(group: Group, cargo: list[Cargo], channels: int, scales: list[float]) -> list[_Cut]:
    names = sorted({name for piece in group.pieces for name in piece.entry.files.values()})
    # The groups of one stack have the same name, and differ in their first page.
    random = np.random.default_rng(seed_from(names, *filter(None, [group.pieces[0].place])))
    # Runs of frames differ in length, and a shard's rows must not.
    by_shape: dict[tuple[int, ...], list[tuple[Patches, CropOrigin]]] = defaultdict(list)
    for piece, packed in zip(group.pieces, cargo, strict=True):
        view, facts = unpack(piece, packed, channels)
        view |= {c: _as_stored(pixels, group.dtype) for c, pixels in view.items() if c != "mean"}
        for area in piece.entry.areas:
            part = within(view, area)
            patches = (
                _crops(part, piece, group, random)
                if group.crops
                else [
                    (patch, CropOrigin(piece.entry.scene)) for patch in _tiles(part, group, scales)
                ]
            )
            for patch, origin in patches:
                shape = next(iter(patch.values())).shape
                by_shape[shape].append((patch | facts, origin))
    return [shard for rows in by_shape.values() for shard in _shuffled_shards(rows, random)]


def _as_stored(pixels: np.ndarray, dtype: str) -> np.ndarray:
    if pixels.dtype == dtype:
        return pixels
    return to_unit(pixels) if dtype == "float32" else from_unit(to_unit(pixels), dtype)


def _tiles(image: Patches, group: Group, scales: list[float]) -> list[Patches]:
    if image.keys() != {"clean"}:
        return tile(image, group.size)  # resizing would change the noise
    scaled = ({"clean": rescale(image["clean"], scale)} for scale in scales)
    return [patch for smaller in scaled for patch in tile(smaller, group.size)]


def _crops(
    image: Patches, piece: Piece, group: Group, random: np.random.Generator
) -> list[tuple[Patches, CropOrigin]]:
    room = np.array(next(iter(image.values())).shape[:2]) - group.size + 1
    spots = random.integers(room, size=(len(piece.crops), 2))
    if piece.entry.band:  # It is small, so random crops would overlap and leave gaps.
        along = room.argmax()
        spots[:, along] = (np.array(piece.crops) + 0.5) / group.crops * room[along]
    return [
        (crop(image, top, left, group.size), CropOrigin(piece.entry.scene, top, left))
        for top, left in spots.tolist()
    ]


def _shuffled_shards(
    rows: list[tuple[Patches, CropOrigin]], random: np.random.Generator
) -> list[_Cut]:
    total_bytes = len(rows) * sum(side.nbytes for side in rows[0][0].values())
    shards = min(len(rows), -(-total_bytes // SHARD_BYTES))
    return [
        (*encode_shard(stack([rows[i][0] for i in part])), [rows[i][1] for i in part])
        for part in np.array_split(random.permutation(len(rows)), shards)
    ]
