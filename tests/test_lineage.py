"""What a version tells of itself, and handing it over, against real MLflow stores."""

import json
import os
import socket
from dataclasses import replace
from pathlib import Path

import onnx
import pytest
import requests
from jobs import smooth_dataset, tiny_job
from projects import Project, project_in
from ruamel.yaml import YAML
from typer.testing import CliRunner

import aurora
from aurora.adapters.mlflow import publishing, registry, summaries
from aurora.adapters.mlflow.connection import client
from aurora.adapters.mlflow.tracking import TrackedRun
from aurora.base.errors import AuroraError
from aurora.cli import app
from aurora.networks.weights import weights_digest
from aurora.settings import parse_settings
from aurora.training.checkpoints import History
from aurora.training.learner import initial_network
from aurora.training.results import trained_model
from aurora.training.validation import Score
from aurora.workflow.lineage import new_lineage

METRICS = {
    "scores": {"my cam, 2": {"test": {"psnr": 33.5, "ssim": 0.9, "input_psnr": 30.0}}},
    "megapixels_per_second": 1.5,
}


def run(*arguments):
    return CliRunner().invoke(app, list(arguments), catch_exceptions=False).stdout


@pytest.fixture(scope="module")
def family(tmp_path_factory):
    """Version 1 as releases 0.1 and 0.2 registered theirs, and version 2 trained on from it."""
    folder = tmp_path_factory.mktemp("project")

    def trained(job):
        weights = initial_network(replace(job, start=None)).state_dict()
        return trained_model(job, weights, History([0.0], {1: Score(32, 30, {})}), ["A credit"])

    with pytest.MonkeyPatch.context() as patch:
        project_in(folder, patch)
        job = tiny_job(smooth_dataset(folder / "shards"))
        old = trained(job)
        old.provenance["sources"] = ["polyu", "ramps"]
        registry.register(old, "auroranet", TrackedRun("train", "old", {}, {}).id, METRICS, {})
        summary = summaries.summarise(old.provenance, METRICS)
        for tag in summaries.as_tags(summary):
            client().delete_model_version_tag("auroranet", "1", tag)
        client().set_model_version_tag("auroranet", "1", "aurora.summary", json.dumps(summary))

        model = replace(job.model, start_from="models:/auroranet@champion")
        new = trained(replace(job, model=model, train=replace(job.train, seed=1), start=old))
        run_id, params = TrackedRun("train", "new", {}, {}).id, Path("params.yaml").read_text()
        registry.register(
            new, "auroranet", run_id, METRICS, {}, lambda: new_lineage(run_id, params, [])
        )
    return folder, new


@pytest.fixture(autouse=True)
def in_the_project(family, monkeypatch):
    monkeypatch.chdir(family[0])


def test_both_forms_of_summary_list_alike():
    old, new = json.loads(run("models", "--json"))
    assert old["test"] == {"my cam, 2": METRICS["scores"]["my cam, 2"]["test"]}
    assert list(new["test"].values()) == list(old["test"].values())
    assert {key for key in old if old[key] != new[key]} == {"version", "test"}


def test_an_earlier_releases_version_says_what_is_not_known():
    shown = json.loads(run("show", "1", "--json"))
    assert (shown["own_sources"], shown["inherited_sources"]) == (["ramps"], ["polyu"])
    assert {"params", "images", "hardware", "cost"} <= set(shown["not_recorded"])
    assert "Hardware        not recorded" in run("show", "1")
    assert "did not record fetch" in run("show", "1", "--params")


def test_a_child_names_its_parent_and_inherits_its_terms():
    shown = json.loads(run("show", "2", "--json"))
    assert shown["parent"]["address"] == "models:/auroranet/1"
    assert (shown["own_sources"], shown["inherited_sources"]) == (["ramps"], ["polyu", "ramps"])
    assert shown["licence"].startswith("For non-commercial research only, because of polyu.")
    again = parse_settings(YAML(typ="safe").load(run("show", "2", "--params")))
    assert (again.model.start_from, again.tune.enabled) == ("models:/auroranet/1", False)
    assert (again.train.seed, again.optimizer.basis) == (1, "taps")


def test_exports_say_which_version_they_are(family, tmp_path):
    run("export", "-m", "2", "-o", str(tmp_path / "m.safetensors"))
    exported = aurora.load(tmp_path / "m.safetensors").model
    assert weights_digest(exported.network) == weights_digest(family[1].network)
    card = (tmp_path / "m.card.md").read_text()
    assert all(text in card for text in ("auroranet version 2", "research only", "A credit"))
    run("export", "-m", "models:/auroranet/2", "-o", str(tmp_path / "m.onnx"))
    metadata = {entry.key: entry.value for entry in onnx.load(tmp_path / "m.onnx").metadata_props}
    assert (metadata["name"], metadata["version"]) == ("auroranet", "2")
    run("export", "-m", "builtin", "-o", str(tmp_path / "b.safetensors"))
    assert "restrict no use" in (tmp_path / "b.card.md").read_text()


def test_publishing_into_another_project_under_another_name(family, tmp_path, monkeypatch):
    project_in(tmp_path, monkeypatch)
    monkeypatch.chdir(family[0])
    assert "Published as models:/shared/1" in run(
        "publish", "1", "--to", str(tmp_path), "--as", "shared"
    )
    with pytest.raises(AuroraError, match="neither a project's folder nor an address"):
        run("publish", "1", "--to", "nowhere")
    assert len(json.loads(run("models", "--json"))) == 2
    monkeypatch.chdir(tmp_path)
    assert json.loads(run("show", "1", "--json"))["published_from"] == "auroranet version 1"
    assert next(tmp_path.glob(".aurora/artifacts/*/artifacts/model-*/MLmodel"))


def test_one_servers_password_is_not_offered_to_another(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "secret")

    def offered(destination):
        with publishing._registry_at(destination):
            return "MLFLOW_TRACKING_PASSWORD" in os.environ

    assert offered("http://127.0.0.1:2")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "http://127.0.0.1:1")
    assert (offered("http://127.0.0.1:2"), offered("http://127.0.0.1:1/other")) == (False, True)
    assert os.environ["MLFLOW_TRACKING_URI"] == "http://127.0.0.1:1"


def test_the_interface_opens_on_the_model_without_its_assistant(family, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(AuroraError, match="choose another --port"):
            run("ui", "--port", str(port))
    process = Project(family[0]).start("aurora", "ui", "--port", str(port))
    try:
        assert "Serving" in process.stdout.readline()

        def get(path):
            return requests.get(f"http://127.0.0.1:{port}/{path}", timeout=100)

        assert 'location.replace("#/models/auroranet")' in get("").text
        assert get("ajax-api/3.0/mlflow/assistant/providers").status_code == 403
        found = get("ajax-api/2.0/mlflow/model-versions/get?name=auroranet&version=2").json()
        assert "32.00 dB on validation crops" in found["model_version"]["description"]
    finally:
        process.terminate()
    assert "Traceback" not in process.communicate()[0]
