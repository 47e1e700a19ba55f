"""Two hosts as Debian sets them up, each in namespaces of its own and joined only to the other."""

import json
import os
import re
import secrets
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from disturbances import NO_SEARCH, ONE_TRIAL
from projects import Project, wait_for

from aurora.base.privacy import NO_TELEMETRY
from infra.local.processes import ProcessTree
from infra.local.ray_services import OBJECT_STORE_BYTES, hiding

pytestmark = pytest.mark.cluster

CHECKOUT = Path(__file__).parents[2]
ADDRESSES = ["10.77.0.1", "10.77.0.2"]
HEAD = f"{ADDRESSES[0]}:6379"
#: Prints the runs that the dashboard's Train page lists.
LIST_RUNS = """
import ray
from ray.train.v2._internal.state.state_actor import get_state_actor
ray.init()
for run in ray.get(get_state_actor().get_train_runs.remote()).values():
    print(run.name, run.status.value)
"""


@pytest.fixture(autouse=True)
def every_service_running():
    """None is needed."""


class Host:
    def __init__(self, folder, name, cleanup):
        self._folder, self._name, self._cleanup = folder, name, cleanup
        (folder / name).write_text(f"127.0.0.1 localhost\n127.0.1.1 {name}\n")
        script = (
            f"hostname {name}; mount --bind {shlex.quote(str(folder / name))} /etc/hosts; "
            "ip link set lo up; echo ready; exec sleep infinity"
        )
        command = ["unshare", "--net", "--uts", "--mount", "sh", "-ec", script]
        (holder,) = self._launch(name, command, os.environ, "ready").members()
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount", "--wd=."]

    def run(self, command):
        return subprocess.check_output([*self.enter, *command.split()], text=True)

    def start_ray(self, variables, flags, wrapper=()):
        command = [*self.enter, *wrapper, Path(sys.executable).with_name("ray"), "start", "--block"]
        command += ["--num-cpus=1", f"--object-store-memory={OBJECT_STORE_BYTES}", *flags]
        self._launch(f"{self._name}-ray", command, variables, "Ray runtime started")

    def _launch(self, name, command, variables, ready):
        tree = ProcessTree(self._folder, name)
        self._cleanup.callback(tree.kill)
        process = tree.launch(command, variables, self._folder)
        wait_for(lambda: ready in tree.log.read_text(), process)
        return tree


@pytest.fixture
def hosts(tmp_path):
    trial = "unshare --net --uts --mount ip link add one type veth peer name two"
    if subprocess.run(trial, shell=True, capture_output=True).returncode:
        pytest.skip("needs root, `ip`, and a kernel with network namespaces and veth")
    with ExitStack() as cleanup:
        pair = [Host(tmp_path, name, cleanup) for name in ("first", "second")]
        pair[0].run(f"ip link add wire0 type veth peer name wire1 netns {pair[1].pid}")
        for number, (host, address) in enumerate(zip(pair, ADDRESSES, strict=True)):
            host.run(f"ip address add {address}/24 dev wire{number}")
            host.run(f"ip link set wire{number} up")
        yield pair


@pytest.fixture
def short_folder():
    """For the paths of Ray's sockets."""
    with TemporaryDirectory(prefix="aurora-", dir="/tmp") as folder:
        yield folder


def test_two_hosts_train_to_the_local_weights_unless_their_link_is_slow(
    short_folder, hosts, projects, undisturbed, tmp_path
):
    first, second = hosts
    assert second.run("getent ahostsv4 second").startswith("127.0.1.1")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # or the head looks for a cloud
    shared = {"HOME": str(tmp_path), "RAY_AUTH_MODE": "token"}
    shared["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
    bare = shared | NO_TELEMETRY | {"PATH": os.environ["PATH"]}
    head = ["--head", "--include-dashboard=false", f"--node-ip-address={ADDRESSES[0]}"]
    first.start_ray(bare, [*head, f"--temp-dir={short_folder}"])
    second.start_ray(bare, [f"--address={HEAD}"], hiding([Path("/tmp"), CHECKOUT], tmp_path))

    variables = shared | {"RAY_ADDRESS": HEAD, "AURORA_STORAGE": str(tmp_path / "storage")}
    project = Project.create(projects / "hosts", ONE_TRIAL, **variables)
    for name in [name for name in project.variables if name.endswith("_SOCKET_IFNAME")]:
        del project.variables[name]
    assert "Training on 2 CPU" in project.run(*first.enter, "dvc", "repro", "train")
    assert project.outcome() == undisturbed.outcome()
    runs = project.run(*first.enter, "python", "-c", LIST_RUNS)
    assert re.search(r"^train-\S+ FINISHED$", runs, re.MULTILINE)

    # The gradient's 70 kB now take 0.3 s, many times the whole step on one host.
    first.run("tc qdisc add dev wire0 root tbf rate 2mbit burst 4k latency 5s")
    automatic = {"compute": {"workers": "auto"}, "train": {"steps": 20}}
    project.configure(NO_SEARCH, automatic)
    output = project.run(*first.enter, "dvc", "repro", "train")
    assert re.search(r"With 2 worker\(s\), .* the all-reduce is \d{3,}\.\d ms", output)
    assert "Using 1 of 2 workers" in output
    assert re.findall(r"Training on (\d) CPU", output) == ["1"]
    (allocation,) = (tmp_path / "storage").glob("checkpoints/*/allocation-*")
    assert json.loads(allocation.read_text())["count"] == 1
