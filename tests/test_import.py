"""`aurora import`, on networks written as other programs write them."""

import json
import os

import numpy as np
import pytest
import torch
from projects import manuals_example, project_in
from safetensors.torch import save_file
from torch import nn
from typer.testing import CliRunner

import aurora
from aurora.base.errors import AuroraError
from aurora.cli import app


def published_dncnn(channels=1, bias=False, norms=True):
    """It returns the noise. Twelve layers, so that their numbers do not sort as text."""
    torch.manual_seed(0)
    layers = [nn.Conv2d(channels, 8, 3, padding=1, bias=bias), nn.ReLU()]
    for _ in range(10):
        layers += [
            nn.Conv2d(8, 8, 3, padding=1, bias=bias),
            *[nn.BatchNorm2d(8)] * norms,
            nn.ReLU(),
        ]
    network = nn.Sequential(*layers, nn.Conv2d(8, channels, 3, padding=1, bias=bias))
    for name, tensor in network.state_dict().items():
        if tensor.ndim == 4:
            nn.init.kaiming_normal_(tensor)
        elif tensor.ndim:
            tensor.uniform_(*((0.5, 1.5) if name.endswith(("var", "weight")) else (-0.2, 0.2)))
    return network.eval()


def run(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False).stdout


def imported(file, network="dncnn", *options):
    output = run("import", file, "--network", network, "-o", "out.safetensors", *options)
    return aurora.load("out.safetensors").model.network, output


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    project_in(tmp_path, monkeypatch)


@pytest.mark.parametrize("file", ["theirs.pth", "theirs.safetensors"])
@pytest.mark.parametrize(
    "form", [{}, {"channels": 3, "bias": True}, {"bias": True, "norms": False}]
)
def test_a_published_dncnn_computes_what_it_did(file, form):
    theirs = published_dncnn(**form)
    state = {f"module.dncnn.{name}": tensor for name, tensor in theirs.state_dict().items()}
    if file.endswith("pth"):
        torch.save({"epoch": 50, "state_dict": state}, file)
    else:
        save_file(state, file)
    ours, output = imported(file)
    image = torch.rand(1, form.get("channels", 1), 20, 17)
    torch.testing.assert_close(ours(image), image - theirs(image), atol=1e-4, rtol=1e-4)
    assert "by order and shape" in output


def test_names_win_over_order():
    network = aurora.build_network("auroranet", width=4, init="dudenet").eval()
    torch.save(dict(reversed(network.state_dict().items())), "ours.pth")
    ours, output = imported("ours.pth", "auroranet")
    assert torch.equal(ours(image := torch.rand(1, 3, 9, 9)), network(image))
    assert "by name" in output


def test_an_own_network_is_registered_listed_and_promoted(tmp_path, monkeypatch):
    module, settings = manuals_example()
    project_in(tmp_path, monkeypatch, settings)
    (tmp_path / "mine.py").write_text(module)
    network = aurora.build_network("mine:Shallow", 3, width=24)
    nn.init.normal_(network.last.weight, std=0.01)
    torch.save(network.state_dict(), "mine.pth")
    for _ in range(2):
        _, output = imported("mine.pth", "mine:Shallow", "--register", "--overwrite")
        assert "Registered models:/shallow/1" in output
    [row] = json.loads(run("models", "--json"))
    assert (row["imported_from"], row["aliases"]) == ("mine.pth", [])
    assert "mine.pth" in run("models")
    run("promote", "1")
    image = np.random.default_rng(0).random((9, 9, 3), np.float32)
    expected = network(torch.from_numpy(image).permute(2, 0, 1)[None])[0].permute(1, 2, 0)
    np.testing.assert_allclose(aurora.load().restore(image), expected.detach(), atol=1e-5)


class Payload:
    def __reduce__(self):
        return os.mkdir, ("executed",)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"weights": Payload()}, "unsafe to open"),
        ([1, 2], "holds no state dict"),
        ({"a.weight": torch.full((8, 1, 3, 3), torch.nan)}, "NaN"),
        (published_dncnn().state_dict() | {"gain": torch.ones(5)}, r"1 layer.s. of shape \[5\]"),
        (published_dncnn().state_dict() | {"0.gain": torch.ones(8)}, r"no place for 0\.gain"),
    ],
)
def test_what_does_not_fit_is_refused(tmp_path, content, message):
    torch.save(content, "bad.pth")
    with pytest.raises(AuroraError, match=message):
        imported("bad.pth")
    assert {"executed", "out.safetensors"}.isdisjoint(path.name for path in tmp_path.iterdir())


def test_an_order_that_the_file_did_not_keep_is_not_guessed():
    state = published_dncnn().state_dict()
    state["middle.weight"] = state.pop("5.weight")
    save_file(state, "theirs.safetensors")
    with pytest.raises(AuroraError, match="keeps no order"):
        imported("theirs.safetensors")


def test_a_state_dict_given_as_a_model_is_not_called_damaged():
    torch.save(published_dncnn().state_dict(), "theirs.pth")
    save_file(published_dncnn().state_dict(), "theirs.safetensors")
    for file in ("theirs.pth", "theirs.safetensors"):
        with pytest.raises(AuroraError, match="`aurora import` makes a model"):
            aurora.load(file)
