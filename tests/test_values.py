"""Denoising arrays of any type, range and number of channels, with models that need a range."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

import aurora
from aurora.base.errors import AuroraError
from aurora.images.pixels import as_type
from aurora.images.ranges import ValueRange
from aurora.images.scaling import Scaling
from aurora.inference import Denoiser
from aurora.networks import NETWORKS, build_network
from aurora.networks.purpose import Purpose
from aurora.networks.weights import Model, load_model, save_model

TYPES = ["u1", "i1", "u2", ">u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", ">f4", "f8"]
#: One picture's other forms: a type, and the factor and offset from its 8-bit values.
FORMS = [("u2", 1, 100), ("u2", 16, 0), ("i2", 8, -2000), ("i4", 1000, -(10**9))]
FORMS += [("f4", 1e-3 / 255, 0), ("f4", 1e3 / 255, 0), ("f8", 1e-3, 1e6)]


class Careless(aurora.Network):
    """Blurs, mixes its channels, and darkens by a hundredth of white."""

    name, margin = "careless", 1

    def forward(self, image):
        blurred = functional.avg_pool2d(functional.pad(image, [1] * 4, "replicate"), 3, 1)
        return 0.9 * blurred + 0.1 * blurred.roll(1, 1) - 0.01


def careless(channels=3, **facts):
    return Denoiser(Model(Careless(channels), **facts), "cpu", "fp32")


@pytest.fixture(scope="module")
def denoiser():
    return careless()


@pytest.fixture(scope="module")
def photograph_model():
    return aurora.load("builtin:unet", "cpu")


def scene(channels=1, sigma=15, side=64):
    """Noisy and clean discs on a slope, in 8 bits."""
    random, (y, x) = np.random.default_rng(0), np.indices((side, side)) / side
    clean = np.dstack([50 + 40 * x] * channels)
    for top, left, radius in random.uniform((0, 0, 0.05), (1, 1, 0.25), (9, 3)):
        clean[np.hypot(y - top, x - left) < radius] = random.uniform(50, 200, channels)
    return as_type(random.normal(clean, sigma), "u1"), clean


@pytest.mark.parametrize("channels", [1, 3])
def test_one_picture_gains_the_same_in_every_form_and_keeps_its_mean(photograph_model, channels):
    noisy, clean = scene(channels, side=96)
    gains = []
    for dtype, factor, offset in [("u1", 1, 0), *FORMS]:
        stored = as_type(noisy * float(factor) + offset, dtype)
        result = photograph_model.denoise(stored)
        assert result.dtype == stored.dtype
        result = (result.astype(float) - offset) / factor
        np.testing.assert_allclose(result.mean((0, 1)), noisy.mean((0, 1)), rtol=0.01)
        gains.append(10 * np.log10(np.var(noisy - clean) / np.square(result - clean).mean()))
    assert min(gains) > 6
    assert np.ptp(gains[1:]) < 0.1
    # The 8-bit form alone says where white is, so the network sees it at another contrast.
    assert min(gains) > gains[0] - 0.5


@pytest.mark.parametrize("dtype", TYPES)
def test_strength_zero_returns_every_bit(denoiser, dtype):
    size = np.dtype(dtype).itemsize
    pixels = np.frombuffer(np.random.default_rng(0).bytes(9 * 8 * 5 * size), dtype).reshape(9, 8, 5)
    assert denoiser.denoise(pixels, strength=0).tobytes() == pixels.tobytes()


@pytest.mark.parametrize("dtype", TYPES)
def test_the_ends_of_a_type_do_not_wrap_round(denoiser, dtype):
    name = np.dtype(dtype).name
    limits = np.finfo(name) if name.startswith("float") else np.iinfo(name)
    pixels = np.full((8, 12), limits.min, dtype)
    pixels[:, 6:] = limits.max
    result = denoiser.denoise(pixels, strength=2)
    assert result.dtype == pixels.dtype
    assert np.isfinite(result).all()
    assert result[:, :4].max() < result[:, 8:].min()


def test_each_channel_keeps_its_mean_whatever_the_network_does(denoiser):
    pixels = scene(3)[0] * np.float32([1, 2, 3])
    pixels[:20] = 0  # Where clipping would undo a plain shift.
    result = denoiser.denoise(pixels)
    assert np.abs(result - pixels).mean() > 5
    np.testing.assert_allclose(result.mean((0, 1)), pixels.mean((0, 1)), rtol=0.003)


def test_a_model_for_another_task_may_change_the_mean():
    pixels = scene()[0] * np.float32(9)
    assert careless(task="inpaint").denoise(pixels).mean() < 0.99 * pixels.mean()


@pytest.mark.parametrize(("value", "dtype"), [(0, "u2"), (100, "u2"), (-7, "i2"), (1e-9, "f4")])
def test_a_flat_picture_stays_as_it_is(denoiser, value, dtype):
    pixels = np.full((9, 9), value, dtype)
    np.testing.assert_array_equal(denoiser.denoise(pixels), pixels)


def test_missing_and_outlying_values_come_back_and_spoil_nothing(denoiser):
    pixels = scene()[0][..., 0] + np.float32(1000)
    spoilt, places = pixels.copy(), ([5, 20, 35, 50], [9, 9, 9, 9])
    spoilt[places] = np.nan, np.inf, 1e30, -1e9
    spoilt[:, 40:] = np.nan
    result = denoiser.denoise(spoilt, value_range=(1000, 1255))
    np.testing.assert_array_equal(result[places], spoilt[places])
    np.testing.assert_array_equal(np.isfinite(result), np.isfinite(spoilt))
    expected = denoiser.denoise(pixels, value_range=(1000, 1255))
    np.testing.assert_allclose(result[:, 12:39], expected[:, 12:39], atol=1)
    assert np.abs(result - expected)[:, 39].mean() < 6


def test_an_area_that_is_marked_as_no_data_is_left_alone(denoiser):
    pixels = scene()[0] + np.float32(1000)
    pixels[:, 40:] = np.finfo("f4").min
    result = denoiser.denoise(pixels)
    np.testing.assert_array_equal(result[:, 40:], pixels[:, 40:])
    assert 1000 < result[:, :40].min() < result[:, :40].max() < 1255


def test_highlights_beyond_the_range_are_denoised_and_not_clipped(denoiser):
    pixels = scene()[0].astype("u2")
    pixels[20:40, 20:40] += 400
    inside = denoiser.denoise(pixels, value_range=(0, 255))[22:38, 22:38]
    assert inside.mean() == pytest.approx(pixels[22:38, 22:38].mean(), rel=0.01)
    assert not np.array_equal(inside, pixels[22:38, 22:38])


def test_the_range_and_the_mean_are_those_of_the_page_and_not_of_a_tile(denoiser):
    pixels = scene(side=200)[0] * np.linspace(1, 9, 200, dtype="f4")[:, None, None]
    pixels[95:105, 95:105] = np.nan
    tiled = careless()
    tiled.engine(pixels.dtype).tile = 50
    np.testing.assert_allclose(tiled.denoise(pixels), denoiser.denoise(pixels), atol=0.01)


@pytest.mark.parametrize(
    ("count", "told"), [(2, {"alpha": False}), (3, {"rgb": False}), (4, {"alpha": False}), (7, {})]
)
def test_channels_that_are_not_colours_are_each_a_grey_picture(denoiser, count, told):
    pixels = scene(count)[0] * np.arange(1, count + 1, dtype="u2") ** 2
    expected = np.dstack([denoiser.denoise(pixels[..., index]) for index in range(count)])
    fractions = []
    result = denoiser.denoise(pixels, progress=fractions.append, **told)
    np.testing.assert_array_equal(result, expected)
    assert (fractions, fractions[-1]) == (sorted(fractions), 1)


def test_alpha_may_be_any_last_channel_and_has_no_say_in_the_range(denoiser):
    pixels = scene(3)[0].astype("u2")
    pixels[..., 2] *= 257
    result = denoiser.denoise(pixels, alpha=True)
    np.testing.assert_array_equal(result[..., 2], pixels[..., 2])
    np.testing.assert_array_equal(result[..., :2], denoiser.denoise(pixels[..., :2], alpha=False))


@pytest.mark.parametrize("count", [2, 3, 4, 5])
def test_a_model_with_just_that_many_channels_takes_them_together(count):
    pixels = scene(count)[0]
    own = careless(count, scaling=Scaling(rgb=False))
    expected = own.model.network(torch.tensor(pixels / 255).permute(2, 0, 1)[None])[0]
    np.testing.assert_allclose(
        own.denoise(pixels, rgb=False), 255 * expected.permute(1, 2, 0).clamp(0, 1), atol=0.51
    )


def test_what_does_not_fit_is_refused(denoiser):
    with pytest.raises(AuroraError, match="for 2 channels, and the image has 3"):
        careless(2).denoise(scene(3)[0])
    with pytest.raises(AuroraError, match="range is for 2 channels, not 3"):
        denoiser.denoise(scene(3)[0], value_range=(0, (9, 99)))
    with pytest.raises(AuroraError, match="the lower first"):
        denoiser.denoise(scene()[0], value_range=(9, 0))
    with pytest.raises(AuroraError, match="C×H×W"):
        denoiser.denoise(np.zeros((10, 64, 64)))
    assert denoiser.denoise(np.zeros((4, 4, 6)), alpha=False).shape == (4, 4, 6)


def test_a_model_that_was_trained_on_one_range_uses_it():
    pixels, fixed = scene()[0].astype("u2") + 1000, Scaling(ValueRange(0, 4000), "uint16")
    assert careless(scaling=fixed).denoise(pixels).mean() == pytest.approx(pixels.mean() - 40, 1e-3)


@pytest.mark.parametrize("dtype", ["i2", "i4", "f8"])
def test_enlarging_keeps_any_scale(dtype):
    pixels = np.full((6, 5, 2), -30000, dtype)
    result = careless(task="super-resolution-2", scale=2).apply(pixels, strength=0)
    np.testing.assert_allclose(result, np.full((12, 10, 2), -30000, dtype), strict=True)


@pytest.mark.parametrize("name", NETWORKS)
def test_every_network_takes_five_channels(name):
    batch = torch.rand(1, 5, 9, 11)
    assert build_network(name, 5).eval()(batch).shape == batch.shape


@pytest.mark.parametrize(
    "scaling",
    [Scaling(rgb=False), Scaling(by_type=True), Scaling(ValueRange(0, (9, 99)), "int16")],
)
def test_weights_record_their_channels_and_scaling(scaling, tmp_path):
    model = replace(Model(build_network("dncnn", 2, width=4, depth=2)), scaling=scaling)
    save_model(model, tmp_path / "model.safetensors")
    loaded = load_model(tmp_path / "model.safetensors")
    assert (loaded.scaling, str(Purpose.of(loaded))) == (scaling, "dncnn-2-channels")
