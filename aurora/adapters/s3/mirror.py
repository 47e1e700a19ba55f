"""A local copy of the objects under a prefix, which goes on from wherever it was stopped."""

from collections.abc import Callable, Container
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from threading import Event

from aurora.adapters.s3.client import CONNECTIONS
from aurora.adapters.s3.store import S3Store, list_directories
from aurora.base.errors import AuroraError
from aurora.base.files import append_to_journal, read_journal, read_json, whole_file, write_json


def mirror(url: str, folder: Path, wanted: Callable[[PurePosixPath], bool]) -> None:
    """Make `folder` a copy of the wanted objects at any depth, fetching only what changed."""
    # A wrong address is told at once. Once the server has answered, its outages are sat out.
    store = S3Store.at(url, patient=False)
    etags = {name: tag for name, tag in store.etags().items() if wanted(PurePosixPath(name))}
    directories = list_directories(etags)
    if odd := [n for n in etags if n in directories or {"", ".", ".."} & set(n.split("/"))]:
        raise AuroraError(f"{store}/{odd[0]} cannot be a file's name; rename it")
    store, stopped = replace(store, patient=True), Event()
    record, journal = folder / ".etags.json", folder / ".etags-since"
    known = (read_json(record) if record.exists() else {}) | dict(read_journal(journal))

    def refresh(name: str) -> None:
        if known.get(name) == etags[name] and (folder / name).exists():
            return
        try:
            with whole_file(folder / name) as partial:
                store.download_file(name, partial, stopped)
        except FileNotFoundError:  # It was deleted after the listing.
            (folder / name).unlink(missing_ok=True)
            return
        append_to_journal(journal, [name, etags[name]])

    _remove_stale_paths(folder, etags.keys() | directories, known.keys())
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        try:
            list(pool.map(refresh, etags))
        finally:
            stopped.set()  # Or Ctrl-C would wait for threads that are sitting out an outage.
    write_json(record, etags)
    journal.unlink(missing_ok=True)


def _remove_stale_paths(root: Path, listed: Container[str], downloaded: Container[str]) -> None:
    """Hidden files may be the mirror's records or partial downloads, unless `downloaded` has them.

    Directories go too: an empty `NAME.zarr` would count as a damaged image.
    """
    for path in sorted(root.rglob("*"), reverse=True):
        if (name := path.relative_to(root).as_posix()) in listed:
            continue
        if path.is_dir():
            with suppress(OSError):  # It still holds a hidden file.
                path.rmdir()
        elif name in downloaded or not path.name.startswith("."):
            path.unlink()
