"""Whether a cluster can do the job, asked before anything is spent on it."""

import secrets
import socket
from urllib.parse import urlsplit

import ray
from ray.exceptions import AuthenticationError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from aurora.adapters.ray.probe import package_versions, probe
from aurora.adapters.ray.session import ray_session
from aurora.base.errors import AuroraError
from aurora.base.stores import Store


def inspect_cluster(address: str, storage: Store | None) -> None:
    """Refuse a cluster unless every live node has the right packages and `storage`."""
    if "://" in address:
        raise AuroraError("RAY_ADDRESS must be the head's HOST:PORT, used from one of its nodes")
    if address != "auto":
        try:
            head = urlsplit(f"//{address}")
            socket.create_connection((head.hostname, head.port or 0), timeout=5).close()
        except (OSError, ValueError) as error:
            raise AuroraError(f"no answer at {address} ({error}); check RAY_ADDRESS") from None
    try:
        with ray_session():
            _inspect_nodes(storage)
    except (AuthenticationError, ConnectionError, RuntimeError) as error:
        raise AuroraError(
            f"cannot join {address} ({' '.join(str(error).split())[:240]}); run on one of its "
            "nodes, with its RAY_AUTH_TOKEN and its versions of Ray and Python"
        ) from None


def _inspect_nodes(storage: Store | None) -> None:
    marker = secrets.token_hex(8)
    task = ray.remote(num_cpus=0)(probe)
    nodes = [node for node in ray.nodes() if node["Alive"] and "CPU" in node["Resources"]]
    if storage:
        storage.write(marker, b"")
    try:
        answers = [
            task.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            ).remote(package_versions(), storage, marker)
            for node in nodes
        ]
        for node, problem in zip(nodes, ray.get(answers), strict=True):
            if problem:
                raise AuroraError(f"node {node['NodeManagerAddress']} {problem}")
    finally:
        if storage:
            storage.delete(marker)
