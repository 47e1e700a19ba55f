"""What each result was made from, and how. The receipts lie in a hidden file beside the results."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import IO, Self

from filelock import lock_descriptor

from aurora.base.files import append_to_journal, fingerprint, parse_journal
from aurora.images.folders import content_digest, files_of
from aurora.networks.weights import Model, weights_digest

FILE_NAME = ".aurora-receipts"
FORMAT_VERSION = 1


@dataclass(frozen=True)
class Method:
    #: Equal for the same weights and options, whatever the model is called and wherever it runs.
    key: str
    description: str
    scale: int = 1

    @classmethod
    def of(
        cls, models: list[Model], label: str, strength: float, ensemble: bool, **options: object
    ) -> Self:
        """`options` that are None stay out of the key, so that earlier results still count."""
        given = [f"{name} {value}" for name, value in options.items() if value is not None]
        model, network = models[0], models[0].network
        kind = network.code.digest if network.code else network.name, network.options, model.scale
        digests = "".join(weights_digest(each.network) for each in models)
        key = fingerprint(digests, kind, strength, ensemble, *given)
        description = f"model {label}, strength {strength:g}{', ensemble' * ensemble}"
        return cls(key, ", ".join([description, *given]), model.scale)


#: For a function that is no model's.
UNNAMED = Method("", "an unnamed method")


@dataclass(frozen=True)
class Stamp:
    """Tells a file's content again, without reading it if nothing has touched it since."""

    sha256: str
    status: str

    @classmethod
    def of(cls, path: Path) -> Self:
        status = hash_status(path)  # First, so that a write during hashing invalidates it.
        return cls(content_digest(path), status)

    def matches(self, path: Path) -> bool:
        return self.status == hash_status(path) or self.sha256 == content_digest(path)


@dataclass(frozen=True)
class Receipt:
    source: Stamp
    result: Stamp
    #: None for a file that was found there, and only looks like a result of the source.
    method: Method | None


class ReceiptReader:
    """Looks up the receipts of one directory, to which other processes may be appending."""

    def __init__(self, directory: Path) -> None:
        self._path = directory / FILE_NAME
        self._offset = 0
        self._receipts: dict[str, Receipt] = {}

    def get_receipt(self, name: str) -> Receipt | None:
        """The latest for `name`. A file whose receipt cannot be parsed counts as having none."""
        if self._path.is_file():
            with _open_locked(self._path, "rb") as journal:
                journal.seek(self._offset)
                entries, self._offset = parse_journal(journal.read()), journal.tell()
            for entry in entries:
                with suppress(KeyError, TypeError):
                    if entry["format_version"] == FORMAT_VERSION:
                        source, result = Stamp(**entry["source"]), Stamp(**entry["result"])
                        method = entry["method"] and Method(**entry["method"])
                        self._receipts[entry["name"]] = Receipt(source, result, method)
        return self._receipts.get(name)


def lock_receipts(directory: Path) -> AbstractContextManager[object]:
    """Exclude other writers and readers, so that a result and its receipt appear together."""
    return _open_locked(directory / FILE_NAME, "ab")


def write_receipt(result: Path, receipt: Receipt) -> None:
    entry = {"format_version": FORMAT_VERSION, "name": result.name, **asdict(receipt)}
    append_to_journal(result.with_name(FILE_NAME), entry)


def hash_status(path: Path) -> str:
    """Changes whenever the image at `path` is created, modified or replaced."""
    statuses = (file.stat() for file in files_of(path) if file.exists())
    return fingerprint(
        *(n for s in statuses for n in (s.st_size, s.st_ino, s.st_mtime_ns, s.st_ctime_ns))
    )


@contextmanager
def _open_locked(path: Path, mode: str) -> Iterator[IO[bytes]]:
    with path.open(mode) as file:
        with suppress(OSError):  # Some network file systems have no locks.
            lock_descriptor(file.fileno(), poll_interval=0.001)
        yield file
