"""One real Ray session: its private calls, a reported run, and work that is cut short."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from aurora.base.errors import AuroraError
from aurora.base.project import PACKAGE

# In a process of its own, as a stage is.
DRIVER = """
import json, sys, threading
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, sys.argv[1])
from jobs import smooth_dataset, tiny_job
from projects import settings

from aurora.adapters.ray import private
from aurora.adapters.ray.session import ray_session
from aurora.adapters.ray.train import train_on_ray
from aurora.adapters.ray.tune import search_on_ray
from aurora.base.errors import AuroraError
from aurora.base.stores import FolderStore
from aurora.search.space import Space
from aurora.search.trials import Search
from aurora.training.compute import Plan
import ray
from ray.train.torch import TorchTrainer

here, seen = Path.cwd(), {}
chosen = settings({"tune": {"trials": 2, "steps": 10**6, "first_check": 10**5}})
compute, alone = chosen.compute, Plan(1, 1, 1, 0)
job = tiny_job(smooth_dataset(here / "shards"), steps=10**6, validate_every=10**5)

def left():
    return sum(thread.name == "aurora-ray" for thread in threading.enumerate())

def fail(name, events):
    try:
        list(events)
    except AuroraError as error:
        seen[name] = [str(error), left()]

def shutdown(real=ray.shutdown):
    seen["at shutdown"] = left()
    real()

def call_private_api():
    node_ids = [node["NodeID"] for node in ray.nodes()]
    return {
        "get_train_controllers": [hasattr(c, "abort") for c in private.get_train_controllers()],
        "get_job_runtime_env": private.get_job_runtime_env(),
        "get_draining_node_ids": list(private.get_draining_node_ids()),
        "get_available_resources": list(private.get_available_resources()) == node_ids,
        "get_daemon_processes": {p.poll() for p in private.get_daemon_processes()} == {None},
    }

def fit(trainer, real=TorchTrainer.fit):
    result = real(trainer)
    pointers = [Path(checkpoint.path, "pointer.json") for checkpoint, _ in result.best_checkpoints]
    seen["result"] = [result.metrics, [json.loads(path.read_text())["uri"] for path in pointers]]

ray.shutdown, TorchTrainer.fit = shutdown, fit
with ray_session() as scratch:
    short, always = tiny_job(job.dataset, steps=10), replace(compute, checkpoint_seconds=0)
    for progress in train_on_ray(short, FolderStore(here / "short"), always, alone, scratch):
        if progress.step == 1:
            seen["private"] = call_private_api()

    store, hasty = FolderStore(here / "checkpoints"), replace(compute, patience_seconds=0.1)
    fail("starting", train_on_ray(job, store, hasty, Plan(99, 99, 1, 0), scratch))

    damaged = tiny_job(smooth_dataset(here / "damaged"))
    for shard in (here / "damaged").iterdir():
        shard.write_bytes(b"damaged")
    fail("refused", train_on_ray(damaged, store, compute, alone, scratch))

    search = Search(chosen.tune, Space(chosen.tune, chosen.optimizer), FolderStore(here / "trials"))
    unread = search_on_ray(search, job, compute, alone, scratch)
    next(unread)
    seen["searching"] = left()
seen["ended trials"] = len(search.ended)
(here / "seen.json").write_text(json.dumps(seen))
"""


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("session")


@pytest.fixture(scope="module")
def seen(directory):
    command = [sys.executable, "-c", DRIVER, Path(__file__).parent]
    subprocess.run(command, cwd=directory, check=True, timeout=300)
    return json.loads((directory / "seen.json").read_text())


def test_rays_result_has_the_metrics_and_points_to_our_checkpoints(seen, directory):
    metrics, uris = seen["result"]
    assert uris == sorted(map(str, (directory / "short").glob("step-*")))
    assert (len(uris), metrics["uri"], metrics["step"]) == (2, uris[-1], 10)
    assert metrics["loss"] > 0 < metrics["validation_psnr"]


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("get_train_controllers", [True]),
        ("get_job_runtime_env", {}),
        ("get_draining_node_ids", []),
        ("get_available_resources", True),
        ("get_daemon_processes", True),
    ],
)
def test_each_private_call_works_in_this_ray_release(seen, call, expected):
    assert seen["private"][call] == expected


def test_a_private_call_that_ray_removed_is_named(monkeypatch):
    from aurora.adapters.ray import private

    monkeypatch.delattr("ray._private.state.GlobalState.get_draining_nodes")
    with pytest.raises(AuroraError, match=r"has no ray\._private\.state:state\.get_draining_nodes"):
        private.get_draining_node_ids()


def test_one_module_has_all_private_calls():
    pattern = re.compile(r"\bray\.[\w.]*(\b_private|\b_internal|internal_kv)")
    users = [path.name for path in PACKAGE.rglob("*.py") if pattern.search(path.read_text())]
    assert users == ["private.py"]


def test_an_error_or_a_reader_that_leaves_ends_the_work_first(seen):
    for name, cause in (("starting", "no progress"), ("refused", "is corrupted")):
        message, threads = seen[name]
        assert cause in message
        assert threads == 0
    assert (seen["searching"], seen["at shutdown"], seen["ended trials"]) == (1, 0, 0)
