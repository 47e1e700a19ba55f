"""A model that enlarges gives the same picture through every interface."""

import json
from io import BytesIO
from pathlib import Path

import numpy as np
import pytest
from engine_networks import disturbed
from PIL import Image, ImageOps
from typer.testing import CliRunner

import aurora
from aurora.adapters.mlflow.served import ServedDenoiser
from aurora.base.errors import AuroraError
from aurora.cli import app
from aurora.images import page
from aurora.images.codec import encode_png, read_pixels
from aurora.images.enlarging import enlarge_pixels
from aurora.inference import onnx_export
from aurora.networks.weights import Model, save_model
from aurora.scores.metrics import psnr

SMALL = np.random.default_rng(0).integers(90, 160, (14, 19, 3), np.uint8)


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(Model(disturbed("dncnn"), "super-resolution-x3", scale=3), Path("x3.safetensors"))
    Path("small").mkdir()
    Path("small/a.png").write_bytes(encode_png(SMALL))
    return aurora.load("x3.safetensors")


def run(*arguments):
    return CliRunner().invoke(app, [*arguments, "-m", "x3.safetensors"], catch_exceptions=False)


def test_python_the_command_the_server_and_onnx_agree(model):
    larger = model.apply(SMALL)
    assert (larger.shape, larger.dtype) == ((42, 57, 3), np.uint8)
    assert not np.array_equal(larger, enlarge_pixels(SMALL, 3))
    assert "for the task super-resolution-x3" in run("restore", "small", "-o", "out").output
    assert np.array_equal(read_pixels(Path("out/a.png")), larger)
    served = ServedDenoiser(model).predict(encode_png(SMALL))
    assert np.array_equal(Image.open(BytesIO(served)), larger)
    onnx_export.export_onnx(model.model, Path("x3.onnx"))
    batch = SMALL.transpose(2, 0, 1)[None] / np.float32(255)
    exported = onnx_export.onnx_runner(Path("x3.onnx").read_bytes())(batch)
    np.testing.assert_allclose(255 * exported[0].transpose(1, 2, 0), larger, atol=1.5)


@pytest.mark.parametrize("array", [SMALL[..., 0], SMALL[:1, :1] * np.uint16(257), SMALL / 255])
def test_arrays_keep_their_kind(model, array):
    larger = model.apply(array)
    assert larger.dtype == array.dtype
    assert larger.shape == (3 * array.shape[0], 3 * array.shape[1], *array.shape[2:])


@pytest.mark.parametrize(
    ("name", "mode"), [("a.png", "RGBA"), ("a.tif", "RGBA"), ("a.webp", "RGBA"), ("a.jpg", "RGB")]
)
def test_a_turned_file_keeps_its_orientation_and_its_alpha(model, name, mode):
    image, exif = Image.fromarray(SMALL).convert(mode), Image.Exif()
    if mode == "RGBA":
        image.putalpha(Image.linear_gradient("L").resize(image.size))
    exif[0x0112] = 6
    image.save(name, exif=exif, compression="tiff_lzw")  # Pillow misreads a turned, raw TIFF
    run("restore", name, "-o", "out")
    assert psnr(read_pixels(Path("out", name)), model.apply(read_pixels(Path(name)))) > 40
    before, after = (ImageOps.exif_transpose(Image.open(path)) for path in (name, f"out/{name}"))
    assert (after.size, after.mode) == ((3 * before.width, 3 * before.height), mode)
    alphas = (np.asarray(each.convert("RGBA"))[..., 3] for each in (before, after))
    np.testing.assert_allclose(next(alphas), next(alphas)[1::3, 1::3], atol=1)


@pytest.mark.parametrize("height", [40, 42, 44])
def test_score_enlarges_an_input_that_is_smaller_than_its_reference(model, height):
    reference = np.pad(model.apply(SMALL), [(0, 2), (0, 0), (0, 0)])[:height]
    Path("large").mkdir()
    Path("large/a.png").write_bytes(encode_png(reference))
    scores = json.loads(run("score", "--noisy", "small", "--clean", "large", "--json").stdout)
    assert scores["psnr"] > scores["input_psnr"] + 10


def test_denoise_points_to_restore(model):
    with pytest.raises(AuroraError, match="enlarges images; use `aurora restore`"):
        run("denoise", "small", "-o", "out")
    with pytest.raises(AuroraError, match="enlarges images"):
        model.denoise(SMALL)
    assert not Path("out").exists()


def test_the_limit_counts_the_enlarged_pixels(monkeypatch):
    monkeypatch.setattr(page, "MAX_PIXELS", 2000)
    with pytest.raises(AuroraError, match="enlarged, it would have"):
        run("restore", "small", "-o", "out")


def test_a_model_for_one_motion_blur_refuses_the_ensemble():
    save_model(Model(disturbed(), "deblur-motion-1", symmetric=False), Path("shake.safetensors"))
    with pytest.raises(AuroraError, match="leave out the ensemble"):
        aurora.load("shake.safetensors").apply(SMALL, ensemble=True)
