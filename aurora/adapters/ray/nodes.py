"""The nodes that there are, or that there can be, and whether their GPUs work."""

import os
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import TaskUnschedulableError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from aurora.adapters.ray import cluster_address
from aurora.adapters.ray.private import get_available_resources, get_draining_node_ids
from aurora.base.errors import AuroraError
from aurora.base.gpus import gpu_fault
from aurora.training.machines import (
    NODES_VARIABLE,
    PERHAPS_MORE,
    Node,
    declared_nodes,
    this_machine,
)

#: Enough for a node's first import of torch for CUDA.
GPU_TRIAL_SECONDS = 120


def possible_nodes() -> list[Node]:
    """What a cluster declares, or else what it has now. Ray does not tell how far it can grow."""
    if not cluster_address():
        return [this_machine(int(ray.cluster_resources()["CPU"]))]
    live = _live_nodes()
    if declared := declared_nodes(os.environ.get(NODES_VARIABLE, "")):
        return declared + [Node(0, 0, fault=node.fault) for node in live if node.fault]
    return [*live, PERHAPS_MORE]


def require_gpu(index: int) -> None:
    """For a worker, whose node may have started after the plan was made."""
    if fault := _own_fault([index]):
        raise AuroraError(fault)


def own_node_is_leaving() -> bool:
    """Whether this node is being drained, as `ray start --block` has it on SIGTERM."""
    return ray.get_runtime_context().get_node_id() in get_draining_node_ids()


def _live_nodes() -> list[Node]:
    offers = {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}
    faults = _gpu_faults(offers)
    return [
        Node(int(has.get("CPU", 0)), 0, fault=faults[node])
        if faults.get(node)
        else Node(int(has.get("CPU", 0)), int(has.get("GPU", 0)))
        for node, has in offers.items()
    ]


def _gpu_faults(offers: dict[str, dict[str, Any]]) -> dict[str, str]:
    """Try the GPUs of the nodes. Those that are busy or leaving are left to `require_gpu`."""
    free, trials = get_available_resources(), {}
    for node, has in offers.items():
        if (gpus := has.get("GPU")) and free.get(node, {}).get("GPU") == gpus:
            there = NodeAffinitySchedulingStrategy(node, soft=False)
            task = ray.remote(num_cpus=0, num_gpus=gpus)(_own_fault)
            trials[task.options(scheduling_strategy=there).remote(list(range(int(gpus))))] = node
    done, late = ray.wait(list(trials), num_returns=len(trials), timeout=GPU_TRIAL_SECONDS)
    for trial in late:
        ray.cancel(trial)
    faults = {}
    for trial in done:
        with suppress(TaskUnschedulableError):
            faults[trials[trial]] = ray.get(trial)
    return faults


def _own_fault(indices: list[int]) -> str:
    fault = next(filter(None, map(gpu_fault, indices)), "")
    return fault and f"node {ray.util.get_node_ip_address()} cannot use its GPU: {fault}"
