"""SIGTERM, by which Kubernetes, batch schedulers and spot machines give notice."""

import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from threading import Thread

import psutil


@contextmanager
def on_sigterm(action: Callable[[], object]) -> Iterator[None]:
    """During the block, answer SIGTERM with `action`. The end of this stage's `dvc` counts too."""
    previous = signal.signal(signal.SIGTERM, lambda *_: action())
    _follow_dvc()
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)


def interrupt() -> None:
    """End as for Ctrl-C, and let no repeat of the signal cut the tidying short."""
    signal.signal(signal.SIGTERM, lambda *_: None)
    raise KeyboardInterrupt


@contextmanager
def children_deaf_to_sigterm() -> Iterator[None]:
    """Processes started in the block, and theirs, outlast a SIGTERM to the whole group."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows sends no signals to process groups.
        yield
        return
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


@cache
def _follow_dvc() -> None:
    """`dvc` dies of SIGTERM without passing it on, and its stage would run on unseen."""
    if (stage := os.environ.get("DVC_STAGE")) and hasattr(os, "getsid"):
        Thread(target=_signal_once_orphaned, args=[stage], daemon=True).start()


def _signal_once_orphaned(stage: str) -> None:
    try:
        parent = psutil.Process()
        while parent.pid != 1 and parent.environ().get("DVC_STAGE") == stage:  # past any shell
            parent = psutil.Process(parent.ppid())
        is_dvc = os.getsid(parent.pid) == os.getsid(0)
    except (psutil.Error, OSError):
        return
    if not is_dvc and parent.pid != 1:
        return  # started by way of a launcher, such as srun
    with suppress(psutil.NoSuchProcess):
        while is_dvc and parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.2)
    os.kill(os.getpid(), signal.SIGTERM)
