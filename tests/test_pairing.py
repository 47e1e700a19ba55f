"""Finding images in folders, and matching noisy ones with their references."""

import unicodedata

import pytest

from aurora.base.errors import AuroraError
from aurora.images.folders import find_images
from aurora.images.pairs import find_pairs


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def names(root, paths):
    return [path.relative_to(root).as_posix() for path in paths]


def test_strays_are_passed_over(tmp_path):
    images = ["A.JPG", "b c/ночь.tiff", "z.WebP"]
    strays = [".DS_Store", "._A.JPG", "Thumbs.db", ".cache/x.png", "__MACOSX/y.png", "notes.txt"]
    touch(tmp_path, *strays, *images[::-1])
    assert names(tmp_path, find_images(tmp_path)) == images


def test_a_foreign_picture_is_listed_unless_it_has_a_readable_twin(tmp_path):
    touch(tmp_path, "a.CR2", "a.JPG", "b.heic")
    assert names(tmp_path, find_images(tmp_path)) == ["a.JPG", "b.heic"]


def test_linked_folders_are_followed_but_not_in_circles(tmp_path):
    touch(tmp_path, "photos/a.png", "elsewhere/b.png")
    (tmp_path / "photos/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "photos/again").symlink_to(tmp_path / "photos")
    assert names(tmp_path, find_images(tmp_path / "photos")) == [
        "photos/a.png",
        "photos/more/b.png",
    ]


def test_a_missing_folder_is_an_error(tmp_path):
    with pytest.raises(AuroraError, match="gone is not a folder"):
        find_images(tmp_path / "gone")


@pytest.mark.parametrize(
    ("folders", "noisy", "clean", "name"),
    [
        (("x", "y"), "x/trip/a.JPG", "y/trip/a.png", "trip/a"),
        (("x", "y"), "x/a_real.png", "y/a_mean.png", "a"),
        (("x", "y"), "x/a_noisy.png", "y/a.png", "a"),
        (("x", "y"), "x/clean_room.png", "y/clean_room.png", "clean_room"),
        (("x", "y"), "x/é.png", unicodedata.normalize("NFD", "y/é.png"), "é"),
        ((".", "y"), "a.png", "y/a.png", "a"),
        ((".", "."), "Canon_1_Real.JPG", "Canon_1_mean.JPG", "Canon_1"),
        ((".", "."), "noisy-7.png", "GT-7.png", "7"),
        ((".", "."), "Noisy/a.png", "gt/a.tif", "a"),
        ((".", "."), "noisy/a_noisy.png", "ground_truth/a_gt.png", "a"),
        ((".", "."), "scene/noisy.png", "scene/clean.png", "scene"),
        ((".", "."), "0001/NOISY_SRGB_010.PNG", "0001/GT_SRGB_010.PNG", "0001/SRGB_010"),
        ((".", "."), "real_ale/cereal_real.png", "real_ale/cereal_mean.png", "real_ale/cereal"),
        ((".", "."), "noisy/clean_room.png", "gt/clean_room.png", "clean_room"),
    ],
)
def test_conventions(tmp_path, folders, noisy, clean, name):
    touch(tmp_path, noisy, clean)
    [pair], problems = find_pairs(*(tmp_path / folder for folder in folders))
    assert (pair.name, pair.noisy, pair.clean) == (name, tmp_path / noisy, tmp_path / clean)
    assert not problems


def test_names_that_differ_by_a_marker_may_be_two_scenes(tmp_path):
    touch(tmp_path, "x/room.png", "y/room.png", "x/clean_room.png", "y/clean_room.png")
    pairs, problems = find_pairs(tmp_path / "x", tmp_path / "y")
    assert ([pair.name for pair in pairs], problems) == (["clean_room", "room"], [])


def test_every_file_left_over_is_named(tmp_path):
    left = ["b_real.png", "c.png", "d_mean.png", "d_real.jpg", "d_real.png", "e.jpg", "e.png"]
    touch(tmp_path, "a_real.png", "a_mean.png", *left)
    pairs, problems = find_pairs(tmp_path, tmp_path)
    assert [pair.name for pair in pairs] == ["a"]
    assert [line.split()[0] for line in problems] == [str(tmp_path / name) for name in left]
    assert ["ambiguous" in line for line in problems] == [False] * 2 + [True] * 5


def test_swapped_folders_are_noticed(tmp_path):
    touch(tmp_path, "x/a_real.png", "y/a_mean.png")
    pairs, problems = find_pairs(tmp_path / "y", tmp_path / "x")
    assert not pairs
    assert ["swapped" in line for line in problems] == [True, True]


def test_empty_folders_have_no_pairs(tmp_path):
    assert find_pairs(tmp_path, tmp_path) == ([], [])
