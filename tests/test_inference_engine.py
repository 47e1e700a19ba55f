"""Each fast path computes what the plain network does."""

from functools import cache

import numpy as np
import pytest
import torch
from engine_networks import EVERY_NAME, batch_of, disturbed, relative_error
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from aurora.base.hardware import has_int8
from aurora.inference import Denoiser
from aurora.inference.convolution import Conv, OneDnnConv
from aurora.inference.engine import Engine
from aurora.inference.graph import filters, fused_graph, module_of
from aurora.inference.int8 import Int8Conv, round_jointly
from aurora.inference.streaming import can_stream, stream
from aurora.networks.weights import Model

CPU = torch.device("cpu")
seeded = settings(max_examples=12, derandomize=True, deadline=None, database=None)
needs_int8 = pytest.mark.skipif(not has_int8(CPU), reason="this CPU has no VNNI")


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


@cache
def prepared(name):
    network = disturbed(name)
    return network, Denoiser(Model(network), "cpu", "fp32")


def convolutions(engine):
    return [module_of(node) for node in filters(engine.module)]


@pytest.mark.parametrize("name", EVERY_NAME)
@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("bf16", 0.03)])
def test_engine_matches_the_plain_network(name, precision, limit):
    network = disturbed(name)
    assert relative_error(Engine(network, CPU, precision), network, batch_of(37, 50, 2)) < limit


@pytest.mark.parametrize("name", ["auroranet", "bordered", "gated"])
def test_portable_convolutions_match_the_plain_network(name):
    network, batch = disturbed(name), batch_of(20, 31)
    torch.testing.assert_close(fused_graph(network)(batch), network(batch))


def test_auroranet_keeps_no_separate_norm_or_relu():
    engine = Engine(disturbed(), CPU, "bf16")
    others = [node for node in engine.module.graph.nodes if not isinstance(module_of(node), Conv)]
    assert [node.name for node in others] == ["image", "cat", "cat_1", "sub", "output"]
    exact = [conv.filter.exact for conv in convolutions(engine)]
    assert [conv.dtype == torch.float32 for conv in convolutions(engine)] == exact
    assert sum(exact) == 3


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
@pytest.mark.parametrize("name", ["bordered", "gated", "pooled"])
def test_other_networks_get_the_fast_paths_that_apply(name):
    network = disturbed(name)
    engine = Engine(network, CPU, "fp32")
    count = sum(isinstance(layer, nn.Conv2d) for layer in network.modules())
    assert [type(conv) for conv in convolutions(engine)] == [OneDnnConv] * count
    assert can_stream(engine.module) == (name != "pooled")


@pytest.mark.parametrize("name", ["auroranet", "bordered", "gated"])
@seeded
@given(height=st.integers(1, 70), width=st.integers(1, 30), rows=st.integers(1, 30))
def test_streamed_equals_whole(name, height, width, rows):
    network, denoiser = prepared(name)
    batch = batch_of(height, width, 2)
    strips = stream(denoiser.engine(np.dtype("f4")).module, batch.clone().split(rows, dim=2))
    torch.testing.assert_close(torch.cat(list(strips), dim=2), network(batch))


@pytest.mark.parametrize("name", EVERY_NAME)
@seeded
@given(height=st.integers(1, 110), width=st.integers(1, 110), tile=st.integers(18, 60))
def test_tiled_equals_whole(name, height, width, tile):
    network, denoiser = prepared(name)
    denoiser.engine(np.dtype("f4")).tile = tile
    batch = batch_of(height, width)
    restored = denoiser.restore(batch[0].permute(1, 2, 0).numpy())
    np.testing.assert_allclose(restored, network(batch)[0].permute(1, 2, 0), atol=1e-5)


@pytest.mark.parametrize("name", ["auroranet", "pooled"])
def test_a_tiled_ensemble_is_the_mean_of_eight_whole_views(name):
    network, denoiser = prepared(name)
    denoiser.engine(np.dtype("f4")).tile = 30
    batch = batch_of(59, 70)
    answers = []
    for turns in range(4):
        turned = batch.rot90(turns, (2, 3))
        both = network(turned), network(turned.flip(3)).flip(3)
        answers += [answer.rot90(-turns, (2, 3)) for answer in both]
    expected = torch.stack(answers).mean(0)[0].permute(1, 2, 0).clamp(0, 1)
    result = denoiser.denoise(batch[0].permute(1, 2, 0).numpy(), ensemble=True)
    np.testing.assert_allclose(result, expected, atol=1e-5)


def test_preparing_leaves_the_callers_network_alone():
    network = disturbed().train()
    before = {name: value.clone() for name, value in network.state_dict().items()}
    Engine(network, CPU, "bf16")(batch_of(8, 8))
    assert network.training
    assert all(weight.requires_grad for weight in network.parameters())
    torch.testing.assert_close(dict(network.state_dict()), before, rtol=0, atol=0)


@needs_int8
@pytest.mark.parametrize(("name", "count"), [("auroranet", 29), ("gated", 2)])
def test_int8_is_close_and_streams_without_seams(name, count):
    network, batch = disturbed(name, width=32), batch_of(50, 40)
    engine = Engine(network, CPU, "int8")
    assert sum(isinstance(conv, Int8Conv) for conv in convolutions(engine)) == count
    assert relative_error(engine, network, batch) < 0.06
    streamed = torch.cat(list(stream(engine.module, batch.split(9, dim=2))), dim=2)
    torch.testing.assert_close(streamed, engine(batch), rtol=0, atol=0.2 / 255)


def test_joint_rounding_beats_plain_rounding_on_correlated_inputs():
    torch.manual_seed(0)
    inputs = torch.randn(40, 500).cumsum(0)
    weight = torch.randn(8, 40)
    joint = round_jointly(weight, inputs @ inputs.T / 500)
    assert torch.equal(joint, joint.round())
    assert ((joint - weight) @ inputs).norm() < 0.5 * ((weight.round() - weight) @ inputs).norm()
