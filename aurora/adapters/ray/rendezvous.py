"""A torch process group that meets in a file, or on the node's Ray address alone.

torch's own rendezvous listens on every interface and asks DNS about its peers, even for a run
that never leaves the machine.
"""

import os
import secrets
import socket
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import ray
import torch
import torch.distributed as dist
from ray.train.torch import TorchConfig, get_device

from aurora.adapters.ray.nodes import require_gpu

#: Keeps the first worker's server alive.
_servers: list[dist.TCPStore] = []


@dataclass
class PrivateTorchConfig(TorchConfig):
    #: A folder that all workers share, if they do.
    folder: Path | None = None

    @property
    def backend_cls(self) -> type:
        return _Backend


class _Backend(TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: PrivateTorchConfig) -> None:
        size, timeout = len(worker_group), timedelta(seconds=backend_config.timeout_s)
        if backend_config.folder:
            meet = partial(_file_store, backend_config.folder / secrets.token_hex(8), size)
        else:
            meet = partial(_tcp_store, *worker_group.execute_single(0, _listen, timeout))
        joining = [
            worker_group.execute_single_async(rank, _join, meet, rank, size, timeout)
            for rank in range(size)
        ]
        ray.get(joining)


def _own_address() -> tuple[socket.AddressFamily, str]:
    """The address by which Ray reaches this node, which may have been given as a name."""
    family, *_, address = socket.getaddrinfo(ray.util.get_node_ip_address(), None)[0]
    return family, str(address[0])


def _listen(timeout: timedelta) -> tuple[str, int]:
    family, host = _own_address()
    listener = socket.create_server((host, 0), family=family)
    port = listener.getsockname()[1]
    server = dist.TCPStore(
        host,
        port,
        is_master=True,
        timeout=timeout,
        wait_for_workers=False,
        master_listen_fd=listener.detach(),
    )
    _servers.append(server)
    return host, port


# torch's classes cannot be pickled, so workers are sent these functions.
def _file_store(path: Path, size: int, timeout: timedelta) -> dist.Store:
    store = dist.FileStore(str(path), size)
    store.set_timeout(timeout)
    return store


def _tcp_store(host: str, port: int, timeout: timedelta) -> dist.Store:
    return dist.TCPStore(host, port, timeout=timeout)


def _default_to_own_interface() -> None:
    """Gloo would take the host name's address, often 127.0.1.1, and NCCL whatever comes first."""
    family, host = _own_address()
    for interface, addresses in psutil.net_if_addrs().items():
        if host in (address.address for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            if "NCCL_SOCKET_IFNAME" not in os.environ:
                os.environ["NCCL_SOCKET_IFNAME"] = f"={interface}"  # the name, not a prefix
                os.environ.setdefault("NCCL_SOCKET_FAMILY", family.name)


def _join(
    meet: Callable[[timedelta], dist.Store], rank: int, size: int, timeout: timedelta
) -> None:
    device = get_device()
    if device.type == "cuda":
        require_gpu(device.index)
        torch.cuda.set_device(device)
    _default_to_own_interface()
    backend = "nccl" if device.type == "cuda" else "gloo"
    dist.init_process_group(
        backend, store=meet(timeout), rank=rank, world_size=size, timeout=timeout
    )
