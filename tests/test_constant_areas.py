"""Borders and masks count in neither the measured noise, nor the loss, nor the score."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from jobs import CPU, tiny_job, trained
from noisy_pictures import as_batch, blobs, drawn, measured, with_noise
from stacks import batches, prepared, write
from torch.nn import functional

from aurora.base.errors import AuroraError
from aurora.networks.normalization import find_constant_areas
from aurora.noise.measured import NoiseProfiles
from aurora.scores.agreement import Unreferenced, unchanged
from aurora.scores.unreferenced import Picture, score_agreement
from aurora.sources.folders import Folders
from aurora.training.judging import judge_on
from aurora.training.learner import Learner
from aurora.training.results import trained_model
from aurora.training.validation import Validator, _Pairs, score_crops

CLEAN = blobs()
blur = partial(functional.avg_pool2d, kernel_size=3, stride=1, padding=1, count_include_pad=False)


def add_border(pixels, value, width=12):
    bordered = pixels.copy()
    bordered[:width] = bordered[:, -9:] = value
    return bordered


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """Cells on an offset of 500, with zero borders that fill some validation crops."""
    root, random = tmp_path_factory.mktemp("bordered"), np.random.default_rng(0)
    for name in "ab":
        noisy = random.poisson(blobs(192)[..., 0] * 60 + 5) + random.normal(500, 2, (192, 192))
        noisy = add_border(noisy.round().astype(np.uint16), 0, width=64)
        noisy[:, :64] = 0
        write(root / f"noisy/{name}.tif", noisy, storage=None)
    return prepared(root, own=Folders(noisy="noisy"))


@pytest.mark.parametrize(("value", "width"), [(-2, 12), (0.1, 60), (1.5, 30)])
def test_the_measured_noise_is_that_without_the_border(value, width):
    noisy = with_noise(CLEAN, "photons")
    draw, profile = drawn(add_border(noisy, value, width))
    for area in (CLEAN < 0.2, CLEAN > 0.2):
        area = add_border(area, False, width)
        assert draw[area].var() == pytest.approx((noisy - CLEAN)[area].var(), rel=0.3)
    assert not profile.is_processed


@pytest.mark.parametrize("has_frames", [True, False])
def test_agreement_ignores_what_a_model_does_to_a_border(has_frames):
    noisy = as_batch(add_border(with_noise(CLEAN, "white"), 0.1, 60))
    other = as_batch(CLEAN + np.random.default_rng(5).normal(0, 0.05, CLEAN.shape))
    profile = measured(noisy[0].permute(1, 2, 0).numpy())
    patches = Unreferenced(noisy, other) if has_frames else Unreferenced.of_single(noisy, profile)
    assert float(patches.errors(unchanged)) == pytest.approx(2 * 0.05**2, rel=0.15)
    damaged = patches.errors(lambda x: blur(x) + find_constant_areas(x))
    torch.testing.assert_close(damaged, patches.errors(blur))


def test_training_adds_no_noise_to_a_border(dataset):
    (batch,) = batches(dataset, 1)
    noisy, _, noise = Learner(tiny_job(dataset), CPU).objective.lesson(batch, 0)
    is_constant = find_constant_areas(noisy)
    assert 0.1 < is_constant.float().mean() < 0.9
    assert not noise[is_constant].any()
    assert noise[~is_constant].count_nonzero() > 0.9 * (~is_constant).sum()


def test_an_equivariant_network_learns_from_bordered_images_alone(dataset):
    job = tiny_job(dataset, {"lr": 0.03}, "equivariant", loss="balanced", steps=80, patch=32)
    training = trained(job)
    model = trained_model(job, training.best, training.history, [])
    clean = blobs(96) * 60 + 505
    noisy = add_border(clean + np.random.default_rng(1).normal(0, 4, clean.shape), 0)
    result = model.network(as_batch(noisy))[0].permute(1, 2, 0).detach().numpy()
    assert not result[noisy == 0].any()
    assert np.square(result - clean)[noisy > 0].mean() < 0.5 * 4**2
    judgement = judge_on(dataset)(model)
    assert 0.5 < judgement.score - judgement.input_score < 3.3
    (scores,) = judgement.crops.values()
    assert len(scores.origins) == len(scores.cells) < 6, "a constant crop was scored"


def test_a_gain_above_the_theoretical_limit_is_an_error(dataset, monkeypatch):
    def draw_twice_as_strong(self, noisy, white, share, draw=NoiseProfiles.draw):
        return draw(replace(self, variances=4 * self.variances), noisy, white, share)

    class Blur:
        def restore(self, pixels, *_):
            return blur(as_batch(pixels))[0].permute(1, 2, 0).numpy()

    def score_image():
        view = {"noisy": with_noise(CLEAN, "white")}
        return score_agreement([("blur", Blur())], [Picture.of("a", "a", view, False, "a.tif")])

    score_image()
    monkeypatch.setattr(NoiseProfiles, "draw", draw_twice_as_strong)
    with pytest.raises(AuroraError, match=r"blur gains .* a perfect result gains 3.0 dB"):
        score_image()
    with pytest.raises(AuroraError, match=r"mix\.own: the model gains"):
        Validator(dataset, CPU)(lambda x: x.lerp(blur(x), (x - blur(x)).abs().lt(0.06).float()))


@pytest.mark.parametrize(("sigma", "expected"), [(0, 60), (1e-1, 60), (1e-4, 100)])
def test_psnr_is_capped_relative_to_faint_noise(sigma, expected):
    clean = as_batch(0.1 + CLEAN)
    noisy = clean + sigma * torch.randn(clean.shape, generator=torch.Generator().manual_seed(0))
    scores = score_crops(_Pairs(noisy, clean).compute_error_maps(lambda _: clean))
    assert scores == pytest.approx([expected], abs=0.1)
