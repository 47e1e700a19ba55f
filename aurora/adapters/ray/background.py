"""Calls of Ray that block, each on a thread that is out of Ray before Ray shuts down.

A thread that still waits in `ray.get` goes on reading what `ray.shutdown` frees, and the process
may crash in place of reporting why it stopped.
"""

import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import Thread

from ray.exceptions import RayError

#: Only a call whose cluster has stopped answering takes this long to end.
SECONDS_TO_END = 10

_calls: set["BackgroundCall"] = set()


class BackgroundCall:
    def __init__(self, call: Callable[[], object], abort: Callable[[], None]) -> None:
        """Start `call`. `abort` makes it return soon, and may be called again and again."""
        self.outcome: Future[object] = Future()
        self._abort = abort
        self._thread = Thread(target=self._run, args=[call], name="aurora-ray", daemon=True)
        _calls.add(self)
        self._thread.start()

    def end(self) -> None:
        deadline = time.monotonic() + SECONDS_TO_END
        while self._thread.is_alive() and time.monotonic() < deadline and self in _calls:
            with suppress(RayError):  # It would hide the reason for ending.
                self._abort()
            self._thread.join(0.1)
        _calls.discard(self)

    def _run(self, call: Callable[[], object]) -> None:
        try:
            self.outcome.set_result(call())
        except BaseException as error:
            self.outcome.set_exception(error)


def end_background_calls() -> None:
    """Also those whose events nobody reads any more."""
    for call in list(_calls):
        call.end()
