"""One owner for a run on storage that several projects share.

A store has no locks, only writes that every later listing shows. So each claim is a file of its
own, numbered one above the last, and a claimant has won if it then sees no rival. The owner keeps
rewriting its claim, which lapses when a waiter has seen it stand still for long enough. No time is
ever written down, so the machines' clocks do not matter.
"""

import json
import logging
import random
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import count
from threading import Event, Thread
from typing import Self

from aurora.base.errors import AuroraError
from aurora.base.stores import Store

FORMAT_VERSION = 1
RENEWAL_SECONDS, POLL_SECONDS = 10.0, 2.0
#: Two minutes. Polls are counted, so an outage that stalls owner and waiter alike does not count.
POLLS_TO_LAPSE = 60
#: How long an owner that is ending tries to say so. Failing that, its lease lapses.
RELEASE_SECONDS = 3.0

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LeasedStore:
    """A store that changes nothing once its claim is superseded, in whichever process it is."""

    store: Store
    claims: Store
    claim: str

    def __str__(self) -> str:
        return str(self.store)

    def __truediv__(self, name: str) -> Self:
        return replace(self, store=self.store / name)

    def names(self) -> list[str]:
        return self.store.names()

    def read(self, name: str) -> bytes:
        return self.store.read(name)

    def write(self, name: str, data: bytes) -> None:
        self._require_lease()
        self.store.write(name, data)

    def delete(self, name: str) -> None:
        self._require_lease()
        self.store.delete(name)

    def _require_lease(self) -> None:
        if _last_number(self.claims.names()) > _number(self.claim):
            raise AuroraError(
                f"another process took over the run in {self.store} while this one was suspended "
                "or cut off; run again to wait for its result"
            )


@contextmanager
def leased(store: Store, holder: str) -> Iterator[LeasedStore]:
    """Wait until `store` has no other owner, and own it for the length of the block.

    No two live processes may use one `holder`, since a claim in that name is taken for a dead one.
    """
    claims, ended = store / "lease", Event()
    claim = _acquire(claims, holder)

    def renew() -> None:
        for renewal in count(1):
            ending = ended.wait(RENEWAL_SECONDS)
            # The run's own next write meets the same fault, and reports it.
            with suppress(AuroraError, OSError):
                claims.write(claim, _record(None if ending else holder, renewal))
            if ending:
                return

    renewer = Thread(target=renew, daemon=True)
    renewer.start()
    try:
        yield LeasedStore(store, claims, claim)
    finally:
        ended.set()
        renewer.join(RELEASE_SECONDS)


def _acquire(claims: Store, holder: str) -> str:
    while True:
        number = _wait_for_turn(claims, holder) + 1
        claim = f"{number:09}-{secrets.token_hex(8)}.json"
        claims.write(claim, _record(holder, 0))
        others = [name for name in claims.names() if name != claim]
        if _last_number(others) < number:
            for name in filter(_number, others):
                claims.delete(name)
            return claim
        claims.delete(claim)  # The rival may withdraw too, so try again at another moment.
        time.sleep(random.uniform(0, POLL_SECONDS))


def _wait_for_turn(claims: Store, holder: str) -> int:
    """The number of the last claim, once that is released, lapsed or this holder's own."""
    before, still = None, 0
    while True:
        names = claims.names()
        number = _last_number(names)
        try:
            latest = {n: claims.read(n) for n in names if number and _number(n) == number}
        except FileNotFoundError:  # It has just been withdrawn or superseded.
            time.sleep(POLL_SECONDS)
            continue
        still = still + 1 if latest == before else 0
        if still >= POLLS_TO_LAPSE or all(_is_free(record, holder) for record in latest.values()):
            return number
        if before is None:
            logger.warning(
                "Another project holds %s; waiting until it is done, or silent for %.0f s",
                claims,
                POLLS_TO_LAPSE * POLL_SECONDS,
            )
        before = latest
        time.sleep(POLL_SECONDS)


def _record(holder: str | None, renewal: int) -> bytes:
    content = {"format_version": FORMAT_VERSION, "holder": holder, "renewal": renewal}
    return json.dumps(content).encode()


def _is_free(record: bytes, holder: str) -> bool:
    try:
        return json.loads(record)["holder"] in (None, holder)
    except (ValueError, KeyError, TypeError):  # Damaged, or a later release's. It can still lapse.
        return False


def _number(name: str) -> int:
    """0 for a file that is no claim."""
    digits = name.partition("-")[0]
    return int(digits) if digits.isdecimal() else 0


def _last_number(names: list[str]) -> int:
    return max(map(_number, names), default=0)
