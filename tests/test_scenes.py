"""Pictures that belong together stay on one side of the split, and others stay where they were."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
from folders import draw, eight_bit, fetch, save, scene
from PIL import ExifTags, Image
from projects import project_in
from typer.testing import CliRunner

from aurora.base.errors import AuroraError
from aurora.cli import app
from aurora.data.catalogue import save_catalogue
from aurora.data.mix import Ingredient
from aurora.noise import Gaussian
from aurora.sources import cache
from aurora.sources.downloading import MIRROR_VARIABLE
from aurora.sources.folders import Folders, Images
from aurora.sources.gather import check_mix
from aurora.sources.shares import Shares

THINGS = ["chair", "desk", "fruit", "toy", "book", "ball", "wall", "door", "plug", "stair"]
MIX = {"own": Ingredient(source="own", noise=Gaussian())}


def sides(catalogue):
    return {entry.name: entry.split for entry in catalogue}


def assert_scenes(catalogue, expected):
    """`expected` holds the names in each scene."""
    found = {}
    for entry in catalogue:
        found.setdefault((entry.scene, entry.split), set()).add(entry.name)
    assert sorted(map(sorted, found.values())) == sorted(map(sorted, expected))


def assert_split_by_file(catalogue):
    for entry in catalogue:
        assert (entry.scene, entry.notes) == (entry.name, [])


@pytest.mark.parametrize(
    "layout",
    [
        "Canon80D_8_8_3200_{thing}_{part}",
        "{thing}_crop{part}",
        "IMG_{number:04}_patch_{part}",
        "IMG_{number:04}-{part}",
        "fov{number}_t{part:03}_gfp",
        "{thing} z{part:02}c1",
        "{thing}_x{part}_y0",
        "{thing}_ISO{part}00",
        "{number:04}_{part:02}",
        "{number:02}{part:02}_{number:03}_S6_00100_00060_3200_L/SRGB_010",
    ],
)
def test_crops_and_frames_are_grouped_by_name(tmp_path, layout):
    names = [
        [layout.format(thing=thing, number=number, part=part) for part in (1, 2, 11)]
        for number, thing in enumerate(THINGS)
    ]
    draw(tmp_path / "own", [name for family in names for name in family])
    assert_scenes(fetch(tmp_path, own="own"), names)


@pytest.mark.parametrize(
    "layouts",
    [
        ["IMG_{:04}", "DSC_{:04}", "DJI_{:04}", "_MG_{:04}", "100_{:04}", "img-{}"],
        ["{:04}", "photo ({})", "kodim{:02}", "IMG-20240131-WA{:04}", "scene_{}", "frame_{:05}"],
        ["PXL_20240131_1200{:02}123", "2024-01-31 12.{:02}.00", "trip_2024-02-{:02}"],
        ["holiday_{:03}"],
        ["cat_{}", "dog_{}", "mouse_fov_{}"],
        ["slide_tile{}"],
        ["chair_{}/a"],
    ],
)
def test_pictures_that_are_merely_numbered_keep_their_own_splits(tmp_path, layouts):
    draw(tmp_path / "own", [layout.format(n) for layout in layouts for n in range(1, 11)])
    catalogue = fetch(tmp_path, own="own")
    assert len({entry.scene for entry in catalogue}) == 10 * len(layouts)
    if "/" not in layouts[0]:
        assert_split_by_file(catalogue)
    save_catalogue(catalogue, tmp_path / "catalogue.json")
    assert "notes" not in (tmp_path / "catalogue.json").read_text()


def test_a_number_that_counts_scenes_is_told_by_their_looks(tmp_path):
    random = np.random.default_rng(0)
    names = [[f"gain{gain}_{number}" for gain in range(4)] for number in range(6)]
    for number, takes in enumerate(names):
        for name in takes:
            save(tmp_path / f"own/{name}.png", random.normal(scene(number), 5))
    assert_scenes(fetch(tmp_path, own="own"), names)


def test_crops_copies_and_new_scenes_move_no_old_pictures(tmp_path):
    draw(tmp_path / "own", [f"{thing}_{n}" for thing in THINGS for n in (4, 5)])
    draw(tmp_path / "own", [f"IMG_{n:04}" for n in range(10)])
    record_path = tmp_path / "splits.json"
    before = sides(fetch(tmp_path, record_path=record_path, own="own"))
    draw(tmp_path / "own", [f"{thing}_1" for thing in [*THINGS, "lamp"]])
    for n in range(10):
        draw(tmp_path / "own", [f"IMG_{n:04}_crop1"])
        save(tmp_path / f"own/for the web {n}.jpg", scene(f"IMG_{n:04}", 48))
    assert before.items() < sides(fetch(tmp_path, record_path=record_path, own="own")).items()


def shoot(path, seconds, camera="A"):
    time = f"2024:01:31 12:{seconds // 60:02}:{seconds % 60:02}"
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = camera
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = time
    save(path, scene(path.name), exif=exif.tobytes())


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_bursts_are_grouped_by_capture_time_and_camera(tmp_path, suffix):
    bursts = [[f"IMG_{burst}{frame:03}" for frame in range(3)] for burst in range(6)]
    for burst, names in enumerate(bursts):
        for frame, name in enumerate(names):
            shoot(tmp_path / f"own/{name}.{suffix}", 59 + 10 * burst + frame)
    shoot(tmp_path / f"own/other.{suffix}", 59, camera="B")
    assert_scenes(fetch(tmp_path, own="own"), [*bursts, ["other"]])


def test_a_clock_that_stood_still_makes_no_burst(tmp_path):
    for number in range(12):
        shoot(tmp_path / f"own/{number}.jpg", 0)
    assert_split_by_file(fetch(tmp_path, own="own"))


def test_a_hand_held_burst_is_told_by_the_time_in_its_names(tmp_path):
    bursts = [[f"PXL_20240131_12{n:02}0{frame}500" for frame in range(2)] for n in range(5)]
    for number, names in enumerate(bursts):
        for frame, name in enumerate(names):
            save(tmp_path / f"own/{name}.png", np.roll(scene(number, 96), 3 * frame, 0))
    assert_scenes(fetch(tmp_path, own="own"), bursts)


def test_copies_are_grouped_whatever_was_done_to_them(tmp_path):
    copies = {
        "a.jpg": lambda picture: picture,
        "b.png": lambda picture: eight_bit(picture).astype(np.uint16) * 16,
        "c.png": lambda picture: np.array(Image.fromarray(eight_bit(picture)).resize((70, 70))),
        "d.png": lambda picture: np.rot90(picture),
        "e.png": lambda picture: picture.mean(2) / 4,
    }
    for number in range(8):
        save(tmp_path / f"own/{number}.png", scene(number, 96))
        for name, copy in copies.items():
            save(tmp_path / f"own/{number}{name}", copy(scene(number, 96)))
    catalogue = fetch(tmp_path, own="own")
    assert_scenes(catalogue, [[f"{n}{letter}" for letter in ["", *"abcde"]] for n in range(8)])
    assert_split_by_file(fetch(tmp_path, own=Folders(clean="own", group=False)))


@pytest.mark.parametrize("kind", ["blank", "dark", "stars under a vignette", "field stop"])
def test_pictures_that_share_only_a_background_stay_apart(tmp_path, kind):
    radius = np.hypot(*(np.mgrid[:96, :96] - 47.5))[..., None] / 48
    for number in range(12):
        random = np.random.default_rng(number)
        pictures = {
            "blank": np.full((96, 96, 3), 255),
            "dark": random.normal(2, 1, (96, 96, 3)),
            "stars under a vignette": 90
            - 30 * radius**2
            + 150 * (random.random((96, 96, 1)) < 1e-3),
            "field stop": (200 + scene(number, 96) / 10) * (radius < 0.9),
        }
        save(tmp_path / f"own/{number}.png", pictures[kind])
    assert_split_by_file(fetch(tmp_path, own="own"))


def test_a_long_burst_in_flickering_light_is_one_scene(tmp_path):
    random = np.random.default_rng(0)
    for number in range(12):
        frame = 255 * (scene(0, 128) / 255) ** random.uniform(0.9, 1.1)
        save(tmp_path / f"own/{number}.png", random.normal(frame, 5))
    assert len({entry.scene for entry in fetch(tmp_path, own="own")}) == 1


def test_grouping_leaves_no_side_empty(tmp_path):
    things = [thing for thing in THINGS if Shares(0.2, 0.1).split_of(thing) == "train"][:3]
    draw(tmp_path / "own", [f"{thing}_crop{n}" for thing in things for n in range(8)])
    catalogue = fetch(tmp_path, own="own")
    assert Counter(sides(catalogue).values()) == {"train": 8, "validation": 8, "test": 8}
    check_mix(MIX, catalogue)


def test_a_folder_of_one_scene_is_refused_with_the_way_out(tmp_path):
    for number in range(12):
        save(tmp_path / f"own/{number}.png", np.random.default_rng(number).normal(scene(0), 3))
    with pytest.raises(AuroraError, match=r"all 12 images of own show one scene.*group: false"):
        check_mix(MIX, fetch(tmp_path, own="own"))
    check_mix(MIX, fetch(tmp_path, own=Folders(clean="own", group=False)))


def test_a_copy_in_a_named_folder_is_refused_and_a_relative_moved(tmp_path):
    draw(tmp_path, [*(f"own/{t}_{n}" for t in THINGS for n in (1, 2)), "t/desk_3", "t/chair_1"])
    own = Folders(clean="own", test=Images(clean="t"))
    tested = Counter(entry.name for entry in fetch(tmp_path, own=own) if entry.split == "test")
    # The two `chair_1` show that each folder counts its chairs for itself.
    assert tested == {"desk_1": 1, "desk_2": 1, "desk_3": 1, "chair_1": 1}
    save(tmp_path / "t/again.jpg", scene("own/toy_1", 48))
    with pytest.raises(AuroraError, match=r"again.jpg \(test\) is nearly the same .*toy_1.png"):
        fetch(tmp_path, own=own)


def test_a_split_by_crop_is_refused_rather_than_emptied(tmp_path):
    draw(tmp_path, [f"own/{s}/{t}_crop{n}" for t in THINGS for n, s in enumerate(["train", "val"])])
    with pytest.raises(AuroraError, match=r"training images, such as .* show held-out scenes"):
        fetch(tmp_path, own="own")


def test_a_scene_has_one_side_in_all_sources(tmp_path):
    for number in range(20):
        save(tmp_path / f"one/{number}.png", scene(number))
        save(tmp_path / f"other/DSC_{number:04}.jpg", scene(number))
    draw(tmp_path, ["third/a"])
    save(tmp_path / "held/b.jpg", scene(0))
    third = Folders(clean="third", test=Images(clean="held"))
    found = sides(fetch(tmp_path, one="one", other="other", third=third))
    assert all(found[str(number)] == found[f"DSC_{number:04}"] for number in range(20))
    assert found["0"] == "test" != Shares(0.2, 0.1).split_of("0")


def test_the_grey_crops_of_bsd_follow_their_colour_originals(tmp_path, datasets, monkeypatch):
    monkeypatch.setenv(MIRROR_VARIABLE, str(datasets))
    alone = fetch(tmp_path, ["cbsd432"]) + fetch(tmp_path, ["bsd400"])
    assert Counter(entry.split for entry in alone) == {"train": 784, "validation": 48}
    both = fetch(tmp_path, ["cbsd432", "bsd400"])
    assert len({(entry.scene, entry.split) for entry in both}) == 432
    held_out = {entry.scene for entry in alone if entry.split == "validation"}
    assert held_out == {entry.scene for entry in both if entry.split == "validation"}


@pytest.mark.parametrize(
    ("train", "validation", "test"),
    [
        ("train", "validation", "test"),
        ("Training", "Val", "TEST"),
        ("train2017", "valid_set", "testing"),
        ("DIV2K_train_HR", "DIV2K_valid_HR", "DIV2K_test_HR"),
        ("canon/train/images", "canon/dev/images", "canon/test/images"),
    ],
)
def test_subfolders_that_name_a_side_are_honoured(tmp_path, train, validation, test):
    folders = {train: "train", validation: "validation", test: "test"}
    expected = {f"{folder}/{n:04}": side for folder, side in folders.items() for n in range(8)}
    draw(tmp_path / "own", expected)
    catalogue = fetch(tmp_path, own="own")
    assert sides(catalogue) == expected
    assert len({entry.scene for entry in catalogue}) == 24


def test_a_side_without_a_subfolder_is_taken_from_training(tmp_path):
    draw(tmp_path / "own", [*(f"train/{n}" for n in range(20)), "test/a"])
    found = sides(fetch(tmp_path, own="own"))
    assert (found.pop("test/a"), set(found.values())) == ("test", {"train", "validation"})


def test_a_train_and_a_test_tube_are_scenes(tmp_path):
    scenes = [[f"{folder}/{n}" for n in range(4)] for folder in ("train", "test_tube", "beach")]
    draw(tmp_path / "own", [name for names in scenes for name in names])
    assert_scenes(fetch(tmp_path, own="own"), scenes)


def test_a_named_folder_may_lie_inside_the_main_one(tmp_path):
    draw(tmp_path / "own", ["a", "kept/b"])
    found = fetch(tmp_path, own=Folders(clean="own", validation=Images(clean="own/kept")))
    assert [(entry.name, entry.split == "validation") for entry in found] == [
        ("a", False),
        ("b", True),
    ]


def test_a_rerun_decodes_and_compares_nothing(tmp_path, monkeypatch):
    for number in range(4):
        save(tmp_path / f"c/{number}.png", scene(number))
        save(tmp_path / f"n/{number}.png", np.random.default_rng(0).normal(scene(number), 9))
    own = Folders(clean="c", noisy="n")
    first = fetch(tmp_path, own=own)
    for name in ("facts_of", "compare_pair", "find_twins", "find_overlap_groups"):
        monkeypatch.delattr(cache, name)
    assert fetch(tmp_path, own=own) == first


def test_the_command_lists_everything_although_fetch_would_stop(tmp_path, monkeypatch):
    for name in [f"{thing}_crop{n}" for thing in THINGS for n in (1, 2)]:
        save(tmp_path / f"data/clean/{name}.png", scene(name))
        noisy = np.roll(scene(name), 3 * (name == "toy_crop2"), 1)
        save(tmp_path / f"data/noisy/{name}.png", np.random.default_rng(0).normal(noisy, 9))
    (tmp_path / "data/noisy/desk_crop1.png").write_bytes(b"")
    shutil.copy(tmp_path / "data/clean/toy_crop1.png", tmp_path / "data/clean/alone\x1b.png")
    own = {"noisy": "data/noisy", "clean": "data/clean"}
    overlay = {
        "fetch": {"datasets": [], "folders": {"own": own}},
        "mix": {"own": {"source": "own"}},
    }
    project_in(tmp_path, monkeypatch, overlay)
    monkeypatch.chdir(tmp_path / "data")

    rows = {r["name"]: r for r in json.loads(CliRunner().invoke(app, ["data", "--json"]).stdout)}
    assert len(rows) == 21
    assert rows["wall_crop2"] == {
        "source": "own",
        "name": "wall_crop2",
        "scene": "wall",
        "split": rows["wall_crop1"]["split"],
        "notes": ["grouped by name"],
        "problems": [],
    }
    wrong = {name for name, row in rows.items() if row["problems"]}
    assert wrong == {"toy_crop2", "desk_crop1", "alone\x1b.png"}
    text = CliRunner().invoke(app, ["data"]).stdout
    assert "data/noisy/toy_crop2.png is shifted by 3 across, 0 down from data/clean/toy" in text
    assert "alone\\x1b.png has no partner" in text
