"""Ray tasks behind the standard `Executor` interface, on nodes that are already running.

An autoscaler starts any node that has a CPU for a pending task, including GPU nodes.
"""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayTaskError, TaskUnschedulableError

from aurora.adapters.ray.session import ray_session
from aurora.adapters.ray.watching import watch_future
from aurora.base.errors import AuroraError

#: Tasks in flight hold their images in the driver's memory.
MAX_TASKS = 64


class _Task(Future[Any]):
    def __init__(self, remote: Future[Any], run_locally: Callable[[], Any], timeout: float) -> None:
        super().__init__()
        self._remote, self._run_locally, self._timeout = remote, run_locally, timeout

    def result(self, timeout: float | None = None) -> Any:
        try:
            return watch_future(self._remote, self._timeout)
        except TaskUnschedulableError:  # All the selected nodes have left the cluster.
            return self._run_locally()
        except RayTaskError as error:
            raise error.cause if isinstance(error.cause, AuroraError) else error from None


class _RayExecutor(Executor):
    def __init__(self, node_ids: list[str], timeout: float) -> None:
        # No new node can match this selector, so pending tasks cause no scale-up.
        self._remote = ray.remote(label_selector={"ray.io/node-id": f"in({','.join(node_ids)})"})
        self._timeout = timeout

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        remote = self._remote(function).remote(*args, **kwargs).future()
        return _Task(remote, partial(function, *args, **kwargs), self._timeout)


@contextmanager
def cluster_executor(timeout: float) -> Iterator[tuple[Executor, int] | None]:
    """Yield an executor and its parallelism, or None if no running node has a free CPU."""
    with ray_session():
        node_ids = [n["NodeID"] for n in ray.nodes() if n["Alive"] and "CPU" in n["Resources"]]
        parallelism = min(int(ray.available_resources().get("CPU", 0)), MAX_TASKS)
        yield (_RayExecutor(node_ids, timeout), parallelism) if parallelism else None
