"""Every call into Ray's private API. Ray 2.61 has no public equivalent for any of them."""

import json
import os
from pkgutil import resolve_name
from subprocess import Popen
from typing import Any

import ray

from aurora.base.errors import AuroraError

_STATE, _WORKER = "ray._private.state:state", "ray._private.worker:global_worker"


def get_draining_node_ids() -> set[str]:
    return set(_resolve(f"{_STATE}.get_draining_nodes")())


def get_available_resources() -> dict[str, dict[str, float]]:
    """Return the unreserved resources of each node, by node id."""
    return _resolve(f"{_STATE}.available_resources_per_node")()


def get_daemon_processes() -> list["Popen[bytes]"]:
    """Return the processes that this driver's `ray.init("local")` started."""
    daemons = _resolve(f"{_WORKER}.node.all_processes")
    return [daemon.process for (daemon,) in daemons.values()]


def get_train_controllers() -> list[Any]:
    """Return handles to this job's live Ray Train controllers, which have a method `abort`."""
    class_name = _resolve(
        "ray.train.v2._internal.execution.controller:TrainController.abort"
    ).__qualname__.partition(".")[0]
    get_handle = _resolve(f"{_WORKER}.core_worker.get_actor_handle")
    job_id = ray.JobID.from_hex(ray.get_runtime_context().get_job_id())
    return [
        get_handle(ray.ActorID.from_hex(actor_id))
        for actor_id, actor in _resolve(f"{_STATE}.actor_table")(None, job_id).items()
        if actor["ActorClassName"] == class_name and actor["State"] != "DEAD"
    ]


def get_job_runtime_env() -> dict[str, Any]:
    """Return the `runtime_env` of the Ray job that runs this driver, before `ray.init`."""
    variable = _resolve("ray._private.runtime_env.constants:RAY_JOB_CONFIG_JSON_ENV_VAR")
    return json.loads(os.environ.get(variable, "{}")).get("runtime_env", {})


def _resolve(name: str) -> Any:
    try:
        return resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise AuroraError(
            f"Ray {ray.__version__} has no {name}; install the release in constraints.txt"
        ) from error
