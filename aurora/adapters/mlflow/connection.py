"""MLflow's client, and calling it so that outages are sat out and failures explained."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from aurora.adapters.mlflow import database
from aurora.adapters.mlflow.addresses import (
    configured_uri,
    experiment_name,
    is_empty,
    project_database,
    registry_uri,
    tracking_uri,
    uses_project_database,
)
from aurora.adapters.mlflow.failures import explanation, is_from_mlflow, is_outage
from aurora.base.errors import AuroraError, naming_full_disk
from aurora.base.outages import patiently

__all__ = [
    "client",
    "experiment_id",
    "experiment_name",
    "explained",
    "is_empty",
    "reliably",
    "tolerating",
    "tracking_uri",
]

#: Without it, MLflow's interface shows an experiment as one for tracing language models.
_KIND_TAG = "mlflow.experimentKind"

Result = TypeVar("Result")

# It prints a traceback of each database error before raising it.
logging.getLogger("mlflow.store.db.utils").disabled = True


def client() -> MlflowClient:
    return _connect(tracking_uri(), registry_uri())


def experiment_id() -> str:
    name = experiment_name()
    location = None if configured_uri() else database.artifact_folder().as_uri()
    with tolerating("RESOURCE_ALREADY_EXISTS"):
        if not client().get_experiment_by_name(name):
            client().create_experiment(name, location)
    experiment = client().get_experiment_by_name(name)
    if not experiment or experiment.lifecycle_stage != "active":
        raise AuroraError(
            f"the MLflow experiment '{name}' is deleted; restore it or set MLFLOW_EXPERIMENT_NAME"
        )
    if _KIND_TAG not in experiment.tags:
        with tolerating("PERMISSION_DENIED"):
            client().set_experiment_tag(
                experiment.experiment_id, _KIND_TAG, "custom_model_development"
            )
    return experiment.experiment_id


def reliably(action: Callable[[], Result]) -> Result:
    """Call `action`, which must be safe to repeat, until MLflow answers."""
    with explained():
        return patiently("MLflow", is_outage, action)


@contextmanager
def explained() -> Iterator[None]:
    """Turn MLflow's failures into messages with a fix."""
    with naming_full_disk():
        try:
            yield
        except Exception as error:
            if not is_from_mlflow(error):
                raise
            raise explanation(error) from error


@contextmanager
def tolerating(*codes: str) -> Iterator[None]:
    try:
        yield
    except MlflowException as error:
        if error.error_code not in codes:
            raise


@cache
def _connect(tracking: str, registry: str) -> MlflowClient:
    with explained():
        if not uses_project_database():
            return MlflowClient(tracking, registry)
        with database.exclusive():
            database.require_sound(project_database())
            connected = MlflowClient(tracking, registry)
            if not configured_uri():
                database.follow_move(project_database())
        return connected
