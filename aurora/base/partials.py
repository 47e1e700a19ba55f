"""Hidden names for unfinished work, and clearing away those whose process was killed."""

import hashlib
import os
import platform
import re
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from pathlib import Path

PREFIX = ".partial-"
#: When the writer is on another machine, or unknown, only age tells that it has gone.
ABANDONED_SECONDS = 24 * 3600

_NAME = re.compile(r"\.partial-(?:(?P<machine>\w{8})-(?P<pid>\d{1,9})-)?[0-9a-f]{16}(\.[^.]*)?")


def partial_in(folder: Path, suffix: str = "") -> Path:
    """An unused path in `folder`, whose name says which process it belongs to."""
    folder.mkdir(parents=True, exist_ok=True)
    _remove_leftovers_once(folder.absolute())
    return folder / f"{PREFIX}{_machine()}-{os.getpid()}-{secrets.token_hex(8)}{suffix}"


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A private directory that lasts for the block, or after a kill, until `parent` is reused."""
    folder = partial_in(parent)
    try:
        folder.mkdir(mode=0o700)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_leftovers(folder: Path) -> None:
    for path in folder.glob(f"{PREFIX}*"):
        with suppress(OSError):  # Another process may be clearing up too.
            if not _is_abandoned(path):
                continue
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink()


# Listing a folder for every file written to it would take quadratic time.
_remove_leftovers_once = lru_cache(maxsize=4096)(remove_leftovers)


def _is_abandoned(path: Path) -> bool:
    if not (parts := _NAME.fullmatch(path.name)):
        return False
    # On Windows, signal 0 is CTRL_C_EVENT and would interrupt the writer.
    if parts["machine"] != _machine() or os.name == "nt":
        return time.time() - path.lstat().st_mtime > ABANDONED_SECONDS
    try:
        os.kill(int(parts["pid"]), 0)  # Signal 0 only asks whether the process exists.
    except ProcessLookupError:
        return True
    return False


@cache
def _machine() -> str:
    """Differs wherever process numbers mean something else, as between containers of one host."""
    namespace = os.path.realpath("/proc/self/ns/pid").rpartition("/")[2]
    return hashlib.sha256(os.fsencode(platform.node() + namespace)).hexdigest()[:8]
