"""A `Store` under a prefix of a bucket, which sits out short outages."""

import hashlib
import shutil
from base64 import b64encode
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from threading import Event
from typing import Self, TypeVar

from botocore import exceptions

from aurora.adapters.s3.client import client, explanation, is_busy, is_outage
from aurora.base.outages import patiently

#: How long a store that is not patient waits for a server that says it is busy.
BUSY_SECONDS = 10
CHUNK_BYTES = 2**18

Result = TypeVar("Result")


def list_directories(names: Iterable[str]) -> set[str]:
    """Return the directories, at any depth, that the object `names` imply."""
    parents = map(PurePosixPath, {name.rpartition("/")[0] for name in names})
    return {path.as_posix() for parent in parents for path in (parent, *parent.parents)}


@dataclass(frozen=True)
class S3Store:
    """It holds no credentials: each node that unpickles it uses its own."""

    bucket: str
    #: Empty, or ending in a slash.
    prefix: str
    patient: bool = True

    @classmethod
    def at(cls, url: str, patient: bool = True) -> Self:
        bucket, _, prefix = url.removeprefix("s3://").partition("/")
        return cls(bucket, f"{prefix.strip('/')}/".lstrip("/"), patient)

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.prefix}".rstrip("/")

    def __truediv__(self, name: str) -> Self:
        return replace(self, prefix=f"{self.prefix}{name}/")

    def names(self) -> list[str]:
        return sorted(self.etags(Delimiter="/"))

    def read(self, name: str) -> bytes:
        return self._call(lambda: client().get_object(**self._object(name))["Body"].read())

    def download_file(self, name: str, path: Path, stopped: Event) -> None:
        """Stream the object `name` to `path`. Setting `stopped` ends the wait for an outage."""

        def copy_body() -> None:
            body = client().get_object(**self._object(name))["Body"]
            with closing(body), path.open("wb") as file:
                shutil.copyfileobj(body, file, CHUNK_BYTES)

        self._call(copy_body, stopped)

    def write(self, name: str, data: bytes) -> None:
        md5 = b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()
        self._call(lambda: client().put_object(Body=data, ContentMD5=md5, **self._object(name)))

    def delete(self, name: str) -> None:
        self._call(lambda: client().delete_object(**self._object(name)))

    def etags(self, **options: str) -> dict[str, str]:
        """A tag for the content of each object, at any depth, without directory markers."""

        def list_all() -> dict[str, tuple[str, int | None]]:
            paginator = client().get_paginator("list_objects_v2")
            pages = paginator.paginate(Bucket=self.bucket, Prefix=self.prefix, **options)
            objects = (item for page in pages for item in page.get("Contents", []))
            return {
                item["Key"].removeprefix(self.prefix): (item["ETag"], item.get("Size"))
                for item in objects
            }

        listing = self._call(list_all)
        directories = list_directories(listing)
        # Consoles store a directory as an empty object `NAME/`, and some drivers as `NAME`.
        return {
            name: etag
            for name, (etag, size) in listing.items()
            if name and not name.endswith("/") and not (size == 0 and name in directories)
        }

    def _object(self, name: str) -> dict[str, str]:
        return {"Bucket": self.bucket, "Key": self.prefix + name}

    def _call(self, action: Callable[[], Result], stopped: Event | None = None) -> Result:
        def may_pass(error: BaseException) -> bool:
            if stopped and stopped.is_set():
                return False
            return is_outage(error) if self.patient else is_busy(error)

        try:
            return patiently(str(self), may_pass, action, None if self.patient else BUSY_SECONDS)
        except (exceptions.ClientError, exceptions.BotoCoreError) as error:
            raise explanation(str(self), error) from None
