"""`Denoiser` and `aurora.load` on arrays as users have them."""

import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from engine_networks import disturbed

import aurora
from aurora.base.errors import AuroraError
from aurora.builtin import BUILTIN_WEIGHTS
from aurora.images.pixels import from_unit, to_unit, white
from aurora.inference import Denoiser
from aurora.networks.weights import Model, save_model


@pytest.fixture(scope="module")
def denoiser():
    return Denoiser(Model(disturbed()), "cpu")


def picture(shape, dtype=np.uint8):
    return from_unit(np.random.default_rng(0).uniform(0.2, 0.8, shape), dtype)


def plain(network, image):
    with torch.no_grad():
        batch = torch.from_numpy(to_unit(image)).permute(2, 0, 1)[None]
        return network(batch)[0].permute(1, 2, 0).numpy()


@pytest.mark.parametrize("dtype", ["u1", "u2", ">u2", "f2", "f4", "f8"])
@pytest.mark.parametrize("shape", [(1, 1), (9, 1, 1), (1, 7, 2), (9, 7, 3), (9, 7, 4)])
def test_shape_dtype_and_alpha_are_kept(denoiser, shape, dtype):
    image = picture(shape, dtype)
    original = image.copy()
    result = denoiser.denoise(image, value_range=(0, white(dtype)))
    assert (result.shape, result.dtype) == (image.shape, image.dtype)
    np.testing.assert_array_equal(image, original)
    colour = np.s_[..., :-1] if shape[2:] in ((2,), (4,)) else ...
    unit = denoiser.restore(image[colour])
    np.testing.assert_allclose(to_unit(result[colour]), unit, atol=0.6 / 255)
    np.testing.assert_array_equal(denoiser.denoise(image, strength=0), image)
    if shape[2:] in ((2,), (4,)):
        np.testing.assert_array_equal(result[..., -1], image[..., -1])


@pytest.mark.parametrize(("dtype", "limit"), [("u1", 1 / 255), ("u2", 1 / 65535), ("f4", 1e-6)])
def test_the_default_is_right_to_the_last_level_of_each_depth(denoiser, dtype, limit):
    image = picture((40, 30, 3), dtype)
    expected = plain(denoiser.model.network, image)
    assert np.abs(expected - to_unit(image)).mean() > 2 / 255
    np.testing.assert_allclose(to_unit(denoiser.denoise(image)), expected, rtol=0, atol=limit)


def test_a_colour_model_takes_grey(denoiser):
    grey = picture((12, 9, 1), "f4")
    expected = plain(denoiser.model.network, grey.repeat(3, axis=2)).mean(2)
    np.testing.assert_allclose(denoiser.denoise(grey[..., 0]), expected, atol=1e-6)


def test_a_grey_model_takes_each_colour_in_turn():
    network, image = disturbed(channels=1), picture((12, 9, 3), "f4")
    expected = np.dstack([plain(network, image[..., [channel]]) for channel in range(3)])
    np.testing.assert_allclose(Denoiser(Model(network)).denoise(image), expected, atol=1e-6)


def test_strength_scales_the_correction(denoiser):
    image = picture((12, 9, 3), "f4")
    half = (image + denoiser.denoise(image)) / 2
    np.testing.assert_allclose(denoiser.denoise(image, strength=0.5), half, atol=1e-6)


def test_views_and_read_only_arrays_give_the_same_result(denoiser):
    view = picture((12, 18, 3))[::-1, ::2, ::-1]
    view.flags.writeable = False
    np.testing.assert_array_equal(denoiser.denoise(view), denoiser.denoise(view.copy()))


def test_floats_are_clipped_only_to_their_own_range(denoiser):
    clean = picture((40, 40, 3), "f4").round()
    assert denoiser.restore(clean).max() > 1
    assert denoiser.denoise(clean).max() == 1
    noisy = clean + np.random.default_rng(1).normal(0, 75 / 255, clean.shape)
    assert 1 < denoiser.denoise(noisy).max() <= noisy.max()


def test_white_does_not_wrap_round(denoiser):
    for dtype in ("u1", "u2"):
        image = from_unit(picture((20, 20, 3), "f4").round(), dtype)
        assert np.abs(denoiser.denoise(image).astype(int) - image).max() < white(dtype) / 2


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((3, 16, 16), np.uint8), "C×H×W"),
        (np.zeros((1, 8, 8, 3), np.uint8), "one H×W"),
        (np.zeros((0, 8, 3), np.uint8), "empty"),
        (np.zeros((8, 8), np.complex64), "complex64"),
        (torch.zeros(8, 8), "NumPy"),
    ],
)
def test_bad_arrays_are_refused_with_their_cause(denoiser, array, cause):
    with pytest.raises(AuroraError, match=cause):
        denoiser.denoise(array)


def test_bad_settings_are_refused(denoiser):
    for strength in (-1, 50, float("nan")):
        with pytest.raises(AuroraError, match="strength"):
            denoiser.denoise(picture((4, 4)), strength)
    with pytest.raises(AuroraError, match="did you mean 'fp32'"):
        Denoiser(denoiser.model, precision="fp3")


@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_a_diverged_model_gives_no_picture(dtype):
    network = disturbed()
    network.state_dict()["plain.4.weight"].fill_(float("nan"))
    with pytest.raises(AuroraError, match="not finite"):
        Denoiser(Model(network)).denoise(picture((4, 4), dtype))


def test_a_large_image_reports_progress_and_is_never_copied_as_floats():
    denoiser, image, reports = Denoiser(Model(disturbed("bordered"))), picture((900, 700, 3)), []
    denoiser.engine(image.dtype).tile = 250
    tracemalloc.start()
    denoiser.denoise(image, progress=reports.append)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2 * image.nbytes
    assert reports == sorted(reports)
    assert (len(reports) >= 12, reports[-1]) == (True, 1)


def test_threads_can_share_a_new_denoiser(denoiser):
    images = [picture((30, 30, 3), dtype) for dtype in ("u1", "u2", "f4", "u1")]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(Denoiser(denoiser.model, "cpu").denoise, images))
    for image, result in zip(images, results, strict=True):
        np.testing.assert_array_equal(result, denoiser.denoise(image))


def test_a_weights_file_needs_neither_ray_nor_mlflow(denoiser, tmp_path):
    save_model(denoiser.model, path := tmp_path / "model.safetensors")
    script = (
        "import sys, numpy, aurora; aurora.load(sys.argv[1]).denoise(numpy.zeros((4, 4), 'u1'));"
        "print({'ray', 'mlflow', 'dvc', 'pydantic', 'onnxruntime'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, path], text=True) == "set()\n"


def test_references(denoiser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("MLFLOW_TRACKING_URI", "DVC_ROOT"):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setitem(BUILTIN_WEIGHTS, "unet", tmp_path / "shipped.safetensors")
    with pytest.raises(AuroraError, match="no built-in model"):
        aurora.load("builtin")
    with pytest.raises(AuroraError, match="no weights file 'champion'"):
        aurora.load("champion")
    save_model(denoiser.model, BUILTIN_WEIGHTS["unet"])
    assert aurora.load("shipped.safetensors").label == "shipped.safetensors"
    assert aurora.load().label == "builtin"
