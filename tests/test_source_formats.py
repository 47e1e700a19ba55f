"""Formats that are more than a file of integers, as training sources."""

import numpy as np
import pytest
from folders import save, scene
from picture_files import dng, exposed, tool
from stacks import fetched, prepared, shot, specimen, stored

from aurora.data.mix import Ingredient
from aurora.data.views import scored_views
from aurora.images.codec import read_pixels
from aurora.noise import Gaussian
from aurora.sources.folders import Folders, Images


def write_zarr(path, stack):
    group = pytest.importorskip("zarr").open_group(path, mode="w", zarr_format=2)
    group.create_array("0", data=np.uint16(stack))
    axes = [{"name": name} for name in "tcyx"[-stack.ndim :]]
    group.attrs.put({"multiscales": [{"axes": axes, "datasets": [{"path": "0"}]}]})


def test_a_zarr_folder_is_read_and_a_change_in_it_is_noticed(tmp_path):
    dyes = np.array([specimen(0), specimen(1)]) + 1000
    own = Folders(noisy="noisy", frames=True)
    write_zarr(tmp_path / "noisy/a.ome.zarr", shot([dyes] * 3))
    assert stored(prepared(tmp_path, own=own), "frames").shape[1:3] == (3, 2)
    before = fetched(tmp_path, own=own)[0]
    write_zarr(tmp_path / "noisy/a.ome.zarr", shot([dyes] * 3, seed=1))
    assert fetched(tmp_path, own=own)[0].files != before.files


def test_both_sides_of_a_linear_pair_take_one_tone_curve(tmp_path):
    light = specimen(0) ** 2
    # The noisy side alone has a glare, from which it would take another white.
    glaring = shot(light, sigma=50)
    glaring[:12, :12] *= 1.8
    for folder, pixels in {"n": glaring, "c": light}.items():
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "a.pfm").write_bytes(
            b"Pf\n96 96\n-1\n" + pixels.astype("<f4").tobytes()
        )
    (entry,) = fetched(tmp_path, own=Folders(noisy="n", clean="c"))
    (view,) = scored_views(entry, tmp_path / "cache", 1)
    assert abs(np.median(view["noisy"] - view["clean"])) < 1e-4
    assert abs(np.median(view["noisy"] - read_pixels(tmp_path / "c/a.pfm"))) > 1e-3


def write_raw(path, picture):
    path.write_bytes(dng(exposed((picture / 255) ** 2)))


def write_heic(path, picture):
    save(made := path.parents[1] / "made.png", picture)
    tool("heif-enc", "-p", "preset=ultrafast", "-o", path, made)


@pytest.mark.parametrize(("suffix", "write"), [("dng", write_raw), ("heic", write_heic)])
def test_a_cameras_file_is_cut_as_it_is_shown(tmp_path, suffix, write):
    for folder in ("train", "held"):
        (tmp_path / folder).mkdir()
        write(tmp_path / folder / f"{folder}.{suffix}", scene(folder))
    mix = {"own": Ingredient(source="own", noise=Gaussian())}
    dataset = prepared(tmp_path, mix, own=Folders(clean="train", validation=Images(clean="held")))
    corner = read_pixels(tmp_path / f"train/train.{suffix}")[:32, :32].transpose(2, 0, 1)
    assert any(np.array_equal(patch, corner) for patch in stored(dataset, "clean"))
