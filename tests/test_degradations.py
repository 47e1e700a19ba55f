import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from projects import settings
from scipy import ndimage

from aurora.base.errors import AuroraError
from aurora.data.mix import Ingredient, task_of
from aurora.images import enlarging
from aurora.noise import Blur, Camera, Downsample, Gaussian, Impulse, Missing, Motion, Speckle

BICUBIC = Image.Resampling.BICUBIC
CLEAN = (torch.rand(2, 3, 48, 60, generator=torch.Generator().manual_seed(0)) * 128 + 64).round()
CLEAN /= 255


def degraded(noise, clean=CLEAN, seed=0):
    return noise(clean, torch.Generator().manual_seed(seed))


def motion(path, content, **others):
    path.write_bytes(content)
    return Motion(kernel=str(path), **others)


def mix_of(*noises):
    parts = {f"part{n}": {"source": "sample", "noise": noise} for n, noise in enumerate(noises)}
    return {"mix": parts}


@pytest.mark.parametrize(
    "noise",
    [Blur(), Downsample(scale=3), Downsample(method="gaussian"), Missing(), Impulse(), Speckle()],
    ids=lambda noise: noise.task,
)
@pytest.mark.parametrize("size", [(1, 1), (8, 37)])
def test_any_size_stays_that_size_and_the_seed_decides(noise, size):
    clean = CLEAN[..., : size[0], : size[1]]
    assert degraded(noise, clean).shape == clean.shape
    assert torch.equal(degraded(noise, clean), degraded(noise, clean))
    assert noise(clean.to("meta"), None).is_meta


def test_gaussian_blur_is_scipys_with_noise_on_top():
    expected = ndimage.gaussian_filter(CLEAN, 3, mode="nearest", radius=12, axes=(2, 3))
    np.testing.assert_allclose(degraded(Blur(width=3, sigma=0)), expected, atol=1e-5)
    added = degraded(Blur(width=3, sigma=10)).numpy() - expected
    assert 255 * added.std() == pytest.approx(10, rel=0.03)


@pytest.mark.parametrize("shape", [(5, 7), (4, 6), (1, 3)])
def test_motion_blur_is_a_true_convolution(tmp_path, shape):
    kernel = np.random.default_rng(0).random(shape)
    np.savetxt(tmp_path / "kernel.txt", kernel)
    expected = ndimage.convolve(CLEAN, (kernel / kernel.sum())[None, None], mode="nearest")
    blurred = degraded(Motion(kernel=str(tmp_path / "kernel.txt"), sigma=0))
    np.testing.assert_allclose(blurred, expected, atol=1e-5)


def test_a_kernel_is_known_by_its_numbers_and_travels_without_its_file(tmp_path):
    path = tmp_path / "kernel.csv"
    plain = motion(path, b"1 2\n0 1")
    assert motion(path, b"\xef\xbb\xbf2,4\r\n0,2\r\n\r\n") == plain
    assert motion(path, b"1 2\n1 1").files != plain.files
    path.unlink()
    assert torch.equal(degraded(pickle.loads(pickle.dumps(plain))), degraded(plain))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "cannot read the kernel"),
        (b"", "sum above 0"),
        (b"1 nan", "sum above 0"),
        (b"1 2\n3", "rows of numbers"),
        (b"\x89PNG\r\n", "rows of numbers"),
        (b"1 " * 200, "more than 127"),
    ],
)
def test_a_bad_kernel_is_a_mistake_in_the_settings(tmp_path, content, message):
    if content is not None:
        (tmp_path / "kernel").write_bytes(content)
    with pytest.raises(AuroraError, match=rf"mix\.part0\.noise: .*{message}"):
        settings(mix_of({"kind": "motion", "kernel": str(tmp_path / "kernel")}))


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_downsampling_and_enlarging_are_pillows_bicubic(scale, monkeypatch):
    monkeypatch.setattr(enlarging, "STRIP_ROWS", 5)
    image = Image.fromarray(CLEAN[0, 0].numpy() * 255)
    small = np.asarray(image.resize((60 // scale, 48 // scale), BICUBIC)).round()
    large = np.asarray(Image.fromarray(small).resize(image.size, BICUBIC))
    trained_on = 255 * degraded(Downsample(scale=scale))[0, 0].numpy()
    inside = np.s_[2 * scale : -2 * scale, 2 * scale : -2 * scale]
    assert np.abs(trained_on - large)[inside].mean() < 0.3
    given = enlarging.enlarge_pixels(small.astype(np.uint8)[..., None], scale)[..., 0]
    assert np.abs(trained_on - given).mean() < 0.05


@pytest.mark.parametrize("scale", [2, 3, 4])
def test_gaussian_downsampling_blurs_more_and_shifts_nothing(scale):
    noise = Downsample(scale=scale, method="gaussian")
    flipped = degraded(noise, CLEAN.flip(2, 3)).flip(2, 3)
    torch.testing.assert_close(flipped, degraded(noise), atol=1.1 / 255, rtol=0)
    assert degraded(noise).std() < degraded(Downsample(scale=scale)).std()


def test_missing_pixels_are_black_in_all_channels_and_the_rest_are_whole():
    result = degraded(Missing(share=0.8))
    lost = (result == 0).all(dim=1, keepdim=True)
    assert lost.float().mean() == pytest.approx(0.8, abs=0.02)
    assert torch.equal(result, CLEAN * ~lost)


def test_impulses_are_half_black_and_half_white():
    result = degraded(Impulse(share=0.2))
    shares = [float((result == value).float().mean()) for value in (0, 1, CLEAN)]
    assert shares == pytest.approx([0.1, 0.1, 0.8], abs=0.01)


def test_speckle_is_in_proportion_to_the_pixel():
    assert 255 * (degraded(Speckle(sigma=20)) / CLEAN).std() == pytest.approx(20, rel=0.03)


@pytest.mark.parametrize(
    ("noises", "task"),
    [
        ([Blur()], "deblur-1.6"),
        ([Downsample(scale=3, method="gaussian")], "super-resolution-x3-gaussian"),
        ([Missing(share=0.2)], "inpaint-20"),
        ([Impulse(share=(0.1, 0.3))], "impulse-blind"),
        ([Camera(), Gaussian()], "denoise"),
        ([Camera(), Blur()], "deblur-1.6-and-denoise"),
    ],
)
def test_the_task_names_what_is_undone(noises, task):
    assert task_of({str(n): Ingredient(source="a", noise=n) for n in noises}) == task


@pytest.mark.parametrize(
    ("noises", "message"),
    [
        ([{"kind": "downsample"}, {"kind": "gaussian"}], "cannot enlarge both ×1 and ×2"),
        ([{"kind": "downsample", "scale": 5}], "must be 2, 3 or 4"),
        ([{"kind": "missing", "share": 50}], "share must be from 0 to below 1"),
        ([{"kind": "blur", "width": 0}], "width must be above 0"),
    ],
)
def test_impossible_degradations_are_refused(noises, message):
    with pytest.raises(AuroraError, match=message):
        settings(mix_of(*noises))
