"""Patches that stand in for a project's own, so that its job can be timed before it has shards."""

from collections.abc import Container
from dataclasses import dataclass, field
from functools import cache
from typing import Self

import numpy as np

from aurora.data.mix import Dataset, Ingredient
from aurora.data.patches import PrepareSettings
from aurora.data.references import Reference
from aurora.data.shards import Manifest, Patches, Shard, SourceShards, encode_shard
from aurora.data.validation_plan import get_crop_limits
from aurora.noise.measured import profile_size

SHARD_BYTES = 2**21
#: One shard is listed this often, since a reader is slow on very short epochs.
REPEATS = 64


@dataclass(frozen=True)
class MemoryStore:
    """It travels to the workers with the job. What they write to it stays with them."""

    contents: dict[str, bytes] = field(default_factory=dict)

    def __str__(self) -> str:
        return "memory"

    def __truediv__(self, name: str) -> Self:
        return type(self)()

    def names(self) -> list[str]:
        return sorted(self.contents)

    def read(self, name: str) -> bytes:
        if name not in self.contents:
            raise FileNotFoundError(name)
        return self.contents[name]

    def write(self, name: str, data: bytes) -> None:
        self.contents[name] = data

    def delete(self, name: str) -> None:
        self.contents.pop(name, None)


def made_up_dataset(
    mix: dict[str, Ingredient], prepare: PrepareSettings, single: Container[str] = ()
) -> Dataset:
    """`single` names the sources that have noisy pictures alone."""
    store, random, channels = MemoryStore(), np.random.default_rng(0), int(prepare.channels)

    def write(rows: int, side: int, columns: tuple[str, ...]) -> Shard:
        shape = rows, channels, side, side
        patches: Patches = {c: random.integers(96, 160, shape, np.uint8) for c in columns}
        if "clean" not in columns:
            patches["profile"] = np.zeros((rows, profile_size(channels)), np.float32)
        shard, data = encode_shard(patches)
        store.write(shard.name, data)
        return shard

    @cache
    def source(*columns: str) -> SourceShards:
        rows = max(1, SHARD_BYTES // (channels * prepare.patch**2))
        train = [write(rows, prepare.patch, columns)] * REPEATS
        crop_count = prepare.validation_patches
        if crop_count == "auto":
            crop_count = get_crop_limits(Reference.among(columns), prepare.validation_patch)[0]
        validation = [write(crop_count, prepare.validation_patch, columns)]
        return SourceShards(len(columns) > 1, train, validation, Reference.among(columns))

    real = {part.source for part in mix.values() if not part.noise}
    sources = {
        name: source(*["clean"] * (name not in single), *["noisy"] * (name in real))
        for name in sorted({part.source for part in mix.values()})
    }
    return Dataset(store, Manifest(channels, sources), mix)
