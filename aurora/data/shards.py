"""The shard format: Arrow files of N×C×H×W patches, named by their content."""

import hashlib
import json
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from aurora.base.errors import AuroraError
from aurora.base.files import fingerprint
from aurora.base.stores import Store
from aurora.data.references import Reference
from aurora.images.scaling import Scaling

#: Version 1 has grey or colour integers with a clean side. Such data is still written so.
FORMAT_VERSION = 2
MANIFEST = "manifest.json"
COPY_THREADS = 8

#: Patches by column: "clean", "noisy" or both; "frames", N×F×C×H×W; or "noisy" with the "mean" of
#: the other frames. The N×K column "profile" has the measured noise of each patch's picture.
Patches = dict[str, np.ndarray]


@dataclass(frozen=True)
class Shard:
    name: str
    rows: int


class CropOrigin(NamedTuple):
    """The scene of a validation crop, and its position in the image."""

    scene: str
    top: int = 0
    left: int = 0


@dataclass(frozen=True)
class SourceShards:
    paired: bool
    train: list[Shard]
    validation: list[Shard]
    #: What its training patches are compared with.
    reference: Reference = Reference.CLEAN
    floats: bool = False
    scaling: Scaling = field(default_factory=Scaling)

    def listed(self) -> dict[str, Any]:
        """All that version 1 knew."""
        sides = {"train": self.train, "validation": self.validation}
        return {"paired": self.paired} | {k: list(map(asdict, own)) for k, own in sides.items()}

    def to_json(self) -> dict[str, Any]:
        if self == SourceShards(self.paired, self.train, self.validation):
            return self.listed()
        kind = {"reference": self.reference.name.lower(), "floats": self.floats}
        return self.listed() | kind | {"scaling": self.scaling.to_json()}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(
            stored["paired"],
            [Shard(**shard) for shard in stored["train"]],
            [Shard(**shard) for shard in stored["validation"]],
            Reference[stored.get("reference", "clean").upper()],
            stored.get("floats", False),
            Scaling.from_json(stored["scaling"]) if "scaling" in stored else Scaling(),
        )


@dataclass(frozen=True)
class Manifest:
    channels: int
    sources: dict[str, SourceShards]
    #: For each source, the origin of each validation crop. It is not saved with the shards, since
    #: a change to their folder would make DVC train again.
    validation_scenes: dict[str, list[CropOrigin]] = field(default_factory=dict, compare=False)

    def digest(self, names: list[str]) -> str:
        """A hash of every pixel that the named sources hold."""
        return fingerprint({name: self.sources[name].listed() for name in names})

    def shard_names(self) -> set[str]:
        sources = self.sources.values()
        return {shard.name for source in sources for shard in source.train + source.validation}

    def save(self, store: Store) -> None:
        sources = {name: source.to_json() for name, source in self.sources.items()}
        is_new = self.channels not in (1, 3) or any("reference" in own for own in sources.values())
        version = FORMAT_VERSION if is_new else 1
        content = {"format_version": version, "channels": self.channels, "sources": sources}
        store.write(MANIFEST, json.dumps(content, indent=1).encode())

    @classmethod
    def load(cls, store: Store) -> Self:
        content = json.loads(store.read(MANIFEST))
        if content["format_version"] > FORMAT_VERSION:
            raise AuroraError(f"the shards in {store} are from a newer release; upgrade Aurora")
        sources = {name: SourceShards.from_json(own) for name, own in content["sources"].items()}
        return cls(content["channels"], sources)


def encode_shard(patches: Patches) -> tuple[Shard, bytes]:
    columns = {
        column: pa.FixedShapeTensorArray.from_numpy_ndarray(values.copy(order="C"))
        for column, values in patches.items()
    }
    clean = patches.get("clean")
    is_new = clean is None or clean.dtype.kind == "f" or clean.shape[1] not in (1, 3)
    version = FORMAT_VERSION if is_new else 1
    batch = pa.record_batch(columns, metadata={"aurora.format_version": str(version)})
    sink = pa.BufferOutputStream()
    # Uncompressed: noisy pixels hardly shrink, and this way reading copies nothing.
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    data = sink.getvalue().to_pybytes()
    return Shard(_name_of(data), batch.num_rows), data


def _read_checked(store: Store, name: str) -> bytes:
    try:
        data = store.read(name)
    except FileNotFoundError:
        raise AuroraError(f"shard {store}/{name} is missing; run `dvc repro` again") from None
    if not name.endswith(_ending(data)):
        raise AuroraError(f"shard {store}/{name} is corrupted; delete it and run `dvc repro` again")
    return data


def read_shard(store: Store, name: str) -> Patches:
    batch = pa.ipc.open_file(_read_checked(store, name)).get_batch(0)
    return {column: batch[column].to_numpy_ndarray() for column in batch.column_names}


def copy_shards(manifest: Manifest, source: Store, destination: Store) -> int:
    """Copy the shards that `destination` lacks, and return how many those were."""

    def copy(name: str) -> None:
        destination.write(name, _read_checked(source, name))

    missing = manifest.shard_names() - set(destination.names())
    with ThreadPoolExecutor(COPY_THREADS) as pool:
        return len(list(pool.map(copy, missing)))


def _name_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32] + _ending(data)


def _ending(data: bytes) -> str:
    """The part of a name that every read checks. SHA-256 would halve the reader's speed."""
    return f"-{zlib.crc32(data):08x}.arrow"
