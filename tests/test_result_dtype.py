"""Few counts, mean-preserving rounding and `--dtype`."""

from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from picture_files import by_tifffile, fits_unit, saved, scene
from scientific_images import average_blocks
from typer.testing import CliRunner

import aurora
from aurora.base.errors import AuroraError
from aurora.cli import app
from aurora.images.codec import encode_png, open_image, read_pixels
from aurora.images.rewriting import Output, rewrite_file
from aurora.images.rounding import has_few_counts, round_preserving_means
from aurora.inference.treatment import treatment_of

COUNTS = np.random.default_rng(0).poisson(0.2, (2, 64, 64)).astype(np.uint16)


@pytest.fixture(scope="module")
def builtin():
    return aurora.load("builtin", "cpu")


@pytest.fixture(scope="module")
def expected(builtin):
    return np.stack([builtin.denoise(plane, dtype="float32") for plane in COUNTS])


@pytest.fixture
def denoise_file(builtin, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def denoise(source, denoiser=builtin, **options):
        target = Path(f"result-{source}")
        notes = rewrite_file(Path(source), target, treatment_of(denoiser), Output(**options))
        return target, " ".join(notes)

    return denoise


@pytest.mark.parametrize("level", [0.003, 0.2, 0.5, -7.9])
def test_rounding_keeps_the_mean_of_a_flat_field_and_of_each_cell(level):
    values = np.full((512, 512, 1), level, np.float32)
    rounded = round_preserving_means(values)
    assert set(np.unique(rounded)) == {np.floor(level), np.ceil(level)}
    assert np.abs(average_blocks((rounded - values)[..., 0], 8)).max() < 1 / 64
    assert rounded.mean() == pytest.approx(level, abs=1e-4)


def test_rounding_keeps_integers_and_costs_little_more_than_rounding_to_nearest():
    values = np.random.default_rng(0).uniform(0, 100, (61, 45, 3))
    values[10:30, 7:20] = 42
    rounded = round_preserving_means(values)
    assert (rounded[10:30, 7:20] == 42).all()
    assert np.square(rounded - values).mean() < 1.1 / 12
    np.testing.assert_array_equal(
        round_preserving_means(values[16:, 8:], (16, 8)), rounded[16:, 8:]
    )


@pytest.mark.parametrize(
    ("dtype", "level", "sigma", "is_few"),
    [("u2", 500, 2, True), ("u2", 500, 8, False), ("u1", 20, 2, True), ("u1", 200, 2, False)],
)
def test_few_counts_depend_on_the_noise_and_not_on_constant_areas(dtype, level, sigma, is_few):
    pixels = np.random.default_rng(0).normal(level, sigma, (128, 128, 1)).round().astype(dtype)
    pixels[:64] = 0
    assert has_few_counts([pixels]) == is_few


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"compression": "zlib", "byteorder": ">"},
        {"imagej": True, "metadata": {"axes": "TYX", "finterval": 0.5}},
        {"ome": True, "metadata": {"axes": "CYX", "SignificantBits": 12}},
        {"bitspersample": 12},
    ],
    ids=["plain", "compressed", "imagej", "ome", "packed"],
)
def test_tiff_with_few_counts_becomes_float_and_keeps_its_layout(denoise_file, expected, options):
    saved(Path("a.tif"), by_tifffile(COUNTS, **options))
    target, notes = denoise_file("a.tif")
    assert "the result is float32; --dtype same keeps uint16" in notes
    with tifffile.TiffFile("a.tif") as old, tifffile.TiffFile(target) as new:
        np.testing.assert_array_equal(new.asarray(), expected, strict=True)
        assert (new.series[0].axes, new.imagej_metadata) == (
            old.series[0].axes,
            old.imagej_metadata,
        )
        if old.is_ome:
            assert 'Type="float"' in new.ome_metadata
            assert "SignificantBits" not in new.ome_metadata


def test_imagej_color_table_does_not_prevent_floats(denoise_file, builtin):
    table = np.stack([np.zeros(256), np.arange(256) * 257, np.zeros(256)]).astype("u2")
    saved(Path("a.tif"), by_tifffile(COUNTS[0].astype("u1"), imagej=True, colormap=table))
    expected = builtin.denoise(COUNTS[0].astype("u1"), dtype="float32")
    np.testing.assert_array_equal(tifffile.imread(denoise_file("a.tif")[0]), expected, strict=True)


def test_fits_with_few_counts_becomes_float_and_keeps_its_other_units(denoise_file, expected):
    stored, flags = (COUNTS ^ 2**15).view("i2"), np.eye(8, dtype="i2")
    extension = fits_unit(flags, first=False, EXTNAME="'DQ'")
    saved(Path("a.fits"), fits_unit(stored, BZERO=32768, ROWORDER="'TOP-DOWN'") + extension)
    image = fits_unit(expected, BZERO=0, ROWORDER="'TOP-DOWN'")
    assert denoise_file("a.fits")[0].read_bytes() == image + extension


def test_fits_gets_a_zero_point_when_it_becomes_unsigned(denoise_file):
    saved(Path("a.fits"), fits_unit(COUNTS[0].astype("f4") + 40_000))
    result = read_pixels(denoise_file("a.fits", dtype="uint16")[0])
    assert result.dtype == np.uint16
    assert result.mean() == pytest.approx(40_000 + COUNTS[0].mean(), abs=0.002)


@pytest.mark.parametrize("version", [2, 3])
def test_zarr_with_few_counts_becomes_float_at_every_level(denoise_file, expected, version):
    group = zarr.open_group("a.zarr", mode="w", zarr_format=version)
    group.create_array("0", data=COUNTS)
    group.create_array("1", data=COUNTS[:, ::2, ::2])
    datasets = [{"path": "0"}, {"path": "1"}]
    group.attrs["multiscales"] = [{"axes": [{"name": n} for n in "tyx"], "datasets": datasets}]
    result = zarr.open_group(denoise_file("a.zarr")[0], mode="r")
    np.testing.assert_array_equal(result["0"][:], expected, strict=True)
    assert result["1"][:].mean() == pytest.approx(COUNTS.mean(), rel=0.02)


def test_png_with_few_counts_keeps_local_means_or_becomes_a_float_tiff(denoise_file, expected):
    saved(Path("a.png"), encode_png(COUNTS[0]))
    target, notes = denoise_file("a.png")
    assert "rounded to keep local means; --format tiff gives floats" in notes
    result = read_pixels(target)[..., 0]
    assert result.dtype == np.uint16
    np.testing.assert_allclose(average_blocks(result, 8), average_blocks(expected[0], 8), atol=0.02)
    converted = tifffile.imread(denoise_file("a.png", format="tiff")[0])
    np.testing.assert_array_equal(converted, expected[0], strict=True)


def test_model_with_a_range_also_keeps_few_counts(denoise_file):
    saved(Path("a.tif"), by_tifffile(COUNTS[0]))
    for dtype, expected_dtype in {"auto": "float32", "same": "uint16"}.items():
        result = tifffile.imread(denoise_file("a.tif", aurora.load("builtin:unet"), dtype=dtype)[0])
        assert result.dtype == expected_dtype
        assert result.mean() == pytest.approx(COUNTS[0].mean(), rel=0.02)


def test_photograph_keeps_its_white_and_alpha_in_another_dtype(denoise_file, builtin):
    saved(Path("a.png"), encode_png(pixels := scene(4)))
    unrounded = builtin.denoise(pixels, dtype="float32")
    with open_image(denoise_file("a.png", dtype="uint16")[0]) as file:
        deep = file.stored(file.pages[0])
    np.testing.assert_allclose(deep, 257 * unrounded, atol=0.51)
    floats = tifffile.imread(denoise_file("a.png", dtype="float32", format="tiff")[0])
    np.testing.assert_allclose(floats, unrounded / 255, atol=1e-6)


def test_dtype_that_does_not_fit_is_an_error(denoise_file, builtin):
    saved(Path("a.png"), encode_png(COUNTS[0] + 300))
    saved(Path("a.tif"), by_tifffile(COUNTS[0], photometric="miniswhite"))
    for source, dtype, message in [
        ("a.png", "float32", "a PNG result cannot be float32; add --format tiff"),
        ("a.png", "uint8", "uint8 cannot hold values from 0 to 30"),
        ("a.png", "flaot32", "float32"),
        ("a.tif", "float32", "inverted"),
    ]:
        with pytest.raises(AuroraError, match=message):
            denoise_file(source, dtype=dtype)
    assert not list(Path().glob("result-*"))
    with pytest.raises(AuroraError, match="dtype must be an integer or float type"):
        builtin.denoise(COUNTS[0], dtype="complex64")


def test_command_takes_dtype_and_records_it(denoise_file):
    saved(Path("a.tif"), by_tifffile(COUNTS[0]))
    command = ["denoise", "a.tif", "-o", "out", "--compare"]
    assert "the result is float32" in CliRunner().invoke(app, command).stderr
    assert "made otherwise" in str(CliRunner().invoke(app, [*command, "--dtype", "same"]).exception)
    assert CliRunner().invoke(app, [*command, "--dtype", "same", "--overwrite"]).exit_code == 0
    result = tifffile.imread("out/a.tif")
    assert result.dtype == np.uint16
    assert result.mean() == pytest.approx(COUNTS[0].mean(), rel=0.02)
