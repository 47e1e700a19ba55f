"""Adding versions to registered models."""

from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow.entities.model_registry import ModelVersion

from aurora.adapters.mlflow import summaries
from aurora.adapters.mlflow.connection import client, explained, tolerating
from aurora.adapters.mlflow.model import save_pyfunc
from aurora.adapters.mlflow.versions import (
    LINEAGE_IN_MODEL,
    WEIGHTS_TAG,
    files_at,
    has_files,
    holders,
)
from aurora.base.errors import AuroraError
from aurora.base.files import write_json
from aurora.networks.purpose import PURPOSE_TAG, Purpose, strip_network
from aurora.networks.weights import Model, weights_digest

REPORT = "report.html"


def address_of(name: str, model: Model) -> str:
    """Where a model that has been registered under `name` is."""
    with explained():
        return f"models:/{name}/{holders(name, weights_digest(model.network))[0].version}"


def register(
    model: Model,
    name: str,
    run_id: str,
    metrics: dict[str, Any],
    tags: dict[str, str],
    lineage: Callable[[], dict[str, Any]] | None = None,
) -> tuple[ModelVersion, bool]:
    """The version that holds the model's weights, and whether it is new. Safe to repeat."""
    digest, summary = weights_digest(model.network), summaries.summarise(model.provenance, metrics)

    def upload(source: str | None) -> None:
        with TemporaryDirectory() as scratch:
            save_pyfunc(model, folder := Path(scratch, "model"))
            if lineage:
                write_json(folder / LINEAGE_IN_MODEL, lineage())
            files_at(source).log_artifacts(str(folder))

    if not (known := holders(name, digest)):
        return add_version(name, str(Purpose.of(model)), digest, run_id, summary, tags, upload)
    if metrics:
        _update_summary(known[0], summary)
    if not has_files(known[0]):
        upload(known[0].source)
    return known[0], False


def add_version(
    name: str,
    purpose: str,
    digest: str,
    run_id: str,
    summary: dict[str, Any],
    tags: dict[str, str],
    upload: Callable[[str], None],
) -> tuple[ModelVersion, bool]:
    """`upload` puts the model's folder at the address that it is given."""
    _claim_name(name, purpose)
    upload(source := f"{client().get_run(run_id).info.artifact_uri}/model-{digest[:12]}")
    all_tags = {**summaries.as_tags(summary), WEIGHTS_TAG: digest, **tags}
    described = summaries.description(summary, _report_address(run_id))
    created = client().create_model_version(name, source, run_id, all_tags, description=described)
    first = holders(name, digest)[0]
    if is_duplicate := int(first.version) != int(created.version):  # from a concurrent pipeline
        _remove_version(name, created.version)
    return first, not is_duplicate


def _remove_version(name: str, number: str) -> None:
    """Deleting needs MANAGE permission. With EDIT, the version stays, and `versions` omits it."""
    with tolerating("PERMISSION_DENIED"):
        client().delete_model_version(name, number)
        return
    _remove_tag(name, number, WEIGHTS_TAG)
    client().update_model_version(
        name, number, "A duplicate of an earlier version; safe to delete."
    )


def _remove_tag(name: str, number: str, key: str) -> None:
    """Deleting needs MANAGE permission. With EDIT, the value is cleared, which reads as absent."""
    with tolerating("PERMISSION_DENIED"):
        client().delete_model_version_tag(name, number, key)
        return
    client().set_model_version_tag(name, number, key, "")


def _update_summary(version: ModelVersion, summary: dict[str, Any]) -> None:
    """After new test images, say. A description that somebody wrote is left alone."""
    name, number, former = version.name, version.version, summaries.summary_of(version.tags)
    tags = summaries.as_tags(summary)
    if changed := {key: value for key, value in tags.items() if version.tags.get(key) != value}:
        for key, value in changed.items():
            client().set_model_version_tag(name, number, key, value)
        report = _report_address(str(version.run_id))
        if (version.description or "") in ("", summaries.description(former, report)):
            client().update_model_version(name, number, summaries.description(summary, report))
    for key in version.tags.keys() - tags.keys():
        if key.startswith("test.") or key == summaries.EARLIER_TAG:
            _remove_tag(name, number, key)


def _report_address(run_id: str) -> str | None:
    with tolerating("RESOURCE_DOES_NOT_EXIST"):
        if any(file.path == REPORT for file in client().list_artifacts(run_id)):
            experiment = client().get_run(run_id).info.experiment_id
            return f"#/experiments/{experiment}/runs/{run_id}/artifacts/{REPORT}"
    return None


def _claim_name(name: str, purpose: str) -> None:
    with tolerating("RESOURCE_ALREADY_EXISTS"):
        client().create_registered_model(name, {PURPOSE_TAG: purpose})
    registered = client().get_registered_model(name)
    if not (owner := registered.tags.get(PURPOSE_TAG)) and not registered.latest_versions:
        # An administrator creates an empty model in order to grant permissions on it.
        client().set_registered_model_tag(name, PURPOSE_TAG, purpose)
    elif not owner or strip_network(owner) != strip_network(purpose):
        raise AuroraError(
            f"the registered model '{name}' is for {owner or 'another program'}, and this one "
            f"is for {purpose}; change register.name"
        )
