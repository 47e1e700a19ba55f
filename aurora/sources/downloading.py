"""Downloading files from pinned commits, or from a mirror, and checking them."""

import hashlib
import logging
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

import requests
from tenacity import retry, retry_if_exception, stop_after_attempt, wait_exponential

from aurora.base.errors import AuroraError
from aurora.base.files import whole_file
from aurora.sources.listing import Row

MIRROR_VARIABLE = "AURORA_DATA_MIRROR"
ORIGIN = "https://raw.githubusercontent.com"
DOWNLOAD_THREADS = 8

logger = logging.getLogger(__name__)


def download(name: str, credit: str, rows: dict[Path, Row], read: Callable[[Row], bytes]) -> None:
    """Write what `read` gives for each row to its path."""

    def obtain(path: Path) -> None:
        data = read(rows[path])
        with whole_file(path) as partial:
            partial.write_bytes(data)

    if rows:
        logger.info("Fetching %d files of %s: %s", len(rows), name, credit)
        with ThreadPoolExecutor(DOWNLOAD_THREADS) as pool:
            list(pool.map(obtain, rows))


def mirror() -> str:
    return os.environ.get(MIRROR_VARIABLE, "").rstrip("/")


def pinned_bytes(row: Row) -> bytes:
    if not (copy := mirror()):
        origin = f"{ORIGIN}/{row['repository']}/{row['commit']}/{quote(row['path'])}"
    else:
        origin = f"{copy}/{quote(row['file']) if _is_url(copy) else row['file']}"
    try:
        return _read_checked(origin, row["sha256"])
    except OSError as error:
        raise AuroraError(
            f"could not fetch {origin} ({error}); try again, or set {MIRROR_VARIABLE} to a "
            "folder or URL that has a good copy"
        ) from error


class _WrongChecksumError(OSError):
    """The bytes are not the ones that were pinned."""


def _is_url(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return error.response.status_code >= 500 or error.response.status_code == 429
    return isinstance(error, requests.RequestException | _WrongChecksumError)


@retry(
    retry=retry_if_exception(_may_pass),
    stop=stop_after_attempt(4),
    wait=wait_exponential(0.5),
    reraise=True,
)
def _read_checked(origin: str, sha256: str) -> bytes:
    if _is_url(origin):
        response = requests.get(origin, timeout=20)
        response.raise_for_status()
        data = response.content
    else:
        data = Path(origin.removeprefix("file://")).read_bytes()
    if hashlib.sha256(data).hexdigest() != sha256:
        raise _WrongChecksumError("its checksum is wrong")
    return data
