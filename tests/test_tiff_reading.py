"""TIFF files whose tags are misleading, whose pixels are incomplete, or that hold a pyramid."""

import io

import numpy as np
import pytest
import tifffile
from commands import run_denoise
from picture_files import by_tifffile, enlarge, rewritten, saved, scene

from aurora.base.errors import AuroraError
from aurora.images.codec import read_pixels

ROWS, COLUMNS = np.mgrid[:48, :64]
PHOTONS = np.stack([40 + 30 * np.sin(ROWS / 9 + n) * np.cos(COLUMNS / 11) for n in range(4)])
COUNTS = np.random.default_rng(0).poisson(PHOTONS)
STALE_DESCRIPTION = {"description": "ImageJ=1.54f\nimages=200\nslices=200\n", "metadata": None}


@pytest.mark.parametrize(
    ("dtype", "gain", "axis", "options"),
    [
        ("u2", 1, 0, {"planarconfig": "separate"}),
        ("f4", 1 / 110, 0, {"planarconfig": "separate", "compression": "zlib"}),
        ("u1", 2, 2, {"metadata": None}),
    ],
    ids=["slices", "compressed floats", "channels"],
)
def test_a_noisy_fourth_sample_is_denoised(tmp_path, dtype, gain, axis, options):
    noisy = np.moveaxis(COUNTS * gain, 0, axis).astype(dtype)
    source = saved(tmp_path / "a.tif", by_tifffile(noisy, photometric="rgb", **options))
    output, messages = run_denoise(source)
    result = np.moveaxis(tifffile.imread(output), axis, 0) / gain
    assert ((result - PHOTONS).std((1, 2)) < (COUNTS - PHOTONS).std((1, 2)) / 2).all()
    assert "read as 4 channels" in messages


def test_a_clean_reference_has_the_channels_of_its_noisy_image(tmp_path):
    data = by_tifffile(PHOTONS.astype("u2"), photometric="rgb", planarconfig="separate")
    assert read_pixels(saved(tmp_path / "a.tif", data)).shape == (48, 64, 4)


@pytest.mark.parametrize(
    "alpha",
    [
        255 * (ROWS > COLUMNS),
        255 * ((ROWS + COLUMNS) % 2),
        140 + 0.37 * ROWS + 0.81 * COLUMNS,
        (600 - 20 * np.hypot(ROWS - 24, COLUMNS - 32)).clip(0, 255),
    ],
    ids=["binary", "dithered", "ramp", "feathered"],
)
def test_a_mask_stays_alpha_and_the_command_says_so(tmp_path, alpha):
    pixels = np.dstack([scene(), alpha.astype("u1")])
    output, messages = run_denoise(
        saved(tmp_path / "a.tif", by_tifffile(pixels, photometric="rgb"))
    )
    np.testing.assert_array_equal(tifffile.imread(output)[..., 3], pixels[..., 3])
    assert "read as alpha" in messages


@pytest.mark.parametrize("compression", [None, "zlib"])
@pytest.mark.parametrize("frame_count", [1, 2])
def test_frames_with_their_stacks_description_are_denoised(tmp_path, frame_count, compression):
    frames = COUNTS[:frame_count].astype("u2")
    data = by_tifffile(
        frames, photometric="minisblack", compression=compression, **STALE_DESCRIPTION
    )
    output, messages = run_denoise(saved(tmp_path / "a.tif", data))
    result = tifffile.imread(output, is_imagej=False)
    assert (result - PHOTONS[:frame_count]).std() < (COUNTS - PHOTONS).std() / 2
    assert f"images=200, but the file holds {frame_count}" in messages


@pytest.mark.parametrize("has_one_directory", [False, True])
@pytest.mark.parametrize("missing_planes", [0.5, 1, 2.9])
def test_a_truncated_imagej_stack_is_refused(tmp_path, has_one_directory, missing_planes):
    stack = COUNTS.astype("u2")
    data = by_tifffile(stack, imagej=True, truncate=has_one_directory)
    pixels_end = data.index(stack.tobytes()) + stack.nbytes
    source = saved(tmp_path / "a.tif", data[: pixels_end - int(missing_planes * stack[0].nbytes)])
    with pytest.raises(AuroraError, match="truncated"):
        run_denoise(source)


@pytest.mark.parametrize("layout", [{"rowsperstrip": 20}, {"tile": (32, 48)}], ids=str)
@pytest.mark.parametrize("compression", [None, "packbits", "lzw", "zlib", "zstd", "jpeg"])
@pytest.mark.parametrize("index", [0, -1])
def test_a_truncated_strip_or_tile_is_refused(tmp_path, layout, compression, index):
    """The byte counts agree with the file's size, so only the decoded size reveals the damage."""
    stream = io.BytesIO(by_tifffile(scene(), compression=compression, **layout))
    assert read_pixels(saved(tmp_path / "whole.tif", stream.getvalue())).shape == (48, 64, 3)
    with tifffile.TiffFile(stream) as file:
        counts = list(file.pages.first.databytecounts)
        counts[index] = counts[index] * 2 // 3 if compression == "jpeg" else counts[index] // 5
        file.pages.first.tags[325 if "tile" in layout else 279].overwrite(counts)
    with pytest.raises(AuroraError, match="truncated"):
        run_denoise(saved(tmp_path / "a.tif", stream.getvalue()))


def write_pyramid(path, **options):
    options |= {"photometric": "minisblack"}
    stack = COUNTS.astype("u2").reshape(2, 2, 48, 64)
    with tifffile.TiffWriter(path, ome=True) as writer:
        writer.write(stack, subifds=2, metadata={"axes": "CZYX"}, resolution=(8, 8), **options)
        for step in (2, 4):
            level = stack[..., ::step, ::step]
            writer.write(level, subfiletype=1, resolution=(8 / step, 8 / step), **options)
    return path


def assert_levels_are_means(path):
    with tifffile.TiffFile(path) as file:
        full, *levels = (level.asarray() for level in file.series[0].levels)
    assert len(levels) == 2
    for step, level in zip((2, 4), levels, strict=True):
        blocks = full.reshape(2, 2, full.shape[2] // step, step, -1, step)
        assert np.abs(level - blocks.mean((3, 5))).max() <= 0.5


@pytest.mark.parametrize(
    "options", [{}, {"tile": (16, 16)}, {"tile": (16, 16), "compression": "zlib"}], ids=str
)
def test_pyramid_levels_are_rebuilt_from_the_result(tmp_path, options):
    output, messages = run_denoise(write_pyramid(tmp_path / "a.ome.tif", **options))
    assert_levels_are_means(output)
    assert "without" not in messages


def test_pyramid_levels_are_enlarged_too(tmp_path):
    output, _ = rewritten(write_pyramid(tmp_path / "a.ome.tif"), enlarge, scale=2)
    assert_levels_are_means(output)
    with tifffile.TiffFile(output) as file:
        assert [level.keyframe.resolution[0] for level in file.series[0].levels] == [16, 8, 4]


def test_a_sub_ifd_that_is_no_level_is_reported_as_lost(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(COUNTS[0].astype("u2"), subifds=1, metadata=None)
        writer.write(scene()[:8, :8], subfiletype=1, metadata=None)
    assert "SubIFDs that are not pyramid levels" in run_denoise(tmp_path / "a.tif")[1]
