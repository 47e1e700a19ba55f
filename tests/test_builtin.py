import json

import numpy as np
import pytest
from projects import content, settings
from scipy.ndimage import gaussian_filter

import aurora
from aurora.base.errors import AuroraError
from aurora.builtin import BUILTIN_WEIGHTS
from aurora.images.codec import read_pixels
from aurora.images.pixels import from_unit, with_channels
from aurora.networks.weights import weights_digest
from aurora.noise import Camera, Correlated, Gaussian, Photons, PoissonGaussian, Raw
from aurora.scores.examples import degrade
from aurora.scores.metrics import psnr
from aurora.settings import parse_settings
from aurora.sources.licences import sources_of
from aurora.sources.sample import sample_folder
from aurora.workflow.elders import start_model

LAST_RECIPES = {
    "unet": "builtin-grey",
    "auroranet": "builtin-auroranet",
    "equivariant": "builtin-equivariant-cpu",
}


@pytest.fixture(scope="module", params=BUILTIN_WEIGHTS)
def builtin(request):
    return aurora.load(f"builtin:{request.param}")


@pytest.fixture(scope="module", params=["unet", "auroranet"])
def photograph_model(request):
    return aurora.load(f"builtin:{request.param}")


@pytest.fixture(scope="module")
def unseen_photo():
    return read_pixels(sample_folder() / "chelsea.png")[50:210, 150:310]


def gain(denoiser, clean, noise):
    noisy = from_unit(degrade(clean, noise, seed=0), np.uint8)
    return psnr(denoiser.denoise(noisy), clean) - psnr(noisy, clean)


def test_it_is_small_and_made_from_free_pictures_by_its_recipe(builtin):
    network, provenance = builtin.model.network.name, builtin.model.provenance
    assert BUILTIN_WEIGHTS[network].stat().st_size <= 9_000_000
    assert "restrict no use" in sources_of(provenance)["licence"]
    recipe, trained = parse_settings(content(recipe=LAST_RECIPES[network])), provenance["settings"]
    mix = {name: part.settings() for name, part in recipe.mix.items()}
    assert json.loads(json.dumps(mix)) == trained["mix"]
    assert all(part["noise"] for part in mix.values() if part["weight"]), "it has seen real pairs"
    for section in ("model", "optimizer", "train"):
        assert trained[section].items() <= vars(getattr(recipe, section)).items()


def test_builtin_denoises_with_the_unet_and_starts_the_configured_network():
    assert aurora.load("builtin").model.network.name == "unet"
    for network in BUILTIN_WEIGHTS:
        model = {"network": network, "options": {}, "start_from": "builtin"}
        start, _ = start_model(settings({"model": model}))
        named = aurora.load(f"builtin:{network}").model
        assert weights_digest(start.network) == weights_digest(named.network)
    with pytest.raises(AuroraError, match="no built-in weights for 'dncnn'"):
        start_model(settings({"model": model | {"network": "dncnn"}}))


@pytest.mark.parametrize(
    "noise",
    [
        Camera(strength=12, jpeg=0),
        Raw(electrons=200),
        Correlated(strength=12),
        PoissonGaussian(shot=20, read=8),
    ],
    ids=lambda noise: noise.kind,
)
def test_it_gains_two_decibels_even_on_fur(photograph_model, unseen_photo, noise):
    assert gain(photograph_model, unseen_photo, noise) > 2


@pytest.mark.parametrize("noise", [Gaussian(sigma=25), Photons(shot=40)], ids=lambda n: n.kind)
def test_grey_gains_within_three_decibels_of_colour(builtin, unseen_photo, noise):
    in_grey = gain(builtin, with_channels(unseen_photo, 1), noise)
    assert in_grey > max(4, gain(builtin, unseen_photo, noise) - 3)


def test_it_leaves_a_clean_photo_nearly_as_it_is(builtin, unseen_photo):
    result = builtin.denoise(unseen_photo)
    assert abs(result.mean() - unseen_photo.mean()) < 0.5
    assert psnr(result, unseen_photo) > 37  # It takes some of the fur for grain.


def test_a_checkerboard_stays_neutral_and_keeps_its_contrast():
    board = (255 * (np.indices((48, 48)).sum(0) % 2)).astype(np.uint8)[..., None].repeat(3, 2)
    result = aurora.load("builtin").denoise(board).astype(float)
    assert np.ptp(result, axis=2).mean() < 3
    assert result[board > 0].mean() - result[board == 0].mean() > 230


def test_stars_of_six_times_the_noise_keep_most_of_their_peak():
    points = np.zeros((128, 128))
    points[16::32, 16::32] = 1
    stars = gaussian_filter(points, 1.2)
    sky = (
        20
        + 30 * stars[..., None] / stars.max()
        + np.random.default_rng(0).normal(0, 5, (128, 128, 3))
    )
    result = aurora.load("builtin").denoise(sky.round().clip(0, 255).astype(np.uint8))
    assert result[points > 0].mean() - 20 > 0.8 * 30
