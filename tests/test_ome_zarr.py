"""OME-Zarr folders as pictures."""

from functools import partial
from operator import itemgetter

import numpy as np
import pytest
from commands import run_denoise
from picture_files import enlarge, rewritten, treating, upside_down

from aurora.base.errors import AuroraError
from aurora.images.codec import open_image
from aurora.images.folders import content_digest, find_pictures
from aurora.inference.batch import run_batch
from aurora.inference.batch_plan import plan_batch

zarr = pytest.importorskip("zarr")

STACK = np.random.default_rng(0).integers(100, 900, (2, 3, 4, 16, 24), np.uint16)


def write_image(path, version=3, inner=""):
    """TCZYX with a level of half the size in Z, Y and X, and labels."""
    root = zarr.open_group(path, mode="a", zarr_format=version)
    group = root.create_group(inner) if inner else root
    levels = []
    for name, step in {"0": 1, "1": 2}.items():
        data = STACK[..., ::step, ::step, ::step]
        group.create_array(name, data=data, chunks=(1, 1, 2, 8, 8))
        scale = {"type": "scale", "scale": [1, 1, 2 * step, 0.5 * step, 0.5 * step]}
        levels.append({"path": name, "coordinateTransformations": [scale]})
    axes = [{"name": "t"}, {"name": "dye", "type": "channel"}, *({"name": name} for name in "zyx")]
    ome = {"multiscales": [{"axes": axes, "datasets": levels}], "omero": {"name": "cells"}}
    group.attrs.put({"ome": ome | {"version": "0.5"}} if version == 3 else ome)
    group.create_array("labels/nuclei/0", data=np.eye(16, 24, dtype=np.uint8))
    return path


@pytest.mark.parametrize("inner", ["", "A/1/0"], ids=["image", "plate"])
@pytest.mark.parametrize("version", [2, 3])
def test_every_level_is_renewed_and_all_else_is_kept(tmp_path, version, inner):
    path = write_image(tmp_path / "a.ome.zarr", version, inner)
    with open_image(path) as file:
        assert file.axes == {"T": 2, "Z": 4}
        assert np.array_equal(
            list(file.read_all()), STACK.transpose(0, 2, 3, 4, 1).reshape(8, 16, 24, 3)
        )
    old, new = (
        zarr.open_group(p, path=inner, mode="r") for p in (path, rewritten(path, upside_down)[0])
    )
    expected = STACK[..., ::-1, :]
    assert np.array_equal(new["0"][:], expected)
    means = expected[:, :, ::2].reshape(2, 3, 2, 8, 2, 12, 2).mean((4, 6))
    assert np.abs(new["1"][:] - means).max() <= 0.5
    assert (new.attrs.asdict(), new.metadata.zarr_format) == (old.attrs.asdict(), version)
    assert np.array_equal(new["labels/nuclei/0"][:], old["labels/nuclei/0"][:])


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("version", [2, 3])
def test_enlarging_makes_the_pixels_smaller(tmp_path, version):
    zarr.consolidate_metadata(path := write_image(tmp_path / "a.zarr", version))
    new = zarr.open_consolidated(rewritten(path, enlarge, scale=2)[0], mode="r")
    assert np.array_equal(new["0"][:], STACK.repeat(2, -1).repeat(2, -2))
    level = new.attrs.get("ome", new.attrs)["multiscales"][0]["datasets"][0]
    assert level["coordinateTransformations"][0]["scale"] == [1, 1, 2, 0.25, 0.25]


def test_a_batch_takes_the_folder_as_one_picture(tmp_path):
    source, output = write_image(tmp_path / "in" / "a.zarr"), tmp_path / "out"
    before = content_digest(source)
    assert find_pictures(tmp_path / "in") == [source]
    assert not run_batch(plan_batch([source], output).items, treating(upside_down)).faults
    assert len(plan_batch([tmp_path / "in"], output).kept) == 1
    assert not run_batch(
        plan_batch([source], output, overwrite=True).items, treating(np.copy)
    ).faults
    assert np.array_equal(zarr.open_array(output / "a.zarr/0")[:], STACK)
    assert {path.name for path in output.iterdir()} == {"a.zarr", ".aurora-receipts"}
    for place in (tmp_path / "in", source / "results"):
        with pytest.raises(AuroraError, match="never overwritten"):
            plan_batch([source], place, overwrite=True)
    assert content_digest(source) == before


def test_other_zarr_and_damaged_chunks_are_named(tmp_path):
    zarr.open_group(tmp_path / "plain.zarr", mode="w")
    with pytest.raises(AuroraError, match=r"plain\.zarr: it is Zarr without OME's"):
        rewritten(tmp_path / "plain.zarr")
    (write_image(tmp_path / "a.zarr") / "0/c/1/2/1/0/0").write_bytes(b"cut")
    with pytest.raises(AuroraError, match="damaged"):
        rewritten(tmp_path / "a.zarr")
    assert {path.name for path in tmp_path.iterdir()} == {"plain.zarr", "a.zarr"}


@pytest.mark.parametrize("depth", [8, 7])
@pytest.mark.parametrize(
    "reduce_slices",
    [partial(np.mean, axis=0), partial(np.max, axis=0), itemgetter(0), itemgetter(-1)],
    ids=["mean", "maximum", "first", "last"],
)
def test_levels_are_reduced_in_z_as_the_inputs_were(tmp_path, reduce_slices, depth):
    def reduce_volume(volume):
        slices = np.stack([reduce_slices(volume[z : z + 2]) for z in range(0, len(volume), 2)])
        side = volume.shape[1] // 2
        return slices.reshape(-1, side, 2, side, 2).mean((2, 4))

    photons = np.full((depth, 32, 32), 100)
    photons[3, 8:16, 8:16] = photons[6, 20:28, 8:16] = 400
    volume = np.random.default_rng(0).poisson(photons)
    group = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2)
    for name in "012":
        group.create_array(name, data=np.rint(volume).astype("u2"))
        volume = reduce_volume(volume)
    datasets = [{"path": name} for name in "012"]
    group.attrs["multiscales"] = [{"axes": list("zyx"), "datasets": datasets}]
    result = zarr.open_group(run_denoise(tmp_path / "a.zarr")[0], mode="r")
    for parent, level in ("01", "12"):
        assert np.abs(result[level][:] - reduce_volume(result[parent][:])).max() <= 0.5
