"""Where Ray puts trials and workers, on nodes that are told that they have GPUs."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from projects import wait_for

from infra.local import ray_services
from infra.local.layout import Layout
from infra.local.processes import ProcessTree

pytestmark = pytest.mark.cluster

# Aurora's plans and requests, given to Tune and Train with a function that needs no real GPU.
DRIVER = """
import json, os, pathlib, sys, time
sys.path.append(sys.argv[1])
from aurora.adapters.ray.session import possible_nodes, ray_session
from aurora.adapters.ray.train import scaling
from aurora.adapters.ray.tune import trial_resources
from aurora.training.compute import count_trials, plan_search, plan_training
from projects import settings
import ray
from ray import train, tune
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

here = pathlib.Path.cwd()

def record(kind, company):
    place = [ray.get_runtime_context().get_node_id(), *ray.get_gpu_ids(), os.environ["NCCL_DEBUG"]]
    (here / f"{kind}-{os.getpid()}").write_text(json.dumps(place))
    while len(list(here.glob(f"{kind}-*"))) < company:
        time.sleep(0.1)

automatic = {"device": "auto", "workers": "auto", "threads": "auto"}
chosen = settings({"compute": automatic, "train": {"batch_size": 128, "patch": 32}})
with ray_session() as scratch:
    nodes = possible_nodes()
    (here / "faults").write_text(json.dumps([node.fault for node in nodes if node.fault]))
    declared = [node for node in nodes if not node.fault]
    plan = plan_search(chosen.compute, count_trials(chosen.compute, declared), declared)
    tune.Tuner(
        tune.with_resources(lambda _: record("trial", plan.most), trial_resources(plan)),
        tune_config=tune.TuneConfig(num_samples=plan.most),
        run_config=tune.RunConfig(storage_path=str(scratch), verbose=0),
    ).fit()
    DataParallelTrainer(
        lambda: record("worker", 1),
        scaling_config=scaling(plan_training(chosen.compute, chosen.train, declared)),
        run_config=train.RunConfig(storage_path=str(scratch)),
    ).fit()
"""


@pytest.fixture(autouse=True)
def every_service_running():
    """None is needed."""


def start(layout, services, cleanup):
    launched = []
    for name, service in services.items():
        tree = ProcessTree(layout.directory, name)
        cleanup.callback(tree.kill)
        variables = layout.base_variables() | service.variables
        launched.append((service, tree, tree.launch(service.command, variables, layout.scratch)))
    for service, tree, process in launched:
        wait_for(lambda s=service, t=tree: s.ready(t.log.read_text()), process)


@pytest.mark.parametrize(("nodes", "gpus", "nodes_for_workers"), [(1, 8, 1), (4, 2, 2)])
def test_each_trial_and_worker_has_a_gpu_of_its_own(nodes, gpus, nodes_for_workers, tmp_path):
    layout = Layout.create(tmp_path)
    with ExitStack() as cleanup:
        cleanup.callback(layout.release)
        start(layout, {"head": ray_services.head(layout)}, cleanup)
        names = [f"node{number}" for number in range(nodes)]
        size = {"cpus": gpus, "gpus": gpus}
        start(layout, {name: ray_services.node(layout, name, **size) for name in names}, cleanup)
        variables = {"AURORA_NODES": f"{nodes}x{gpus}cpu+{gpus}gpu", "NCCL_DEBUG": "WARN"}
        subprocess.run(
            [sys.executable, "-c", DRIVER, Path(__file__).parents[1]],
            env=os.environ | layout.ray_variables() | variables,
            cwd=tmp_path,
            timeout=400,
            check=True,
        )

    trials, workers = (
        [tuple(json.loads(path.read_text())) for path in tmp_path.glob(f"{kind}-*")]
        for kind in ("trial", "worker")
    )
    assert len(trials) == len(set(trials)) == 8
    assert len(workers) == len(set(workers)) == 4
    assert len({node for node, _, _ in workers}) == nodes_for_workers
    assert {passed_on for _, _, passed_on in workers} == {"WARN"}
    if not torch.cuda.is_available():
        faults = json.loads((tmp_path / "faults").read_text())
        assert ["cannot use its GPU" in fault for fault in faults] == [True] * nodes
