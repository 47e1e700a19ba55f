"""The equivariant network, its normalization and its training, with arbitrary weights."""

import numpy as np
import pytest
import torch
from engine_networks import disturbed
from torch.nn import functional

from aurora.networks import build_network
from aurora.networks.normalization import (
    FEATURE_UNIT,
    Normalize,
    estimate_local_scale,
    find_constant_areas,
)
from aurora.noise import Detector
from aurora.training.weighting import normalize_errors


def draw_normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@pytest.fixture(scope="module")
def network():
    return disturbed("equivariant").requires_grad_(False)


@pytest.mark.parametrize("gain", [1e-6, 1, 1e6])
@pytest.mark.parametrize("offset", [0, -30, 1000])
def test_output_follows_each_channels_gain_and_offset(network, gain, offset):
    image = draw_normal(1, 3, 45, 70)
    gains = gain * torch.tensor([1, 0.01, 70]).view(3, 1, 1)
    expected = network(image)
    assert (expected - image).std() > 0.01
    actual = network(gains * (image + offset)) / gains - offset
    torch.testing.assert_close(actual, expected, rtol=0, atol=1e-5 + 1e-6 * abs(offset))


def test_bf16_error_does_not_grow_with_the_offset(network):
    image = 10_000 + draw_normal(1, 3, 48, 48)
    with torch.autocast("cpu", torch.bfloat16):
        actual = network(image)
    assert actual.dtype == torch.float32
    assert (actual - network(image)).std() < 0.05 * (network(image) - image).std()


@pytest.mark.parametrize("thickness", [1, 3, 12])
def test_constant_areas_are_found_exactly_and_returned_unchanged(network, thickness):
    expected = torch.zeros(1, 3, 61, 64, dtype=torch.bool)
    expected[..., :thickness, :] = expected[..., -thickness:] = True
    expected[:, 1, 30:39, 20:35] = True
    image = (500 + draw_normal(*expected.shape)).masked_fill(expected, 0.1)
    assert torch.equal(find_constant_areas(image), expected)
    assert torch.equal(network(image)[expected], image[expected])


def test_the_value_of_a_constant_area_affects_no_other_pixel(network):
    low, high = draw_normal(1, 3, 64, 64), draw_normal(1, 3, 64, 64)
    low[..., :12, :], high[..., :12, :] = -5, 60_000
    assert torch.equal(network(low)[..., 12:, :], network(high)[..., 12:, :])


def test_sparse_counts_are_rarely_taken_for_constant():
    counts = torch.poisson(torch.full((1, 1, 256, 256), 0.1), torch.Generator().manual_seed(0))
    # Within 8 pixels of an edge, fewer pixels suffice for a constant border.
    assert find_constant_areas(counts)[..., 8:-8, 8:-8].float().mean() < 0.02


def test_local_scale_is_the_noise_deviation_even_on_a_ramp_beside_a_border():
    image = 3 * draw_normal(1, 1, 128, 128) + 2 * torch.arange(128)
    image[..., :20, :] = -1000
    scale = estimate_local_scale(image, (~find_constant_areas(image)).float())
    torch.testing.assert_close(scale, Normalize()(image)[:, -1:])
    assert not scale[..., :20, :].any()
    assert float(scale[..., 20:24, :].mean()) == pytest.approx(3, rel=0.15)
    assert float(scale[..., 40:, :].mean()) == pytest.approx(3, rel=0.05)


@pytest.mark.parametrize("row", [64, 65, 66, 67])
def test_normalization_reaches_no_further_than_its_margin(row):
    image = draw_normal(1, 1, 144, 24)
    image[..., row - 8 : row + 1, :] = 0  # Changing its last row unmasks all nine.
    changed = image.clone()
    changed[..., row, :] = 1e4
    affected = (Normalize()(changed) != Normalize()(image)).any(3).any(1)[0].nonzero()
    assert 24 < (affected - row).abs().max() <= Normalize.margin


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_with_channels_treats_each_channel_as_a_gray_image(network, channels):
    image = draw_normal(1, channels, 21, 30)
    planes = [network.train()(plane.repeat(1, 3, 1, 1)).mean(1) for plane in image.split(1, dim=1)]
    network.eval()
    actual = network.with_channels(channels)(image)
    torch.testing.assert_close(actual, torch.stack(planes, 1), rtol=0, atol=1e-5)


@pytest.mark.parametrize("level", [0, 0.3])
def test_gradients_are_finite_on_a_constant_patch(level):
    trained, patch = disturbed("equivariant").train(), torch.full((1, 3, 16, 16), level * 1.0)
    normalize_errors(trained(patch), patch, patch, has_clean_target=True).square().sum().backward()
    assert not any(parameter.grad.any() for parameter in trained.parameters())


def test_an_untrained_network_returns_its_input():
    image = draw_normal(1, 2, 20, 20)
    assert torch.equal(build_network("equivariant", 2, widths=[4], blocks=[1]).eval()(image), image)


@pytest.mark.parametrize("has_clean_target", [True, False])
def test_errors_count_in_units_of_the_local_noise_and_not_in_constant_areas(has_clean_target):
    target = torch.zeros(1, 1, 96, 192)
    noisy = draw_normal(*target.shape) * torch.tensor([0.001, 10]).repeat_interleave(96)
    noisy[..., :10, :] = 7
    errors = normalize_errors(noisy, target, noisy, has_clean_target=has_clean_target)
    assert not errors[..., :10, :].any()
    for area in (errors[..., 10:, :70], errors[..., 10:, -70:]):
        assert float(area.std()) == pytest.approx(FEATURE_UNIT, rel=0.1)


@pytest.mark.parametrize(("channels", "mosaic"), [(1, 0), (3, 1)])
def test_detector_noise_is_unbiased_and_unclipped(channels, mosaic):
    clean, noise = torch.full((64, channels, 48, 48), 0.5), Detector(mosaic=mosaic, structures=0)
    noisy, target = noise.make_pair(clean, torch.Generator().manual_seed(0))
    errors = (noisy - target) / (noisy - target).std((1, 2, 3), keepdim=True)
    assert abs(errors.mean()) < 0.01
    assert noisy.min() < 0 < 1 < noisy.max()
    correlation = (errors[..., 1:] * errors[..., :-1]).mean()
    assert (correlation > 0.25) == bool(mosaic)


def test_detector_counts_whole_photons():
    noisy = Detector(shot=255, analog=0)(torch.full((1, 1, 64, 64), 0.1), torch.Generator())
    np.testing.assert_allclose(noisy, noisy.round(), atol=1e-5)
    assert float(noisy.mean()) == pytest.approx(0.1, rel=0.15)


def test_detector_puts_spots_and_masks_in_the_target_too():
    noise = Detector(shot=0, sigma=2, analog=0, structures=1)
    noisy, target = noise.make_pair(torch.rand(32, 1, 48, 48), torch.Generator().manual_seed(0))
    is_constant = find_constant_areas(noisy)
    assert is_constant.flatten(1).any(1).float().mean() > 0.4
    assert functional.mse_loss(noisy[is_constant], target[is_constant]) < (0.2 / 255) ** 2
    assert target.max() > 1000 * 2 / 255
    assert (noisy - target).abs().max() < 6 * 2 / 255
