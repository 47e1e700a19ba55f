"""Following work that Ray does in the background, so that nothing waits for ever in silence."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from queue import Empty
from typing import Any

import ray

from aurora.adapters.ray.background import BackgroundCall
from aurora.adapters.ray.session import log_path
from aurora.base.errors import AuroraError

SECONDS_BETWEEN_WARNINGS = 60

logger = logging.getLogger(__name__)


def watch(
    work: Callable[[], object],
    abort: Callable[[], None],
    next_event: Callable[[float], Any],
    patience: float,
) -> Iterator[Any]:
    """Run `work`, and yield its events until it ends. An event that is an error is raised.

    `next_event(seconds)` waits that long, and raises `Empty` if nothing came. `abort` ends the
    work, if the watch ends first.
    """
    call = BackgroundCall(work, abort)
    try:
        yield from _events(call.outcome, next_event, patience)
    finally:
        call.end()


def _events(
    outcome: Future[object], next_event: Callable[[float], Any], patience: float
) -> Iterator[Any]:
    silence = _Silence(patience)
    while True:
        ended = outcome.done()
        try:
            event = next_event(1)
        except Empty:
            if ended:
                break
            silence.check()
            continue
        if isinstance(event, AuroraError):
            raise event
        yield event
        silence = _Silence(patience)
    if error := outcome.exception():
        cause = str(error).strip().splitlines()[-1:]
        raise AuroraError(f"Ray gave up: {''.join(cause)} (log: {log_path()})") from error


def watch_future(future: Future[Any], patience: float) -> Any:
    silence = _Silence(patience)
    while not wait([future], timeout=1).done:
        silence.check()
    return future.result()


class _Silence:
    def __init__(self, patience: float) -> None:
        self._began, self._patience, self._warnings = time.monotonic(), patience, 0

    def check(self) -> None:
        seconds = time.monotonic() - self._began
        if seconds > self._patience:
            raise AuroraError(
                f"no progress for {seconds:.0f} s, with {_resources()}; add machines, lower "
                f"compute.workers or raise compute.patience_seconds (log: {log_path()})"
            )
        if seconds > (self._warnings + 1) * SECONDS_BETWEEN_WARNINGS:
            self._warnings += 1
            logger.warning("No news for %.0f s, with %s", seconds, _resources())


def _resources() -> str:
    total, free = ray.cluster_resources(), ray.available_resources()
    counts = (f"{free.get(kind, 0):g} of {total.get(kind, 0):g} {kind}s" for kind in ("CPU", "GPU"))
    return f"{' and '.join(counts)} free"
