"""Inference without a value range, and the choice between the two built-in models."""

import json
from pathlib import Path

import imagecodecs
import numpy as np
import onnx
import pytest
import torch
from picture_files import by_pillow, by_tifffile, dng, exposed, saved, scene
from scientific_images import draw_cells
from typer.testing import CliRunner

import aurora
from aurora.cli import app
from aurora.images.codec import encode_png, open_image, read_pixels
from aurora.images.pixels import as_type
from aurora.images.tone import ToneCurve, linear_of_srgb
from aurora.inference.engine import Engine
from aurora.inference.onnx_export import onnx_runner, to_onnx
from aurora.scores.metrics import psnr

LINEAR_PROFILE = imagecodecs.cms_profile("linearrgb")
#: The standard deviation of the noise in the background of `draw_counts`.
SIGMA = 3


@pytest.fixture(scope="module")
def builtin():
    return aurora.load("builtin", "cpu")


@pytest.fixture(autouse=True)
def _working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def draw_counts(height=96, width=96):
    """Cells with a bright spot and a border of zeros, as float32."""
    photons = 60 * draw_cells(max(height, width), 0)[:height, :width] + SIGMA**2
    photons[40:43, 20:23] = 3000
    counts = np.random.default_rng(0).poisson(photons).astype(np.float32) + 500
    counts[:, :5] = 0
    return counts


def run_command(*arguments):
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.exception
    return result


@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [("f4", 1e-6, 0), ("f4", 1e-25, 0), ("f4", 1e20, 0), (">f4", 3, -7e3), ("f8", 1e-3, 1e6)],
)
def test_result_follows_gain_and_offset(builtin, dtype, gain, offset):
    counts = draw_counts()
    result = builtin.denoise((gain * counts.astype(float) + offset).astype(dtype))
    assert result.dtype == dtype
    expected = builtin.denoise(counts)
    np.testing.assert_allclose((result.astype(float) - offset) / gain, expected, atol=SIGMA / 100)
    assert np.std(expected - counts) > SIGMA * 0.8


def test_value_range_is_accepted_and_has_no_effect(builtin):
    counts = draw_counts()
    for value_range in [(100, 4095), builtin.find_range([counts], counts.dtype)]:
        result = builtin.denoise(counts, value_range=value_range)
        np.testing.assert_array_equal(result, builtin.denoise(counts))


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i4", "u8", "i8", "f2", "f4", "f8"])
def test_extreme_values_do_not_wrap_around(builtin, dtype):
    limits = np.finfo(dtype) if dtype.startswith("f") else np.iinfo(dtype)
    pixels = np.full((12, 24), limits.min, dtype)
    pixels[:, 12:] = limits.max
    np.testing.assert_array_equal(builtin.denoise(pixels), pixels, strict=True)
    pixels[::5, ::5] = 0
    result = builtin.denoise(pixels, strength=2).astype(np.longdouble)
    assert np.isfinite(result).all()
    assert result[:, :8].mean() < result[:, 16:].mean()


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 3, 3), (5, 4, 2)])
def test_tiny_images_keep_their_shape_and_sum(builtin, shape):
    pixels = np.random.default_rng(0).poisson(50, shape).astype("u2")
    result = builtin.denoise(pixels)
    assert result.shape == shape
    assert result.mean() == pytest.approx(pixels.mean(), abs=2)


def test_missing_values_are_unchanged_and_do_not_affect_their_neighbors(builtin):
    counts = draw_counts() + np.linspace(0, 300, 96, dtype="f4")
    incomplete = counts.copy()
    incomplete[[10, 20, 30, 60], [50, 50, 50, 50]] = np.nan, np.inf, -np.inf, np.finfo("f4").min
    incomplete[70:78, 10:18] = incomplete[60:, 70:] = np.nan
    is_missing = incomplete != counts
    result = builtin.denoise(incomplete)
    np.testing.assert_array_equal(result[is_missing], incomplete[is_missing])
    local_sigma = np.sqrt(60 * draw_cells(96, 0) + SIGMA**2)
    difference = (np.abs(result - builtin.denoise(counts)) / local_sigma)[~is_missing]
    assert difference.max() < 3
    assert difference.mean() < 0.05


@pytest.mark.parametrize("channels", [1, 3])
def test_streaming_and_tiles_match_the_network_on_the_whole_image(channels, monkeypatch):
    denoiser, counts = aurora.load("builtin:equivariant", "cpu"), draw_counts(620, 43)
    pixels = np.dstack([counts, counts[::-1], 2 * counts[:, ::-1]][:channels])
    network = denoiser.model.network if channels == 3 else denoiser.model.network.with_channels(1)
    with torch.no_grad():
        batch = torch.from_numpy(pixels - 500).permute(2, 0, 1)[None]
        expected = network.eval()(batch)[0].permute(1, 2, 0).numpy() + 500
    engine = denoiser.engine(pixels.dtype, channels)
    monkeypatch.setattr(engine, "_as_written", lambda _: pytest.fail("the engine is not fused"))
    monkeypatch.setattr(Engine, "_strip_rows", lambda *_: 40)
    integers = []
    for engine.tile in (1000, 320):
        fractions = []
        result = denoiser.denoise(pixels, progress=fractions.append)
        np.testing.assert_allclose(result, expected, atol=SIGMA / 100)
        assert len(fractions) > 4, "it did not stream"
        integers.append(denoiser.denoise(pixels.astype("u2")))
    assert np.mean(integers[0] != integers[1]) < 0.001


@pytest.mark.parametrize("options", [{"precision": "bf16"}, {"ensemble": True}], ids=str)
def test_bf16_and_ensemble_keep_borders_and_stay_close(builtin, options):
    counts = draw_counts(64, 64)
    denoiser = aurora.load("builtin", "cpu", options.get("precision", "fp32"))
    result = denoiser.denoise(counts, ensemble="ensemble" in options)
    assert not result[:, :5].any()
    bound = SIGMA / (5 if "ensemble" in options else 100)
    assert np.median(np.abs(result - builtin.denoise(counts))[:, 5:]) < bound


def test_onnx_takes_raw_counts_and_says_so(builtin):
    exported, _ = to_onnx(builtin.select(is_photograph=False).model)
    counts = draw_counts(70, 93)
    pixels = np.dstack([counts, counts[::-1], 2 * counts])
    [result] = onnx_runner(exported)(pixels.transpose(2, 0, 1)[None].copy())
    expected = builtin.select(is_photograph=False).denoise(pixels)
    np.testing.assert_allclose(result.transpose(1, 2, 0), expected, atol=SIGMA / 100)
    metadata = {entry.key: entry.value for entry in onnx.load_from_string(exported).metadata_props}
    assert "any units" in metadata["values"]


@pytest.mark.parametrize(
    ("array", "options", "expected"),
    [
        (scene(3), {}, "unet"),
        (scene(4), {}, "unet"),
        (scene(3, np.uint16), {}, "unet"),
        (scene(3, np.float32, noise=0.2) - 0.1, {}, "unet"),
        (scene(1), {}, "unet"),
        (scene(1) // 8, {}, "equivariant"),
        (scene(1, np.uint16), {}, "equivariant"),
        (scene(1, np.float32), {}, "equivariant"),
        (scene(3), {"rgb": False}, "equivariant"),
        (scene(4), {"alpha": False}, "equivariant"),
        (scene(3, np.float32) - 0.4, {}, "equivariant"),
    ],
    ids=range(11),
)
def test_arrays_select_their_model(builtin, array, options, expected):
    selected = builtin.select_for(array, **options)
    assert selected.label == f"builtin:{expected}"
    assert selected.model.network.name == expected
    results = [each.denoise(array, **options) for each in (builtin, selected)]
    np.testing.assert_array_equal(*results)


def test_files_select_their_model_and_the_command_names_it():
    photographs = {
        "color.png": encode_png(scene(3)),
        "gray.png": encode_png(scene(1)),
        "dim.jpg": by_pillow(scene(1) // 8, "JPEG"),
        "linear.tif": by_tifffile(scene(3, np.uint16), iccprofile=LINEAR_PROFILE),
        "raw.dng": dng(exposed(scene(3, np.float32))),
    }
    others = {
        "dim.png": encode_png(scene(1) // 8),
        "deep.tif": by_tifffile(scene(1, np.uint16)[..., 0]),
        "signed.tif": by_tifffile(scene(3, np.float32) - 0.4, photometric="rgb"),
    }
    for name, data in (photographs | others).items():
        with open_image(saved(Path(name), data)) as file:
            assert file.is_photograph(file.pages[0]) == (name in photographs), name
    messages = run_command("denoise", "color.png", "deep.tif", "-o", "out").stderr
    assert "color.png: denoised with builtin:unet, the model for photographs" in messages
    assert "deep.tif: denoised with builtin:equivariant, the range-free model" in messages
    for name, reference in {"color.png": "unet", "deep.tif": "equivariant"}.items():
        expected = aurora.load(f"builtin:{reference}").denoise(read_pixels(Path(name)))
        np.testing.assert_array_equal(read_pixels(Path("out", name)), expected)


def test_score_selects_as_denoise_does_and_counts_each_model():
    light = linear_of_srgb(scene(3, np.float32, noise=0))
    noisy = as_type(np.random.default_rng(0).poisson(200 * light) / 200, np.float32)
    light[..., 2] -= 0.1  # Outside the gamut.
    noisy[..., 2] -= 0.1
    for side, pixels, noise in [("noisy", noisy, 0.02), ("clean", light, 0)]:
        saved(Path(f"a_{side}.png"), encode_png(scene(3, noise=noise)))
        linear = by_tifffile(pixels, photometric="rgb", iccprofile=LINEAR_PROFILE)
        saved(Path(f"b_{side}.tif"), linear)
    result = run_command("score", "--noisy", ".", "--clean", ".", "--json")
    scores = json.loads(result.stdout)
    assert scores["models_used"] == {"builtin:unet": 1, "builtin:equivariant": 1}
    assert "1 image scored with builtin:equivariant" in result.stderr

    run_command("denoise", "a_noisy.png", "b_noisy.tif", "-o", "out")
    curve = ToneCurve.of([noisy])
    with open_image(Path("out/b_noisy.tif")) as file:
        linear_psnr = psnr(file.read(curve=curve), curve.apply(light))
    photograph_psnr = psnr(read_pixels(Path("out/a_noisy.png")), scene(3, noise=0))
    assert scores["psnr"] == pytest.approx((linear_psnr + photograph_psnr) / 2, abs=0.02)
