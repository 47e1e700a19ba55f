"""Stacks, ranges and channels, from folders to batches."""

import json
import tracemalloc

import numpy as np
import pytest
import tifffile
import torch
from folders import save, scene
from stacks import STORAGE, batches, fetched, prepared, shot, specimen, stored, write

from aurora.base.errors import AuroraError
from aurora.data import pieces
from aurora.data.channels import CAMERA_NOISES, channel_problems
from aurora.data.mix import Ingredient
from aurora.data.views import scored_views
from aurora.images.ranges import ValueRange, find_range
from aurora.images.scaling import Scaling
from aurora.noise import NOISES, Camera, Gaussian
from aurora.sources.folders import Folders, Images

PAIRS = Folders(noisy="n", clean="c")
HELD_OUT = {"validation": Images(noisy="vn", clean="vc")}
SYNTHETIC = {"own": Ingredient(source="own", noise=Gaussian())}


def write_pairs(root, noisy_storage, clean_storage=None):
    for folder, seed in {"": 0, "v": 1}.items():
        write(root / f"{folder}n/{seed}.tif", shot(specimen(seed)), storage=noisy_storage)
        write(
            root / f"{folder}c/{seed}.tif", specimen(seed), storage=clean_storage or noisy_storage
        )
    return Folders(noisy="n", clean="c", **HELD_OUT)


@pytest.mark.parametrize("storage", list(STORAGE)[1:])
def test_a_pair_is_scaled_alike_and_as_inference_scales_its_noisy_side(tmp_path, storage):
    dataset = prepared(tmp_path, own=write_pairs(tmp_path, storage))
    noisy, clean = (tifffile.imread(tmp_path / f"{side}/0.tif") for side in "nc")
    levels = dataset.scaling.range_of([noisy], noisy.dtype)
    for column, pixels in {"noisy": noisy, "clean": clean}.items():
        assert np.array_equal(np.unique(stored(dataset, column)), np.unique(levels.to_unit(pixels)))
    assert 0.05 < batches(dataset, 1)[0].target.std() < 0.3


@pytest.mark.parametrize("clean_scale", [1, 1 / 65535])
def test_a_float_mean_of_frames_fits_its_integer_frames(tmp_path, clean_scale):
    write(tmp_path / "n/a.tif", shot(specimen(0)), storage="dim, with an offset")
    write(tmp_path / "c/a.tif", np.float32((specimen(0) * 2 + 2000) * clean_scale), storage=None)
    (view,) = scored_views(fetched(tmp_path, own=PAIRS)[0], tmp_path / "cache", 1)
    assert abs((view["noisy"] - view["clean"]).mean()) < 0.001 < view["clean"].std() / 50


def test_a_given_range_is_used_and_recorded_and_shards_clip_nothing(tmp_path):
    write_pairs(tmp_path, "counts")
    dataset = prepared(tmp_path, own=Folders(noisy="n", clean="c", range=(400, 450), **HELD_OUT))
    assert dataset.scaling == Scaling(ValueRange(400, 450), "float64")
    noisy, patches = tifffile.imread(tmp_path / "n/0.tif"), stored(dataset, "noisy")
    assert patches.min() == pytest.approx((noisy.min() - 400) / 50)
    assert patches.max() == pytest.approx((noisy.max() - 400) / 50)
    assert patches.min() < -3 == batches(dataset, 1)[0].noisy.min()


def test_unclipped_noise_on_floats_from_0_to_1_survives(tmp_path):
    for seed, folder in enumerate(["", "v"]):
        clean = np.float32(specimen(seed) / 200)
        write(tmp_path / f"{folder}n/{seed}.tif", np.float32(shot(clean, sigma=0.2)), storage=None)
        write(tmp_path / f"{folder}c/{seed}.tif", clean, storage=None)
    patches = stored(prepared(tmp_path, own=Folders(noisy="n", clean="c", **HELD_OUT)), "noisy")
    assert np.array_equal(np.unique(patches), np.unique(tifffile.imread(tmp_path / "n/0.tif")))


def test_pairs_that_are_meant_to_be_dark_are_not_stretched(tmp_path):
    for seed, folder in enumerate(["", "v"]):
        write(
            tmp_path / f"{folder}n/{seed}.tif", np.uint16(shot(specimen(seed)) * 40), storage=None
        )
        write(tmp_path / f"{folder}c/{seed}.tif", np.uint16(specimen(seed) * 257), storage=None)
    dataset = prepared(tmp_path, own=Folders(noisy="n", clean="c", meant=["exposure"], **HELD_OUT))
    assert (dataset.scaling.by_type, stored(dataset, "noisy").dtype) == (True, np.uint16)


def test_photographs_keep_the_first_formats_though_one_is_flat(tmp_path):
    for number in range(12):
        write(tmp_path / f"c/{number}.tif", np.uint16(specimen(number, 48) * 257), storage=None)
    write(tmp_path / "c/sky.tif", np.uint16(specimen("sky", 48) + 40_000), storage=None)
    dataset = prepared(tmp_path, SYNTHETIC, channels=3, own=Folders(clean="c"))
    manifest = json.loads(dataset.store.read("manifest.json"))
    catalogue = json.loads((tmp_path / "catalogue.json").read_text())
    assert manifest["format_version"] == catalogue["format_version"] == 1
    assert list(manifest["sources"]["own"]) == ["paired", "train", "validation"]
    assert {tuple(row) for row in catalogue["entries"]} == {
        ("source", "name", "scene", "split", "files", "height", "width", "deep")
    }
    assert stored(dataset, "clean").dtype == np.uint16


@pytest.mark.parametrize("storage", ["dim, with an offset", "signed", "tiny floats"])
@pytest.mark.parametrize(
    ("fault", "spoil"),
    [
        ("shifted", lambda a: (shot(np.roll(a, 3, -1)), a)),
        ("unrelated", lambda a: (shot(a * 0 + specimen("other")), a)),
        ("swapped", lambda a: (a, shot(a))),
        ("identical", lambda a: (a, a)),
    ],
)
def test_unsound_pairs_are_found_on_any_scale_and_in_five_channels(tmp_path, storage, fault, spoil):
    dyes = np.array([specimen(0) * share for share in (1, 0.9, 0.8, 0.7, 0.6)])
    for name, pair in {"good": (shot(dyes.mT), dyes.mT), "bad": spoil(dyes)}.items():
        for folder, pixels in zip("nc", pair, strict=True):
            write(tmp_path / f"{folder}/{name}.tif", pixels, "CYX", storage)
    with pytest.raises(AuroraError, match=rf"meant to \[{fault}\]") as error:
        fetched(tmp_path, own=PAIRS)
    assert "good.tif" not in str(error.value)


def test_copies_are_found_on_any_scale_and_hot_pixels_make_none(tmp_path):
    hot = np.random.default_rng(0).random((96, 96)) < 0.0008
    for number in range(6):
        dim = STORAGE["dim, with an offset"](specimen(number))
        write(tmp_path / f"c/{number}.tif", np.where(hot, 65535, dim), storage=None)
    for name in ("signed", "tiny floats"):
        write(tmp_path / f"c/{name}.tif", specimen(3), storage=name)
    scenes = [entry.scene for entry in fetched(tmp_path, own=Folders(clean="c"))]
    assert scenes == [*"012345", "3", "3"]


def test_every_page_is_trained_on_and_scored_on_the_one_range_of_its_file(tmp_path, monkeypatch):
    monkeypatch.setattr(pieces, "GROUP_PIXELS", 20_000)
    volume = np.array([specimen(0) * (1 - page / 10) for page in range(7)])
    write(tmp_path / "c/a.tif", volume, storage="signed")
    write(tmp_path / "n/a.tif", shot(volume, sigma=3), storage="signed")
    clean, noisy = (tifffile.imread(tmp_path / f"{side}/a.tif") for side in "cn")
    scaled = find_range(noisy, noisy.dtype).to_unit(clean)
    train, _ = fetched(tmp_path, own=PAIRS)
    views = scored_views(train, tmp_path / "cache", 1)
    assert np.array_equal([view["clean"][..., 0] for view in views], scaled)
    expected = np.concatenate([scaled[:, rows, columns] for rows, columns in train.areas], axis=1)
    patches = stored(prepared(tmp_path, own=PAIRS), "clean")
    assert np.array_equal(np.sort(patches, None), np.sort(expected, None))


def test_stacks_that_do_not_match_are_named_with_the_page(tmp_path):
    volume = np.array([specimen(page) for page in range(3)])
    sides = {"c/a": volume, "n/a": shot(volume[:2]), "c/b": volume.mT}
    sides["n/b"] = shot([*volume.mT[:2], np.roll(volume.mT[2], 4, 0)])
    for name, pixels in sides.items():
        write(tmp_path / f"{name}.tif", pixels)
    with pytest.raises(AuroraError, match=r"a.tif: has 2 page.*\n.*b.tif \(page 3\) is shifted"):
        fetched(tmp_path, own=PAIRS)


def test_nan_on_a_later_page_is_refused(tmp_path):
    write(tmp_path / "c/a.tif", [specimen(0), specimen(0) * np.nan], storage="counts")
    with pytest.raises(AuroraError, match=r"a.tif: it has NaN"):
        fetched(tmp_path, own=Folders(clean="c"))


@pytest.mark.parametrize("own", [Folders(clean="a"), Folders(noisy="a", frames=True)])
def test_a_stack_is_never_in_memory_whole(tmp_path, monkeypatch, own):
    monkeypatch.setattr(pieces, "GROUP_PIXELS", 50_000)
    volume = shot([specimen(0, 128)] * 200)
    write(tmp_path / "a/long.tif", volume, storage="counts")
    tracemalloc.start()
    prepared(tmp_path, SYNTHETIC if own.clean else None, own=own)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < volume.nbytes / 2


@pytest.mark.parametrize("channels", [2, 3, 7])
def test_channels_are_counted_and_each_has_its_own_range(tmp_path, channels):
    dyes = [specimen(dye) * 3**-dye for dye in range(channels)]
    write(tmp_path / "c/a.tif", [dyes, dyes], "ZCYX", "counts")
    dataset = prepared(tmp_path, SYNTHETIC, own=Folders(clean="c"))
    assert (dataset.manifest.channels, dataset.scaling.rgb) == (channels, channels != 3)
    spreads = stored(dataset, "clean").std((0, 2, 3))
    assert len(spreads) == channels
    assert spreads.min() > spreads.max() / 2


def test_real_noise_decides_between_grey_and_colour(tmp_path):
    own = write_pairs(tmp_path, "8 bits")
    save(tmp_path / "photos/a.png", scene("photo"))
    mix = {"own": Ingredient(source="own")}
    assert prepared(tmp_path, mix, own=own, photos=Folders(clean="photos")).manifest.channels == 1


def test_channels_that_do_not_fit_are_refused(tmp_path):
    write(tmp_path / "two/a.tif", [specimen(0), specimen(1)], "CYX")
    write(tmp_path / "grey/a.tif", specimen(2))
    two = fetched(tmp_path, 3, two=Folders(noisy="two"))
    assert channel_problems(two, 2, [Gaussian(), None]) == []
    assert "a has 2; set prepare.channels to auto" in channel_problems(two, 3, [])[0]
    assert "`camera` is for grey or colour" in channel_problems(two, "auto", [Camera()])[0]
    both = fetched(tmp_path, two=Folders(noisy="two"), grey=Folders(clean="grey"))
    (problem,) = channel_problems(both, "auto", [])
    assert problem.startswith("grey: the model is to have 2 channel(s), but a has 1")


@pytest.mark.parametrize("kind", sorted(NOISES.keys() - {"motion"}))
def test_every_noise_that_is_not_refused_takes_any_channels(kind):
    noise, clean = NOISES[kind](), torch.rand(2, 5, 32, 32)
    if isinstance(noise, CAMERA_NOISES):
        with pytest.raises(RuntimeError):
            noise(clean, torch.Generator())
    else:
        assert noise(clean, torch.Generator()).shape == clean.shape
