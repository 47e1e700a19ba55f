"""Request cancellation and bounded error messages for `mlflow models serve`.

MLflow runs each request in a thread that outlives its timeout, and quotes the request's body in
its error messages. It has no public hook for either, so the model wraps its request handler.
"""

import asyncio
import logging
import sys
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from threading import Event, Lock
from typing import Any

from mlflow.exceptions import MlflowException

from aurora.base.errors import AuroraError

#: MLflow puts the cause of an error before or after the quoted body, so both ends are kept.
MESSAGE_HEAD_LENGTH, MESSAGE_TAIL_LENGTH = 250, 350
LOCK_POLL_SECONDS = 0.1

_Handler = Callable[..., Awaitable[Any]]

logger = logging.getLogger(__name__)
#: `asyncio.to_thread` copies it into the request's thread. It is None outside the server.
_cancellation: ContextVar[Event | None] = ContextVar("cancellation", default=None)


def install_request_hooks() -> None:
    """Call this while the model loads, which precedes the creation of the server's routes."""
    if "mlflow.pyfunc.scoring_server.app" not in sys.modules:
        return
    server: Any = sys.modules["mlflow.pyfunc.scoring_server"]
    if catch_errors := getattr(server, "_async_catch_mlflow_exception", None):
        server._async_catch_mlflow_exception = lambda handler: catch_errors(_wrap_handler(handler))
    else:
        logger.warning("This MLflow release cannot cancel requests or shorten error messages")


def raise_if_cancelled() -> None:
    if (cancellation := _cancellation.get()) and cancellation.is_set():
        raise AuroraError("the request timed out or its client disconnected")


@contextmanager
def acquire_unless_cancelled(lock: Lock) -> Iterator[None]:
    while not lock.acquire(timeout=LOCK_POLL_SECONDS):
        raise_if_cancelled()
    try:
        yield
    finally:
        lock.release()


def _wrap_handler(handler: _Handler) -> _Handler:
    @wraps(handler)
    async def handle_request(request: Any) -> Any:
        await request.body()  # It is cached, and the only message left is `http.disconnect`.
        _cancellation.set(cancellation := Event())
        # That message also follows the 504 of MLflow's timeout middleware.
        disconnect = asyncio.create_task(request.receive())
        disconnect.add_done_callback(lambda _: cancellation.set())
        try:
            return await handler(request)
        except MlflowException as error:
            error.message = _shorten_message(error.message)
            raise
        finally:
            disconnect.cancel()

    return handle_request


def _shorten_message(message: str) -> str:
    if (omitted_count := len(message) - MESSAGE_HEAD_LENGTH - MESSAGE_TAIL_LENGTH) <= 0:
        return message
    head, tail = message[:MESSAGE_HEAD_LENGTH], message[-MESSAGE_TAIL_LENGTH:]
    return f"{head} [{omitted_count:,} characters omitted] {tail}"
