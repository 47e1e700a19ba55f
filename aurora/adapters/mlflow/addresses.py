"""Which MLflow store is meant: those that the environment names, or else SQLite in the project."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote

from aurora.base.errors import AuroraError
from aurora.base.project import find_project, project_root

#: The name that MLflow itself looks for, so that scripts in the project need no setting.
DATABASE = "mlflow.db"
TRACKING_VARIABLE, REGISTRY_VARIABLE = "MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"

_SQLITE = "sqlite:///"
_DATABRICKS = re.compile(
    r"databricks(-uc)?(:|$)|https?://[^/]*\.(databricks\.com|azuredatabricks\.net)(:\d+)?(/|\?|$)",
    re.IGNORECASE,
)


def project_database() -> Path:
    return project_root() / DATABASE


def configured_uri(variable: str = TRACKING_VARIABLE) -> str | None:
    """The store that `variable` names, unless that is the project's own."""
    if not (uri := os.environ.get(variable)):
        return None
    if _DATABRICKS.match(uri):
        raise AuroraError(
            f"{variable} names Databricks, which Aurora does not support; "
            "set it to an MLflow server of your own, or unset it to use the project's store"
        )
    return None if _is_the_projects(uri) else uri


def tracking_uri() -> str:
    if uri := configured_uri():
        return uri
    if find_project():
        return _project_uri()
    # Outside a project models are only read, for which the registry is enough.
    if uri := configured_uri(REGISTRY_VARIABLE):
        return uri
    raise AuroraError(f"there is no registry here; go to a project, or set {TRACKING_VARIABLE}")


def registry_uri() -> str:
    if os.environ.get(REGISTRY_VARIABLE):
        return configured_uri(REGISTRY_VARIABLE) or _project_uri()
    return tracking_uri()


def experiment_name() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or "aurora"


def has_registry() -> bool:
    """Whether there is a registry to ask, without making one."""
    if not (find_project() or configured_uri() or configured_uri(REGISTRY_VARIABLE)):
        return False
    return not is_empty()


def is_empty() -> bool:
    """Whether the registry is that of a project which has not logged anything yet."""
    return bool(
        find_project() and registry_uri() == _project_uri() and not project_database().exists()
    )


def uses_project_database() -> bool:
    return bool(find_project()) and _project_uri() in (tracking_uri(), registry_uri())


def _project_uri() -> str:
    # SQLAlchemy ends the path at "?", and decodes escapes such as "%20".
    return _SQLITE + quote(str(project_database()))


def _is_the_projects(uri: str) -> bool:
    if not (uri.startswith(_SQLITE) and find_project()):
        return False
    return Path(unquote(uri.removeprefix(_SQLITE))).resolve() == project_database().resolve()
