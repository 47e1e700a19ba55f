from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs import CPU, assert_identical, smooth_dataset, store_shard

from aurora.base.errors import AuroraError
from aurora.base.stores import FolderStore
from aurora.data import pieces, sharding
from aurora.data.feed import Feed, apportion
from aurora.data.mix import Dataset, Ingredient
from aurora.data.patches import PrepareSettings, origins, tile
from aurora.data.reader import WINDOW_SHARDS, PatchReader
from aurora.data.shards import Manifest, SourceShards, copy_shards, encode_shard, read_shard
from aurora.images.codec import encode_png
from aurora.sources.folders import Folders, Images
from aurora.sources.gather import FetchSettings, gather

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)
PREPARE = PrepareSettings(
    channels=3, patch=16, scales=[1, 0.7], validation_patch=24, validation_patches=4
)


class MemoryStore(dict):
    def __init__(self):
        self.reads = []

    def read(self, name):
        self.reads.append(name)
        return self[name]

    write = dict.__setitem__


def numbered_shards(store, sizes):
    """Each patch is filled with its own number."""
    numbers = np.split(np.arange(sum(sizes), dtype=np.uint16), np.cumsum(sizes)[:-1])
    return [
        store_shard(store, clean=np.tile(n[:, None, None, None], (1, 1, 3, 3))) for n in numbers
    ]


def read(store, shards, stretches, size=2, **share):
    with ThreadPoolExecutor(1) as loaders:
        reader = PatchReader(store, shards, size=size, seed=1, loaders=loaders, **share)
        return [reader.read(*stretch) for stretch in stretches]


def numbers_in(patches):
    return patches["clean"][:, 0, 0, 0].tolist()


@seeded
@given(st.integers(8, 64), st.integers(0, 400))
def test_the_fewest_patches_cover_every_pixel(size, extra):
    starts = origins(size + extra, size)
    assert (starts[0], starts[-1]) == (0, extra)
    assert all(0 < gap <= size for gap in np.diff(starts))
    assert (len(starts) - 1) * size < size + extra


@seeded
@given(st.integers(8, 40), st.integers(8, 40))
def test_both_sides_of_a_pair_are_cut_alike(height, width):
    image = np.arange(height * width * 3).reshape(height, width, 3)
    patches = tile({"clean": image, "noisy": image + 1}, 8)
    assert all(np.array_equal(patch["noisy"], patch["clean"] + 1) for patch in patches)
    assert np.array_equal(np.unique([patch["clean"] for patch in patches]), image.ravel())


@seeded
@given(st.sampled_from(["uint8", "uint16"]), st.sampled_from([1, 3]), st.integers(1, 9))
def test_a_shard_gives_back_its_patches(dtype, channels, rows):
    patches = np.random.default_rng(rows).integers(0, 2**16, (rows, channels, 5, 5)).astype(dtype)
    shard, data = encode_shard({"clean": patches, "noisy": patches[::-1]})
    store = MemoryStore()
    store.write(shard.name, data)
    loaded = read_shard(store, shard.name)
    np.testing.assert_array_equal(loaded["clean"], patches, strict=True)
    np.testing.assert_array_equal(loaded["noisy"], patches[::-1], strict=True)


@seeded
@given(st.lists(st.integers(1, 9), min_size=4, max_size=60), st.integers(1, 4), st.integers(0, 3))
def test_workers_share_out_each_epoch_without_overlap(sizes, workers, epoch):
    store, share = MemoryStore(), sum(sizes) // workers
    shards = numbered_shards(store, sizes)
    seen = []
    for rank in range(workers):
        (patches,) = read(store, shards, [(epoch * share, share)], rank=rank, workers=workers)
        seen += numbers_in(patches)
    assert len(set(seen)) == len(seen) == share * workers


@seeded
@given(st.lists(st.integers(1, 5), min_size=1, max_size=50), st.integers(1, 40), st.integers(1, 8))
def test_reading_can_start_anywhere(sizes, count, skipped):
    store = MemoryStore()
    shards = numbered_shards(store, sizes)
    stretches = [(block * count, count) for block in range(skipped + 1)]
    in_turn, at_once = (read(store, shards, s)[-1] for s in (stretches, stretches[-1:]))
    assert numbers_in(in_turn) == numbers_in(at_once)


def test_a_worker_fetches_only_its_share_and_forgets_it_again():
    store = MemoryStore()
    shards = numbered_shards(store, [4] * 640)
    with ThreadPoolExecutor(1) as loaders:
        reader = PatchReader(store, shards, size=2, seed=0, loaders=loaders, rank=1, workers=4)
        for start in range(0, 640, 8):
            reader.read(start, 8)
            assert len(reader._held) <= 2 * WINDOW_SHARDS
    assert len(store.reads) <= 160 + WINDOW_SHARDS


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_every_crop_and_turn_appears_and_pairs_stay_aligned(dtype):
    store, stored = MemoryStore(), np.arange(16, dtype=dtype).reshape(1, 1, 4, 4)
    (patches,) = read(store, [store_shard(store, clean=stored, noisy=stored + 1)], [(0, 800)], 3)
    crops = [stored[0, 0, top : top + 3, left : left + 3] for top in (0, 1) for left in (0, 1)]
    turned = {np.rot90(c, k).tobytes() for crop in crops for c in (crop, crop.T) for k in range(4)}
    assert {patch.tobytes() for patch in patches["clean"]} == turned
    assert np.array_equal(patches["noisy"], patches["clean"] + 1)


@seeded
@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=6), st.integers(6, 600))
def test_shares_add_up_and_follow_the_weights(weights, total):
    shares = apportion(total, weights)
    assert sum(shares) == total
    assert min(shares) >= 1
    assert shares == pytest.approx(np.multiply(weights, total / sum(weights)), abs=len(weights))


def test_every_batch_mixes_the_sources_by_weight():
    store, sources = MemoryStore(), {}
    for name, level in (("dark", 0), ("light", 255)):
        patches = np.full((4, 1, 16, 16), level, np.uint8)
        sources[name] = SourceShards(True, [store_shard(store, clean=patches, noisy=patches)], [])
    mix = {"dark": Ingredient(source="dark", weight=3), "light": Ingredient(source="light")}
    dataset = Dataset(store, Manifest(1, sources), mix)
    feed = Feed(dataset, batch_size=8, patch=16, seed=0, device=CPU.device)
    for _, clean in islice(feed.batches(), 300):
        assert Counter(clean[:, 0, 0, 0].tolist()) == {0: 6, 1: 2}


def test_noise_is_fresh_and_the_feed_resumes_in_any_block(tmp_path):
    feed = Feed(smooth_dataset(tmp_path), batch_size=512, patch=16, seed=0, device=CPU.device)
    whole = list(islice(feed.batches(), 10))
    assert_identical(list(map(vars, islice(feed.batches(7), 3))), list(map(vars, whole[7:])))
    noises = torch.stack([(noisy - clean).flatten() for noisy, clean in whole])
    assert (torch.corrcoef(noises) - torch.eye(10)).abs().max() < 0.01


def prepared(tmp_path, images, threads=1, prepare=PREPARE):
    held_out = np.random.default_rng(9).integers(0, 255, (30, 30, 3), np.uint8)
    for name, pixels in {**images, "validation/held.png": held_out}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(encode_png(pixels))
    folders = {"own": Folders(clean="train", validation=Images(clean="validation"))}
    fetch = FetchSettings(datasets=[], folders=folders, validation_share=0, test_share=0)
    cache, store = tmp_path / "cache", FolderStore(tmp_path / f"shards-{threads}")
    catalogue = gather(fetch, patch=16, locate=tmp_path.joinpath, downloads=cache, cache=cache)
    with ThreadPoolExecutor(threads) as pool:
        return store, sharding.write_shards(catalogue, cache, prepare, store, pool, threads)


def test_shards_are_the_same_bytes_however_they_are_made(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "GROUP_PIXELS", 5000)
    monkeypatch.setattr(sharding, "SHARD_BYTES", 9000)
    pictures = np.random.default_rng(0).integers(0, 255, (6, 50, 64, 3), np.uint8)
    images = {f"train/{number}.png": picture for number, picture in enumerate(pictures)}
    (one, manifest), (other, _) = (prepared(tmp_path, images, threads) for threads in (1, 3))
    assert {n: one.read(n) for n in one.names()} == {n: other.read(n) for n in other.names()}
    assert Manifest.load(one) == manifest
    assert sum(shard.rows for shard in manifest.sources["own"].train) == 6 * (4 * 4 + 3 * 3)

    copy = FolderStore(tmp_path / "copy")
    assert [copy_shards(manifest, one, copy) for _ in range(2)] == [len(one.names()) - 1, 0]


@pytest.mark.parametrize("channels", [1, 3])
def test_grey_colour_and_both_depths_mix_without_loss(tmp_path, channels):
    images = {
        "train/deep grey.png": np.full((20, 20, 1), 31001, np.uint16),
        "train/plain colour.png": np.full((20, 20, 3), 7, np.uint8),
    }
    store, manifest = prepared(tmp_path, images, prepare=replace(PREPARE, channels=channels))
    patches = read_shard(store, manifest.sources["own"].train[0].name)["clean"]
    assert (patches.shape[1], set(np.unique(patches))) == (channels, {31001, 7 * 257})


def test_shards_of_a_newer_release_are_refused(tmp_path):
    (tmp_path / "manifest.json").write_text('{"format_version": 3}')
    with pytest.raises(AuroraError, match="upgrade Aurora"):
        Manifest.load(FolderStore(tmp_path))
