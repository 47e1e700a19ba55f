"""Balanced, stable and leak-free splits, as `aurora data` and `aurora score` show them."""

import json
import shutil
import subprocess
from collections import Counter, defaultdict
from itertools import product

import numpy as np
import pytest
from folders import draw, save
from PIL import Image
from projects import TINY
from scipy.ndimage import gaussian_filter
from typer.testing import CliRunner

from aurora.cli import app
from aurora.data.catalogue import SPLITS
from aurora.networks import build_network
from aurora.networks.weights import Model, save_model
from aurora.recipes import render_recipe
from aurora.sources.balance import SceneAssignment, balance_splits
from aurora.sources.cache import load_signatures
from aurora.sources.landmarks import encode_compactly
from aurora.sources.shares import Shares
from aurora.workflow.scaffold import create_project

SCENE_SIZES = [9, 7, 5, 4, 4, 3, 3, 2, 2, 1]
#: The hash puts all of these in the training split.
SCENE_NAMES = [f"s{n}" for n in range(30) if Shares(0.2, 0.1).split_of(f"s{n}") == "train"]


@pytest.fixture
def project(tmp_path, monkeypatch):
    create_project(directory := tmp_path / "project", "smoke")
    monkeypatch.chdir(directory)
    configure(directory)
    return directory


def configure(directory, source=None, **fetch):
    overlay = {
        "fetch": {"datasets": [], "folders": {"own": source or {"clean": "data"}}, **fetch},
        "mix": {"own": {"source": "own", "noise": {"kind": "gaussian"}}},
    }
    (directory / "params.yaml").write_text(render_recipe("smoke", TINY, overlay))


def list_images(*options):
    result = CliRunner().invoke(app, ["data", "--json", *options], catch_exceptions=False)
    return json.loads(result.stdout)


def get_splits(*options):
    return {row["name"]: row["split"] for row in list_images(*options)}


def get_fractions(splits):
    counts = Counter(splits.values())
    return [counts[split] / len(splits) for split in ("train", "validation", "test")]


def draw_scenes(directory, names=SCENE_NAMES):
    sizes = zip(names, SCENE_SIZES, strict=False)
    draw(directory, [f"{name}/{index}" for name, size in sizes for index in range(size)])


def make_photo(seed, size):
    """Return a texture with detail at several scales."""
    random = np.random.default_rng(seed)
    layers = (
        sigma * gaussian_filter(random.normal(size=(size, size)), sigma) for sigma in (1, 3, 9)
    )
    return 128 + 60 * sum(layers)


def write_tiles(directory, photo_count, size=64, stride=32, suffix="png"):
    """Cut photos into 3×3 tiles with random names. Returns each tile's photo."""
    random, photos = np.random.default_rng(0), {}
    for index in range(photo_count):
        photo = make_photo(index, size + 2 * stride)
        for top, left in np.multiply(list(np.ndindex(3, 3)), stride):
            photos[name := random.bytes(6).hex()] = index
            save(directory / f"{name}.{suffix}", photo[top : top + size, left : left + size])
    return photos


def count_divided_photos(photos, splits):
    by_photo = defaultdict(set)
    for name, photo in photos.items():
        by_photo[photo].add(splits[name])
    return sum(len(own) > 1 for own in by_photo.values())


def test_splits_are_balanced_and_stable_in_a_clone(project, monkeypatch):
    draw_scenes(project / "data")
    before = get_splits()
    assert get_fractions(before) == pytest.approx([0.7, 0.2, 0.1], abs=0.02)

    git = ["git", "-c", "user.name=tests", "-c", "user.email=tests@localhost"]
    subprocess.run([*git, "commit", "--quiet", "--all", "-m", "Split"], check=True)
    subprocess.run([*git, "clone", "--quiet", ".", clone := project.parent / "clone"], check=True)
    shutil.copytree(project / "data", clone / "data")
    draw_scenes(clone / "data", [f"new {name}" for name in SCENE_NAMES[:5]])
    (clone / "data" / SCENE_NAMES[0]).rename(clone / "data/renamed")
    monkeypatch.chdir(clone)
    after = {name.replace("renamed", SCENE_NAMES[0]): split for name, split in get_splits().items()}
    assert before.items() < after.items()
    assert get_fractions(after) == pytest.approx([0.7, 0.2, 0.1], abs=0.06)


def test_changed_fractions_rebalance_the_source(project):
    draw_scenes(project / "data")
    get_splits()
    configure(project, validation_share=0.4, test_share=0)
    assert get_fractions(get_splits()) == pytest.approx([0.6, 0.4, 0], abs=0.02)


def test_polyu_as_a_directory_is_balanced(project, datasets):
    configure(project, dict.fromkeys(("clean", "noisy"), str(datasets / "polyu")))
    assert get_fractions(get_splits()) == pytest.approx([0.7, 0.2, 0.1], abs=0.06)


def test_project_from_before_the_record_keeps_its_splits_until_reset(project):
    (project / "splits.json").unlink(missing_ok=True)
    photos = write_tiles(project / "data", 4)
    expected = {name: Shares(0.2, 0.1).split_of(name) for name in photos}
    assert get_splits() == expected
    draw(project / "data", ["new"])
    assert expected.items() < get_splits().items()
    assert count_divided_photos(photos, get_splits("--reset-splits")) == 0


def test_invalid_record_is_reported_and_not_replaced(project):
    draw(project / "data", ["a", "b"])
    (project / "splits.json").write_text("<<<<<<< HEAD\n{}")
    result = CliRunner().invoke(app, ["data"])
    assert "splits.json is invalid" in f"{result.output}{result.exception}"
    assert (project / "splits.json").read_text().startswith("<<<")


@pytest.mark.parametrize(
    ("photo_count", "size", "stride", "suffix"), [(20, 64, 32, "png"), (4, 150, 101, "jpg")]
)
def test_overlapping_tiles_are_one_scene(project, photo_count, size, stride, suffix):
    photos = write_tiles(project / "data", photo_count, size, stride, suffix)
    rows = list_images()
    assert count_divided_photos(photos, {row["name"]: row["split"] for row in rows}) == 0
    assert len({row["scene"] for row in rows}) == photo_count


def test_crop_is_grouped_with_its_original_and_a_watermark_groups_nothing(project):
    watermark = make_photo(99, 60)
    for index in range(6):
        photo = make_photo(index, 200 + 8 * (index // 2))
        photo[-60:, -60:] = watermark
        save(project / f"data/{index}.png", photo)
    save(project / "data/crop.png", photo[31:121, 17:97] / 2)
    scenes = {row["name"]: row["scene"] for row in list_images()}
    assert scenes == {"crop": "5"} | {str(index): str(index) for index in range(6)}


def test_unrelated_photographs_are_not_grouped(project, datasets):
    (project / "data").mkdir()
    for path in sorted((datasets / "cbsd432").iterdir())[::4]:
        (project / "data" / path.name).symlink_to(path)
    rows = list_images()
    assert len({row["scene"] for row in rows}) == len(rows) == 108


def test_copies_of_a_training_image_are_labeled_as_seen(project):
    save(project / "data/a.png", photo := make_photo(0, 200))
    list_images()
    cache = project / ".aurora/images"
    signatures = encode_compactly(load_signatures([p.name for p in cache.iterdir()], cache))
    network = build_network("dncnn", 1, width=4, depth=3).eval()
    save_model(Model(network, provenance={"signatures": signatures}), project / "m.safetensors")
    copies = {
        "saved.jpg": photo,
        "cropped.png": photo[21:, :150],
        "resized.png": np.asarray(Image.open(project / "data/a.png").resize((130, 130))),
        "unrelated.png": make_photo(1, 200),
    }
    for name, pixels in copies.items():
        save(project / "clean" / name, pixels)
        save(project / "noisy" / name, np.random.default_rng(0).normal(pixels, 9))
    command = "score --noisy noisy --clean clean --model m.safetensors --json"
    assert json.loads(CliRunner().invoke(app, command).stdout)["seen_in_training"] == 3


def test_balance_is_as_close_as_the_scenes_allow():
    random, fractions = np.random.default_rng(0), np.array([0.7, 0.2, 0.1])
    for _ in range(30):
        sizes = random.integers(1, 25, random.integers(3, 8))
        scenes = [SceneAssignment(size, random.choice(SPLITS), True) for size in sizes]
        assignments = [
            balance_splits(scenes, Shares(0.2, 0.1)),
            *product(SPLITS, repeat=len(sizes)),
        ]
        counts = np.stack([(np.array(assignments) == split) @ sizes for split in SPLITS], axis=1)
        errors = np.abs(counts / sizes.sum() - fractions).max(1)
        assert counts[0].all()
        assert errors[0] <= max(errors[counts.all(1)].min(), 0.02) + 1e-3
