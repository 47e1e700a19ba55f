"""Under default settings, anyone's network gives the result that it gives as written."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from engine_networks import EVERY_NAME, disturbed
from unruly_networks import (
    OWN_NETWORKS,
    Direct,
    Grouped,
    Halving,
    HalvingOnGrid,
    Reflecting,
    Residual,
    ViewingWhenLarge,
)

import aurora
from aurora.base.errors import AuroraError
from aurora.base.hardware import has_fast_bf16
from aurora.inference import Denoiser
from aurora.inference.graph import filters
from aurora.inference.onnx_export import export_onnx, onnx_runner
from aurora.inference.probe import Probe
from aurora.networks.weights import Model

BYTES = np.dtype("u1")


def built(kind):
    torch.manual_seed(0)
    return kind().eval()


def picture(height, width):
    ramp = np.linspace(40, 200, height)[:, None, None]
    return (ramp + np.random.default_rng(0).integers(0, 30, (height, width, 3))).astype(BYTES)


@torch.no_grad()
def as_written(network, image):
    batch = torch.tensor(image / np.float32(255)).permute(2, 0, 1)[None].contiguous()
    return 255 * network(batch)[0].permute(1, 2, 0).numpy()


@pytest.mark.parametrize("kind", OWN_NETWORKS)
@pytest.mark.parametrize("shape", [(40, 50), (1030, 64)])
def test_the_result_is_the_networks_own(kind, shape):
    network, image = built(kind), picture(*shape)
    if kind is Halving:  # Without a grid, it is padded to multiples of 64.
        image = picture(64 * (shape[0] // 64 + 1), 64)
    denoiser, expected = Denoiser(Model(network), "cpu"), as_written(network, image)
    assert np.std(255 * denoiser.restore(image) - expected) < 0.2
    half = denoiser.denoise(image / 255, strength=0.5)
    np.testing.assert_allclose(255 * half, ((expected + image) / 2).clip(0, 255), atol=0.01)


def test_a_network_that_needs_even_sizes_is_padded_and_cropped():
    network, image = built(HalvingOnGrid), picture(481, 33)
    expected = as_written(network, np.pad(image, [(0, 1), (0, 1), (0, 0)], "edge"))[:-1, :-1]
    result = Denoiser(Model(network), "cpu", "fp32").restore(image)
    np.testing.assert_allclose(255 * result, expected, atol=0.01)
    assert Denoiser(Model(built(Halving))).denoise(image).shape == image.shape


def test_plain_layers_get_the_fast_paths_and_the_first_stays_in_fp32():
    engine = Denoiser(Model(built(Residual)), "cpu", "bf16").engine(BYTES)
    assert [filter.exact for filter in filters(engine.module).values()] == [True, False, False]
    assert engine.tile == 2048


@pytest.mark.skipif(not has_fast_bf16(torch.device("cpu")), reason="this CPU has no bf16")
def test_auto_keeps_bf16_only_for_networks_that_bear_it():
    assert aurora.load("builtin", "cpu").engine(BYTES).precision == "bf16"
    assert Denoiser(Model(built(Direct)), "cpu").engine(BYTES).precision == "fp32"


@pytest.mark.parametrize("name", EVERY_NAME)
def test_a_true_margin_and_grid_are_believed(name):
    assert Probe(disturbed(name)).is_local


def test_seams_are_announced_where_they_cannot_be_avoided(caplog):
    denoiser = Denoiser(Model(built(Grouped)), "cpu")
    denoiser.denoise(picture(2048, 8))
    assert not caplog.text
    denoiser.denoise(picture(2049, 8))
    assert "seams" in caplog.text


class Shrinking(Residual):
    def forward(self, image):
        return F.avg_pool2d(image, 2)


@pytest.mark.parametrize(
    ("kind", "cause"), [(Reflecting, "fails on 9×8 pixels: .*[Pp]adding"), (Shrinking, "the shape")]
)
def test_a_network_that_fails_is_named_as_the_cause(kind, cause):
    with pytest.raises(AuroraError, match=cause):
        Denoiser(Model(built(kind))).denoise(picture(8, 9))


@pytest.mark.parametrize("kind", [kind for kind in OWN_NETWORKS if kind is not ViewingWhenLarge])
def test_it_exports(kind, tmp_path):
    network, image = built(kind), picture(64, 192)
    export_onnx(Model(network), tmp_path / "own.onnx")
    run = onnx_runner((tmp_path / "own.onnx").read_bytes())
    result = run(image.transpose(2, 0, 1)[None] / np.float32(255))[0].transpose(1, 2, 0)
    np.testing.assert_allclose(255 * result, as_written(network, image), atol=0.01)


class OtherWhenLarge(Residual):
    def middle(self, features):
        return self.body(features) if features.shape[2] > 500 else features


def test_an_export_that_would_lose_a_branch_is_refused(tmp_path):
    with pytest.raises(AuroraError, match=r"cannot be exported.*differs.*branch"):
        export_onnx(Model(built(OtherWhenLarge)), tmp_path / "own.onnx")
    assert not list(tmp_path.iterdir())
