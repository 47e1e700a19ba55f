"""Messages between a training run's driver and its workers.

`ray.train.report` is a barrier and reaches the driver only when the run ends, so it carries the
checkpoints alone. This module imports no torch, since the actor's process imports it.
"""

import asyncio
import pickle
from queue import Empty
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


class _MailboxActor:
    def __init__(self) -> None:
        self._events: asyncio.Queue[bytes] = asyncio.Queue()
        self._stop_requested = False

    async def put_event(self, event: bytes) -> None:
        self._events.put_nowait(event)

    async def get_event(self, timeout: float | None) -> bytes | None:
        try:
            return await asyncio.wait_for(self._events.get(), timeout)
        except TimeoutError:
            return None

    async def request_stop(self) -> None:
        self._stop_requested = True

    async def is_stop_requested(self) -> bool:
        return self._stop_requested


class Mailbox:
    """Lives on the node that creates it. It is a queue, as `logging.QueueHandler` expects."""

    def __init__(self) -> None:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor_class: Any = ray.remote(_MailboxActor)
        self._actor = actor_class.options(num_cpus=0, scheduling_strategy=here).remote()

    def put_nowait(self, event: object) -> None:
        # As bytes, or the actor would import torch to deserialize it.
        ray.get(self._actor.put_event.remote(pickle.dumps(event)))

    def get(self, timeout: float | None = None) -> Any:
        """Raise `queue.Empty` after `timeout` seconds."""
        if (event := ray.get(self._actor.get_event.remote(timeout))) is None:
            raise Empty
        return pickle.loads(event)

    def request_stop(self) -> None:
        self._actor.request_stop.remote()

    def is_stop_requested(self) -> bool:
        return ray.get(self._actor.is_stop_requested.remote())
