"""int8 gives way on a picture that it would harm, and only there."""

import numpy as np
import pytest
import torch
from torch import nn

from aurora.base.hardware import has_int8
from aurora.inference import Denoiser
from aurora.networks.base import Network
from aurora.networks.weights import Model
from aurora.scores.metrics import psnr

needs_int8 = pytest.mark.skipif(not has_int8(torch.device("cpu")), reason="this CPU has no VNNI")


class Smoother(Network):
    """Takes the mean of 3×3 pixels, by way of features that a black pixel sends off the scale."""

    name, margin = "smoother", 2

    def __init__(self):
        super().__init__(1)
        self.head = nn.Conv2d(1, 32, 3, padding=1, padding_mode="replicate", bias=False)
        self.tail = nn.Conv2d(32, 1, 3, padding=1, bias=False)
        signs, gains = torch.tensor([1.0, -1.0] * 16), torch.linspace(1, 2, 32)
        detail = torch.full((3, 3), -1 / 9)
        detail[1, 1] += 1
        self.head.weight.data = (signs * gains).view(32, 1, 1, 1) * detail
        self.tail.weight.data.zero_()[0, :, 1, 1] = signs / gains / 16

    def forward(self, image):
        return image - self.tail(self.head(image).relu())


GRAIN, NOISE = np.random.default_rng(0).integers(-4, 5, (2, 320, 320))
CLEAN = (245 + GRAIN).astype(np.uint8)
NOISY = (CLEAN + NOISE).astype(np.uint8)


def with_holes(side):
    holed = NOISY.copy()
    holed[170 : 170 + side : 3, 200 : 200 + side : 3] = 0
    return holed


@pytest.fixture
def denoisers():
    return [Denoiser(Model(Smoother(), "inpaint-10"), "cpu", name) for name in ("int8", "fp32")]


@needs_int8
@pytest.mark.parametrize("side", [20, 120])
def test_int8_gives_way_and_says_so_once(denoisers, side, caplog):
    fast, exact = denoisers
    holed = with_holes(side)
    expected = exact.apply(holed)
    unchecked = fast.engine(holed.dtype)(torch.tensor(holed / np.float32(255))[None, None])
    assert np.abs(255 * unchecked[0, 0].numpy() - expected).max() > 20
    for _ in range(2):
        np.testing.assert_array_equal(fast.apply(holed), expected)
    assert len(caplog.messages) == 1
    assert "0.1 dB" in caplog.text


@needs_int8
def test_int8_stays_where_it_is_harmless_whatever_came_before(denoisers, caplog):
    fast, exact = denoisers
    first = fast.restore(NOISY)
    assert not caplog.text
    assert not np.array_equal(first, exact.restore(NOISY))
    assert psnr(fast.apply(NOISY), CLEAN) > psnr(exact.apply(NOISY), CLEAN) - 0.1
    fast.apply(with_holes(120))
    np.testing.assert_array_equal(fast.restore(NOISY), first)


def test_filling_in_is_done_in_fp32_by_default():
    assert Denoiser(Model(Smoother(), "inpaint-10")).engine(NOISY.dtype).precision == "fp32"
