from dataclasses import replace

import pytest
import torch
from jobs import assert_identical, smooth_dataset, tiny_job, trained
from projects import project_in, settings

from aurora.base.errors import AuroraError
from aurora.networks import build_network
from aurora.networks.weights import Model, save_model, snapshot
from aurora.training.learner import initial_network
from aurora.training.results import trained_model
from aurora.workflow.elders import start_model, watched_weights


@pytest.fixture
def saved(tmp_path, monkeypatch):
    project_in(tmp_path, monkeypatch)

    def saved(name, path="start.safetensors", channels=3, **options):
        network = build_network(name, channels, **options).eval()
        save_model(Model(network, provenance={"sources": ["theirs"]}), tmp_path / path)
        return network

    return saved


def start(network, options, path="start.safetensors"):
    return start_model(
        settings({"model": {"network": network, "options": options, "start_from": path}})
    )


def test_training_begins_at_the_weights_and_inherits_their_sources(saved, tmp_path):
    network = saved("auroranet", width=4)
    fresh = tiny_job(smooth_dataset(tmp_path / "shards"))
    job = replace(fresh, start=start("auroranet", {"width": 4})[0])
    assert_identical(snapshot(initial_network(job)), snapshot(network))
    training = trained(job)
    assert training.history.losses != trained(fresh).history.losses
    assert_identical(snapshot(job.start.network), snapshot(network))
    model = trained_model(job, training.best, training.history, [])
    assert model.provenance["sources"] == ["ramps", "theirs"]

    saved("auroranet", width=4)
    assert len({fresh.key, job.key, replace(job, start=start("auroranet", {})[0]).key}) == 3


def test_the_settings_options_hold_even_where_the_shapes_would_allow_others(saved):
    theirs = saved("dbdnet", width=4, module="B")
    model, differs = start("dbdnet", {"width": 4, "module": "A"})
    expected = build_network("dbdnet", width=4, module="A").eval()
    expected.load_state_dict(theirs.state_dict())
    image = torch.rand(1, 3, 12, 12)
    assert differs
    assert torch.equal(model.network(image), expected(image))
    assert not torch.equal(model.network(image), theirs(image))


def test_options_that_are_left_out_or_only_initialise_come_with_the_weights(saved):
    saved("auroranet", width=4, init="mirrored")
    for options in ({}, {"width": 4, "init": "identity"}):
        model, differs = start("auroranet", options)
        assert (model.network.options, differs) == ({"width": 4, "init": "mirrored"}, False)


@pytest.mark.parametrize(
    ("name", "channels", "width"), [("dncnn", 3, 8), ("auroranet", 1, 8), ("auroranet", 3, 4)]
)
def test_weights_that_do_not_fit_are_refused(saved, name, channels, width):
    saved(name, channels=channels, width=width)
    with pytest.raises(AuroraError, match=f"is {name} with {channels} channel"):
        start("auroranet", {"width": 8})


@pytest.mark.parametrize(
    "path", ["models/model.safetensors", "./models/../models/model.safetensors", "link"]
)
def test_the_file_that_dvc_would_delete_is_refused(saved, tmp_path, path):
    saved("auroranet", "models/model.safetensors", width=8)
    (tmp_path / "link").symlink_to("models/model.safetensors")
    with pytest.raises(AuroraError, match="name a copy"):
        start("auroranet", {"width": 8}, path)


@pytest.mark.parametrize("channels", [1, 2])
def test_the_builtin_unet_starts_a_model_of_any_channels(channels):
    model = {"network": "unet", "options": {}, "start_from": "builtin"}
    found, differs = start_model(settings({"model": model, "prepare": {"channels": channels}}))
    assert (found.network.channels, differs) == (channels, False)


def test_dvc_sees_the_teachers_weights_and_a_misfit_is_refused(saved):
    def watched(**overlay):
        return watched_weights(settings({"train": {"teacher": "teacher.safetensors"}}, overlay))

    assert watched_weights(settings()) == ""
    saved("dncnn", "teacher.safetensors", width=4)
    first = watched()
    assert watched() == first != watched(train={"teacher_ensemble": True})
    saved("dncnn", "teacher.safetensors", width=4)
    assert watched() != first
    with pytest.raises(AuroraError, match=r"train\.teacher: it is for denoise"):
        watched(mix={"sample": {"source": "sample", "noise": {"kind": "missing"}}})
    saved("dncnn", "teacher.safetensors", channels=2, width=4)
    with pytest.raises(AuroraError, match=r"train\.teacher: this model is for 2 channels"):
        watched()
