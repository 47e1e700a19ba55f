"""What the workers of a run are running on, in words."""

from collections.abc import Collection

import ray
import torch

from aurora.adapters.ray import cluster_address
from aurora.training.compute import Plan

_MODEL = "accelerator_type:"


def describe_hardware(plan: Plan, worker_counts: Collection[int]) -> str:
    """Ask once the workers are up, since their nodes may have been started for them."""
    least, most = min(worker_counts), max(worker_counts)
    count = str(most) if least == most else f"{least} to {most}"
    if plan.gpus:
        models = (name.removeprefix(_MODEL) for name in ray.cluster_resources() if _MODEL in name)
        kind = f"a GPU each ({', '.join(sorted(models)) or 'of unknown model'})"
    else:
        processor = None if cluster_address() else torch.cpu.get_capabilities().get("cpu_name")
        kind = f"{plan.threads} CPU thread(s) each" + (f" ({processor})" if processor else "")
    return (
        f"{count} worker(s) with {kind}, on {'a cluster' if cluster_address() else 'one machine'}"
    )
