import json
import pickle

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

import aurora
from aurora.base.errors import AuroraError
from aurora.networks.weights import Model, load_model, save_model, snapshot, weights_digest


@pytest.mark.parametrize(("channels", "count"), [(1, 1_076_610), (3, 1_079_186)])
def test_parameter_counts(channels, count):
    assert sum(p.numel() for p in aurora.AuroraNet(channels).parameters()) == count


def test_the_untrained_network_returns_its_input():
    image = torch.rand(2, 3, 9, 13)
    assert torch.equal(aurora.build_network("auroranet", 3, width=8)(image), image)


def test_an_output_pixel_sees_exactly_its_margin():
    torch.manual_seed(0)
    network = aurora.AuroraNet(1, width=8, init="dudenet").double().eval()
    image = torch.rand(1, 1, 61, 61, dtype=torch.float64, requires_grad=True)
    network(image)[0, 0, 30, 30].backward()
    rows = image.grad[0, 0].abs().sum(1).nonzero()
    assert (30 - rows.min(), rows.max() - 30) == (network.margin, network.margin) == (20, 20)


def test_dudenet_initialisation():
    torch.manual_seed(0)
    network = aurora.AuroraNet(init="dudenet")
    assert network.plain[2].weight.std().item() == pytest.approx((2 / 576) ** 0.5, rel=0.02)
    assert network.sparse[1].weight.abs().min() >= 0.025
    assert torch.all(network.sparse[1].running_var == 0.01)


@pytest.fixture
def saved(tmp_path):
    model = Model(aurora.AuroraNet(1, width=4, init="dudenet"), "gaussian-25", {"steps": 3})
    save_model(model, tmp_path / "model.safetensors")
    return model, tmp_path / "model.safetensors"


def test_weights_come_back_whole(saved):
    model, path = saved
    loaded = load_model(path)
    assert weights_digest(loaded.network) == weights_digest(model.network)
    assert (loaded.task, loaded.provenance) == ("gaussian-25", {"steps": 3})


def test_truncated_pickled_and_foreign_files_are_refused(saved):
    model, path = saved
    for data in (path.read_bytes()[:-10], pickle.dumps(model.network.state_dict()), b""):
        path.write_bytes(data)
        with pytest.raises(AuroraError, match="not a whole safetensors file"):
            load_model(path)
    save_file({"weight": torch.zeros(1)}, path)
    with pytest.raises(AuroraError, match="not written by Aurora"):
        load_model(path)


@pytest.mark.parametrize(
    ("change", "message"), [({"format_version": 5}, "upgrade Aurora"), ({"channels": 3}, "damaged")]
)
def test_a_description_that_does_not_fit_is_refused(saved, change, message):
    model, path = saved
    with safe_open(path, "pt") as file:
        description = json.loads(file.metadata()["aurora"]) | change
    save_file(snapshot(model.network), path, {"aurora": json.dumps(description)})
    with pytest.raises(AuroraError, match=message):
        load_model(path)


def test_mirrored_channels_carry_both_signs_through_the_relus():
    def lost_to_relus(init):
        torch.manual_seed(0)
        branch, image = aurora.AuroraNet(init=init).plain[:3], torch.randn(1, 3, 16, 16)
        return (branch(image) + branch(-image)).norm() / branch(image).norm()

    assert lost_to_relus("mirrored") < 0.2 < 1 < lost_to_relus("identity")
