"""`aurora score` and the before-and-after page, on files of any type, range and number of pages."""

import json
import re
from base64 import b64decode
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import imagecodecs
import numpy as np
import pytest
import tifffile
import typer
from engine_networks import disturbed
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio
from typer.testing import CliRunner

from aurora.cli.compare import compare
from aurora.cli.denoise import denoise
from aurora.cli.score import score
from aurora.images.pairs import find_pairs
from aurora.networks.weights import Model, save_model
from aurora.scores.examples import read_examples
from aurora.scores.scoring import score_set

app = typer.Typer()
for command in (denoise, score, compare):
    app.command()(command)

CLEAN = np.linspace(0, 200, 30 * 40).reshape(30, 40).round()
NOISY = np.random.default_rng(0).normal(CLEAN, 5).round()
FOLDERS = "--noisy", "noisy", "--clean", "clean"


@pytest.fixture(autouse=True)
def _workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model(Model(disturbed()), Path("model.safetensors"))


def put(noisy, clean, name="a", photometric="minisblack", **options):
    for folder, pixels in {"noisy": noisy, "clean": clean}.items():
        Path(folder).mkdir(exist_ok=True)
        tifffile.imwrite(f"{folder}/{name}.tif", pixels, photometric=photometric, **options)


def run(*arguments):
    return json.loads(CliRunner().invoke(app, [*arguments, *FOLDERS, "--json"]).stdout)


def scored(*options):
    return run("score", "--model", "model.safetensors", *options)


def examples():
    return list(read_examples(find_pairs(Path("noisy"), Path("clean"))[0], pytest.fail))


def test_a_pair_scores_the_same_on_any_scale_and_as_denoise_would():
    expected, results = peak_signal_noise_ratio(CLEAN, NOISY, data_range=200), []
    for factor, offset, own, theirs in [
        (20, 1000, "u2", "u2"),
        (20, 1000, "u2", "f4"),
        (20, -9000, "i2", "i4"),
        (1e-5, 0, "f4", "f4"),
        (0.01, 0, "f8", "f4"),
    ]:
        put((NOISY * factor + offset).astype(own), (CLEAN * factor + offset).astype(theirs))
        results.append(scored())
        assert results[-1]["input_psnr"] == pytest.approx(expected, abs=1e-3)
    assert np.ptp([result["psnr"] for result in results]) < 0.02
    assert np.ptp([result["ssim"] for result in results]) < 1e-3
    CliRunner().invoke(app, ["denoise", "noisy", "-o", "out", "--model", "model.safetensors"])
    written = peak_signal_noise_ratio(CLEAN, 100 * tifffile.imread("out/a.tif"), data_range=200)
    assert results[-1]["psnr"] == pytest.approx(written, abs=0.1)


def test_linear_scores_untagged_files_as_a_linear_profile_would():
    light = np.linspace(0.01, 1, 48, dtype=np.float32)[:, None, None] ** 2 * np.ones((48, 48, 3))
    noisy = np.random.default_rng(0).poisson(light * 200) / 200
    sides = [(side * 40_000).astype(np.uint16) for side in (noisy, light)]
    put(*sides, photometric="rgb")
    as_stored, told = scored(), scored("--linear")
    put(*sides, photometric="rgb", iccprofile=imagecodecs.cms_profile("linearrgb"))
    assert told["psnr"] == scored()["psnr"] != as_stored["psnr"]
    assert scored("--no-linear")["psnr"] == as_stored["psnr"]


def test_a_given_range_is_the_peak():
    put(NOISY.astype("i2"), CLEAN.astype("i2"))
    expected = peak_signal_noise_ratio(CLEAN, NOISY, data_range=1100)
    assert scored("--range", "-100", "1000")["input_psnr"] == pytest.approx(expected, abs=1e-3)


def test_a_perfect_model_is_perfect_above_white_and_its_crops_are_not_black():
    clean = np.float32(CLEAN / 400)
    clean[:2, :2] = 1.2
    for factor in (1, 1e-3, 1e3):
        put(np.float32(clean + (NOISY - CLEAN) / 400) * factor, clean * factor)
        [example] = examples()
        answer = example.ranges.noisy.to_unit(example.clean)
        perfect = SimpleNamespace(restore=lambda *_, answer=answer: answer)
        scores = score_set(perfect, "set", [example])
        assert scores.images[0].psnr > 99
        assert scores.crops[0].reference.max() == 255


def test_every_page_and_channel_counts_on_the_range_of_its_channel_in_the_whole_file():
    brightness = np.array([[1, 50], [0.5, 25], [0.1, 5]])[..., None, None]  # T × C
    clean = np.float32(CLEAN * brightness)
    noisy = np.float32(clean + (NOISY - CLEAN) * brightness[0] * [[[1]], [[3]]])
    put(noisy, clean, imagej=True, metadata={"axes": "TCYX"})
    assert [example.name for example in examples()] == ["a[0]", "a[1]", "a[2]"]
    expected = peak_signal_noise_ratio(CLEAN, NOISY, data_range=200) - 10 * np.log10((1 + 9) / 2)
    for result in run("compare", "model.safetensors", "model.safetensors"):
        assert (result["count"], result["input_psnr"]) == (3, pytest.approx(expected, abs=1e-3))


def test_pairs_that_cannot_be_compared_are_named_and_left_out():
    put(NOISY, CLEAN)
    put(np.stack([NOISY] * 2), CLEAN, "pages")
    put(np.where(CLEAN > 99, np.nan, NOISY), CLEAN, "missing")
    result = scored()
    assert result["count"] == 1
    missing, pages = result["left_out"]
    assert missing.startswith("noisy/missing.tif: it has NaN")
    assert pages == "noisy/pages.tif has 2 page(s), but clean/pages.tif has 1"


@pytest.mark.parametrize(("dtype", "channels"), [("u2", 2), ("i2", 1), ("f4", 5)])
def test_the_before_and_after_page_shows_a_dim_picture(dtype, channels):
    pixels = np.squeeze([NOISY + 100] * channels).astype(dtype)
    put(pixels, pixels, imagej=True, metadata={"axes": "CYX"[-pixels.ndim :]})
    options = "-o", "out", "--compare", "--model", "model.safetensors"
    assert CliRunner().invoke(app, ["denoise", "noisy", *options]).exit_code == 0
    [page] = Path("out").glob("*.html")
    before, after = re.findall(r"data:image/png;base64,([^\"]+)", page.read_text())
    for shown in (before, after):
        assert np.mean(Image.open(BytesIO(b64decode(shown)))) == pytest.approx(128, abs=15)
