"""Whether MLflow's store can be used."""

from aurora.adapters.mlflow import database
from aurora.adapters.mlflow.addresses import (
    DATABASE,
    REGISTRY_VARIABLE,
    TRACKING_VARIABLE,
    configured_uri,
    project_database,
    registry_uri,
    tracking_uri,
    uses_project_database,
)
from aurora.base.errors import AuroraError

#: The name and key of the check's run, and the tag that it sets on the registered model.
WRITE_CHECK = "aurora.write-check"


def inspect_tracking(model_name: str | None = None) -> str:
    if uses_project_database():
        with database.exclusive():
            database.require_sound(project_database())
    if not (configured_uri() or configured_uri(REGISTRY_VARIABLE)):
        return f"no server is set, so runs go to {DATABASE} in the project"
    if registry_uri().startswith("http") and not configured_uri():
        raise AuroraError(
            f"{REGISTRY_VARIABLE} names a server, which takes no model whose files stay in this "
            f"project; set {TRACKING_VARIABLE} too"
        )
    return _inspect_servers(model_name)


def _inspect_servers(model_name: str | None) -> str:
    """Check the servers' versions, and write access to the experiment and to `model_name`."""
    # Imported late: MLflow takes seconds to load, and every `dvc repro` begins with this check.
    import mlflow
    from mlflow.utils.credentials import get_default_host_creds
    from mlflow.utils.request_utils import augmented_raise_for_status
    from mlflow.utils.rest_utils import http_request

    from aurora.adapters.mlflow.connection import explained

    tracking, registry = tracking_uri(), registry_uri()
    with explained():
        for uri in {tracking, registry}:
            if not uri.startswith("http"):
                continue
            theirs = http_request(get_default_host_creds(uri), "/version", "GET", timeout=10)
            augmented_raise_for_status(theirs)
            if theirs.text.split(".")[0] != mlflow.__version__.split(".")[0]:
                raise AuroraError(
                    f"{uri} has version {theirs.text[:20]!r}, and this machine "
                    f"{mlflow.__version__}; install the same major version on both"
                )
        _check_write_access(model_name)
    apart = f", and the registry at {registry} answers" if registry != tracking else ""
    return f"{tracking} can be written to{apart}"


def _check_write_access(model_name: str | None) -> None:
    """Every check reuses one run: EDIT permission, enough for the pipeline, cannot delete runs."""
    from aurora.adapters.mlflow.connection import client, experiment_id
    from aurora.adapters.mlflow.tracking import KEY_TAG, find_run

    run = find_run(WRITE_CHECK) or client().create_run(
        experiment_id(), tags={KEY_TAG: WRITE_CHECK}, run_name=WRITE_CHECK
    )
    client().set_terminated(run.info.run_id, end_time=run.info.start_time)
    client().log_text(run.info.run_id, "", "write-check.txt")
    # A search, because a server may answer 403 to any other request for a model that is absent.
    query = f"name = '{model_name}'" if model_name else None
    if client().search_registered_models(query, max_results=1) and model_name:
        client().set_registered_model_tag(model_name, WRITE_CHECK, "passed")
