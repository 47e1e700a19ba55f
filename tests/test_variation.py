import pytest
import torch
from projects import settings

from aurora.base.errors import AuroraError
from aurora.data.mix import Ingredient
from aurora.data.variation import Variation
from aurora.noise import Gaussian

PATCHES = torch.rand(64, 3, 16, 16, generator=torch.Generator().manual_seed(0))


def varied(patches=PATCHES, **options):
    return Variation(**options)(patches, torch.Generator().manual_seed(0))


def test_the_defaults_change_nothing():
    assert torch.equal(varied(), PATCHES)


def test_zoom_flattens_a_ramp_about_its_middle():
    ramp = torch.linspace(0, 1, 16).expand(1, 1, 16, 16)
    torch.testing.assert_close(varied(ramp, zoom=4), 0.5 + (ramp - 0.5) / 4, atol=0.005, rtol=0)


def test_each_patch_draws_its_own_exposure_and_clips_at_white():
    factors = varied(torch.full_like(PATCHES, 0.5), exposure=(0.25, 4))[:, 0, 0, 0] / 0.5
    assert 0.25 <= factors.min() < 0.35
    assert (factors == 2).float().mean() == pytest.approx(0.25, abs=0.12)
    assert factors.max() == 2


def test_gamma_darkens_before_the_exposure():
    torch.testing.assert_close(varied(gamma=2, exposure=0.5), PATCHES**2 / 2)


def test_a_grey_ingredient_has_one_noise_in_three_equal_channels():
    part = Ingredient(source="any", noise=Gaussian(sigma=25), vary=Variation(grey=True))
    noisy, clean = part.pair({"clean": PATCHES}, torch.Generator().manual_seed(0))
    assert torch.equal(clean, PATCHES.mean(1, keepdim=True).expand_as(PATCHES))
    assert torch.equal(noisy[:, 0], noisy[:, 2])
    assert 255 * (noisy - clean).std() == pytest.approx(25, rel=0.03)


def test_it_never_reads_a_value_back_from_the_device():
    variation = Variation(zoom=(1, 2), gamma=(1, 2), exposure=(0.5, 1), grey=True)
    assert variation(PATCHES.to("meta"), None).is_meta


def test_it_enters_a_runs_settings_only_when_it_is_used():
    assert "vary" not in Ingredient(source="any", noise=Gaussian()).settings()
    part = Ingredient(source="any", noise=Gaussian(), vary=Variation(zoom=2))
    assert part.settings()["vary"]["zoom"] == 2


@pytest.mark.parametrize(
    ("ingredient", "cause"),
    [
        ({"vary": {"zoom": [0.5, 2]}, "noise": {"kind": "raw"}}, "zoom must be from 1"),
        ({"vary": {"zom": 2}, "noise": {"kind": "raw"}}, "zoom"),
        ({"vary": {"zoom": 2}}, "real pairs"),
    ],
)
def test_mistakes_are_named(ingredient, cause):
    with pytest.raises(AuroraError, match=cause):
        settings({"mix": {"odd": {"source": "sample", **ingredient}}})
