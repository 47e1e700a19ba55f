"""Copying a version, with its files and its run, to another registry."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import unquote, urlsplit

from mlflow.entities import Metric, Param, Run
from mlflow.entities.model_registry import ModelVersion

from aurora.adapters.mlflow import addresses, summaries, versions
from aurora.adapters.mlflow.champion import ABSENT, CONTEST_TAG, promote
from aurora.adapters.mlflow.circumstances import SEARCH_RUN_TAG
from aurora.adapters.mlflow.connection import client, experiment_name, explained, tolerating
from aurora.adapters.mlflow.registry import PURPOSE_TAG, add_version
from aurora.adapters.mlflow.tracking import KEY_TAG, TrackedRun
from aurora.base.errors import AuroraError
from aurora.base.project import is_project

_CREDENTIALS = [f"MLFLOW_TRACKING_{part}" for part in ("USERNAME", "PASSWORD", "TOKEN")]
#: They name runs, which the other store does not have.
_LOCAL_TAGS = KEY_TAG, SEARCH_RUN_TAG, "mlflow.runName"


def publish(
    address: str, destination: str, name: str | None, alias: str | None
) -> tuple[ModelVersion, bool]:
    """The copy, and whether it is new. `destination` is an MLflow URI or a project's folder."""
    with TemporaryDirectory() as scratch, ExitStack() as stack:
        with explained():
            version = versions.find_version(address)
            purpose = client().get_registered_model(version.name).tags[PURPOSE_TAG]
            model = stack.enter_context(versions.downloaded(version, ""))
            run, reports = _fetch_run(version, Path(scratch, "reports"))
        name, digest = name or version.name, version.tags[versions.WEIGHTS_TAG]
        summary = summaries.summary_of(version.tags)
        summary["published_from"] = f"{version.name} version {version.version}"

        def upload(source: str | None) -> None:
            versions.files_at(source).log_artifacts(str(model))

        with _registry_at(destination), explained():
            if known := versions.holders(name, digest):
                copy, is_new = known[0], False
                if not versions.has_files(copy):
                    upload(copy.source)
            else:
                run_id, tags = _copy_run(run, reports, digest), {CONTEST_TAG: ABSENT}
                copy, is_new = add_version(name, purpose, digest, run_id, summary, tags, upload)
            if alias and versions.aliases(name).get(alias) != int(copy.version):
                promote(
                    name, int(copy.version), alias, f"published from {summary['published_from']}"
                )
            return copy, is_new


@contextmanager
def _registry_at(destination: str) -> Iterator[None]:
    """For the length of the block, the adapter works on that registry."""
    sources = map(
        addresses.configured_uri, (addresses.TRACKING_VARIABLE, addresses.REGISTRY_VARIABLE)
    )
    hosts = {urlsplit(uri).netloc for uri in sources if uri and uri.startswith("http")}
    database = Path(unquote(destination.removeprefix("sqlite:///"))).expanduser().resolve()
    folder = database.parent if database.name == addresses.DATABASE else database
    environment = dict(os.environ)
    try:
        # One server's password must not be sent to another.
        foreign = hosts and urlsplit(destination).netloc not in hosts
        for variable in [
            addresses.REGISTRY_VARIABLE,
            addresses.TRACKING_VARIABLE,
            *_CREDENTIALS * bool(foreign),
        ]:
            os.environ.pop(variable, None)
        if is_project(folder):
            os.environ["DVC_ROOT"] = str(folder)
        elif "://" not in destination and not destination.startswith("databricks"):
            raise AuroraError(
                f"'{destination}' is neither a project's folder nor an address such as "
                "https://mlflow.example or sqlite:///team.db"
            )
        else:
            os.environ[addresses.TRACKING_VARIABLE] = destination
            if destination.startswith("sqlite:///"):
                _keep_files_beside(database)
        yield
    finally:
        os.environ.clear()
        os.environ.update(environment)


def _keep_files_beside(database: Path) -> None:
    """MLflow would put them under the current folder, which belongs to this project."""
    with explained(), tolerating("RESOURCE_ALREADY_EXISTS"):
        client().create_experiment(experiment_name(), (database.parent / "mlruns").as_uri())


def _fetch_run(version: ModelVersion, folder: Path) -> tuple[Run | None, list[Path]]:
    folder.mkdir()
    with tolerating("RESOURCE_DOES_NOT_EXIST"):
        run = client().get_run(str(version.run_id))
        files = versions.files_at(run.info.artifact_uri)
        names = [file.path for file in files.list_artifacts() if not file.is_dir]
        return run, [Path(files.download_artifacts(name, str(folder))) for name in names]
    return None, []


def _copy_run(run: Run | None, reports: list[Path], digest: str) -> str:
    """Its settings, tags, final scores, datasets and report."""
    tags = {k: v for k, v in (run.data.tags if run else {}).items() if k not in _LOCAL_TAGS}
    copy = TrackedRun("published", digest[:16], {}, tags, revision=False)
    copy.rename(run.info.run_name if run else "published")
    if run:
        params = [Param(key, value) for key, value in run.data.params.items()]
        metrics = [
            Metric(key, value, run.info.start_time, 0) for key, value in run.data.metrics.items()
        ]
        client().log_batch(copy.id, metrics, params)
        if run.inputs:
            client().log_inputs(copy.id, run.inputs.dataset_inputs)
    for path in reports:
        copy.attach(path)
    copy.end()
    return copy.id
