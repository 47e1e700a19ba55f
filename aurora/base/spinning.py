"""Keeping torch's threads from spinning while another program needs their cores.

A GNU OpenMP thread that waits for another spins 300,000 times, some milliseconds, before it
sleeps. If the other has lost its core meanwhile, each of torch's small operations takes that
long, and training takes ten times the processor time or more.
"""

import ctypes
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

#: Long enough to bridge the gap between two operations on a quiet machine.
SHORT_SPINS = {"GOMP_SPINCOUNT": "1000"}

_too_late = False


def limit_spinning() -> None:
    """For this process and its children, unless the user has chosen. torch reads it on import."""
    global _too_late
    if not {*SHORT_SPINS, "OMP_WAIT_POLICY"} & os.environ.keys():
        os.environ.update(SHORT_SPINS)
        _too_late = "torch" in sys.modules


@contextmanager
def short_spins() -> Iterator[None]:
    """The same within a block, for a program that imported torch before Aurora.

    OpenMP spins only 100 times while it has more threads than cores. So a helper thread starts
    a team of that size, which sleeps until the helper ends.
    """
    if not (_too_late and sys.platform == "linux"):
        yield
        return
    process = ctypes.CDLL(None)
    with ThreadPoolExecutor(1) as helper:
        if start_team := getattr(process, "GOMP_parallel", None):
            helper.submit(start_team, process.getpid, None, (os.cpu_count() or 1) + 1, 0).result()
        yield
