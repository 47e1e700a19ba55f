"""Components that share a kind of noise run as one call on a GPU."""

from contextlib import closing
from dataclasses import dataclass
from itertools import islice

import numpy as np
import pytest
import torch
import torch._dynamo  # Its import fails once `torch.Generator` is replaced.
from ruamel.yaml import YAML
from torch.utils._python_dispatch import TorchDispatchMode

from aurora.base.errors import AuroraError
from aurora.bench.made_up import MemoryStore
from aurora.data import feed
from aurora.data.merging import group_components
from aurora.data.mix import Dataset, Ingredient
from aurora.data.shards import Manifest, SourceShards, encode_shard
from aurora.data.variation import Variation
from aurora.noise import NOISES, Blur, Camera, Gaussian, Photons
from aurora.recipes import render_recipe
from aurora.settings import parse_settings

CPU, META = torch.device("cpu"), torch.device("meta")


def create_flat_dataset(mix, levels, side=16):
    """Every patch of a source is uniform, at that source's value in `levels`."""
    store, sources = MemoryStore(), {}
    for name, level in levels.items():
        shard, data = encode_shard({"clean": np.full((64, 3, side, side), level)})
        store.write(shard.name, data)
        sources[name] = SourceShards(False, [shard], [])
    return Dataset(store, Manifest(3, sources), mix)


class KernelCounter(TorchDispatchMode):
    """Counts every operation but views and bare allocations, which launch nothing."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        is_free = operation.is_view or "empty" in operation.name() or "_view" in operation.name()
        self.count += not is_free
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("recipe", ["builtin-grey", "builtin-gpu"])
def test_the_builtin_mix_launches_under_150_kernels_per_step(recipe, monkeypatch):
    # Meta tensors have no values, so this also fails if anything synchronizes with the host.
    generator_type = torch.Generator
    monkeypatch.setattr(torch, "Generator", lambda device: generator_type())
    monkeypatch.setitem(feed.BLOCK_PIXELS, "meta", feed.BLOCK_PIXELS["cuda"])
    monkeypatch.setattr(feed, "MERGING_DEVICES", {"meta"})
    mix = parse_settings(YAML(typ="safe").load(render_recipe(recipe))).mix
    dataset = create_flat_dataset(mix, {part.source: np.uint8(99) for part in mix.values()}, 128)
    loader = feed.Feed(dataset, batch_size=32, patch=128, seed=0, device=META)
    step_count = feed.BLOCK_PIXELS["cuda"] // (32 * 128**2)
    with closing(loader.batches()) as batches, KernelCounter() as kernels:
        assert len(list(islice(batches, step_count))) == step_count
    assert 20 < kernels.count / step_count < 150


def test_each_patch_gets_the_source_augmentation_and_noise_of_its_component(monkeypatch):
    monkeypatch.setattr(feed, "MERGING_DEVICES", {"cpu"})
    mix = {
        "a": Ingredient(source="dark", noise=Gaussian(sigma=5), weight=3),
        "b": Ingredient(source="dark", noise=Photons(shot=0.01, read=10, smear=0)),
        "c": Ingredient(source="light", noise=Gaussian(sigma=20), vary=Variation(exposure=0.5)),
        "d": Ingredient(source="light", noise=Gaussian(sigma=30), vary=Variation(grey=True)),
        "e": Ingredient(source="light", noise=Gaussian(sigma=0), vary=Variation(gamma=2, zoom=2)),
    }
    dataset = create_flat_dataset(mix, {"dark": np.uint8(51), "light": np.uint16(0.8 * 65535)})
    loader = feed.Feed(dataset, batch_size=1024, patch=16, seed=0, device=CPU)
    *_, batch = islice(loader.batches(), 4)

    expected_levels = torch.tensor([0.2, 0.2, 0.4, 0.8, 0.64])[batch.ingredients]
    expected_sigmas = torch.tensor([5.0, 10, 20, 30, 0])[batch.ingredients]
    noise = 255 * (batch.noisy - batch.target)
    torch.testing.assert_close(batch.target.mean((1, 2, 3)), expected_levels)
    torch.testing.assert_close(noise.std((1, 2, 3)), expected_sigmas, rtol=0.2, atol=0)
    is_gray = (noise[:, 0] == noise[:, 1]).all(dim=(1, 2))
    assert torch.equal(is_gray, batch.ingredients >= 3)
    assert torch.equal(next(loader.batches(3)).noisy, batch.noisy)


@pytest.mark.parametrize("kind", [kind for kind, noise in NOISES.items() if noise.mergeable])
def test_merging_leaves_the_noise_of_a_component_unchanged(kind, monkeypatch):
    # Poisson sampling consumes more randomness at some rates, which would shift later draws.
    monkeypatch.setattr(torch, "poisson", lambda rate, generator: rate + rate.sqrt())
    noise = NOISES[kind]()
    # Every field differs, so every field becomes a tensor.
    halved = {
        name: (value[0] / 2, value[1] / 2) if isinstance(value, tuple) else value / 2
        for name, value in vars(noise).items()
    }
    clean = torch.rand(8, 3, 16, 16, generator=torch.Generator().manual_seed(0))
    noises = [noise, NOISES[kind](**halved)]
    components = [Ingredient(source="any", noise=each) for each in noises]
    (group,) = group_components(components, [3, 5], CPU, merge=True)

    merged, first, second = (
        each(clean, torch.Generator().manual_seed(1)) for each in (group.component.noise, *noises)
    )
    # Rounding in the parameters can flip a quantization step in a few pixels.
    assert ((merged - torch.cat([first[:3], second[3:]])).abs() > 1e-4).float().mean() < 0.01
    assert not torch.allclose(first, second)


def test_subclasses_real_pairs_and_other_degradations_stay_separate():
    @dataclass(frozen=True, kw_only=True)
    class CustomCamera(Camera):
        label: str = ""

    noises = [
        CustomCamera(),
        CustomCamera(label="x"),
        None,
        None,
        Blur(),
        Blur(),
        Camera(),
        Camera(),
    ]
    components = [Ingredient(source="any", noise=noise) for noise in noises]
    groups = group_components(components, [1] * 8, CPU, merge=True)
    assert [group.indices for group in groups] == [[0], [1], [2], [3], [4], [5], [6, 7]]
    assert len(group_components(components, [1] * 8, CPU, merge=False)) == 8


def test_a_source_without_training_patches_is_named():
    manifest = Manifest(3, {"tiny": SourceShards(False, [], [])})
    dataset = Dataset(MemoryStore(), manifest, {"own": Ingredient(source="tiny", noise=Gaussian())})
    with pytest.raises(AuroraError, match=r"mix\.own: the source 'tiny' has no training patches"):
        feed.Feed(dataset, batch_size=8, patch=16, seed=0, device=CPU)
