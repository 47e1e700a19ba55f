import subprocess
import sys
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
import torch._inductor.config
import torch.distributed as dist
from jobs import CPU, assert_identical, gain, smooth_dataset, tiny_job, trained
from scipy import fft

from aurora.base.errors import AuroraError
from aurora.base.hardware import has_fast_bf16
from aurora.base.stores import FolderStore
from aurora.bench.plain import LoopGPF
from aurora.data.feed import Feed
from aurora.networks.weights import snapshot
from aurora.training.checkpoints import Checkpoint, latest_checkpoint, save_checkpoint
from aurora.training.learner import Learner, initial_network
from aurora.training.loop import DivergedError, Training
from aurora.training.optimizers import FlatOptimizer, build_optimizer, rate_factor
from aurora.training.results import trained_model
from aurora.training.team import Team

#: Mild enough that rounding errors are not magnified from step to step.
GENTLE = {"beta": 5.0, "lr": 0.01}


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return smooth_dataset(tmp_path_factory.mktemp("shards"))


@pytest.fixture
def store(tmp_path):
    return FolderStore(tmp_path / "checkpoints")


def batches(job, rank=0, workers=1):
    size, patch, seed = job.train.batch_size, job.train.patch, job.train.seed
    share = {"rank": rank, "workers": workers, "device": CPU.device}
    feed = Feed(job.dataset, batch_size=size, patch=patch, seed=seed, **share)
    return list(islice(feed.batches(), job.train.steps))


def plainly_trained(job, parts_of_each_step):
    """Parameters after the textbook loop: NCHW, fp32, a gradient summed over the parts."""
    network = initial_network(job)
    optimizer = LoopGPF(network.parameters(), job.optimizer)
    for step, parts in enumerate(parts_of_each_step):
        network.zero_grad()
        for noisy, clean in parts:
            error = network(noisy.contiguous()) - clean
            (error.square().sum() / (2 * job.train.batch_size)).backward()
        optimizer.settings = replace(
            job.optimizer, lr=job.optimizer.lr * rate_factor(job.train, step)
        )
        optimizer.step()
    return dict(network.named_parameters())


def assert_same_update(job, state, expected):
    start = snapshot(initial_network(job))
    moved, should = (
        torch.cat([(weights[name] - start[name]).flatten() for name in expected])
        for weights in (state, expected)
    )
    assert (moved - should).norm() < 1e-3 * should.norm()


def _work(rank, size, job, folder, plans):
    torch.set_num_threads(1)
    meeting = dist.FileStore(str(folder / "meeting"), size)
    dist.init_process_group("gloo", store=meeting, rank=rank, world_size=size)
    for name, stop_at in plans:
        training = Training(
            job,
            Team.from_process_group(CPU.device),
            FolderStore(folder / name),
            checkpoint_seconds=1000,
            # Only the last member gets notice, and it is not the one that saves.
            stop=lambda: rank == size - 1 and training.history.step == stop_at,  # noqa: B023
        )
        assert list(training.run())[-1].step == (stop_at or job.train.steps)
        if rank == 0:
            assert latest_checkpoint(FolderStore(folder / name)).history == training.history
    dist.destroy_process_group()


def train_together(size, job, folder, plans, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torch.multiprocessing.spawn(_work, (size, job, folder, plans), nprocs=size)
    return {name: latest_checkpoint(FolderStore(folder / name)) for name, _ in plans}


@pytest.mark.parametrize("micro_batch", [8, 4])
def test_the_fast_loop_computes_what_the_plain_one_does(dataset, micro_batch):
    job = tiny_job(dataset, GENTLE, steps=6, micro_batch=micro_batch)
    steps = [zip(n.split(micro_batch), c.split(micro_batch), strict=True) for n, c in batches(job)]
    assert_same_update(job, snapshot(trained(job).learner.network), plainly_trained(job, steps))


def test_two_workers_equal_one_process_on_the_same_half_batches(dataset, tmp_path, monkeypatch):
    job = tiny_job(dataset, GENTLE, steps=6)
    ddp = train_together(2, job, tmp_path, [("run", None)], monkeypatch)["run"]
    halves = zip(batches(job, 0, 2), batches(job, 1, 2), strict=True)
    assert_same_update(job, ddp.tensors["network"], plainly_trained(job, halves))


def test_three_uneven_accumulating_workers_resume_exactly(dataset, tmp_path, monkeypatch):
    job = tiny_job(dataset, batch_size=26, micro_batch=5, freeze_norm_after=0.6)
    plans = [("whole", None), ("broken", 5), ("broken", 15), ("broken", None)]
    runs = train_together(3, job, tmp_path, plans, monkeypatch)
    assert_identical(runs["broken"].tensors, runs["whole"].tensors)
    assert runs["broken"].history == runs["whole"].history


def test_slow_steps_get_more_looks_and_compute_the_same(dataset, store, monkeypatch):
    job = tiny_job(dataset)
    whole = trained(job)
    monkeypatch.setattr("aurora.training.loop.SECONDS_PER_LOOK", 0)
    answers = iter([False, False, True])
    stopped = Training(job, CPU, store, checkpoint_seconds=1000, stop=lambda: next(answers))
    assert [progress.step for progress in stopped.run()] == [1, 2, 3]
    assert latest_checkpoint(store).history.step == 3
    resumed = trained(job, checkpoints=store)
    assert_identical(resumed.learner.state(), whole.learner.state())
    assert resumed.history == whole.history


@pytest.mark.parametrize("optimizer", ["gpf", "sgd", "adam"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_resumed_run_ends_bit_for_bit_the_same(dataset, store, optimizer, precision):
    job = tiny_job(dataset, {"name": optimizer}, precision=precision, freeze_norm_after=0.6)
    whole = trained(job)
    for stop_at in (5, 15, None):
        resumed = trained(job, checkpoints=store, stop_at=stop_at)
    assert_identical(resumed.learner.state(), whole.learner.state())
    assert_identical(resumed.best, whole.best)
    assert resumed.history == whole.history
    assert len(store.names()) == 2, "old checkpoints are pruned"


def test_bf16_follows_fp32(dataset):
    losses = [trained(tiny_job(dataset, precision=p)).history.losses for p in ("bf16", "fp32")]
    assert losses[0] == pytest.approx(losses[1], rel=0.02)
    assert losses[0] != losses[1]


@pytest.mark.skipif(not has_fast_bf16(CPU.device), reason="this CPU has no bf16")
def test_bf16_follows_fp32_through_frozen_batch_norm(dataset, store):
    def gap(seed):
        train = {"steps": 120, "validate_every": 60, "freeze_norm_after": 0.5, "seed": seed}
        fp32, bf16 = (
            tiny_job(dataset, {"lr": 0.03}, precision=p, **train) for p in ("fp32", "bf16")
        )
        for progress in (plain := Training(fp32, CPU)).run():
            if progress.step == 60:
                save_checkpoint(store / str(seed), Checkpoint(plain.history, plain.learner.state()))
        return gain(trained(bf16, checkpoints=store / str(seed)).history) - gain(plain.history)

    # At this rate, rounding alone moves one seed's result by a tenth of a decibel or more.
    assert sum(map(gap, range(3))) / 3 == pytest.approx(0, abs=0.3)


def test_training_learns_and_keeps_the_best_average(dataset):
    job = tiny_job(dataset, {"lr": 0.03}, steps=80, validate_every=20)
    run = trained(job)
    provenance = trained_model(job, run.best, run.history, []).provenance
    best = max(score.value for score in run.history.scores.values())
    assert provenance["validation_psnr"] == pytest.approx(best, abs=1e-3)
    assert best > provenance["validation_input_psnr"] + 0.5


def test_the_average_follows_its_formula(dataset):
    job = tiny_job(dataset, steps=4, ema=0.2)
    learner = Learner(job, CPU)
    expected = learner.network.compress.weight.detach().clone()
    for done, batch in enumerate(batches(job)):
        learner.step(batch, done)
        decay = min(0.2, (1 + done) / (10 + done))
        expected = decay * expected + (1 - decay) * learner.network.compress.weight.detach()
    torch.testing.assert_close(learner.average.compress.weight, expected, rtol=1e-5, atol=1e-10)


def test_a_corrupted_checkpoint_is_named_and_passed_over(dataset, store, caplog):
    job = tiny_job(dataset)
    trained(job, checkpoints=store, stop_at=10)
    newest = store.names()[-1]
    store.write(newest, store.read(newest)[:-4] + b"\1\2\3\4")
    resumed = trained(job, checkpoints=store)
    assert f"{newest} is corrupted" in caplog.text
    assert_identical(resumed.learner.state(), trained(job).learner.state())


def test_a_corrupted_shard_is_named_and_never_trained_on(tmp_path, store):
    dataset = smooth_dataset(tmp_path)
    name = dataset.manifest.sources["ramps"].train[1].name
    data = bytearray(dataset.store.read(name))
    data[len(data) // 2] ^= 1
    dataset.store.write(name, data)
    with pytest.raises(AuroraError, match=f"{name} is corrupted"):
        trained(tiny_job(dataset), checkpoints=store)
    assert store.names() == []


def test_divergence_stops_with_the_last_good_checkpoint(dataset, store):
    trained(tiny_job(dataset), checkpoints=store, stop_at=5)
    with pytest.raises(DivergedError, match=r"loss at step 7 .*optimizer\.lr .*is step 6 "):
        trained(tiny_job(dataset, {"lr": 1e30}), checkpoints=store)
    assert latest_checkpoint(store).history.step == 6


def test_the_key_follows_the_mathematics_and_the_data_alone(dataset, tmp_path):
    key = tiny_job(dataset).key
    assert tiny_job(smooth_dataset(tmp_path / "moved")).key == key
    assert tiny_job(smooth_dataset(tmp_path / "other", seed=1)).key != key
    assert key not in (tiny_job(dataset, seed=1).key, tiny_job(dataset, {"beta": 1.0}).key)


def test_the_core_imports_on_a_bare_host():
    modules = "aurora.training.loop, aurora.scores.metrics, aurora.inference, aurora.bench.suite"
    banned = "{'ray', 'mlflow', 'dvc', 'pydantic', 'boto3', 'pyvips', 'rich'}"
    code = f"import sys, {modules}; print(*{banned} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_compiling_without_a_compiler_trains_as_usual(dataset, monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    job = tiny_job(dataset, steps=3)
    with torch._inductor.config.patch({"cpp.cxx": ("no-such-compiler",)}):
        compiled = trained(job, compiled=True)
    assert "without torch.compile" in caplog.text
    assert "C++ compiler" in caplog.text
    assert_identical(compiled.learner.state(), trained(job).learner.state())


def test_in_the_cosine_basis_each_frequency_takes_a_step_of_its_own(dataset):
    shapes = [(1, 2, 3, 3), (5,), (2, 3, 5, 5), (3, 1, 3, 3), (2, 2, 1, 3)]
    network = torch.nn.ParameterList(map(torch.zeros, shapes)).to(memory_format=torch.channels_last)
    signs = {"lr": 1, "alpha": 1, "beta": 1e9, "projection": "tanh", "basis": "cosine"}
    optimizer = FlatOptimizer([{"params": list(network)}], tiny_job(dataset, signs).optimizer)
    # All taps have nearly the same gradient, which on its own would move them all alike.
    optimizer.gradient.normal_(1, 0.01, generator=torch.Generator().manual_seed(0))

    def coefficients(taps):
        return fft.dctn(taps.detach(), axes=range(2, taps.ndim), norm="ortho")

    expected = [-np.sign(coefficients(weight.grad)) for weight in network]
    optimizer.step(torch.tensor(1.0))
    for weight, signs in zip(network, expected, strict=True):
        np.testing.assert_allclose(coefficients(weight), signs, atol=1e-5)


@pytest.mark.parametrize("name", ["gpf", "sgd", "adam", "adamw"])
def test_the_flat_optimiser_steps_and_remembers_as_the_usual_one(dataset, name):
    settings = tiny_job(
        dataset, {"name": name, "lr": 0.1, "beta": 2, "weight_decay": 0.3}
    ).optimizer
    ours, theirs = ([torch.linspace(-1, 2, n).requires_grad_() for n in (5, 7)] for _ in range(2))

    def groups(weights):
        return [{"params": weights[:1]}, {"params": weights[1:], "lr": 0.02, "weight_decay": 0.1}]

    flat, usual = FlatOptimizer(groups(ours), settings), build_optimizer(groups(theirs), settings)
    for share in (0.5, 1.0, 0.1):
        for own, other, group, lr in zip(
            ours, theirs, usual.param_groups, (0.1, 0.02), strict=True
        ):
            other.grad, group["lr"] = own.grad.copy_(own.detach().cos()).clone(), lr * share
        flat.step(torch.tensor(share))
        usual.step()
    torch.testing.assert_close(ours, theirs)
    state = usual.state_dict()["state"]
    remembered = {f"{n}.{key}": value for n in state for key, value in state[n].items()}
    torch.testing.assert_close(flat.moments, remembered)


def test_the_basis_changes_nothing_for_a_linear_optimiser(dataset):
    taps, cosine = (
        trained(tiny_job(dataset, {"name": "sgd", "lr": 1e-3, "basis": basis}, steps=5)).learner
        for basis in ("taps", "cosine")
    )
    torch.testing.assert_close(taps.state()["network"], cosine.state()["network"])
