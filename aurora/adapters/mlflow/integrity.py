"""Checking a version's files against the digests that were recorded when it was registered."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from aurora.base.files import file_digest, read_json, write_json

WEIGHTS_TAG = "aurora.weights"
WEIGHTS_IN_MODEL = "data/model.safetensors"
#: The SHA-256 of each file of an MLflow model. Versions of releases up to 0.4.0 have none.
DIGESTS_IN_MODEL = "digests.json"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class StoredVersion:
    #: "NAME NUMBER".
    label: str
    #: Relative to the artifact directory, or None if its files are outside it.
    directory: Path | None
    #: None for a model that another program registered.
    weights_digest: str | None


def write_digests(model_directory: Path) -> None:
    digests = {
        path.relative_to(model_directory).as_posix(): file_digest(path)
        for path in sorted(model_directory.rglob("*"))
        if path.is_file() and "__pycache__" not in path.parts
    }
    content = {"format_version": FORMAT_VERSION, "sha256": digests}
    write_json(model_directory / DIGESTS_IN_MODEL, content)


def find_damage(version: StoredVersion, artifact_directory: Path) -> str | None:
    """The first defect of the copy of `version` under `artifact_directory`, if it has one."""
    if not version.directory:
        return "its files are outside .aurora/artifacts/"
    directory = artifact_directory / version.directory
    if not any(path.is_file() for path in directory.rglob("*")):
        return "its files are missing"
    if not version.weights_digest:
        return None
    return next(_find_defects(directory, version.weights_digest), None)


def hash_tensors(path: Path) -> str | None:
    """The `weights_digest` of a weights file, or None if it cannot be parsed.

    That is the SHA-256 of the same safetensors file without its metadata. Computing it from the
    bytes needs neither torch nor the network, which may be a project's own code.
    """
    try:
        data = memoryview(path.read_bytes())
        header_end = 8 + int.from_bytes(data[:8], "little")
        header = json.loads(bytes(data[8:header_end]))
        del header["__metadata__"]
    except (OSError, ValueError, KeyError, TypeError):
        return None
    encoded = json.dumps(header, separators=(",", ":"), ensure_ascii=False).encode()
    encoded += b" " * (-len(encoded) % 8)
    digest = hashlib.sha256(len(encoded).to_bytes(8, "little") + encoded)
    digest.update(data[header_end:])
    return digest.hexdigest()


def is_valid_json(path: Path) -> bool:
    try:
        read_json(path)
    except (OSError, ValueError):
        return False
    return True


def _find_defects(directory: Path, weights_digest: str) -> Iterator[str]:
    if not (directory / WEIGHTS_IN_MODEL).is_file():
        yield f"{WEIGHTS_IN_MODEL} is missing"
    elif hash_tensors(directory / WEIGHTS_IN_MODEL) != weights_digest:
        yield f"{WEIGHTS_IN_MODEL} does not match its digest"
    for path in [*directory.glob("*.json"), *directory.glob("data/*.json")]:
        if not is_valid_json(path):
            yield f"{path.relative_to(directory).as_posix()} is not valid JSON"
    if (directory / DIGESTS_IN_MODEL).exists():
        yield from _compare_digests(directory)
    elif (directory / "code").is_dir():
        descriptor = directory / "MLmodel"
        if not (descriptor.is_file() and descriptor.stat().st_size):
            yield "MLmodel is missing or empty"


def _compare_digests(directory: Path) -> Iterator[str]:
    match read_json(directory / DIGESTS_IN_MODEL):
        case {"format_version": int(version), "sha256": dict(digests)} if version <= FORMAT_VERSION:
            # From a listing, because the names in an archive's copy must not lead out of it.
            paths = {path.relative_to(directory).as_posix(): path for path in directory.rglob("*")}
            for name, digest in digests.items():
                if name not in paths or not paths[name].is_file():
                    yield f"{name} is missing"
                elif file_digest(paths[name]) != digest:
                    yield f"{name} does not match its digest"
        case _:
            yield f"{DIGESTS_IN_MODEL} is damaged, or from a newer release"
