from io import BytesIO

import numpy as np
import pytest
import torch
from PIL import Image

from aurora.images.codec import read_pixels
from aurora.noise import (
    Camera,
    Correlated,
    Gaussian,
    Photons,
    PoissonGaussian,
    Raw,
    Sharpened,
    Smoothed,
    WideRaw,
    jpeg,
)
from aurora.noise.base import Draws
from aurora.noise.bayer import Demosaicer
from aurora.noise.colour import from_ycbcr, to_ycbcr
from aurora.sources.sample import sample_folder

MODELS = [
    Gaussian(sigma=(5, 55)),
    PoissonGaussian(),
    Photons(),
    Correlated(),
    Camera(),
    Smoothed(),
    Sharpened(),
    WideRaw(),
    Raw(jpeg=0.5),
]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def added(noise, level=0.4, count=64, size=48):
    """The noise that flat patches get, on the scale 0 to 255."""
    clean = torch.full((count, 3, size, size), level)
    return 255 * (noise(clean, seeded()) - clean)


def neighbour_correlation(planes, distance=1):
    return float((planes[..., distance:] * planes[..., :-distance]).mean() / planes.square().mean())


@pytest.mark.parametrize("noise", MODELS, ids=lambda noise: noise.kind)
@pytest.mark.parametrize("shape", [(2, 3, 32, 32), (1, 1, 37, 11), (3, 3, 9, 50)])
def test_noise_depends_only_on_its_generator(noise, shape):
    clean = (2 * torch.rand(shape, generator=seeded()) - 0.5).clamp(0, 1)
    before, global_state = clean.clone(), torch.get_rng_state()
    first, again, other = (noise(clean, seeded(seed)) for seed in (1, 1, 2))
    assert first.shape == shape
    assert first.isfinite().all()
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(clean, before)
    assert torch.equal(torch.get_rng_state(), global_state)


@pytest.mark.parametrize("noise", MODELS, ids=lambda noise: noise.kind)
def test_noise_never_reads_a_value_back_from_the_device(noise):
    # Meta tensors hold no values, so anything that would make the host wait for a GPU raises.
    assert noise(torch.empty(2, 3, 32, 32, device="meta"), None).is_meta


@pytest.mark.parametrize(
    "noise", [*MODELS[:-2], Camera(strength=20), Raw(electrons=3000)], ids=lambda noise: noise.kind
)
def test_noise_keeps_the_brightness(noise):
    assert abs(added(noise).mean()) < 0.25


def test_gaussian_has_its_sigma_and_is_not_clipped():
    assert added(Gaussian(sigma=25), level=0.0).std() == pytest.approx(25, rel=0.01)


@pytest.mark.parametrize("level", [0.2, 0.7])
def test_poisson_gaussian_variance_grows_with_the_light(level):
    variance = added(PoissonGaussian(shot=10, read=3), level).var()
    assert variance == pytest.approx(10**2 * level + 3**2, rel=0.02)


@pytest.mark.parametrize("strength", [3, 15])
def test_camera_has_its_strength_and_chroma(strength):
    luma, chroma = to_ycbcr(added(Camera(strength=strength, chroma=0.5, jpeg=0)))
    assert luma.std() == pytest.approx(strength, rel=0.15)
    assert chroma.std() / luma.std() == pytest.approx(0.5, rel=0.05)


def test_camera_has_fine_grain_and_coarse_blotches():
    luma, small = to_ycbcr(added(Camera(strength=8, blotch=0.5, jpeg=0)))
    _, large = to_ycbcr(added(Camera(strength=8, blotch=4, jpeg=0)))
    assert 0.3 < neighbour_correlation(luma) < 0.7
    assert neighbour_correlation(small, 4) < 0.1 < 0.6 < neighbour_correlation(large, 4)


def test_camera_is_noisier_in_the_shadows_than_in_the_highlights():
    noise = Camera(strength=4, jpeg=0)
    assert added(noise, level=0.15).std() > 2 * added(noise, level=0.9).std()


def test_camera_without_strength_returns_the_picture():
    clean = torch.randint(256, (4, 3, 16, 16), generator=seeded()) / 255
    assert torch.equal(Camera(strength=0, jpeg=0)(clean, seeded()), clean)


def test_camera_compresses_its_share_of_patches():
    clean = torch.randint(256, (400, 3, 8, 8), generator=seeded()) / 255
    changed = (Camera(strength=0, jpeg=0.3)(clean, seeded()) != clean).flatten(1).any(dim=1)
    assert changed.float().mean() == pytest.approx(0.3, abs=0.07)


@pytest.mark.parametrize("settings", [{"jpeg": 1.5}, {"quality": (0, 90)}, {"strength": (5, 2)}])
def test_impossible_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Camera(**settings)


def test_smoothed_noise_has_its_strength_in_specks_and_spares_detail():
    def kurtosis(noise):
        luma = to_ycbcr(added(noise(strength=6, jpeg=0)))[0]
        assert luma.std() == pytest.approx(6, rel=0.15)
        luma = luma / luma.std((1, 2, 3), keepdim=True)
        return luma.pow(4).mean()

    assert kurtosis(Smoothed) > kurtosis(Camera) + 0.5
    clean = torch.full((64, 3, 32, 64), 0.4)
    clean[..., ::4, 32:] = 0.5
    flat, striped = (Smoothed(strength=6, jpeg=0)(clean, seeded()) - clean).chunk(2, dim=3)
    assert striped.std() > 1.3 * flat.std()


def test_raw_noise_halves_with_four_times_the_electrons():
    few, many = (added(Raw(electrons=count, read=0)).std() for count in (1000, 4000))
    assert few / many == pytest.approx(2, rel=0.05)


def test_raw_noise_is_fine_grained_and_coloured():
    luma, chroma = to_ycbcr(added(Raw(electrons=500)))
    assert 0.2 < neighbour_correlation(luma) < 0.7
    assert abs(neighbour_correlation(luma, 3)) < 0.1
    assert chroma.std() > 0.6 * luma.std()


def test_raw_noise_lifts_black_as_clipping_does():
    assert added(Raw(electrons=100), level=0.0).mean() > 5


def test_wide_raw_noise_darkens_midtones():
    wide, plain = (noise(electrons=300, read=1) for noise in (WideRaw, Raw))
    assert added(wide, 0.5, 512, 16).mean() < 1.5 * added(plain, 0.5, 512, 16).mean() < 0


def test_sharpened_exaggerates_fine_detail_and_limits_the_overshoot():
    def measure_overshoot(step):
        clean = torch.full((64, 3, 16, 16), 0.25)
        clean[..., 8:] += step
        result = Sharpened(strength=0, jpeg=0, amount=1)(clean, seeded())
        return 255 * (result - clean)[..., 8].mean()

    assert measure_overshoot(20 / 255) == pytest.approx(0.22 * 20, rel=0.2)
    assert measure_overshoot(140 / 255) < 0.7 * 0.22 * 140


def test_raw_leaves_the_picture_itself_undemosaiced():
    clean = torch.randint(60, 200, (4, 3, 16, 16), generator=seeded()) / 255
    assert (Raw(electrons=1e12, read=0)(clean, seeded()) - clean).abs().mean() < 0.01 / 255


def test_every_demosaicing_restores_a_coloured_ramp():
    ramp = torch.arange(16) / 64 + torch.arange(16)[:, None] / 100
    picture = (ramp + torch.tensor([0.1, 0.3, 0.5])[:, None, None]).expand(64, -1, -1, -1)
    demosaic = Demosaicer(Draws(picture, seeded()))
    result = demosaic((picture * demosaic.sites).sum(1, keepdim=True))
    torch.testing.assert_close(result[..., 4:-4, 4:-4], picture[..., 4:-4, 4:-4])


def test_photon_noise_has_its_level_and_is_smeared_along_one_axis():
    clean = torch.full((256, 1, 32, 32), 0.3)
    clean[..., 0, 0] = 0  # Then there is no black level.
    sharp, smeared = (
        255 * (Photons(shot=20, read=0, smear=smear)(clean, seeded()) - clean) for smear in (0, 0.3)
    )
    # An uneven gain adds up to 0.81 of the Poisson variance.
    assert 1 < sharp.var() / (20**2 * 0.3) < 1.4
    along, across = torch.tensor([[*map(neighbour_correlation, (p, p.mT))] for p in smeared]).T
    assert abs(neighbour_correlation(sharp)) < 0.01
    assert (torch.maximum(along, across) > 0.35).float().mean() == pytest.approx(0.5, abs=0.1)
    assert (along - across).abs().max() > 0.3


def test_photon_noise_starts_at_a_black_level():
    deviations = added(Photons(shot=40, read=0), level=0.1).std((1, 2, 3))
    assert deviations.min() < 0.25 * 40 * 0.1**0.5 < 0.5 * deviations.max()


def test_ycbcr_loses_nothing():
    patches = torch.rand(2, 3, 8, 8, generator=seeded())
    torch.testing.assert_close(from_ycbcr(*to_ycbcr(patches)), patches)


@pytest.mark.parametrize("quality", [30, 75])
@pytest.mark.parametrize(("top", "left"), [(0, 0), (5, 11)])
def test_jpeg_makes_the_errors_that_libjpeg_makes(quality, top, left):
    pixels = read_pixels(sample_folder() / "astronaut.png")[100:228, 150:278]
    Image.fromarray(pixels).save(file := BytesIO(), "JPEG", quality=quality, subsampling="4:2:0")
    clean, expected = (
        torch.tensor(np.array(image)[None, top:, left:]).permute(0, 3, 1, 2) / 255
        for image in (pixels, Image.open(file))
    )
    actual = jpeg.compress(clean, torch.full((1, 1, 1, 1), quality), torch.tensor([[top, left]]))
    whole_blocks = np.s_[..., jpeg.GRID :, jpeg.GRID :]
    ours, theirs = ((image - clean)[whole_blocks].flatten() for image in (actual, expected))
    assert ours.std() == pytest.approx(float(theirs.std()), rel=0.03)
    # Not 1: libjpeg rounds its planes to integers, which tips some coefficients over a step.
    assert torch.cosine_similarity(ours, theirs, dim=0) > 0.9
