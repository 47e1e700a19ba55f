"""Where shards, checkpoints and search state are kept: a folder here, a bucket on a cluster."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

from aurora.base.files import whole_file


class Store(Protocol):
    """A flat set of named byte strings. It can be pickled, and prints as its location."""

    def __truediv__(self, name: str) -> Self:
        """The store nested under `name`."""

    def names(self) -> list[str]: ...

    def read(self, name: str) -> bytes:
        """Raises FileNotFoundError if there is nothing of that name."""

    def write(self, name: str, data: bytes) -> None:
        """Readers see the whole of `data` or none of it."""

    def delete(self, name: str) -> None: ...


@dataclass(frozen=True)
class FolderStore:
    folder: Path

    def __str__(self) -> str:
        return str(self.folder)

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.folder / name)

    def names(self) -> list[str]:
        return sorted(path.name for path in self.folder.glob("[!.]*") if path.is_file())

    def read(self, name: str) -> bytes:
        return (self.folder / name).read_bytes()

    def write(self, name: str, data: bytes) -> None:
        with whole_file(self.folder / name) as partial, partial.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())

    def delete(self, name: str) -> None:
        (self.folder / name).unlink(missing_ok=True)
