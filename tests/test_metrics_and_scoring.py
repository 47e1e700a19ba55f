"""PSNR and SSIM against scikit-image and published scores, and the scoring protocol."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from aurora.base.errors import AuroraError
from aurora.images.pairs import find_pairs
from aurora.images.pixels import from_unit, to_unit, white
from aurora.networks import build_network
from aurora.networks.weights import Model
from aurora.scores.examples import read_examples
from aurora.scores.metrics import MAX_PSNR, TILE, psnr, ssim
from aurora.scores.scoring import KEPT_CROPS, Example, score_set
from aurora.scores.training_images import TrainingImages

DATASETS = Path(__file__).parents[2] / "shared" / "datasets"
IDENTITY = SimpleNamespace(restore=lambda pixels, value_range, _: value_range.to_unit(pixels))


def pair(shape, dtype=np.uint8, sigma=0.05):
    random = np.random.default_rng(0)
    clean = np.sin(np.indices(shape).sum(0) / 9) * 0.4 + 0.5
    return from_unit(clean + random.normal(0, sigma, shape), dtype), from_unit(clean, dtype)


def reference_ssim(image, reference):
    return structural_similarity(
        *(np.atleast_3d(x).astype(float) for x in (image, reference)),
        data_range=white(reference.dtype),
        channel_axis=2,
        gaussian_weights=True,
        use_sample_covariance=False,
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
@pytest.mark.parametrize(
    "shape", [(11, 11), (40, 33, 1), (TILE + 10, 20, 3), (TILE + 11, 2 * TILE + 5, 3)]
)
def test_metrics_equal_scikit_image(shape, dtype):
    noisy, clean = pair(shape, dtype)
    expected = peak_signal_noise_ratio(clean, noisy, data_range=white(dtype))
    assert psnr(noisy, clean) == pytest.approx(expected, abs=1e-4)
    assert ssim(noisy, clean) == pytest.approx(reference_ssim(noisy, clean), abs=1e-5)


def test_ssim_stays_exact_in_flat_black_and_white():
    clean = np.zeros((80, 80), np.uint16)
    clean[40:] = 65000
    noisy = clean + np.random.default_rng(0).integers(0, 500, clean.shape, np.uint16)
    assert ssim(noisy, clean) == pytest.approx(reference_ssim(noisy, clean), abs=1e-4)


def test_each_array_is_read_on_its_own_scale():
    noisy, clean = pair((20, 20, 3))
    assert psnr(noisy, clean.astype(np.uint16) * 257) == pytest.approx(psnr(noisy, clean))


@pytest.mark.parametrize("shape", [(1, 1, 3), (4, 30, 1), (30, 30, 3)])
def test_identical_images_of_any_size_score_finitely(shape):
    image, _ = pair(shape)
    assert (psnr(image, image), ssim(image, image)) == (MAX_PSNR, 1)


def test_unequal_shapes_are_refused():
    with pytest.raises(AuroraError, match="cannot score"):
        psnr(np.zeros((12, 12, 1)), np.zeros((12, 12, 3)))


@pytest.mark.skipif(not DATASETS.is_dir(), reason="needs the public image sets")
@pytest.mark.parametrize(
    ("name", "expected"), [("cc15", (15, 33.414, 0.8483)), ("polyu", (100, 35.969, 0.9130))]
)
def test_the_public_sets_have_their_known_noisy_scores(name, expected):
    pairs, _ = find_pairs(DATASETS / name, DATASETS / name)
    scores = [(psnr(e.noisy, e.clean), ssim(e.noisy, e.clean)) for e in read_examples(pairs, print)]
    mean = np.mean(scores, axis=0)
    assert (len(scores), round(mean[0], 3), round(mean[1], 4)) == expected


@pytest.mark.skipif(not DATASETS.is_dir(), reason="needs the public image sets")
@pytest.mark.parametrize(("source", "expected"), [("polyu", 64), ("cbsd432", 0)])
def test_public_scenes_that_were_trained_on_are_labelled(source, expected):
    model = Model(build_network("auroranet", 3, width=8), provenance={"sources": [source]})
    pairs, _ = find_pairs(DATASETS / "polyu", DATASETS / "polyu")
    examples = read_examples(pairs, print, TrainingImages.from_model(model))
    assert sum(example.seen_in_training for example in examples) == expected


def test_the_output_is_rounded_and_synthetic_noise_is_not():
    clean = np.zeros((16, 16, 1), np.uint8)
    noisy = np.full(clean.shape, -0.1, np.float32)
    almost = SimpleNamespace(restore=lambda pixels, *_: np.full_like(pixels, 0.4 / 255))
    [image] = score_set(almost, "set", [Example("a", noisy, clean)]).images
    assert (image.psnr, image.input_psnr) == (MAX_PSNR, pytest.approx(20))


def test_a_set_is_the_mean_of_its_images_and_keeps_a_few_crops():
    examples = [Example(str(n), *pair((20, 24, 3), sigma=n / 200), n == 1) for n in range(1, 21)]
    scores = score_set(IDENTITY, "set", iter(examples))
    summary = json.loads(json.dumps(scores.summary(), allow_nan=False))
    expected = np.mean([psnr(example.noisy, example.clean) for example in examples])
    assert summary["psnr"] == summary["input_psnr"] == pytest.approx(expected)
    assert (summary["count"], scores.seen_in_training) == (20, 1)
    assert [crop.score.name for crop in scores.crops] == ["1", "9", "17"]
    assert len(scores.crops) <= KEPT_CROPS


def test_scoring_refuses_what_would_mislead():
    noisy, clean = pair((20, 20, 3))
    diverged = SimpleNamespace(restore=lambda pixels, *_: to_unit(pixels) * np.nan)
    with pytest.raises(AuroraError, match=r"a: .*NaN"):
        score_set(diverged, "set", [Example("a", noisy, clean)])
    with pytest.raises(AuroraError, match="20×19"):
        score_set(IDENTITY, "set", [Example("a", noisy[1:], clean)])
    with pytest.raises(AuroraError, match="no images"):
        score_set(IDENTITY, "set", [])
