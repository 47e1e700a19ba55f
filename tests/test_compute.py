"""Fitting workers and trials to machines, and what the doctor says of it."""

import multiprocessing
import os
import re
import socket
import subprocess
import sys
from datetime import timedelta
from types import SimpleNamespace

import psutil
import pytest
import torch
from projects import project_in, settings

from aurora.base import gpus
from aurora.base.errors import AuroraError
from aurora.base.hardware import resolve_device
from aurora.base.outages import OUTAGE_SECONDS
from aurora.base.project import PACKAGE
from aurora.training import machines
from aurora.training.compute import Plan, count_trials, plan_search, plan_training
from aurora.training.machines import PERHAPS_MORE, Node, declared_nodes, this_machine
from aurora.workflow import doctor

AUTOMATIC = {"device": "auto", "workers": "auto", "threads": "auto"}
BARE_HEAD = [Node(0, 0), PERHAPS_MORE]
BROKEN = Node(8, 0, fault="node 7 has an old driver")


def chosen(batch_size=256, patch=32, **compute):
    train = {"batch_size": batch_size, "patch": patch}
    return settings({"compute": AUTOMATIC | compute, "train": train})


def training(nodes, **choices):
    wanted = chosen(**choices)
    return plan_training(wanted.compute, wanted.train, nodes)


def search(nodes, trials=40, **choices):
    return plan_search(chosen(**choices).compute, trials, nodes)


def test_workers_and_trials_fit_the_machines():
    assert (training([Node(2, 0)]), search([Node(2, 0)])) == (Plan(2, 2, 1, 0), Plan(1, 2, 1, 0))
    assert training([Node(1, 0)]) == Plan(1, 1, 1, 0)
    mixed = [Node(4, 0), Node(16, 4, count=2)]
    assert (training(mixed), search(mixed)) == (Plan(8, 8, 4, 1), Plan(1, 16, 2, 0.5))
    assert training([Node(8, 1, count=3)], workers=[2, 8]) == Plan(2, 8, 4, 1)


@pytest.mark.parametrize(
    ("batch_size", "patch", "workers"), [(16, 32, 1), (64, 32, 2), (128, 41, 6), (1024, 32, 8)]
)
def test_each_worker_has_a_batch_worth_a_gpu(batch_size, patch, workers):
    plan = training([Node(64, 8)], batch_size=batch_size, patch=patch)
    assert (plan.most, bool(plan.notes)) == (workers, workers < 8)


def test_workers_take_no_cores_that_would_scatter_them_over_more_nodes():
    assert training([Node(4, 2, count=4)], batch_size=128) == Plan(4, 4, 2, 1)
    assert training([Node(4, 2, count=4)], batch_size=32) == Plan(1, 1, 4, 1)


def test_the_advice_on_idle_gpus_works():
    (note,) = training([Node(64, 8)], batch_size=16).notes
    assert "uses 1 of 8 GPUs" in note
    assert "train.batch_size to 256," in note
    assert training([Node(64, 8)], batch_size=256).most == 8
    assert training([Node(64, 8)], batch_size=16, workers=4).most == 4


@pytest.mark.parametrize(
    ("node", "trials", "at_once", "share"),
    [
        (Node(64, 8), 4, 2, 1),
        (Node(64, 8), 24, 8, 1),
        (Node(64, 8), 32, 16, 0.5),
        (Node(64, 8), 200, 16, 0.5),
        (Node(8, 8), 200, 8, 1),
        (Node(8, 1), 4, 2, 0.5),
    ],
)
def test_trials_share_a_gpu_only_when_none_is_left_idle(node, trials, at_once, share):
    plan = search([node], trials)
    assert (plan.most, plan.gpus) == (at_once, share)


@pytest.mark.parametrize(
    ("nodes", "trial_count", "at_once"),
    [([Node(2, 0)], 4, 2), ([Node(8, 1)], 4, 2), ([Node(64, 8)], 16, 8), ([Node(6, 1, 8)], 16, 8)],
)
def test_automatic_trials_use_every_gpu(nodes, trial_count, at_once):
    assert count_trials(chosen().compute, nodes) == trial_count
    assert search(nodes, trial_count).most == at_once
    assert count_trials(chosen(device="cpu").compute, nodes) == 4


def test_only_automatic_workers_measure_the_network():
    nodes = [Node(6, 1, 8)]
    assert training(nodes, batch_size=64).measures_network
    assert not training(nodes, batch_size=64, workers=2).measures_network
    assert not training(nodes, batch_size=16).measures_network


def test_the_default_timeouts_expire_in_order():
    from aurora.adapters.ray.train import COLLECTIVE_TIMEOUT_FRACTION

    driver = settings().compute.patience_seconds
    assert OUTAGE_SECONDS < COLLECTIVE_TIMEOUT_FRACTION * driver < driver


def test_a_device_is_resolved_as_its_tensors_have_it(monkeypatch):
    assert resolve_device("cpu:0") == torch.empty(1).device
    on_gpu = SimpleNamespace(device=torch.device("cuda", 0))
    monkeypatch.setattr(torch, "empty", lambda *_, device: on_gpu)
    assert resolve_device("cuda").index == resolve_device(torch.device("cuda")).index == 0


def test_no_module_builds_a_cuda_device_itself():
    pattern = re.compile(r"(?<!`)torch\.device\((?!\"(cpu|meta)\"\))")
    assert [path for path in PACKAGE.rglob("*.py") if pattern.search(path.read_text())] == []


def test_a_cluster_says_what_it_can_supply():
    assert declared_nodes("8x6cpu+1gpu, 2 x 16 CPUs") == [Node(6, 1, 8), Node(16, 0, 2)]
    for mistake in ("8", "8x1gpu", "0x4cpu", "8x6cpu;2x4cpu"):
        with pytest.raises(AuroraError, match=r"AURORA_NODES: cannot read .* write 8x6cpu"):
            declared_nodes(mistake)


def test_explicit_choices_are_trusted_where_a_cluster_may_grow():
    asked = {"device": "cuda", "workers": 4}
    assert training(BARE_HEAD, **asked) == Plan(4, 4, 1, 1)
    assert search(BARE_HEAD, **asked) == Plan(1, 4, 1, 1)
    assert training([Node(6, 1), *BARE_HEAD], workers=4, threads=3) == Plan(4, 4, 3, 1)
    assert training(BARE_HEAD, device="cpu") == Plan(1, 1, 1, 0)


@pytest.mark.parametrize("plan", [training, search])
@pytest.mark.parametrize(
    ("nodes", "choices", "message"),
    [
        ([Node(8, 0)], {"device": "cuda"}, "no GPU"),
        (BARE_HEAD, {"workers": 2}, "set AURORA_NODES"),
        ([BROKEN], {"device": "cuda"}, "old driver"),
        ([BROKEN, Node(8, 1)], {}, "old driver"),
    ],
)
def test_a_device_that_cannot_be_had_or_known_is_refused(plan, nodes, choices, message):
    with pytest.raises(AuroraError, match=message):
        plan(nodes, **choices)


def test_workers_that_can_never_run_are_refused():
    with pytest.raises(AuroraError, match="never be more than 2"):
        training([Node(2, 0)], workers=3)
    with pytest.raises(AuroraError, match="leaves batch norm 2 patches"):
        training([Node(64, 8)], batch_size=16, workers=8)


@pytest.mark.parametrize("plan", [training, search])
def test_a_useless_gpu_is_passed_over_with_the_reason(plan):
    assert plan([BROKEN]).gpus == 0
    assert plan([BROKEN]).notes == ("Using CPUs, since node 7 has an old driver.",)
    assert plan([BROKEN, Node(8, 1)], device="cpu").notes == ()


@pytest.fixture
def project(monkeypatch, tmp_path):
    """A project's folder, with the GPUs not yet tried."""
    project_in(tmp_path, monkeypatch)
    monkeypatch.setattr(machines, "local_gpu_faults", gpus.local_gpu_faults.__wrapped__)
    return tmp_path


@pytest.mark.skipif(torch.backends.cuda.is_built(), reason="needs a CPU build of torch")
def test_cards_that_are_listed_but_do_not_compute_are_not_counted(project, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    node = this_machine(4)
    assert node.gpus == 0
    assert "built without CUDA" in node.fault or "Apple" in node.fault


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a working GPU")
def test_inference_passes_over_a_gpu_that_does_not_compute(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert resolve_device("auto").type == "cpu"


def test_the_doctor_says_why_a_gpu_is_not_used(project, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    monkeypatch.setattr(doctor, "_check_mlflow", str)
    automatic, insisting = (doctor.diagnose(chosen(device=d))[0] for d in ("auto", "cuda"))
    assert (automatic.ok, insisting.ok) == (True, False)
    assert all("Apple's GPUs" in finding.text for finding in (automatic, insisting))


def test_the_doctor_needs_no_fork(project, monkeypatch):
    monkeypatch.setenv("AURORA_STORAGE", str(project / "shared"))
    monkeypatch.setattr(doctor, "multiprocessing", multiprocessing.get_context("spawn"))
    monkeypatch.setattr(doctor, "DEADLINE_SECONDS", 120)
    (finding,) = doctor._find_in_time({"Storage": doctor._check_storage})
    assert (finding.ok, finding.text) == (True, f"{project / 'shared'} can be written to")


def test_the_doctors_probe_of_a_node_imports_no_torch():
    code = "import sys, aurora.adapters.ray.probe, aurora.adapters.s3; exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
def test_workers_meet_on_their_ray_address_with_the_runs_timeout(address, monkeypatch, tmp_path):
    from aurora.adapters.ray import rendezvous

    _, loopback = socket.if_nameindex()[0]
    if address not in (found.address for found in psutil.net_if_addrs()[loopback]):
        pytest.skip(f"needs {address}")
    monkeypatch.setattr(rendezvous.ray.util, "get_node_ip_address", lambda: address)
    timeout = timedelta(seconds=1234)
    store = rendezvous._tcp_store(*rendezvous._listen(timeout), timeout)
    store.set("key", "value")
    server = rendezvous._servers.pop()
    assert server.get("key") == b"value"
    in_file = rendezvous._file_store(tmp_path / "store", 1, timeout)
    assert server.timeout == store.timeout == in_file.timeout == timeout

    monkeypatch.setattr(os, "environ", {"GLOO_SOCKET_IFNAME": "chosen"})
    rendezvous._default_to_own_interface()
    assert os.environ == {
        "GLOO_SOCKET_IFNAME": "chosen",
        "NCCL_SOCKET_IFNAME": f"={loopback}",
        "NCCL_SOCKET_FAMILY": "AF_INET6" if ":" in address else "AF_INET",
    }
