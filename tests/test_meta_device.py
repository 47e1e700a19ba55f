"""Tensors on the `meta` device have no values, so whatever would wait for a GPU fails on them."""

from contextlib import closing
from dataclasses import replace

import pytest
import torch
import torch._dynamo  # Imported on first use otherwise, which fails with the stand-ins below.
from engine_networks import EVERY_NAME, disturbed
from jobs import smooth_dataset, tiny_job
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from aurora.bench.made_up import made_up_dataset
from aurora.data import feed
from aurora.data.mix import Ingredient
from aurora.data.patches import PrepareSettings
from aurora.inference.engine import Engine
from aurora.networks import NETWORKS
from aurora.noise import NOISES, Downsample, Motion
from aurora.noise.measured import profile_size
from aurora.training.learner import Learner
from aurora.training.losses import LOSSES
from aurora.training.team import Team

META = torch.device("meta")


class AsOnAGpu(TorchDispatchMode):
    """Refuses what `meta` lets pass: mixed devices, and copies that wait for the device's queue."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        result = operation(*args, **kwargs)
        tensors = [x for x in tree_leaves([args, kwargs, result]) if isinstance(x, torch.Tensor)]
        if {x.device.type for x in tensors if x.ndim} == {"cpu", "meta"}:
            assert kwargs.get("non_blocking"), f"{operation} has tensors on both devices"
        return result


@pytest.fixture(autouse=True)
def _lend_meta_what_it_lacks(monkeypatch):
    autocast, generator = torch.autocast, torch.Generator
    monkeypatch.setattr(torch, "autocast", lambda _, *args, **rest: autocast("cpu", *args, **rest))
    monkeypatch.setattr(torch, "Generator", lambda device=None: generator())
    monkeypatch.setitem(feed.BLOCK_PIXELS, "meta", 2**12)


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return smooth_dataset(tmp_path_factory.mktemp("shards"))


@pytest.mark.parametrize(
    "fault",
    [
        lambda x: x.sum().item(),
        lambda x: x[x > 0],
        lambda x: x @ torch.ones(2),
        lambda x: x + torch.ones(2).to(x),
    ],
)
def test_the_check_finds_faults(fault):
    with pytest.raises((RuntimeError, AssertionError)), AsOnAGpu():
        fault(torch.ones(2, device=META))


@pytest.mark.parametrize(
    ("network", "optimizer", "loss"),
    list(zip(NETWORKS, ["gpf", "sgd", "adam", "adamw"] * 3, [*LOSSES] * 3, strict=False)),
)
def test_the_step(dataset, network, optimizer, loss):
    chosen = {"name": optimizer, "basis": "cosine", "weight_decay": 0.1}
    job = tiny_job(dataset, chosen, network, loss=loss, steps=2, freeze_norm_after=0.5)
    learner, batch = Learner(job, Team(META)), torch.empty(2, 8, 3, 16, 16, device=META)
    with AsOnAGpu():
        assert all(learner.step(batch, done).is_meta for done in range(2))


def test_the_step_on_single_noisy_pictures():
    prepare = PrepareSettings(
        channels=2, patch=16, scales=[1], validation_patch=16, validation_patches=1
    )
    single = made_up_dataset({"own": Ingredient(source="own")}, prepare, {"own"})
    patches, rows = torch.empty(8, 2, 16, 16, device=META), torch.empty(8, device=META)
    batch = feed.Batch(patches, patches, rows, rows, patches.new_empty(8, profile_size(2)))
    learner = Learner(tiny_job(single), Team(META))
    learner.step(batch, 0)  # which puts its tables on the device
    with AsOnAGpu():
        assert learner.step(batch, 1).is_meta


@pytest.mark.parametrize("kind", [*NOISES, "gaussian downsample"])
def test_the_feed_and_its_noise(dataset, tmp_path, kind):
    (tmp_path / "kernel.txt").write_text("1 2\n3 4")
    special = {
        "motion": Motion(kernel="kernel.txt", folder=tmp_path),
        "gaussian downsample": Downsample(method="gaussian"),
    }
    mix = {"ramps": Ingredient(source="ramps", noise=special.get(kind) or NOISES[kind]())}
    source = feed.Feed(replace(dataset, mix=mix), batch_size=16, patch=16, seed=0, device=META)
    with closing(source.batches()) as batches:
        next(batches)  # The first block may put tables on the device.
        with AsOnAGpu():
            noisy, clean = next(batches)
    assert (noisy.device, noisy.shape) == (META, clean.shape)


@pytest.mark.parametrize("name", EVERY_NAME)
def test_inference(name, monkeypatch):
    # The engine first tries its quick form on a picture, whose result has no values here.
    monkeypatch.setattr("aurora.inference.engine.Probe.error", lambda *_: 0.0)
    engine = Engine(disturbed(name), META, "bf16" if name in NETWORKS else "fp32")
    monkeypatch.setattr(engine, "_as_written", lambda _: pytest.fail("the quick form failed"))
    batch = torch.empty(2, 3, 37, 50, device=META)
    with AsOnAGpu():
        result = engine(batch)
    assert (result.device, result.shape) == (META, batch.shape)
