"""CUDA unit tests. `make gpu-check` runs them beside the commands that users run."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.distributed as dist
from engine_networks import EVERY_NAME, batch_of, disturbed, relative_error
from jobs import CPU, assert_identical, gain, smooth_dataset, tiny_job, trained, with_own
from own_networks import Counting, Dropping, Waiting

from aurora import GPF
from aurora.base.errors import AuroraError
from aurora.base.hardware import resolve_device
from aurora.base.stores import FolderStore
from aurora.inference import Denoiser
from aurora.inference.engine import Engine
from aurora.inference.graph import filters
from aurora.networks import NETWORKS
from aurora.networks.weights import Model
from aurora.noise import Blur, Downsample
from aurora.training.checkpoints import latest_checkpoint
from aurora.training.gpf import PROJECTIONS
from aurora.training.gradient_sync import GradientSync
from aurora.training.learner import Learner
from aurora.training.team import Team

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")

GPU = Team(resolve_device())
LEARNING = {"lr": 0.03}


@pytest.fixture
def job(tmp_path):
    return tiny_job(smooth_dataset(tmp_path), LEARNING, steps=120, validate_every=40)


def varied(job, **train):
    return tiny_job(job.dataset, LEARNING, steps=120, validate_every=40, **train)


@pytest.mark.parametrize("name", ["auto", "cuda", "cuda:0", torch.device("cuda")])
def test_every_cuda_device_has_its_index(name):
    assert resolve_device(name) == torch.device("cuda", 0)


@pytest.mark.parametrize("projection", PROJECTIONS)
def test_gpf_steps_as_on_a_cpu(projection):
    gradient, results = torch.linspace(-2, 2, 1001), []
    for device in ("cpu", "cuda"):
        weight = torch.zeros(1001, device=device, requires_grad=True)
        weight.grad = gradient.to(device)
        GPF([weight], lr=0.1, alpha=0.5, beta=7, projection=projection).step()
        results.append(weight.detach().cpu())
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("train", [{}, {"micro_batch": 4}, {"freeze_norm_after": 0.5}])
@pytest.mark.parametrize(("precision", "compiled"), [("bf16", False), ("fp32", True)])
def test_bf16_and_compiled_graphs_follow_plain_fp32(
    job, tmp_path, train, precision, compiled, caplog
):
    """At this rate, any rounding before a freeze moves its cost by decibels, in fp32 too.

    So a run that freezes is compared from a checkpoint of that step, and the others from the start.
    """
    torch.compiler.reset()
    start, differences = 60 if "freeze_norm_after" in train else 0, []
    for seed in range(4):
        plain_job, store = varied(job, seed=seed, **train), FolderStore(tmp_path / f"run-{seed}")
        plain = trained(plain_job, GPU, graphed=False).history
        if start:
            often = replace(plain_job, train=replace(plain_job.train, validate_every=start))
            trained(often, GPU, store, stop_at=start, graphed=False)
        fast_job = varied(job, seed=seed, precision=precision, **train)
        fast = trained(fast_job, GPU, store, compiled=compiled).history
        first = slice(start, start + 10)
        assert fast.losses[first] == pytest.approx(plain.losses[first], rel=0.03)
        assert gain(fast) > 0.5
        differences.append(gain(fast) - gain(plain))
    assert np.mean(differences) == pytest.approx(0, abs=0.3)
    assert "Training without" not in caplog.text


@pytest.mark.parametrize("network", NETWORKS)
def test_every_network_trains_in_the_cosine_basis_as_on_a_cpu(job, network):
    short = tiny_job(job.dataset, {"basis": "cosine"}, network, steps=10)
    # Each device draws noise of its own, so the losses agree only on average.
    on_gpu, on_cpu = (sum(trained(short, team).history.losses) for team in (GPU, CPU))
    assert on_gpu == pytest.approx(on_cpu, rel=0.1)


@pytest.mark.parametrize("noise", [Blur(sigma=0), Downsample(), Downsample(method="gaussian")])
def test_degradations_are_as_on_a_cpu(noise):
    on_gpu, on_cpu = (noise(batch_of(37, 50).to(device), None).cpu() for device in ("cuda", "cpu"))
    torch.testing.assert_close(on_gpu, on_cpu, atol=2.1 / 255, rtol=0)


@pytest.mark.parametrize("optimizer", ["gpf", "sgd", "adam", "adamw"])
@pytest.mark.parametrize("train", [{"precision": "bf16"}, {"micro_batch": 4}])
def test_the_graph_is_used_and_is_the_plain_step(job, optimizer, train, caplog):
    chosen = {"name": optimizer, "basis": "cosine", "weight_decay": 0.01}
    short = tiny_job(job.dataset, chosen, loss="balanced", freeze_norm_after=0.6, **train)
    graphed, plain = trained(short, GPU), trained(short, GPU, graphed=False)
    assert "Training without" not in caplog.text
    assert_identical(graphed.learner.state(), plain.learner.state())
    assert graphed.history == plain.history


def test_a_replayed_step_neither_waits_nor_runs_the_networks_code(job):
    learner, batch = Learner(job, GPU), torch.rand(2, 8, 3, 16, 16, device=GPU.device)
    learner.step(batch, 0)
    learner.network.register_forward_hook(lambda *_: pytest.fail("the network was called"))
    torch.cuda.set_sync_debug_mode("error")
    try:
        learner.step(batch, 1)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize(
    ("network", "replayed"), [(Dropping, True), (Waiting, False), (Counting, False)]
)
def test_a_projects_own_network_is_replayed_if_it_can_be(
    job, network, replayed, monkeypatch, caplog
):
    own = with_own(tiny_job(job.dataset), monkeypatch, network)
    ours, plain = trained(own, GPU), trained(own, GPU, graphed=False)
    assert ("without a CUDA graph" not in caplog.text) == replayed
    assert_identical(ours.learner.state(), plain.learner.state())


@pytest.mark.parametrize("repeatable", [True, False])
def test_the_full_width_keeps_its_graph_and_bf16(job, repeatable, caplog):
    short = tiny_job(job.dataset, {"basis": "cosine"}, precision="bf16", steps=5)
    wide = replace(short, model=replace(short.model, options={"init": "mirrored"}))
    assert trained(wide, GPU, repeatable=repeatable).learner.bf16
    assert "Training without" not in caplog.text


@pytest.mark.parametrize("network", NETWORKS)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_resumed_run_ends_bit_for_bit_the_same(job, tmp_path, network, precision, caplog):
    train = {"steps": 60, "validate_every": 20, "freeze_norm_after": 0.5, "precision": precision}
    short, store = tiny_job(job.dataset, None, network, **train), FolderStore(tmp_path / "run")
    for stop_at in (20, 40, None):
        resumed = trained(short, GPU, store, stop_at)
    whole = trained(short, GPU)
    assert "Training without" not in caplog.text
    assert_identical(resumed.learner.state(), whole.learner.state())
    assert resumed.history == whole.history


def _share_one_gpu(rank, job, folder):
    meeting = dist.FileStore(str(folder / "meeting"), 2)
    dist.init_process_group("gloo", store=meeting, rank=rank, world_size=2)
    team = Team.from_process_group(GPU.device)
    runs = [trained(job, team, graphed=graphed) for graphed in (True, rank == 0, False)]
    modes = [GradientSync.ALL_REDUCE, GradientSync.DDP, GradientSync.DDP]
    assert [run.learner.gradient_sync for run in runs] == modes
    for run in runs[1:]:
        assert_identical(run.learner.state(), runs[0].learner.state())
    dist.destroy_process_group()


def test_ranks_match_with_and_without_cuda_graph(job, tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    short = tiny_job(job.dataset, freeze_norm_after=0.6)
    torch.multiprocessing.spawn(_share_one_gpu, (short, tmp_path), 2)
    assert "Training without" not in capfd.readouterr().err


def _work(rank, size, job, folder):
    torch.cuda.set_device(rank)
    meeting = dist.FileStore(str(folder / "meeting"), size)
    dist.init_process_group("nccl", store=meeting, rank=rank, world_size=size)
    team = Team.from_process_group(resolve_device("cuda"))
    ones = torch.ones(1, device=team.device)
    dist.all_reduce(ones)
    assert ones.item() == size
    trained(job, team, FolderStore(folder / "run"))
    dist.destroy_process_group()


@pytest.mark.parametrize("sync_norm", [False, True])
def test_training_over_nccl(job, tmp_path, sync_norm, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    size = min(2, torch.cuda.device_count())
    if sync_norm and size == 1:
        pytest.skip("needs two GPUs")
    torch.multiprocessing.spawn(_work, (size, varied(job, sync_norm=sync_norm), tmp_path), size)
    assert gain(latest_checkpoint(FolderStore(tmp_path / "run")).history) > 0.5


@pytest.mark.parametrize("name", EVERY_NAME)
@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-3), ("bf16", 0.03)])
@torch.no_grad()
def test_a_gpu_matches_the_plain_network(name, precision, limit):
    network = disturbed(name)
    engine = Engine(network, GPU.device, precision)
    assert relative_error(engine, network, batch_of(37, 50, 2)) < limit


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-3), ("bf16", 0.03)])
@torch.no_grad()
def test_a_gpu_keeps_the_unets_fused_graph_at_any_size(precision, limit, monkeypatch):
    network = disturbed("unet", width=64)
    engine = Engine(network, GPU.device, precision)
    monkeypatch.setattr(engine, "_as_written", lambda _: pytest.fail("the quick form failed"))
    assert engine.precision == precision
    assert sum(filter.adds for filter in filters(engine.module).values()) == 12
    for shape in [(5, 3), (64, 64), (131, 77)]:
        assert relative_error(engine, network, batch_of(*shape)) < limit


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize(
    ("name", "ensemble"), [("auroranet", False), ("unet", False), ("unet", True)]
)
def test_a_gpu_denoises_tiles_as_a_cpu_does(dtype, name, ensemble):
    model = Model(disturbed(name, width=64))
    image = np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (12, 2603, 3), dtype)
    on_gpu, on_cpu = (
        Denoiser(model, device).denoise(image, ensemble=ensemble) for device in ("cuda", "cpu")
    )
    assert np.abs(on_gpu.astype(int) - on_cpu).max() <= 1
    with pytest.raises(AuroraError, match="CPU"):
        Denoiser(model, "cuda", "int8")
