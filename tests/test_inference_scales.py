"""Networks with several scales: padding to the grid, exact tiles, streaming, additions and int8."""

from functools import cache

import numpy as np
import pytest
import torch
from engine_networks import batch_of, disturbed, relative_error
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import fx, nn

import aurora
from aurora.base.errors import AuroraError
from aurora.base.hardware import has_int8
from aurora.inference import Denoiser
from aurora.inference import engine as engine_module
from aurora.inference.convolution import Conv, OneDnnConv
from aurora.inference.engine import Engine
from aurora.inference.graph import filters, module_of
from aurora.inference.int8 import Encoder, Int8Conv
from aurora.inference.pieces import restored_pieces
from aurora.inference.precision import Engines
from aurora.inference.probe import Padded, grey_levels
from aurora.inference.rows import on_grid
from aurora.inference.streaming import stream
from aurora.networks import build_network
from aurora.networks.base import Network
from aurora.networks.weights import Model

CPU, FLOATS = torch.device("cpu"), np.dtype("f4")
seeded = settings(max_examples=15, derandomize=True, deadline=None, database=None)
needs_int8 = pytest.mark.skipif(not has_int8(CPU), reason="this CPU has no VNNI")


class Classic(Network):
    """Pooling, transposed convolutions and concatenation. It takes only multiples of its grid."""

    name, margin, grid = "classic", 16, 4

    def __init__(self):
        super().__init__(3)
        self.head = nn.Conv2d(3, 6, 3, padding=1, padding_mode="reflect")
        self.down = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(6, 8, 3, padding=1), nn.ReLU())
        self.middle = nn.Sequential(
            nn.AvgPool2d(2), nn.Conv2d(8, 8, 3, padding=1), nn.Upsample(scale_factor=2)
        )
        self.up = nn.ConvTranspose2d(16, 6, 2, stride=2)
        self.tail = nn.Conv2d(12, 3, 3, padding=1)

    def forward(self, image):
        fine = self.head(image).relu()
        coarse = self.down(fine)
        up = self.up(torch.cat([coarse, self.middle(coarse)], 1))
        return image - self.tail(torch.cat([fine, up], 1))


class Shuffling(Network):
    """An unshuffle, an overlapping stride, a shuffle by three, and sums in either order."""

    name, margin, grid = "shuffling", 30, 6

    def __init__(self):
        super().__init__(3)
        self.head = nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(12, 8, 3, padding=1))
        self.down = nn.Conv2d(8, 10, 5, stride=3, padding=2)
        self.own = nn.Conv2d(10, 10, 3, padding=1, groups=2)
        self.up = nn.Sequential(nn.Conv2d(10, 72, 3, padding=1), nn.PixelShuffle(3))
        self.gain = nn.Conv2d(8, 1, 1)
        self.tail = nn.Sequential(nn.Conv2d(8, 12, 3, padding=1), nn.PixelShuffle(2))

    def forward(self, image):
        fine = self.head(image)
        coarse = self.down(fine)
        both = torch.add(self.up(coarse + self.own(coarse)), fine).relu()
        return image + self.tail(both + self.gain(fine))


class Centred(Network):
    """Adds a convolution of the picture's mean, which no fused addition could broadcast."""

    name, margin = "centred", 2

    def __init__(self):
        super().__init__(3)
        self.head, self.tail = nn.Conv2d(3, 8, 3, padding=1), nn.Conv2d(8, 3, 3, padding=1)
        self.overall = nn.Conv2d(8, 8, 1)

    def forward(self, image):
        features = self.head(image)
        return image - self.tail(features + self.overall(features.mean((2, 3), keepdim=True)))


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def unet(channels=3, **options):
    torch.manual_seed(0)
    network = build_network("unet", channels, **options)
    nn.init.normal_(network.tail.weight, std=0.03)
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.normal_(layer.bias, std=0.05)
    return network.eval()


@cache
def prepared(name):
    """The network for pictures of any size, and its denoiser."""
    torch.manual_seed(0)
    if name == "unet":
        network = plain = disturbed("unet")
    else:
        network = {"classic": Classic, "shuffling": Shuffling}[name]().eval()
        plain = Padded(network, network.grid)
    return plain, Denoiser(Model(network), "cpu", "fp32")


def convolutions(engine):
    return [module_of(node) for node in filters(engine.module)]


def pixels(batch):
    return batch[0].permute(1, 2, 0).numpy()


@pytest.mark.parametrize(
    "blocks", [[1], [3], [2, 1], [1, 3], [1, 2, 4], [2, 1, 1], [1, 1, 1, 2]], ids=str
)
def test_the_unets_margin_is_the_furthest_that_any_pixel_sees(blocks):
    network = unet(1, widths=[3] * len(blocks), blocks=blocks).double()
    for weight in network.parameters():  # So that no ReLU is shut, and no two paths cancel.
        weight.abs_().add_(0.01)
    middle, reach = network.grid * (network.margin // network.grid + 2), 0
    with torch.enable_grad():
        shape = network.grid, 1, 2 * middle + network.grid, network.grid
        image = torch.rand(shape, dtype=torch.float64, requires_grad=True)
        phases = torch.arange(network.grid)
        network(image)[phases, 0, middle + phases].sum().backward()
    for phase, gradient in enumerate(image.grad[:, 0]):
        reach = max(reach, (gradient.abs().sum(1).nonzero() - middle - phase).abs().max())
    assert reach == network.margin
    assert blocks != [1, 2, 4] or reach == 114


@pytest.mark.parametrize("name", ["unet", "classic", "shuffling"])
@seeded
@given(height=st.integers(2, 200), width=st.integers(2, 30), rows=st.integers(1, 40))
def test_streamed_equals_whole(name, height, width, rows):
    plain, denoiser = prepared(name)
    engine, batch = denoiser.engine(FLOATS), batch_of(height, width, 2)
    strips = on_grid(batch, denoiser.model.network.grid).split(rows, dim=2)
    streamed = torch.cat(list(stream(engine.module, strips)), dim=2)
    torch.testing.assert_close(streamed[:, :, :height, :width], plain(batch))


@pytest.mark.parametrize("name", ["unet", "classic", "shuffling"])
@pytest.mark.parametrize("shape", [(301, 283), (288, 264)])
def test_streamed_tiles_and_their_ensemble_equal_whole_views(name, shape, monkeypatch):
    plain, denoiser = prepared(name)
    monkeypatch.setattr(Engine, "_strip_rows", lambda *_: 72)
    monkeypatch.setattr(denoiser.engine(FLOATS), "tile", 150)
    monkeypatch.setattr(denoiser.engine(FLOATS), "_as_written", lambda _: pytest.fail("not fused"))
    batch, answers = batch_of(*shape), []
    np.testing.assert_allclose(denoiser.restore(pixels(batch)), pixels(plain(batch)), atol=1e-5)
    for turns in range(4):
        turned = batch.rot90(turns, (2, 3))
        both = plain(turned), plain(turned.flip(3)).flip(3)
        answers += [answer.rot90(-turns, (2, 3)) for answer in both]
    expected = pixels(torch.stack(answers).mean(0).clamp(0, 1))
    np.testing.assert_allclose(denoiser.denoise(pixels(batch), ensemble=True), expected, atol=1e-5)


def test_a_tall_picture_is_read_once_and_a_few_rows_at_a_time(monkeypatch):
    monkeypatch.setattr(Engine, "_strip_rows", lambda *_: 32)
    engines, batch, rows_read = (
        Engines(Model(disturbed("unet")), CPU, "fp32"),
        batch_of(3001, 40),
        [],
    )

    def read(rows, columns):
        rows_read.append(rows.stop - rows.start)
        return batch[:, :, rows, columns]

    done = 0
    for (rows, _), _ in restored_pieces(engines, read, (3001, 40), FLOATS):
        assert rows.start == done
        done = rows.stop
        assert sum(rows_read) - done <= 114 + 2 * 32
    assert (done, sum(rows_read)) == (3001, 3001)


def test_the_unet_keeps_no_separate_addition_relu_or_shuffle():
    engine = Engine(disturbed("unet"), CPU, "bf16")
    others = [node for node in engine.module.graph.nodes if not isinstance(module_of(node), Conv)]
    assert [node.name for node in others] == ["image", "pad", "to", "mul", "sub", "output"]
    assert [conv.dtype for conv in convolutions(engine)] == [torch.float32] + 25 * [torch.bfloat16]
    if torch.backends.mkldnn.is_available():
        fp32 = prepared("unet")[1].engine(FLOATS)
        assert {type(getattr(conv, "direct", conv)) for conv in convolutions(fp32)} == {OneDnnConv}


def test_sums_are_fused_unless_they_broadcast_or_hold_pixels():
    every = filters(prepared("shuffling")[1].engine(FLOATS).module).values()
    assert [(f.adds, f.shuffle, f.relu) for f in every] == [
        *[(False, 1, False)] * 2,
        *[(True, 1, False), (True, 3, True)],
        *[(False, 1, False), (False, 2, False)],
    ]
    network = Centred().eval()
    engine = Engine(network, CPU, "fp32")
    assert len(filters(engine.module)) == 3
    assert relative_error(engine, network, batch_of(20, 30)) < 1e-4


def test_a_graph_that_fails_is_dropped_without_a_word(capfd):
    network = disturbed("unet")
    restore = network._restore
    network.grid = 1  # So the graph is given odd sizes, while `forward` pads for itself.
    network._restore = lambda x: restore(x) if isinstance(x, fx.Proxy) else Padded(restore, 8)(x)
    engine = Engine(network, CPU, "fp32")
    assert not isinstance(engine.module, fx.GraphModule)
    assert relative_error(engine, network, batch_of(21, 30)) < 1e-4
    assert not capfd.readouterr().err


def test_a_network_that_fails_in_a_stream_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(engine_module, "STRIP_BYTES_PER_CHANNEL", 64)
    network = Centred()
    network.head = nn.Conv2d(3, 3, 9, padding=4, padding_mode="reflect")
    monkeypatch.setattr(Centred, "forward", lambda self, image: self.head(image))
    with pytest.raises(AuroraError, match=r"fails on 3×2000 pixels: .*[Pp]adding"):
        Engine(network, CPU, "fp32")(batch_of(2000, 3))


@pytest.mark.parametrize("channels", [1, 2, 7])
@pytest.mark.parametrize(
    ("precision", "limit"),
    [("fp32", 1e-4), ("bf16", 0.03), pytest.param("int8", 0.06, marks=needs_int8)],
)
def test_any_number_of_channels(channels, precision, limit):
    network = unet(channels, widths=[32, 32], blocks=[1, 1])
    engine = Engine(network, CPU, precision)
    assert engine.precision == precision
    assert (precision == "int8") == any(isinstance(c, Int8Conv) for c in convolutions(engine))
    batch = batch_of(37, 50, 3).flatten(0, 1)[None, :channels]
    assert relative_error(engine, network, batch) < limit


@needs_int8
def test_signed_features_and_their_sums_stay_in_integers_without_seams(monkeypatch):
    monkeypatch.setattr("aurora.inference.calibration.MAX_COST", np.inf)
    network, batch = unet(widths=[64, 64], blocks=[1, 1]), batch_of(48, 40)
    engine = Engine(network, CPU, "int8")
    head, *inner, tail = convolutions(engine)
    assert isinstance(head, Encoder)
    assert {(type(conv), conv.sum_dtype) for conv in inner} == {(Int8Conv, torch.uint8)}
    assert isinstance(tail, Int8Conv)
    whole = engine(batch)
    assert relative_error(engine, network, batch) < 0.06
    streamed = torch.cat(list(stream(engine.module, batch.split(9, dim=2))), dim=2)
    torch.testing.assert_close(streamed, whole, rtol=0, atol=0.5 / 255)


@needs_int8
def test_the_built_in_unet_keeps_int8_on_a_noisy_picture(caplog):
    random = np.random.default_rng(0)
    squares = random.uniform(100, 160, (6, 6, 3)).repeat(43, 0).repeat(43, 1)
    noisy = (squares + random.normal(0, 6, squares.shape)).astype(np.uint8)
    fast, exact = (aurora.load("builtin:unet", "cpu", name) for name in ("int8", "fp32"))
    difference = torch.from_numpy(fast.restore(noisy) - exact.restore(noisy))
    assert not caplog.text
    assert 0 < grey_levels(difference) < 0.3
    assert sum(isinstance(conv, Int8Conv) for conv in convolutions(fast.engine(noisy.dtype))) > 15


@needs_int8
def test_a_thumbnail_is_not_worth_preparing_int8_for(monkeypatch, caplog):
    monkeypatch.setattr(engine_module, "calibration_scene", lambda *_: pytest.fail("calibrated"))
    model, image = Model(disturbed("unet")), (255 * pixels(batch_of(64, 64))).astype(np.uint8)
    results = [Denoiser(model, "cpu", name).denoise(image) for name in ("int8", "auto")]
    np.testing.assert_array_equal(*results)
    assert not caplog.text
