"""Measuring noise in one picture, and scoring models by it."""

from functools import partial

import numpy as np
import pytest
import torch
from noisy_pictures import NOISES, as_batch, blobs, drawn, measured, with_noise
from scipy.ndimage import gaussian_filter

from aurora.base.errors import AuroraError
from aurora.data.noise_profiles import measure_noise
from aurora.networks.normalization import find_constant_areas
from aurora.noise import Raw
from aurora.scores.agreement import Unreferenced, unchanged


def correlations(noise):
    return [(noise * np.roll(noise, 1, axis)).mean() / noise.var() for axis in (1, 0)]


def blurred(width, batch):
    return torch.from_numpy(gaussian_filter(batch.numpy(), width, axes=(2, 3)))


@pytest.mark.parametrize("kind", NOISES)
def test_a_draw_has_the_strength_and_the_correlation_of_the_noise(kind):
    noisy = with_noise(clean := blobs(), kind)
    (draw, profile), noise = drawn(noisy), noisy - clean
    for area in (clean < 0.2, clean > 0.2):
        assert draw[area].var() == pytest.approx(noise[area].var(), rel=0.25)
    assert correlations(draw) == pytest.approx(correlations(noise), abs=0.12)
    assert profile.correlations()[0].tolist() == pytest.approx(correlations(noise), abs=0.12)
    assert not profile.is_processed


def test_channels_keep_their_own_strengths_and_what_they_share():
    clean, random = blobs(128, 2) / 3, np.random.default_rng(1)
    noise = (random.normal(size=clean.shape) + random.normal(size=(128, 128, 1))) * [0.02, 0.06]
    draw = drawn((clean + noise).astype(np.float32), rgb=False)[0].reshape(-1, 2)
    assert draw.std(0) == pytest.approx(noise.std((0, 1)), rel=0.15)
    assert np.corrcoef(draw.T)[0, 1] == pytest.approx(0.5, abs=0.12)


def test_a_single_photon_goes_whole_to_one_half():
    noisy = with_noise(blobs(), "few photons")
    half = noisy + drawn(noisy)[0]
    assert not half[noisy == 0].any()
    assert np.isin(half[noisy == 0.25].round(2), [0, 0.5]).all()
    assert half[noisy == 0.25].mean() == pytest.approx(0.25, rel=0.05)


@pytest.mark.parametrize("shape", [(16, 16, 1), (20, 300, 3), (40, 40, 5)])
@pytest.mark.parametrize("level", [0, 0.5])
def test_a_blank_picture_of_any_shape_has_no_noise(shape, level):
    assert np.abs(drawn(np.full(shape, level, np.float32))[0]).max() < 1e-3


def test_a_hot_pixel_does_not_spoil_the_measurement():
    noisy = with_noise(clean := blobs(), "photons")
    expected = (noisy - clean)[clean < 0.05].var()
    noisy[clean == clean.max()] = 1e6
    assert drawn(noisy.clip(max=4))[0][clean < 0.05].var() == pytest.approx(expected, rel=0.25)
    assert np.isfinite(measured(noisy).numpy()).all()


def test_a_picture_that_is_too_small_or_has_gaps_is_refused():
    with pytest.raises(AuroraError, match="NaN"):
        measured(np.full((16, 16, 1), np.nan, np.float32))
    with pytest.raises(AuroraError, match="at least 16 pixels"):
        measured(np.zeros((12, 100, 1), np.float32))


def test_processed_noise_is_known_by_its_file_or_by_its_pixels():
    noise = np.random.default_rng(1).normal(0, 0.02, (192, 192, 1)).astype(np.float32)
    kept = np.kron(np.random.default_rng(2).random((12, 12)) < 0.25, np.ones((16, 16), bool))

    def is_reliable(pixels, name):
        profile = torch.from_numpy(measure_noise(pixels, file_name=name))[None]
        return Unreferenced.of_single(as_batch(pixels), profile).is_reliable

    assert is_reliable(0.4 + noise, "a.png")
    assert not is_reliable(0.4 + noise, "a.JPG")
    developed = Raw(electrons=300)(
        as_batch(0.2 + blobs(128, 3) / 3), torch.Generator().manual_seed(0)
    )
    assert not is_reliable(developed[0].permute(1, 2, 0).numpy(), "a.png")
    shading = np.linspace(0.3, 0.5, 192, dtype=np.float32)[:, None, None]
    assert not is_reliable(shading + noise * kept[..., None], "a.png")


@pytest.mark.parametrize("kind", NOISES)
def test_agreement_ranks_as_the_true_error_does(kind):
    noisy = with_noise(clean := blobs(), kind)
    answers = [unchanged, *(partial(blurred, width) for width in (0.5, 0.8, 1.6, 6))]
    single = Unreferenced.of_single(as_batch(noisy), measured(noisy))
    estimates = np.array([float(single.errors(answer)) for answer in answers])
    is_valid = ~find_constant_areas(single.noisy)  # A background without photons is constant.
    errors = [float((a(single.noisy) - as_batch(clean))[is_valid].square().mean()) for a in answers]
    assert estimates.argsort().tolist() == np.argsort(errors).tolist()
    assert estimates == pytest.approx(np.add(errors, errors[0]), rel=0.2)


def test_a_model_cannot_hide_the_noise_it_keeps_by_rounding_to_whole_photons():
    noisy = with_noise(blobs(), "few photons")
    single = Unreferenced.of_single(as_batch(noisy), measured(noisy))
    rounding = single.errors(lambda batch: (batch * 4).round() / 4)
    assert rounding > 1.4 * single.errors(partial(blurred, 2))
