"""What a failure of MLflow means, and whether waiting can mend it.

MLflow passes most causes on as text alone, and calls whatever it does not know an error 500.
"""

import re

import requests
from mlflow.exceptions import MlflowException

from aurora.adapters.mlflow.addresses import (
    REGISTRY_VARIABLE,
    TRACKING_VARIABLE,
    experiment_name,
    project_database,
    registry_uri,
    tracking_uri,
    uses_project_database,
)
from aurora.adapters.mlflow.database import DamagedDatabaseError
from aurora.base.errors import AuroraError, DiskFullError, causes, is_full_disk

#: The packages whose errors reach MLflow's callers. boto's do when the server proxies no artifacts.
_LIBRARIES = {"mlflow", "requests", "sqlalchemy", "alembic", "boto3", "botocore"}
_DAMAGE = re.compile(r"database disk image is malformed|file is not a database")
_REGISTRY_CALL = re.compile(r"/mlflow/(model-versions|registered-models)/")
_STATUS = re.compile(r"error code (\d{3}) != |\b(\d{3}) (?:Client|Server) Error")
_BUSY_S3 = re.compile(
    r"SlowDown|ServiceUnavailable|InternalError|Could not connect to the endpoint"
)

#: Signs of faults that no wait mends, with what to say of each.
_LASTING = {
    "Invalid Host header": "does not accept that host name; add it to the server's --allowed-hosts",
    "CERTIFICATE_VERIFY_FAILED|certificate verify failed": (
        "has a TLS certificate that is not trusted, has expired or is for another name; "
        "for a private authority, set MLFLOW_TRACKING_SERVER_CERT_PATH to its certificate"
    ),
    "CERTIFICATE_REQUIRED": "wants a TLS client certificate; set MLFLOW_TRACKING_CLIENT_CERT_PATH",
    "WRONG_VERSION_NUMBER|record layer failure": "does not speak TLS; write http:// in {variable}",
    "ALERT_|UNSUPPORTED_PROTOCOL": "refuses this TLS connection; check the server's TLS settings",
    "TLS (CA )?certificate (bundle|file)": (
        "cannot be reached, since a TLS certificate's file is missing; "
        "check MLFLOW_TRACKING_SERVER_CERT_PATH and MLFLOW_TRACKING_CLIENT_CERT_PATH"
    ),
    "not in a valid JSON format": (
        "answers with a page that is not MLflow's, such as a login form; check {variable}"
    ),
    "Invalid url": "is not a valid address; correct {variable}",
}


def is_from_mlflow(error: BaseException) -> bool:
    return any(kind.__module__.partition(".")[0] in _LIBRARIES for kind in type(error).__mro__)


def is_outage(error: BaseException) -> bool:
    if not is_from_mlflow(error) or _lasting(error) or is_full_disk(error):
        return False
    if _is_from_s3(error):
        return bool(_BUSY_S3.search(str(error)))
    uri, status = _blamed(error)[1], _status(error)
    if uri.startswith("http"):
        return status >= 500 or status in (408, 429)
    # A database server comes back. SQLite has the same code for a file that cannot be written.
    return "database is locked" in str(error) if uri.startswith("sqlite") else status == 503


def explanation(error: BaseException) -> AuroraError:
    variable, uri = _blamed(error)
    said, status = " ".join(str(error).split())[:300], _status(error)
    if is_full_disk(error):
        return DiskFullError(f"the disk is full: MLflow at {uri} cannot write; free some space")
    if (damage := _DAMAGE.search(str(error))) and uses_project_database():
        return DamagedDatabaseError(project_database(), damage[0])
    if _is_from_s3(error):
        problem = (
            f"has clients keep its files in S3 themselves, which fails ({said}); check the AWS "
            "credentials and MLFLOW_S3_ENDPOINT_URL, or start the server with --serve-artifacts"
        )
    elif lasting := _lasting(error):
        problem = lasting.format(variable=variable)
    elif status == 413:
        problem = (
            "refuses an upload as too large (413); raise the limit of the proxy in front of it, "
            "such as nginx's client_max_body_size"
        )
    elif status == 403 and "Permission denied" in str(error):
        problem = _describe_missing_permission(error)
    elif status in (401, 403):
        problem = "refuses this user; check MLFLOW_TRACKING_USERNAME and its PASSWORD"
    elif is_outage(error):
        problem = f"does not answer; start it, or correct {variable}"
    else:
        problem = f"says: {said}"
    return AuroraError(f"MLflow at {uri} {problem}")


def _describe_missing_permission(error: BaseException) -> str:
    if _REGISTRY_CALL.search(str(error)):
        resource, setting = "the registered model", "register.name"
    else:
        resource, setting = f"the experiment '{experiment_name()}'", "MLFLOW_EXPERIMENT_NAME"
    return (
        f"accepts the credentials, but denies permission on {resource}; ask its owner or an "
        f"administrator for EDIT permission (READ, if you only load models), or change {setting}"
    )


def _blamed(error: BaseException) -> tuple[str, str]:
    """The variable and the address of the store that failed."""
    tracking, registry = tracking_uri(), registry_uri()
    if registry != tracking and (f"{registry}/" in str(error) or _REGISTRY_CALL.search(str(error))):
        return REGISTRY_VARIABLE, registry
    return TRACKING_VARIABLE, tracking


def _lasting(error: BaseException) -> str | None:
    return next((text for sign, text in _LASTING.items() if re.search(sign, str(error))), None)


def _is_from_s3(error: BaseException) -> bool:
    return any(type(cause).__module__.startswith("boto") for cause in causes(error))


def _status(error: BaseException) -> int:
    if stated := _STATUS.search(str(error)):
        return int(stated[1] or stated[2])
    if isinstance(error, MlflowException):
        return error.get_http_status_code()
    return 503 if isinstance(error, requests.RequestException) else 0
