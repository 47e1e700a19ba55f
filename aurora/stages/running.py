"""What every stage does first and last, and the runs that `tune` and `train` work on."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from filelock import FileLock

from aurora.adapters.storage import shared_storage, state_storage
from aurora.base import project
from aurora.base.errors import exit_on_error
from aurora.base.files import fingerprint
from aurora.base.terminal import send_messages_to
from aurora.base.termination import interrupt, on_sigterm
from aurora.settings import Settings, load_settings
from aurora.training.leases import leased
from aurora.training.run_state import Run

logger = logging.getLogger(__name__)


def run_stage(stage: Callable[[Settings], str]) -> None:
    """Check all settings, run `stage`, and print the summary that it returns."""
    send_messages_to()
    with exit_on_error(), on_sigterm(interrupt):
        logger.info("%s", stage(load_settings()))


@contextmanager
def claimed_run(kind: str, key: str) -> Iterator[Run]:
    """The stored state of a run, which no other process touches meanwhile."""
    lock = FileLock(project.state_folder() / "locks" / key)
    try:
        lock.acquire(blocking=False)
    except TimeoutError:
        logger.warning("Another process is working on the same run; waiting for it")
        lock.acquire()
    try:
        run = Run.open(state_storage() / kind, key)
        owned = leased(run.store, _holder()) if shared_storage() else nullcontext(run.store)
        with owned as store:
            yield replace(run, store=store)
    finally:
        lock.release()


def _holder() -> str:
    """Names this very folder. A copy gets another name, even at the same path on another host."""
    marker = project.state_folder() / "locks" / "holder"
    marker.open("a").close()
    status = marker.stat()
    return fingerprint(status.st_ino, status.st_ctime_ns)
