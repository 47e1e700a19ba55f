"""What users stored with a release opens in this one. The files were written by that release."""

from dataclasses import replace
from pathlib import Path

from jobs import smooth_dataset, tiny_job

from aurora.images.scaling import Scaling
from aurora.networks.weights import load_model, weights_digest
from aurora.settings import load_settings

STORED = Path(__file__).with_name("stored")


def test_weights_of_format_1():
    model = load_model(STORED / "weights-0.1.0.safetensors")
    assert weights_digest(model.network).startswith("97dc86707992a85b")
    assert (model.task, model.provenance) == ("gaussian-25", {"steps": 3})
    assert (model.scale, model.symmetric) == (1, True)


def test_weights_of_format_3():
    model = load_model(STORED / "weights-0.3.0.safetensors")
    assert weights_digest(model.network).startswith("d4ad4c1a7d1c7272")
    assert (model.task, model.provenance) == ("super-resolution-2", {"steps": 5})
    assert (model.scale, model.symmetric, model.scaling) == (2, False, Scaling())


def test_settings_without_a_basis_train_as_they_did():
    settings = load_settings(STORED / "params-0.1.0.yaml")
    assert (settings.optimizer.basis, settings.model_name) == ("taps", "auroranet")
    assert len(settings.network().parameter_groups(0.1)) == 1


def test_a_half_done_run_keeps_its_key(tmp_path):
    job = tiny_job(smooth_dataset(tmp_path))
    assert job.key == "92f9e513fb004e83"
    assert replace(job, optimizer=replace(job.optimizer, basis="cosine")).key != job.key
