"""Sources without clean pictures: single ones, and frames of a still scene."""

import json

import numpy as np
import pytest
import torch
from folders import scene
from jobs import assert_identical
from projects import content
from scipy.ndimage import gaussian_filter, shift
from stacks import PATCH, STORAGE, batches, fetched, prepared, shot, specimen, stored, write

from aurora.base.errors import AuroraError
from aurora.data.held_out import validation_crops
from aurora.data.mix import Ingredient
from aurora.data.references import Reference
from aurora.data.shards import read_shard
from aurora.data.views import scored_views
from aurora.images.pixels import to_unit
from aurora.noise import Gaussian
from aurora.settings import parse_settings
from aurora.sources.folders import Folders, Images

SINGLE, FRAMES = Folders(noisy="noisy"), Folders(noisy="noisy", frames=True)


@pytest.fixture(autouse=True)
def brief_profiles(monkeypatch):
    """Measuring noise has tests of its own. This profile tells which page it is of."""
    monkeypatch.setattr(
        "aurora.data.cargo.measure_noise", lambda page, *_: np.float32([page.mean(), 99])
    )


def frames_of(picture, count, seed=0):
    return np.array([shot(picture, (seed, number)) for number in range(count)])


@pytest.mark.parametrize("shape", [(200, 90), (90, 200), (48, 32)])
def test_one_picture_is_shared_out_between_training_and_validation(tmp_path, shape):
    numbered = np.arange(np.prod(shape), dtype=np.uint16).reshape(shape)
    write(tmp_path / "noisy/only.tif", numbered, storage=None)
    dataset = prepared(tmp_path, own=Folders(noisy="noisy", range=(0, 65535)))
    trained, held = (set(stored(dataset, "noisy", side).flat) for side in ("train", "validation"))
    band = fetched(tmp_path, own=SINGLE)[0].band
    inside = numbered.take(range(band.start, band.stop), ["rows", "columns"].index(band.axis))
    assert trained == set(numbered.flat) - set(inside.flat)
    assert held <= set(inside.flat)
    assert len(held) > 0.7 * inside.size
    crops = validation_crops(dataset)["own"]
    assert (crops.reference, crops.target, len(crops.profiles)) == (Reference.NONE, None, 6)
    assert json.loads(dataset.store.read("manifest.json"))["format_version"] == 2


@pytest.mark.parametrize("top", [5, 110, 215])
def test_the_band_neither_misses_a_lone_specimen_nor_takes_most_of_it(tmp_path, top):
    field = np.full((320, 200), 20.0)
    field[top : top + 96, 50:146] = specimen(0)
    write(tmp_path / "noisy/only.tif", shot(field))
    _, start, stop = fetched(tmp_path, own=SINGLE)[0].band
    assert 8 < len(range(max(start, top), min(stop, top + 96))) < 48


def test_many_scenes_are_split_whole_and_none_is_spent_on_a_test(tmp_path):
    for number in range(30):
        write(tmp_path / f"noisy/{number}.tif", shot(specimen(number, 48)))
    catalogue = fetched(tmp_path, own=SINGLE)
    assert {entry.split for entry in catalogue} == {"train", "validation"}
    assert [entry.band for entry in catalogue] == [None] * 30


def test_pictures_too_small_for_a_band_give_pages_or_scenes(tmp_path):
    write(tmp_path / "noisy/a.tif", shot(specimen(0, PATCH)))
    with pytest.raises(AuroraError, match=r"too small to be both.*48 pixels one way"):
        fetched(tmp_path, own=SINGLE)
    write(tmp_path / "noisy/b.tif", shot(specimen(1, PATCH)))
    assert sorted(entry.split for entry in fetched(tmp_path, own=SINGLE)) == ["train", "validation"]
    write(tmp_path / "stack/c.tif", [shot(specimen(number, PATCH)) for number in range(10)])
    train, validation = fetched(tmp_path, own=Folders(noisy="stack"))
    assert (train.planes, validation.planes) == ([*range(8)], [8, 9])


def test_a_few_pairs_may_validate_what_is_trained_on_single_pictures(tmp_path):
    write(tmp_path / "noisy/a.tif", shot(specimen(0)))
    write(tmp_path / "n/b.tif", shot(specimen(1)))
    write(tmp_path / "c/b.tif", specimen(1))
    dataset = prepared(
        tmp_path, own=Folders(noisy="noisy", validation=Images(noisy="n", clean="c"))
    )
    assert dataset.references == {"own": Reference.NONE}
    assert validation_crops(dataset)["own"].reference is Reference.CLEAN
    assert len(stored(dataset, "noisy")) == 9


def test_a_long_stacks_pages_take_the_noise_of_the_nearest_measured_one(tmp_path):
    write(tmp_path / "noisy/a.tif", [np.full((64, 32), 10 * page) for page in range(12)])
    dataset = prepared(tmp_path, own=SINGLE)
    pages = stored(dataset, "noisy")[:, 0, 0, 0] // 10
    measured = (stored(dataset, "profile")[:, 0] * 25.5).round()
    assert sorted(zip(pages, measured, strict=True)) == [(p, p // 3 * 3 + 1) for p in range(12)]


LAYOUTS = {
    "subfolders": "noisy/{scene}/{frame}.tif",
    "flat": "noisy/{scene}_{frame}.tif",
    "stacks": "noisy/{scene}.tif",
    "stacks in a subfolder": "noisy/monday/{scene}.tif",
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_frames_are_found_in_any_layout(tmp_path, layout):
    takes = {"liver": frames_of(specimen(0), 11), "lung": frames_of(specimen(1), 2, seed=1)}
    for name, take in takes.items():
        for number, pixels in enumerate(take if "{frame}" in layout else [take]):
            write(tmp_path / layout.format(scene=name, frame=number), pixels)
    entries = [entry for entry in fetched(tmp_path, own=FRAMES) if entry.split == "train"]
    for entry, take in zip(entries, takes.values(), strict=True):
        views = scored_views(entry, tmp_path / "cache", 1)
        assert np.array_equal([view["noisy"][..., 0] for view in views], STORAGE["8 bits"](take))


def test_any_frame_may_be_drawn_and_its_target_is_the_mean_of_the_others(tmp_path):
    # Each frame is known by its values' remainders.
    marked = [specimen(0) // 8 * 8 + number for number in range(4)]
    write(tmp_path / "noisy/a.tif", marked)
    dataset = prepared(tmp_path, own=Folders(noisy="noisy", frames=True))
    noisy, target = (side * 255 for side in batches(dataset, 1, batch_size=64, patch=20)[0])
    drawn = noisy.round() % 8
    assert drawn.unique().tolist() == [0, 1, 2, 3]
    torch.testing.assert_close(target, noisy - drawn + (6 - drawn) / 3)


@pytest.mark.parametrize("storage", ["8 bits", "signed"])
@pytest.mark.parametrize("count", [2, 5, 35])
def test_validation_has_a_frame_and_the_mean_of_all_the_others(tmp_path, storage, count):
    write(tmp_path / "noisy/a.tif", frames_of(specimen(0), count), storage=storage)
    dataset = prepared(tmp_path, own=FRAMES)
    crops = validation_crops(dataset)["own"]
    assert (crops.reference, len(crops.noisy)) == (Reference.FRAME, 6)
    shard = dataset.manifest.sources["own"].train[0]
    variance = to_unit(read_shard(dataset.store, shard.name)["frames"]).var(1, ddof=1).mean()
    expected = variance * (1 + 1 / (count - 1))
    assert (crops.noisy - crops.target).var() == pytest.approx(expected, rel=0.08)


@pytest.mark.parametrize("axes", ["TZYX", "ZTYX", "files"])
def test_the_planes_of_a_repeated_volume_are_kept_apart(tmp_path, axes):
    volume = np.array([frames_of(specimen(plane), 3, plane) for plane in range(4)])
    if axes == "files":
        for repeat in range(3):
            write(tmp_path / f"noisy/cell/{repeat}.tif", volume[:, repeat])
    else:
        write(tmp_path / "noisy/a.tif", volume if axes == "ZTYX" else volume.swapaxes(0, 1), axes)
    dataset = prepared(tmp_path, own=Folders(noisy="noisy", frames=axes != "files" or "files"))
    frames = stored(dataset, "frames").astype(float)
    assert frames.shape == (4 * 6, 3, 1, PATCH, PATCH)
    assert np.diff(frames, axis=1).std((1, 2, 3, 4)).max() < 16


def test_a_volume_without_a_repeat_is_not_taken_for_frames(tmp_path):
    write(tmp_path / "noisy/cell/only.tif", frames_of(specimen(0), 3))
    with pytest.raises(AuroraError, match=r"only.tif: has no repeat"):
        fetched(tmp_path, own=Folders(noisy="noisy", frames="files"))


def with_a_growing_cell(picture):
    rows, columns = np.mgrid[:96, :96]
    return [picture + 60 * (np.hypot(rows - 48, columns - 48) < 8 + n) for n in range(12)]


#: From a scene, its frames before any noise.
UNSOUND = {
    "shifted": (r"\(frame 3\) is shifted by 3 across", lambda a: [a, a, np.roll(a, 3, 1)]),
    "turned": (r"\(frame 2\) is turned", lambda a: [a, np.rot90(a), a]),
    "unrelated": (r"\(frame 2\) is unrelated", lambda a: [a, specimen("other")]),
    "exposure": (r"\(frame 3\) has another exposure", lambda a: [a, a, (a - 50) / 2 + 20]),
    "changed": ("has moved or changed", lambda a: with_a_growing_cell(a)),
}


@pytest.mark.parametrize("storage", ["8 bits", "dim, with an offset", "tiny floats"])
@pytest.mark.parametrize("fault", UNSOUND)
def test_unsound_frames_are_named_unless_that_is_meant(tmp_path, fault, storage):
    words, spoil = UNSOUND[fault]
    write(tmp_path / "noisy/bad.tif", shot(spoil(specimen(2)), sigma=6), storage=storage)
    write(tmp_path / "noisy/good.tif", frames_of(specimen(1), 4), storage=storage)
    with pytest.raises(AuroraError, match=rf"(?s)bad.tif .*{words}.*meant to \[{fault}\]") as error:
        fetched(tmp_path, own=FRAMES)
    assert "good.tif" not in str(error.value)
    assert fetched(tmp_path, own=Folders(noisy="noisy", frames=True, meant=[fault]))


SOUND = {
    "faint noise": lambda a: shot([a] * 8, sigma=0.5),
    "drowned": lambda a: shot([a / 10 + 100] * 8, sigma=40),
    "a few photons": lambda a: np.random.default_rng(0).poisson([a / 400] * 8),
    "a dim glow": lambda a: np.random.default_rng(0).poisson(
        [gaussian_filter(a - 50, 9) / 200] * 8
    ),
    "only stripes": lambda a: shot([a * 0] * 8, sigma=2) + shot(np.full((8, 96, 1), 60), 1),
    "blank": lambda a: shot([a * 0 + 30] * 8),
    "a slight tremor": lambda a: shot([shift(a, 0.03 * n, mode="nearest") for n in range(8)]),
    "bleaching": lambda a: shot([a * (1 - 0.015 * n) for n in range(8)]),
}


@pytest.mark.parametrize("storage", ["8 bits", "signed"])
@pytest.mark.parametrize("record", SOUND.values(), ids=SOUND)
def test_sound_frames_pass(tmp_path, record, storage):
    for number in range(3):
        write(tmp_path / f"noisy/{number}.tif", record(specimen(number)), storage=storage)
    assert len(fetched(tmp_path, own=FRAMES)) == 6


def test_frames_that_cannot_be_paired_are_all_named(tmp_path):
    first, second = frames_of(specimen(0), 2)
    files = {"lone/1": first, "sizes/1": first, "sizes/2": second[:80]}
    files |= {"copies/1": first, "copies/2": second, "copies/3": second, "types/1": first}
    for name, pixels in files.items():
        write(tmp_path / f"noisy/{name}.tif", pixels)
    write(tmp_path / "noisy/types/2.tif", second, storage="signed")
    with pytest.raises(AuroraError) as error:
        fetched(tmp_path, own=FRAMES)
    assert {
        line.strip() for line in str(error.value).replace(f"{tmp_path}/noisy/", "").split("\n")
    } >= {
        "copies/3.tif is identical to copies/2.tif",
        "sizes/2.tif: is 96×80, but sizes/1.tif is 96×96",
        "types/2.tif: holds int16, but types/1.tif holds uint8",
    }
    assert "lone/1.tif: is the only frame" in str(error.value)


def test_a_batch_of_all_kinds_says_what_each_patch_holds_and_resumes(tmp_path):
    write(tmp_path / "clean/a.tif", [specimen(0) / 4] * 2)
    write(tmp_path / "frames/a.tif", shot([specimen(1) / 4 + 80] * 3, sigma=3))
    write(tmp_path / "noisy/a.tif", shot(specimen(2) / 4 + 160, sigma=3))
    mix = {name: Ingredient(source=name) for name in ("frames", "single")}
    mix["clean"] = Ingredient(source="clean", noise=Gaussian(sigma=3))
    folders = {"clean": Folders(clean="clean"), "frames": Folders(noisy="frames", frames=True)}
    dataset = prepared(tmp_path, mix, single=SINGLE, **folders)
    share = {"batch_size": 600, "rank": 1, "workers": 2}
    whole = batches(dataset, 5, **share)
    for batch in whole:
        kinds = (batch.noisy.mean((1, 2, 3)) * 255 // 80).long()
        assert batch.references.tolist() == batch.ingredients.tolist() == kinds.tolist()
        alone = batch.references == Reference.NONE
        assert torch.equal((batch.noisy == batch.target).flatten(1).all(1), alone)
        assert torch.equal(batch.profiles[:, 1], 99.0 * alone)
    resumed = batches(dataset, 2, first=3, **share)
    assert_identical(list(map(vars, resumed)), list(map(vars, whole[3:])))


def test_scan_lines_stay_rows_if_that_is_asked(tmp_path):
    write(tmp_path / "noisy/a.tif", np.tile(scene(0)[:, :1, 0] + np.arange(64)[:, None], 64))
    dataset = prepared(tmp_path, own=SINGLE)
    for transposing in (False, True):
        (batch,) = batches(dataset, 1, batch_size=64, transposing=transposing)
        assert batch.noisy.diff(dim=3).any() == transposing


def test_settings_that_make_no_sense_are_refused(tmp_path):
    write(tmp_path / "noisy/a.tif", shot(specimen(0)))
    with pytest.raises(AuroraError, match="no clean images to add a noise to"):
        prepared(tmp_path, {"own": Ingredient(source="own", noise=Gaussian())}, own=SINGLE)
    for options, words in [
        ({}, "name a folder"),
        ({"clean": "a", "frames": True}, "remove `frames` or `clean`"),
        ({"noisy": "a", "range": (5, 5)}, "in order"),
        ({"noisy": "a", "clean": "b", "test": Images(noisy="c")}, "validation and test too"),
    ]:
        with pytest.raises(ValueError, match=words):
            Folders(**options)


def test_a_source_without_clean_pictures_cannot_be_scored_whole():
    with pytest.raises(AuroraError, match="whole_sets: noisy has no clean pictures"):
        parse_settings(content({"evaluate": {"whole_sets": ["noisy"]}}, recipe="noisy-only"))
