"""Sitting out a service's outage, audibly and not for ever."""

import logging
import time
from collections.abc import Callable
from typing import TypeVar

from tenacity import (
    RetryCallState,
    Retrying,
    retry_if_exception,
    stop_after_delay,
    wait_random_exponential,
)

OUTAGE_SECONDS = 600
#: The longest pause. Each is random, so that threads which failed together do not return together.
RETRY_SECONDS = 4
SECONDS_PER_WARNING = 30

logger = logging.getLogger(__name__)
_warned_at: dict[str, float] = {}

Result = TypeVar("Result")


def patiently(
    service: str,
    is_outage: Callable[[BaseException], bool],
    action: Callable[[], Result],
    seconds: float | None = None,
) -> Result:
    """Call `action`, which must be safe to repeat, until `service` is back or `seconds` are up."""
    limit = OUTAGE_SECONDS if seconds is None else seconds

    def warn(state: RetryCallState) -> None:
        now = time.monotonic()
        if now - _warned_at.get(service, -SECONDS_PER_WARNING) >= SECONDS_PER_WARNING:
            _warned_at[service] = now
            span = f"{limit // 60:g} minutes" if limit >= 120 else f"{limit:g} seconds"
            logger.warning("%s is not answering; trying for up to %s", service, span)

    return Retrying(
        retry=retry_if_exception(is_outage),
        stop=stop_after_delay(limit),
        wait=wait_random_exponential(0.5, RETRY_SECONDS),
        before_sleep=warn,
        reraise=True,
    )(action)
