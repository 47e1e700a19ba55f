"""Joining a Ray cluster, or starting a private one."""

import os
import secrets
import signal
import site
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import ray

from aurora.adapters.ray import cluster_address
from aurora.adapters.ray.background import end_background_calls
from aurora.adapters.ray.nodes import possible_nodes
from aurora.adapters.ray.private import get_daemon_processes, get_job_runtime_env
from aurora.base.gpus import local_gpu_faults
from aurora.base.privacy import NO_TELEMETRY
from aurora.base.project import PACKAGE, state_folder
from aurora.base.spinning import SHORT_SPINS
from aurora.base.terminal import chatter_to
from aurora.base.termination import children_deaf_to_sigterm, interrupt, on_sigterm

__all__ = ["log_path", "possible_nodes", "ray_session"]

OBJECT_STORE_BYTES = 200 * 2**20
#: The driver's variables that begin like this go to the workers.
PASSED_ON = ("GLOO_", "NCCL_", "TORCH_NCCL_")


def log_path() -> Path:
    return state_folder() / "logs" / "ray.log"


@contextmanager
def ray_session() -> Iterator[Path]:
    """Connect for the length of the block, and yield a scratch folder."""
    # Not under TMPDIR, which may be too long for the paths of Ray's sockets.
    scratch = TemporaryDirectory(prefix="aurora-", dir="/tmp", ignore_cleanup_errors=True)
    with chatter_to(log_path()), scratch as folder, on_sigterm(interrupt):
        try:
            if address := cluster_address():
                _join_cluster(address)
            else:
                _start_private_ray(Path(folder))
            signal.signal(signal.SIGTERM, lambda *_: interrupt())  # Ray put its own in place
            yield Path(folder)
        finally:
            try:
                end_background_calls()
            finally:
                ray.shutdown()


def _join_cluster(address: str) -> None:
    # Inside a Ray job, `ray.init` rejects any field or variable that the job's runtime_env also
    # has. With the override, ours replace the job's, so they must include the job's values.
    job = get_job_runtime_env()
    tuning = {name: value for name, value in os.environ.items() if name.startswith(PASSED_ON)}
    runtime_env = {
        "py_modules": [str(PACKAGE), *job.get("py_modules", [])],
        "env_vars": SHORT_SPINS | job.get("env_vars", {}) | tuning | NO_TELEMETRY,
        "excludes": [],  # A job's pattern, such as "data", would also apply to PACKAGE.
    }
    with _environment({"RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}):
        ray.init(address, runtime_env=runtime_env)


def _start_private_ray(home: Path) -> None:
    # A head asks three clouds' metadata addresses where it is, unless this file is in its home.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    for name in (".aws", ".cache"):
        (home / name).symlink_to(Path.home() / name)
    _, loopback = socket.if_nameindex()[0]
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    gpus = _usable_gpus()
    inherited = {
        "HOME": str(home),
        "PYTHONUSERBASE": site.getuserbase(),
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
        "CUDA_VISIBLE_DEVICES": ",".join(gpus),
    }
    # Ray must outlast a signal to the whole process group, or no checkpoint could be written.
    with _environment(inherited), children_deaf_to_sigterm():
        ray.init(
            "local",
            num_gpus=len(gpus),
            include_dashboard=False,
            object_store_memory=OBJECT_STORE_BYTES,
            _temp_dir=str(home),
        )
    # They hold nothing of value, and `ray.shutdown` would wait in vain for each to heed SIGTERM.
    for daemon in get_daemon_processes():
        daemon.terminate = partial(_kill_family, psutil.Process(daemon.pid))  # type: ignore[method-assign]


def _kill_family(parent: psutil.Process) -> None:
    with suppress(psutil.NoSuchProcess):
        for process in [parent, *parent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _usable_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES would name them."""
    faults, visible = local_gpu_faults(), os.environ.get("CUDA_VISIBLE_DEVICES")
    names = visible.split(",") if visible else map(str, range(len(faults)))
    return [name for name, fault in zip(names, faults, strict=False) if not fault]


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables:
            del os.environ[name]
        os.environ.update(before)
