"""Camera RAW and linear light, with the built-in model."""

from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
from picture_files import (
    by_tifffile,
    dng,
    enlarge,
    exposed,
    parts_of,
    rewritten,
    saved,
    scene,
    tags_of,
    transform_encoded,
    treating,
)
from PIL import Image, ImageOps
from scipy.ndimage import gaussian_filter

import aurora
from aurora.images.codec import encode_png, open_image, read_pixels
from aurora.images.pixels import from_unit
from aurora.images.rewriting import Output, rewrite_encoded, rewrite_file
from aurora.images.tone import linear_of_srgb, srgb_of_linear
from aurora.inference import Denoiser
from aurora.inference.treatment import treatment_of
from aurora.scores.metrics import psnr

LINEAR_PROFILE = imagecodecs.cms_profile("linearrgb")


@pytest.fixture(scope="module")
def builtin():
    return aurora.load("builtin")


@pytest.fixture(scope="module")
def photograph_model(builtin):
    """It needs a range, so linear light reaches it through a tone curve."""
    return builtin.select(is_photograph=True)


@pytest.fixture(scope="module")
def chart():
    """Twelve colours above six greys, lit from one side, in sRGB."""
    colours = np.random.default_rng(0).uniform(0.25, 0.85, (3, 6, 3))
    colours[2] = np.linspace(0.15, 0.9, 6)[:, None]
    lit = colours.repeat(48, 0).repeat(32, 1) * np.linspace(1, 0.85, 144)[:, None, None]
    return lit.astype(np.float32)


def with_photon_noise(light, photons=300):
    return (np.random.default_rng(0).poisson(light * photons) / photons).astype(np.float32)


def shown(light):
    return from_unit(srgb_of_linear(light), np.uint16)


def test_a_noisy_dng_gains_8_db_with_no_colour_cast(tmp_path, builtin, chart):
    # Through a lens: no mosaic can record edges that are sharper than a pixel.
    chart = srgb_of_linear(gaussian_filter(linear_of_srgb(chart), (1, 1, 0)))
    source = saved(tmp_path / "a.dng", dng(exposed(linear_of_srgb(chart), photons=150)))
    notes = rewrite_file(source, tmp_path / "a.tif", treatment_of(builtin))
    truth, result = from_unit(chart, np.uint16), tifffile.imread(tmp_path / "a.tif")
    assert notes[0].startswith("denoised with builtin:")
    assert notes[1:] == ["RAW is written as 16-bit TIFF"]
    assert psnr(result, truth) >= psnr(read_pixels(source), truth) + 8
    drift = (result / 257 - truth / 257).mean((0, 1))
    assert np.ptp(drift) < 1.5


def night(orientation=1, photons=60, cut=False):
    """A DNG of dark grey beside a lit wall, of a size that leaves cells over; and its scene."""
    colours = np.full((310, 430, 3), 0.06, np.float32)
    colours[:, 300:] = 0.8, 0.7, 0.5
    mosaic = exposed(linear_of_srgb(colours), photons, black=2048)
    upright = np.rot90(colours, {1: 0, 3: 2, 6: 3, 8: 1}[orientation])
    return dng(mosaic.clip(2048 * cut), black=2048, orientation=orientation), 255 * upright


def developed(folder, data, treatment):
    rewrite_file(saved(folder / "a.dng", data), folder / "a.tif", treatment)
    return tifffile.imread(folder / "a.tif") / 257


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_noise_that_is_cut_off_at_black_does_not_tint_the_shadows(tmp_path, builtin, orientation):
    (data, truth), treatment = night(orientation), treatment_of(builtin)
    mended = developed(tmp_path, data, treatment)
    unmended = developed(tmp_path, data, replace(treatment, denoises=0))
    dark = truth[..., 0] < 64
    assert np.abs((mended - truth)[dark].mean(0)).max() < 2.5
    assert np.abs((unmended - truth)[dark].mean(0)).max() > 4
    assert np.abs(mended - truth)[~dark].mean() < np.abs(unmended - truth)[~dark].mean() + 0.05


@pytest.mark.parametrize("kind", [{"photons": None}, {"cut": True}], ids=["clean", "cut at black"])
def test_shadows_get_no_worse_where_the_sensor_knows_no_better(tmp_path, builtin, kind):
    (data, truth), treatment = night(**kind), treatment_of(builtin)
    mended, unmended = (
        np.abs(developed(tmp_path, data, replace(treatment, denoises=share)) - truth).mean()
        for share in (1, 0)
    )
    assert mended < unmended + 0.1


def test_a_model_that_brightens_on_purpose_keeps_its_brightness(tmp_path):
    data = dng(exposed(np.full((64, 64, 3), 0.02), photons=300))
    result = developed(tmp_path, data, treating(lambda pixels: pixels + 0.2, denoises=1))
    assert result.mean() > 255 * (srgb_of_linear(0.02) + 0.17)


def test_the_range_free_model_denoises_raw_beside_a_clipped_highlight(tmp_path):
    light = np.full((160, 128, 3), 0.18)
    light[:48] = 4
    treatment = treatment_of(aurora.load("builtin:equivariant"))
    result = developed(tmp_path, dng(exposed(light, photons=3000)), treatment)
    noisy = read_pixels(tmp_path / "a.dng") / 257
    assert result[:40].min() > 254.5
    assert result[56:88].std() < noisy[56:88].std() / 3


def test_raw_at_strength_0_is_the_plain_development(tmp_path, builtin):
    result = developed(tmp_path, night()[0], treatment_of(builtin, strength=0))
    np.testing.assert_array_equal(result, read_pixels(tmp_path / "a.dng") / 257)


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_raw_is_developed_upright_as_shot_whatever_its_name(tmp_path, orientation):
    picture = scene(3, np.float32, noise=0)
    data = dng(exposed(linear_of_srgb(picture)), orientation=orientation)
    upright = Image.fromarray(from_unit(picture, np.uint8))
    upright.getexif()[274] = orientation
    new = saved(tmp_path / "a.tif", transform_encoded(data, np.copy))
    assert (
        psnr(
            np.array(ImageOps.exif_transpose(Image.open(new))),
            np.array(ImageOps.exif_transpose(upright)),
        )
        > 40
    )
    assert tags_of(new, "Model", "BitsPerSample", "ProfileDescription") == [
        "Simulated",
        "16 16 16",
        "sRGB",
    ]


def linear_files(light):
    deep = from_unit(np.nan_to_num(light), np.uint16)
    png = encode_png(deep)
    gamma = b"\0\0\0\4gAMA\0\1\x86\xa0\x31\xe8\x96\x5f"
    return {
        "profile": by_tifffile(deep, iccprofile=LINEAR_PROFILE),
        "float profile": by_tifffile(light, photometric="rgb", iccprofile=LINEAR_PROFILE),
        "gamma": png[:33] + gamma + png[33:],
        "PFM": b"PF\n192 144\n-1\n" + light[::-1].astype("<f4").tobytes(),
        "untagged": png,
    }


@pytest.mark.parametrize("name", ["profile", "float profile", "gamma", "PFM", "untagged"])
def test_linear_light_gains_as_much_as_its_srgb_and_keeps_its_mean(
    tmp_path, photograph_model, chart, name
):
    light = linear_of_srgb(chart)
    noisy = with_photon_noise(light).clip(0, 1)
    treatment = treatment_of(photograph_model)
    path = saved(tmp_path / "a", rewrite_encoded(linear_files(noisy)[name], treatment))
    with open_image(path, linear=False) as file:
        result = file.read() / np.float32(file.pages[0].white)
    in_srgb = psnr(photograph_model.denoise(shown(noisy)), shown(light))
    assert psnr(shown(result), shown(light)) > in_srgb - 1 > psnr(shown(noisy), shown(light)) + 5
    np.testing.assert_allclose(result.mean((0, 1)), noisy.mean((0, 1)), rtol=0.002)


def test_tone_curve_returns_highlights_and_gaps_and_does_not_darken(
    tmp_path, photograph_model, chart
):
    light = linear_of_srgb(chart) * 40
    noisy = with_photon_noise(light, 8)
    noisy[10:14, 10:14], noisy[30, 30], noisy[50, 50] = 60_000, np.nan, np.inf
    new = rewrite_encoded(linear_files(noisy)["float profile"], treatment_of(photograph_model))
    result = tifffile.imread(saved(tmp_path / "a.tif", new))
    is_odd = ~(noisy < 1000)
    np.testing.assert_array_equal(result[is_odd], noisy[is_odd])
    assert np.std((result - light)[60:]) < np.std((noisy - light)[60:]) / 2


def test_only_pictures_that_look_linear_are_taken_for_it(tmp_path, chart):
    def looks_linear(values, **options):
        with open_image(
            saved(tmp_path / "a.tif", by_tifffile(from_unit(values, np.uint16), **options))
        ) as file:
            return file.looks_linear()

    noisy = with_photon_noise(linear_of_srgb(chart))
    assert looks_linear(noisy)
    assert not looks_linear(noisy, iccprofile=imagecodecs.cms_profile("srgb"))
    assert not looks_linear(noisy / 16)
    assert not looks_linear(srgb_of_linear(noisy))
    assert not looks_linear(chart**3 + np.random.default_rng(0).normal(0, 0.01, chart.shape))
    assert not looks_linear(np.zeros_like(chart))


def test_looks_count_only_for_a_model_that_never_saw_a_users_pictures(tmp_path, builtin, chart):
    path = saved(tmp_path / "a", linear_files(with_photon_noise(linear_of_srgb(chart)))["untagged"])

    def notes(*sources, **options):
        provenance = {"sources": [*builtin.model.provenance["sources"], *sources]}
        denoiser = Denoiser(replace(builtin.model, provenance=provenance))
        return rewrite_file(path, tmp_path / "b", treatment_of(denoiser, strength=0, **options))

    assert "took a tone curve" in notes()[0]
    assert notes("own-camera") == notes(linear=False) == []


def test_reading_gives_what_the_network_is_given_and_enlarging_stays_linear(tmp_path, chart):
    light = linear_of_srgb(chart)
    path = saved(tmp_path / "a.tif", linear_files(light)["profile"])
    [part] = parts_of(path)
    assert np.array_equal(read_pixels(path), part.pixels)
    assert np.abs(part.pixels - srgb_of_linear(light / light.max())).max() < 1e-3
    larger = tifffile.imread(rewritten(path, enlarge, scale=2)[0]) / 65535
    assert np.median(np.abs(larger - enlarge(light))) < 1e-4


def test_a_conversion_still_says_that_it_is_linear(tmp_path, chart):
    for target in ("tiff", "jxl"):
        data = transform_encoded(linear_files(chart)["PFM"], np.copy, Output(target))
        with open_image(saved(tmp_path / "a", data)) as file:
            assert file.is_linear
            assert np.array_equal(file.shown(file.pages[0]), chart)
