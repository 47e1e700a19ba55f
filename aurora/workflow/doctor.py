"""Checks of Ray, the storage and MLflow that take seconds, before work that takes hours."""

import multiprocessing
import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection

from aurora.adapters.ray import cluster_address
from aurora.adapters.storage import STORAGE_VARIABLE, state_storage
from aurora.base.errors import AuroraError
from aurora.settings import Settings
from aurora.training.compute import plan_training
from aurora.training.machines import NODES_VARIABLE, PERHAPS_MORE, this_machine

DEADLINE_SECONDS = 22
ADDRESSES = ("RAY_ADDRESS", STORAGE_VARIABLE, "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI")


@dataclass(frozen=True)
class Finding:
    service: str
    ok: bool
    text: str


def diagnose(settings: Settings) -> list[Finding]:
    checks: dict[str, Callable[[], str]] = {
        "Ray": _check_ray,
        "Storage": _check_storage,
        "MLflow": partial(_check_mlflow, settings),
    }
    if any(map(os.environ.get, ADDRESSES)):
        ray, *others = _find_in_time(checks)
    else:
        ray, *others = (_find(service, check) for service, check in checks.items())
    # With no deadline, since trying a node's GPUs begins with its first import of torch.
    return [_find("Ray", partial(_check_room, settings)) if ray.ok else ray, *others]


def _find_in_time(checks: dict[str, Callable[[], str]]) -> list[Finding]:
    """In processes, because only those can be stopped when a client hangs in native code."""
    running = {}
    for service, check in checks.items():
        answer, sender = multiprocessing.Pipe(duplex=False)
        process = multiprocessing.Process(target=_send, args=(sender, service, check), daemon=True)
        process.start()
        sender.close()
        running[service] = process, answer
    deadline, findings = time.monotonic() + DEADLINE_SECONDS, []
    silent = f"no answer in {DEADLINE_SECONDS} s; check its address and credentials"
    for service, (process, answer) in running.items():
        answered = answer.poll(max(0, deadline - time.monotonic()))
        try:
            findings.append(answer.recv() if answered else Finding(service, False, silent))
        except EOFError:
            findings.append(Finding(service, False, "its client crashed; check its address"))
        process.kill()
        process.join()
    return findings


def _send(sender: Connection, service: str, check: Callable[[], str]) -> None:
    sender.send(_find(service, check))


def _find(service: str, check: Callable[[], str]) -> Finding:
    try:
        return Finding(service, True, check())
    except (AuroraError, OSError) as error:
        return Finding(service, False, str(error))


def _check_ray() -> str:
    if address := cluster_address():
        from aurora.adapters.ray.checks import inspect_cluster

        storage = None
        with suppress(AuroraError, OSError):  # its own check reports that
            _check_storage()
            storage = state_storage(patient=False) / "checks"
        inspect_cluster(address, storage)
    return "answers"


def _check_room(settings: Settings) -> str:
    if address := cluster_address():
        from aurora.adapters.ray.session import possible_nodes, ray_session

        with ray_session():
            nodes = possible_nodes()
    else:
        nodes = [this_machine(os.cpu_count() or 1)]
    plan = plan_training(settings.compute, settings.train, nodes)
    kind = "GPU" if plan.gpus else "CPU"
    room = f"training will take {plan.least} {kind} worker(s) on {address or 'this machine'}"
    if PERHAPS_MORE in nodes:
        room += f" (only live nodes were counted; if it can grow, set {NODES_VARIABLE})"
    return ". ".join([room, " ".join(plan.notes)]) if plan.notes else room


def _check_storage() -> str:
    storage = state_storage(patient=False)
    checks, marker = storage / "checks", secrets.token_hex(8)
    checks.write(marker, b"")
    checks.read(marker)
    checks.names()
    checks.delete(marker)
    return f"{storage} can be written to"


def _check_mlflow(settings: Settings) -> str:
    from aurora.adapters.mlflow.checks import inspect_tracking

    # With `channels: auto`, the default name depends on images that `fetch` has yet to read.
    is_auto = settings.prepare.channels == "auto"
    return inspect_tracking(settings.register.name if is_auto else settings.model_name)
