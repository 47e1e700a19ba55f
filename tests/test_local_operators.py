"""Fixed local filters: local mean preservation, and streaming through the fused engine."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from aurora.inference.engine import Engine
from aurora.inference.streaming import stream
from aurora.networks.base import Network
from aurora.networks.local import LocalOperator, PreserveLocalMeans


class Standardize(LocalOperator):
    margin = 6

    def forward(self, image):
        detail = image - functional.avg_pool2d(image, 5, 1, 2)
        scale = functional.avg_pool2d(detail.abs(), 9, 1, 4) + 1e-3
        return torch.cat([detail / scale, scale], 1)


class FilteredNetwork(Network):
    name, margin, grid = "filtered", 8 + PreserveLocalMeans.margin, 4

    def __init__(self):
        super().__init__(1)
        self.standardize, self.preserve_means = Standardize(), PreserveLocalMeans()
        self.body = nn.Sequential(nn.Conv2d(1, 4, 3, 1, 1), nn.ReLU(), nn.Conv2d(4, 1, 3, 1, 1))

    def forward(self, image):
        planes = self.standardize(image)
        return image + self.preserve_means(planes[:, 1:] * self.body(planes[:, :1]))


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(("height", "strip_rows"), [(8, 3), (212, 4), (600, 9), (600, 250)])
@torch.no_grad()
def test_streamed_result_matches_whole_image(height, strip_rows, monkeypatch):
    monkeypatch.setattr("aurora.inference.streaming.MAX_COLUMNS", 70)
    network, batch = FilteredNetwork().eval(), torch.rand(2, 1, height, 140)
    engine = Engine(network, torch.device("cpu"), "fp32")
    bands = list(stream(engine.module, batch.split(strip_rows, 2)))
    torch.testing.assert_close(torch.cat(bands, 2), network(batch))
    assert height < 600 or len(bands) > 1


def test_correction_loses_its_mean_and_keeps_its_zeros():
    correction = torch.randn(1, 2, 96, 128) + 0.5
    correction[..., :13, :] = 0
    result = PreserveLocalMeans()(correction)
    assert result.mean().abs() < 1e-6
    assert functional.avg_pool2d(result, 32).abs().max() < 2 / 32
    assert not result[..., :13, :].any()
    assert (result - correction)[..., 32:, :].std() < 0.1


def test_noise_of_bright_object_stays_out_of_its_surroundings():
    correction = torch.randn(1, 1, 96, 96)
    correction[..., 44:52, 44:52] *= 1000
    change = PreserveLocalMeans()(correction) - correction
    change[..., 36:60, 36:60] = 0
    assert change.abs().max() < 0.1


def test_margin_covers_receptive_field():
    operator, correction = PreserveLocalMeans(), torch.randn(4, 1, 128, 8, requires_grad=True)
    phases = torch.arange(operator.grid)
    operator(correction)[phases, 0, 64 + phases].sum().backward()
    for phase, gradient in enumerate(correction.grad[:, 0]):
        assert (gradient.abs().sum(1).nonzero() - 64 - phase).abs().max() <= operator.margin
