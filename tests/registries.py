"""Small projects with a real MLflow store and real versions in it."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from mlflow import MlflowClient
from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as RegistryStore
from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore as TrackingStore
from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

from aurora.adapters.mlflow import connection, versions
from aurora.adapters.mlflow.tracking import TrackedRun
from aurora.networks import build_network
from aurora.networks.weights import Model, save_model, weights_digest
from aurora.workflow.references import resolve
from aurora.workflow.scaffold import create_project


@cache
def empty_database():
    """MLflow takes seconds to make its tables."""
    with TemporaryDirectory() as folder:
        MlflowClient(f"sqlite:///{folder}/mlflow.db")
        return Path(folder, "mlflow.db").read_bytes()


def enter_project(folder, monkeypatch, database=True):
    create_project(folder, "smoke")
    if database:
        (folder / "mlflow.db").write_bytes(empty_database())
    monkeypatch.chdir(folder)
    return folder


def add_champion(seed):
    """Register a tiny network's weights alone, and return their digest."""
    torch.manual_seed(seed)
    network = build_network("auroranet", 3, width=4).eval()
    client, run = connection.client(), TrackedRun("train", f"run-{seed}", {}, {})
    with TemporaryDirectory() as folder:
        save_model(Model(network), Path(folder, versions.WEIGHTS_IN_MODEL))
        client.log_artifacts(run.id, folder, "model")
    with connection.tolerating("RESOURCE_ALREADY_EXISTS"):
        client.create_registered_model("auroranet")
    tags = {versions.WEIGHTS_TAG: weights_digest(network)}
    source = f"{run.run.info.artifact_uri}/model"
    version = client.create_model_version("auroranet", source, run.id, tags)
    client.set_registered_model_alias("auroranet", "champion", version.version)
    return weights_digest(network)


def champion():
    return weights_digest(resolve("models:/auroranet@champion")[0].network)


def as_a_new_process():
    """Drop the connections, which would go on reading a database that has been replaced."""
    connection._connect.cache_clear()
    _artifact_repos_cache.clear()
    for store in (TrackingStore, RegistryStore):
        for engine in store._engine_map.values():
            engine.dispose()
