"""Finding and fetching versions of registered models. It does without torch, to be quick."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mlflow.entities.model_registry import ModelVersion
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from aurora.adapters.mlflow.addresses import is_empty, tracking_uri
from aurora.adapters.mlflow.connection import client, explained, tolerating
from aurora.adapters.mlflow.integrity import WEIGHTS_IN_MODEL, WEIGHTS_TAG, hash_tensors
from aurora.adapters.mlflow.summaries import summary_of
from aurora.base.errors import AuroraError

CHAMPION = "champion"
LINEAGE_IN_MODEL = "lineage.json"

_URI = re.compile(r"models:/(?P<name>[\w.-]+)(?:@(?P<alias>[\w-]+)|/(?P<number>\d+|latest))")


def model_names() -> list[str]:
    """Of some of the registered models: enough to tell whether there is just one."""
    with explained():
        return (
            [] if is_empty() else [m.name for m in client().search_registered_models(max_results=2)]
        )


def aliases(name: str) -> dict[str, int]:
    with tolerating("RESOURCE_DOES_NOT_EXIST"):
        found = client().get_registered_model(name).aliases
        return {alias: int(number) for alias, number in found.items()}
    return {}


def versions(name: str | None = None) -> list[ModelVersion]:
    """Aurora's versions of one model, or of all, oldest first."""
    query = f"tags.`{WEIGHTS_TAG}` LIKE '_%'"  # An empty value marks a duplicate.
    if name:
        if not re.fullmatch(r"[\w.-]+", name):
            raise AuroraError(f"'{name}' is not a model's name; see `aurora models`")
        query += f" AND name = '{name}'"
    found: list[ModelVersion] = []
    token = None
    while True:
        page = client().search_model_versions(query, page_token=token)
        found += page
        if not (token := page.token):
            return sorted(found, key=lambda version: (version.name, int(version.version)))


def find_version(uri: str) -> ModelVersion:
    """The version at a registry address."""
    if not (parts := _URI.fullmatch(uri)):
        raise AuroraError(f"'{uri}' is neither models:/NAME@ALIAS nor models:/NAME/VERSION")
    name = parts["name"]
    with explained():
        known = {} if is_empty() else {int(version.version): version for version in versions(name)}
        if not known:
            raise AuroraError(f"the registry has no model '{name}'; see `aurora models`")
        if parts["alias"]:
            number = aliases(name).get(parts["alias"])
        else:
            number = max(known) if parts["number"] == "latest" else int(parts["number"])
        if number is None or number not in known:
            raise AuroraError(f"the registry has no {uri}; see `aurora models`")
        return known[number]


def holders(name: str, digest: str) -> list[ModelVersion]:
    """The versions whose weights have this digest."""
    return [version for version in versions(name) if version.tags[WEIGHTS_TAG] == digest]


def files_at(source: str | None) -> ArtifactRepository:
    return get_artifact_repository(str(source), tracking_uri())


def has_files(version: ModelVersion) -> bool:
    files = files_at(version.source)
    listed = [*files.list_artifacts(), *files.list_artifacts(str(Path(WEIGHTS_IN_MODEL).parent))]
    return {"MLmodel", WEIGHTS_IN_MODEL} <= {file.path for file in listed}


@contextmanager
def downloaded(version: ModelVersion, part: str = WEIGHTS_IN_MODEL) -> Iterator[Path]:
    """The version's weights, or another `part` of its folder, for the length of the block."""
    with TemporaryDirectory() as folder:
        try:
            path = files_at(version.source).download_artifacts(part, folder)
        except (MlflowException, OSError):
            if has_files(version):
                raise
            raise AuroraError(
                f"the files of {version.name} version {version.version} are gone; `dvc repro` "
                "restores them if models/ has the same weights, and `aurora recover` from a backup"
            ) from None
        weights = {"": Path(path, WEIGHTS_IN_MODEL), WEIGHTS_IN_MODEL: Path(path)}.get(part)
        if weights and hash_tensors(weights) != version.tags[WEIGHTS_TAG]:
            raise AuroraError(
                f"the weights of {version.name} version {version.version} are damaged: they do not "
                "match their digest; restore them from a backup with `aurora recover`"
            )
        yield Path(path)


def catalogue() -> list[dict[str, Any]]:
    """A row for each version of each model."""
    with explained():
        found = [] if is_empty() else versions()
        held = {name: aliases(name) for name in {version.name for version in found}}
    return [
        {
            "name": version.name,
            "version": int(version.version),
            "aliases": [a for a, n in held[version.name].items() if n == int(version.version)],
            **summary_of(version.tags),
        }
        for version in found
    ]
