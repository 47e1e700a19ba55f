"""How Ray's head and nodes are started on one machine."""

import os
import shlex
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from aurora.base.files import write_json
from infra.local.layout import LOOPBACK, NODES, Layout
from infra.local.services import Service

FAKE_PROVIDER = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
#: The id that this provider expects of the head.
FAKE_HEAD = "f" * 51 + "0" * 5
OBJECT_STORE_BYTES = 512 * 2**20

# Ray stays on loopback only in its single-machine mode, in which `ray start` refuses to add a
# node. This lifts the refusal in the launcher alone; the daemons that it starts keep the mode.
RAY_ON_LOOPBACK = f"""
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER = True
services.get_node_ip_address = lambda address=None: "{LOOPBACK}"
main()
"""


def head(layout: Layout, dashboard: bool = False) -> Service:
    """The `dashboard` serves the Jobs API."""
    return _ray(layout, "ray-head", [*_head_flags(layout, dashboard), "--no-monitor"])


def node(
    layout: Layout, name: str, hidden: Sequence[Path] = (), cpus: int = 1, gpus: int = 0
) -> Service:
    flags = [f"--address={layout.ray_variables()['RAY_ADDRESS']}"]
    flags += [f"--num-cpus={cpus}", f"--num-gpus={gpus}"]
    return _ray(layout, name, flags, hidden)


def autoscaler(layout: Layout, hidden: Sequence[Path] = (), gpus: int = 0) -> Service:
    """A head with Ray's real autoscaler, whose machines are processes under it."""
    worker = {"CPU": 1, "GPU": gpus, "object_store_memory": OBJECT_STORE_BYTES}
    definition = {
        "cluster_name": "aurora",
        "max_workers": NODES,
        "idle_timeout_minutes": 5,
        "provider": {
            # By its own name, it wants a file of defaults that Ray's wheel lacks.
            "type": "external",
            "module": FAKE_PROVIDER,
            "gcs_address": layout.ray_variables()["RAY_ADDRESS"],
            "launch_multiple": True,
            "disable_node_updaters": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "worker": {"resources": worker, "node_config": {}, "max_workers": NODES},
        },
        "file_mounts": {},
    }
    for commands in ("initialization", "setup", "head_setup", "worker_setup", "worker_start_ray"):
        definition[f"{commands}_commands"] = []
    path = layout.scratch / "autoscaler.json"
    write_json(path, definition | {"cluster_synced_files": []})
    service = _ray(
        layout, "scaling", [*_head_flags(layout), f"--autoscaling-config={path}"], hidden
    )
    variables = {
        "AUTOSCALER_UPDATE_INTERVAL_S": "1",
        "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD,
        "RAY_FAKE_CLUSTER": "1",
        "RAY_enable_autoscaler_v2": "1",
    }
    return replace(service, variables=service.variables | variables)


def _head_flags(layout: Layout, dashboard: bool = False) -> list[str]:
    return [
        "--head",
        f"--port={layout.ports['ray']}",
        "--num-cpus=0",
        "--num-gpus=0",
        f"--include-dashboard={dashboard}",
        f"--dashboard-port={layout.ports['ray-dashboard']}",
        f"--ray-client-server-port={layout.ports['ray-client']}",
    ]


def _ray(layout: Layout, name: str, flags: list[str], hidden: Sequence[Path] = ()) -> Service:
    command = [*hiding(hidden, layout.scratch), sys.executable, "-c", RAY_ON_LOOPBACK]
    command += ["start", "--block", *flags]
    command += [f"--node-ip-address={LOOPBACK}", f"--object-store-memory={OBJECT_STORE_BYTES}"]
    # A folder each, or nodes would share the code that drivers ship, and race for socket names.
    command += [f"--temp-dir={layout.scratch / name}"]
    # Nodes that share a machine cannot share Ray's default ports; 0 takes any free one.
    command += ["--dashboard-agent-listen-port=0", "--min-worker-port=0", "--max-worker-port=0"]
    variables = {**layout.ray_variables(), **layout.s3_variables()}
    del variables["RAY_ADDRESS"]
    variables["RAY_enable_metrics_collection"] = "0"
    return Service(command, variables, lambda log: "Ray runtime started" in log)


def hiding(hidden: Sequence[Path], *visible: Path) -> list[str]:
    """A command prefix under which `hidden` folders are empty, but for Python and `visible`."""
    if not hidden:
        return []
    kept = [shlex.quote(str(path)) for path in (sys.base_prefix, sys.prefix, *visible)]
    # An open descriptor still leads to a folder after its parent has been covered.
    steps = [f"exec {fd}<{path}" for fd, path in enumerate(kept, 3)]
    for folder in sorted(hidden, reverse=True):  # inner folders first
        steps.append(f"mount -t tmpfs hidden {shlex.quote(str(folder))}")
    for fd, path in enumerate(kept, 3):
        steps.append(f"mkdir -p {path}")
        steps.append(f"mount --no-canonicalize --bind /proc/self/fd/{fd} {path}")
        steps.append(f"exec {fd}<&-")
    script = "; ".join([*steps, 'exec "$@"'])
    as_user = ["--map-root-user"] if os.geteuid() else []
    return ["unshare", "--mount", *as_user, "sh", "-ec", script, "hide"]
