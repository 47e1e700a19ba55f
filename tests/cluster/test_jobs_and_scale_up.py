"""The driver inside a Ray job, and under the autoscaler. Each test starts its own head."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
from projects import Project, wait_for

from aurora.base.privacy import NO_TELEMETRY
from infra.local import ray_services
from infra.local.layout import Layout
from infra.local.processes import ProcessTree

pytestmark = pytest.mark.cluster

JOB_DRIVER = """
import json, os, pathlib, sys
from aurora.adapters.ray.session import ray_session
import ray

@ray.remote(num_cpus=0)
def inspect_worker():
    import aurora.data, job_module
    return {"variables": dict(os.environ), "aurora": aurora.data.__file__, "job": job_module.VALUE}

with ray_session():
    pathlib.Path(sys.argv[1]).write_text(json.dumps(ray.get(inspect_worker.remote())))
"""

BACKLOG_DRIVER = """
import os, time
from aurora.adapters.ray.session import ray_session
from aurora.adapters.ray.tasks import cluster_executor
import psutil, ray

def get_pid_after(seconds):
    time.sleep(seconds)
    return os.getpid()

def kill_own_node():
    for process in psutil.Process().parents():
        if process.name() == "raylet":
            return process.kill()

with ray_session():
    assert len(ray.nodes()) == 1, "prepare started a node"
    ray.get(ray.remote(get_pid_after).remote(0))  # An unconstrained task does start a node.
    while not ray.available_resources().get("CPU"):
        time.sleep(0.1)

with cluster_executor(120) as (executor, parallelism):
    assert parallelism == 1
    backlog = [executor.submit(get_pid_after, 1) for _ in range(6)]
    assert os.getpid() not in [task.result() for task in backlog]
    ray.remote(num_cpus=0.5, max_retries=0)(kill_own_node).remote()
    while "CPU" in ray.cluster_resources():
        time.sleep(0.1)
    assert executor.submit(get_pid_after, 0).result() == os.getpid()
    assert len(ray.nodes()) == 2, "pending tasks started a node"
"""


@pytest.fixture(autouse=True)
def every_service_running():
    """None is needed."""


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def layout(tmp_path, cleanup):
    layout = Layout.create(tmp_path)
    cleanup.callback(layout.release)
    return layout


def start_head(service, layout, cleanup):
    tree = ProcessTree(layout.directory, "head")
    cleanup.callback(tree.kill)
    variables = layout.base_variables() | service.variables
    process = tree.launch(service.command, variables, layout.scratch)
    wait_for(lambda: service.ready(tree.log.read_text()), process)


def test_workers_get_the_runtime_env_of_the_job_and_of_the_driver(layout, cleanup, tmp_path):
    start_head(ray_services.head(layout, dashboard=True), layout, cleanup)
    (module := tmp_path / "job_module").mkdir()
    (module / "__init__.py").write_text("VALUE = 7")
    (tmp_path / "driver.py").write_text(JOB_DRIVER)
    variables = {"NCCL_DEBUG": "INFO", "GOMP_SPINCOUNT": "5", "AURORA_PROJECT_REVISION": "HEAD"}
    runtime_env = {
        "env_vars": variables | {"MLFLOW_DISABLE_TELEMETRY": "true"},
        "py_modules": [str(module)],
        "excludes": ["data"],
    }
    dashboard = f"http://127.0.0.1:{layout.ports['ray-dashboard']}"

    Project(tmp_path, **layout.base_variables() | layout.ray_variables()).run(
        *("ray", "job", "submit", f"--address={dashboard}"),
        *(f"--runtime-env-json={json.dumps(runtime_env)}", "--"),
        *("python", tmp_path / "driver.py", tmp_path / "worker.json"),
    )

    worker = json.loads((tmp_path / "worker.json").read_text())
    assert (variables | NO_TELEMETRY).items() <= worker["variables"].items()
    assert worker["job"] == 7
    assert worker["aurora"].startswith(str(layout.scratch))


def test_prepare_starts_no_gpu_node(layout, cleanup, tmp_path):
    start_head(ray_services.autoscaler(layout, gpus=1), layout, cleanup)
    variables = layout.ray_variables() | {"AURORA_NODES": "2x1cpu+1gpu"}
    variables["AURORA_STORAGE"] = str(tmp_path / "storage")
    project = Project.create(tmp_path / "project", **variables)

    project.run("dvc", "repro", "prepare")
    assert project.read("build/shards/manifest.json")

    subprocess.run(
        [sys.executable, "-c", BACKLOG_DRIVER], env=os.environ | variables, timeout=300, check=True
    )
