"""Users without MANAGE permission. The pipelines of test_scale_out.py also run as such a user."""

import pytest
from mlflow.exceptions import MlflowException
from mlflow_users import create_user

from aurora.adapters.mlflow import registry, summaries, versions
from aurora.adapters.mlflow.checks import inspect_tracking
from aurora.adapters.mlflow.connection import client, experiment_id
from aurora.adapters.mlflow.tracking import TrackedRun
from aurora.base.errors import AuroraError
from aurora.networks import build_network
from aurora.networks.weights import Model

pytestmark = pytest.mark.cluster

PROVENANCE = {"validation_psnr": 31, "validation_input_psnr": 30, "steps": 1, "sources": ["sample"]}


@pytest.fixture
def log_in(cluster, monkeypatch):
    def log_in(name, experiment_permission="EDIT", model_permission="EDIT"):
        user = create_user(cluster, name, experiment_permission, model_permission)
        for variable, value in (cluster.environment() | user).items():
            if variable.startswith("MLFLOW_"):
                monkeypatch.setenv(variable, value)
        return name

    return log_in


def register_with_test_source(model, name, source):
    run_id = TrackedRun("train", "key", {}, {}, revision=False).id
    scores = {source: {"test": {"psnr": 31, "ssim": 0.9, "input_psnr": 30}}}
    return registry.register(model, name, run_id, {"scores": scores}, {})


def test_the_write_check_reuses_one_run(log_in):
    name = log_in("checker")
    for model_name in (name, "not-registered-yet"):
        assert "can be written to" in inspect_tracking(model_name)
    (run,) = client().search_runs([experiment_id()])
    assert run.info.status == "FINISHED"
    with pytest.raises(MlflowException, match="Permission denied"):
        client().delete_run(run.info.run_id)


@pytest.mark.parametrize(
    ("name", "permissions", "resource"),
    [
        ("run-reader", ("READ", "EDIT"), "the experiment 'run-reader'"),
        ("run-denied", ("DENY", "EDIT"), "the experiment 'run-denied'"),
        ("model-reader", ("EDIT", "READ"), "the registered model"),
    ],
)
def test_the_write_check_names_a_missing_permission(log_in, name, permissions, resource):
    log_in(name, *permissions)
    with pytest.raises(AuroraError, match=f"denies permission on {resource};.* EDIT permission"):
        inspect_tracking(name)


def test_the_scores_of_a_removed_test_source_are_dropped(log_in):
    name, model = (
        log_in("rescorer"),
        Model(build_network("auroranet", 3, width=4), provenance=PROVENANCE),
    )
    for source in ("first", "second"):
        register_with_test_source(model, name, source)
    (version,) = versions.versions(name)
    assert summaries.summary_of(version.tags)["test"].keys() == {"second"}


@pytest.mark.parametrize(("permission", "stored_count"), [("EDIT", 2), ("MANAGE", 1)])
def test_a_concurrent_duplicate_version_is_omitted(log_in, permission, stored_count):
    name = log_in(f"racer-{permission}", model_permission=permission)
    run_id = TrackedRun("train", "key", {}, {}, revision=False).id
    arguments = name, "purpose", "digest", run_id, summaries.summarise(PROVENANCE, {}), {}
    results = [registry.add_version(*arguments, upload=lambda _: None) for _ in range(2)]
    assert [(int(version.version), is_new) for version, is_new in results] == [
        (1, True),
        (1, False),
    ]
    assert [int(version.version) for version in versions.versions(name)] == [1]
    assert int(versions.find_version(f"models:/{name}/latest").version) == 1
    assert len(client().search_model_versions(f"name = '{name}'")) == stored_count
