"""A torch release may drop or change any private call, and the results stay right."""

import subprocess
import sys

import numpy as np
import pytest
import torch
import without_private_torch
from engine_networks import batch_of, disturbed, relative_error

from aurora.base.hardware import has_int8
from aurora.inference import Denoiser, convolution
from aurora.inference.engine import Engine
from aurora.inference.graph import filters, module_of
from aurora.networks.weights import Model

CPU = torch.device("cpu")


def raises(call, *arguments):
    raise RuntimeError("not implemented")


def takes_other_arguments(call, *arguments):
    return call(*arguments[1:])


def is_a_little_wrong(call, *arguments):
    result = call(*arguments)
    return (result * 0.97).to(result.dtype) if result.is_floating_point() else result // 2


FAULTS = pytest.mark.parametrize("fault", [raises, takes_other_arguments, is_a_little_wrong])


def spoil(monkeypatch, home, name, fault):
    call = getattr(home, name)
    monkeypatch.setattr(home, name, lambda *arguments: fault(call, *arguments))


def test_training_denoising_and_export_need_no_private_name(tmp_path):
    subprocess.run([sys.executable, without_private_torch.__file__, tmp_path], check=True)
    without = torch.load(tmp_path / "results.pt", weights_only=False)
    usual = without_private_torch.work(tmp_path / "usual")
    assert without.keys() == usual.keys()
    assert len(usual["losses"]) > 0
    for name, result in without.items():
        limit = 1 / 255 if name in ("bf16", "int8") else 1e-5
        np.testing.assert_allclose(result, usual[name], rtol=1e-5, atol=limit, err_msg=name)


@FAULTS
@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
@pytest.mark.parametrize("name", ["_reorder_convolution_weight", "_convolution_pointwise"])
@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("bf16", 0.03)])
@torch.no_grad()
def test_a_spoilt_convolution_gives_way_to_the_public(monkeypatch, name, fault, precision, limit):
    spoil(monkeypatch, torch.ops.mkldnn, name, fault)
    network = disturbed("gated")
    engine = Engine(network, CPU, precision)
    assert {type(module_of(node)) for node in filters(engine.module)} == {convolution.Conv}
    assert relative_error(engine, network, batch_of(37, 50)) < limit


@FAULTS
@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch has no oneDNN here")
@torch.no_grad()
def test_a_spoilt_addition_gives_way_to_the_public(monkeypatch, fault):
    spoil(monkeypatch, torch.ops.mkldnn, "_convolution_pointwise_", fault)
    network = disturbed("unet")
    engine = Engine(network, CPU, "fp32")
    for node, filter in filters(engine.module).items():
        assert (type(module_of(node)) is convolution.Conv) == filter.adds
    assert relative_error(engine, network, batch_of(37, 50)) < 1e-4


@FAULTS
@pytest.mark.skipif(not has_int8(CPU), reason="this CPU has no VNNI")
@pytest.mark.parametrize("adds", [False, True])
def test_spoilt_integers_give_way(monkeypatch, fault, adds):
    network = disturbed("unet", width=32) if adds else disturbed("gated")
    image = batch_of(160, 160)[0].permute(1, 2, 0).numpy()
    # So that the fault matters.
    (network.tail if adds else network.body).weight.data *= 10
    monkeypatch.setattr("aurora.inference.calibration.MAX_COST", np.inf)
    if adds:
        spoil(monkeypatch, torch.ops.onednn.qconv2d_pointwise, "binary", fault)
    else:
        spoil(monkeypatch, torch.ops.onednn, "qconv_pointwise", fault)
    result, expected = (
        Denoiser(Model(network), "cpu", precision).restore(image) for precision in ("int8", "fp32")
    )
    np.testing.assert_allclose(result, expected, atol=1e-5)
