import pytest
import torch

from aurora.inference import winograd
from aurora.inference.convolution import Conv, Filter, fastest_conv
from aurora.inference.engine import Engine
from aurora.inference.winograd import WinogradConv, apply_winograd
from aurora.networks.unet import UNet

pytestmark = pytest.mark.skipif(
    not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs an x86 CPU"
)


def create_conv(channels=64, dtype=torch.float32, padding=(1, 1), dilation=(1, 1), **options):
    generator = torch.Generator().manual_seed(0)
    weight = torch.randn(80, channels, 3, 3, generator=generator) / 24
    bias = torch.randn(80, generator=generator)
    filter = Filter(weight, bias, (1, 1), padding, dilation, groups=1, **options)
    return apply_winograd(fastest_conv(filter, dtype, set()), set())


@pytest.mark.parametrize("height", [8, 11, 13, 14])
@pytest.mark.parametrize(
    "options", [{}, {"relu": True, "padding": (0, 2)}, {"adds": True, "relu": True}]
)
def test_winograd_matches_the_direct_convolution(height, options, monkeypatch):
    monkeypatch.setattr(winograd, "CHUNK_ELEMENTS", 120_000 // torch.get_num_threads())
    conv, generator = create_conv(**options), torch.Generator().manual_seed(1)
    conv.direct = None  # It must not delegate.
    inputs = [torch.randn(2, 64, height, 65, generator=generator)]
    if conv.filter.adds:
        inputs.append(torch.randn(2, 80, height, 65, generator=generator))
    originals = [each.clone() for each in inputs]
    torch.testing.assert_close(conv(*inputs), Conv(conv.filter)(*inputs), atol=5e-5, rtol=0)
    assert all(map(torch.equal, inputs, originals))


@pytest.mark.parametrize(
    "options", [{"channels": 32}, {"dtype": torch.bfloat16}, {"dilation": (2, 2)}, {"shuffle": 2}]
)
def test_other_convolutions_stay_direct(options):
    assert not isinstance(create_conv(**options), WinogradConv)


def test_a_streamed_unet_uses_whole_tiles_and_matches_the_network(monkeypatch):
    torch.manual_seed(0)
    network = UNet(widths=(64, 64), blocks=(1, 1)).eval().requires_grad_(False)
    network.tail.weight.normal_(std=0.05)
    engine, batch = Engine(network, torch.device("cpu"), "fp32"), torch.rand(1, 3, 150, 803)
    assert engine._strip_rows(lambda rows: batch[:, :, rows], 3001, 803) % 16 == 0

    calls, transform = [], winograd._transform_input
    monkeypatch.setattr(winograd, "_transform_input", lambda x: calls.append(1) or transform(x))
    monkeypatch.setattr(Engine, "_strip_rows", lambda *_: 48)
    torch.testing.assert_close(engine(batch), network(batch))
    assert len(calls) >= 6 * 3
