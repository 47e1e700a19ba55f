import numpy as np
import pytest
import torch
from engine_networks import disturbed
from jobs import assert_identical, smooth_dataset, tiny_job, trained
from torch.nn import functional

from aurora.base.errors import AuroraError
from aurora.base.stores import FolderStore
from aurora.inference import Denoiser
from aurora.networks import NETWORKS, build_network
from aurora.networks.diva import CELL, LAPLACIAN, Hamiltonian
from aurora.networks.layers import convs_of
from aurora.networks.weights import Model, load_model, save_model

VARIANTS = [
    ("dncnn", {"width": 4}),
    ("dncnn", {"width": 4, "depth": 20}),
    ("jain-seung", {}),
    *(("dbdnet", {"width": 4, "module": module}) for module in "AB"),
    *(
        ("diva", {"width": 4, "interaction": interaction, "hamiltonian": hamiltonian})
        for interaction in (True, False)
        for hamiltonian in (True, False)
    ),
    ("diva-a", {"width": 4}),
]
each_variant = pytest.mark.parametrize(("name", "options"), VARIANTS, ids=str)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("name", "channels", "count"),
    [
        ("jain-seung", 1, 15_697),
        ("dbdnet", 3, 1_556_419),
        ("dbdnet", 1, 1_554_113),
        ("dncnn", 1, 556_097),
        ("unet", 3, 2_151_084),
        ("diva", 1, 311_360),
        ("diva-a", 1, 823_744),
    ],
)
def test_parameter_counts(name, channels, count):
    assert sum(p.numel() for p in build_network(name, channels).parameters()) == count


@each_variant
@pytest.mark.parametrize("channels", [1, 3])
def test_every_parameter_gets_a_gradient_and_is_in_one_group(name, options, channels):
    network = build_network(name, channels, **options)
    image = torch.rand(4, channels, 45, 23)
    functional.mse_loss(network(image), torch.rand_like(image)).backward()
    assert [key for key, weight in network.named_parameters() if not weight.grad.any()] == []
    grouped = [id(weight) for group in network.parameter_groups(1) for weight in group["params"]]
    assert sorted(grouped) == sorted(map(id, network.parameters()))


@each_variant
def test_an_output_pixel_sees_no_further_than_the_margin(name, options):
    network = build_network(name, 1, **options | ({"width": 8} if options else {})).double().eval()
    image = torch.rand(1, 1, 161, 3, dtype=torch.float64, requires_grad=True)
    network(image)[0, 0, 80].sum().backward()
    reach = (image.grad[0, 0].abs().sum(1).nonzero() - 80).abs().max()
    assert reach == network.margin if network.grid == 1 else 20 < reach <= network.margin


@pytest.mark.parametrize("name", NETWORKS)
def test_saved_weights_give_the_same_answer(name, tmp_path):
    network, image = disturbed(name), torch.rand(1, 3, 20, 20)
    save_model(Model(network), tmp_path / "model.safetensors")
    assert torch.equal(load_model(tmp_path / "model.safetensors").network(image), network(image))


@pytest.mark.parametrize(
    ("name", "optimizer"),
    [
        ("dncnn", {"name": "sgd", "lr": 0.001}),
        ("jain-seung", {"name": "adam", "lr": 0.001}),
        ("dbdnet", {"basis": "cosine"}),
        ("diva", {"name": "adam", "lr": 0.001, "basis": "cosine"}),
        ("diva-a", {}),
        ("unet", {"name": "adam", "lr": 0.001}),
    ],
)
def test_the_one_loop_trains_and_resumes_it(name, optimizer, tmp_path):
    job = tiny_job(smooth_dataset(tmp_path), optimizer, network=name)
    whole = trained(job)
    assert whole.history.scores[20].value > whole.history.scores[10].value
    trained(job, checkpoints=FolderStore(tmp_path / "run"), stop_at=10)
    resumed = trained(job, checkpoints=FolderStore(tmp_path / "run"))
    assert_identical(resumed.learner.state(), whole.learner.state())


def test_jain_seung_has_624_convolutions_and_reads_every_map():
    network = build_network("jain-seung", 1)
    assert sum(conv.weight[..., 0, 0].numel() for conv in convs_of(network)) == 624
    for layer in network.hidden[1:]:
        assert [len(set(row)) for row in layer.sources.tolist()] == [8] * 24
        assert len(layer.sources.unique()) == 24
    assert not torch.equal(network.hidden[1].sources, network.hidden[2].sources)
    assert [group["lr"] for group in network.parameter_groups(0.1)] == pytest.approx([0.1, 0.001])


def test_jain_seung_sees_minus_one_beyond_the_image():
    network, image = build_network("jain-seung", 1), torch.rand(1, 1, 6, 6)
    framed = network(functional.pad(image, [10] * 4, value=-1.0))[..., 10:-10, 10:-10]
    torch.testing.assert_close(network(image), framed)


def test_the_hamiltonian_filters_each_cell_with_its_own_kernel():
    layer, (features, other) = Hamiltonian(2), torch.rand(2, 2, 2, 50, 95) ** 20
    layer.planck.data.normal_()
    result = layer(features, [features, other])
    for sample, top, left in [(0, 0, 0), (1, 0, 40), (1, 40, 80)]:
        cell = np.s_[sample, :, top : top + CELL, left : left + CELL]
        kernel = torch.tensor(LAPLACIAN) * layer.planck
        for potential in (features, other):
            square = functional.pad(potential[cell], [0, CELL, 0, CELL])[:, :CELL, :CELL]
            windows = functional.pad(square, [5, 6, 5, 6]).unfold(1, 21, 15).unfold(2, 21, 15)
            kernel = kernel + windows.amax(dim=(3, 4))
        expected = functional.conv2d(features, kernel[:, None], padding=1, groups=2)
        torch.testing.assert_close(result[cell], expected[cell])


@pytest.mark.parametrize("name", ["diva", "diva-a"])
def test_diva_has_no_seams_in_an_image_of_many_tiles(name):
    network, image = disturbed(name, 1, width=4), torch.rand(1, 1, 301, 257) ** 4
    denoiser = Denoiser(Model(network), "cpu", "fp32")
    denoiser.engine(np.dtype("f4")).tile = 70
    whole = network(image)[0, 0].detach()
    np.testing.assert_allclose(denoiser.restore(image[0, 0].numpy()), whole, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("dbdnet", {"module": "C"}, "choose from A, B"),
        ("dncnn", {"depth": 1}, "depth must be a whole number from 2 to"),
        ("diva", {"interaction": "no"}, "true or false"),
        ("unet", {"widths": [8, 8]}, "lists of the same length"),
        ("unet", {"blocks": [1, 0, 1]}, "each of blocks must be a whole number"),
        ("jain-seung", {"width": 8}, "jain-seung has no options"),
    ],
)
def test_a_wrong_option_is_named(name, options, message):
    with pytest.raises(AuroraError, match=message):
        build_network(name, **options)
