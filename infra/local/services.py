"""How S3, MLflow and PostgreSQL are started, and how to tell that they are ready."""

import os
import shlex
import shutil
import subprocess
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPConnection
from pathlib import Path

from botocore.exceptions import BotoCoreError, ClientError

from aurora.base.errors import AuroraError
from infra.local import tools
from infra.local.layout import LOOPBACK, WEED_PARTS, WEED_PORTS, Layout
from infra.services.bucket import prepare_bucket

SCRIPTS = tools.CHECKOUT / "infra" / "services"


@dataclass(frozen=True)
class Service:
    command: list[str]
    variables: dict[str, str]
    ready: Callable[[str], bool]
    """Given what the service has logged since its start, can it be used?"""


def s3(layout: Layout) -> Service:
    tools.find("weed")
    data = layout.directory / "s3"
    data.mkdir(exist_ok=True)
    command = ["sh", str(SCRIPTS / "s3.sh"), str(data)]
    command += [f"-{name}={layout.ports[name]}" for name in WEED_PORTS]
    command += [f"-{part}.localSocket={layout.scratch}/{part}.sock" for part in ("filer", "s3")]

    def ready(log: str) -> bool:
        try:
            prepare_bucket(layout.s3_variables())
        except (BotoCoreError, ClientError):
            return False
        return True

    variables = {**layout.s3_variables(), **layout.pick("S3_SIGNING_KEY"), **_mutual_tls(layout)}
    return Service(command, variables, ready)


def _mutual_tls(layout: Layout) -> dict[str, str]:
    """Close SeaweedFS's gRPC ports, which no password guards, to the machine's other users."""
    key, certificate = str(layout.scratch / "weed.key"), str(layout.scratch / "weed.crt")
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 3650"
    subject = ["-subj", "/CN=weed", "-addext", f"subjectAltName=IP:{LOOPBACK}"]
    _run([tools.find("openssl"), *request.split(), *subject, "-keyout", key, "-out", certificate])
    variables = {"WEED_GRPC_CA": certificate}
    for part in map(str.upper, [*WEED_PARTS, "client"]):
        variables |= {f"WEED_GRPC_{part}_CERT": certificate, f"WEED_GRPC_{part}_KEY": key}
    return variables


def mlflow(layout: Layout) -> Service:
    port = layout.ports["mlflow"]
    variables = {
        **layout.mlflow_variables(),
        **layout.postgres_variables(),
        **layout.s3_variables(),
        **layout.pick("MLFLOW_FLASK_SERVER_SECRET_KEY"),
    }
    del variables["MLFLOW_TRACKING_URI"]

    def ready(log: str) -> bool:
        try:
            with closing(HTTPConnection(LOOPBACK, port, timeout=5)) as connection:
                connection.request("GET", "/health")
                return connection.getresponse().status == HTTPStatus.OK
        except OSError:
            return False

    command = ["sh", str(SCRIPTS / "mlflow.sh"), f"--host={LOOPBACK}", f"--port={port}"]
    return Service(command, variables, ready)


def postgres(layout: Layout) -> Service:
    data = layout.directory / "postgres"
    if not data.exists():
        _create_database(layout, data)
    command = [*_without_root(), tools.find("postgres"), "-D", str(data), "-h", LOOPBACK]
    command += ["-p", str(layout.ports["postgres"]), "-c", "unix_socket_directories="]
    # Segments in /dev/shm would outlive a killed server.
    command += ["-c", "dynamic_shared_memory_type=mmap"]
    return Service(command, {}, lambda log: "ready to accept connections" in log)


def _create_database(layout: Layout, data: Path) -> None:
    partial = data.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    password = layout.scratch / "password"
    password.write_text(layout.secrets["PGPASSWORD"])
    options = ["--auth=scram-sha-256", f"--pwfile={password}", "--encoding=UTF8", "--no-locale"]
    user = layout.postgres_variables()["PGUSER"]
    _run([*_without_root(), tools.find("initdb"), *options, f"--username={user}", str(partial)])
    partial.rename(data)


def _without_root() -> list[str]:
    """PostgreSQL refuses to run as root, yet must reach a folder that only root may enter."""
    if os.geteuid():
        return []
    account = ["--reuid=postgres", "--regid=postgres", "--clear-groups"]
    return ["setpriv", *account, "--inh-caps=+dac_override", "--ambient-caps=+dac_override"]


def _run(command: list[str]) -> None:
    result = subprocess.run(command, capture_output=True, text=True, cwd="/")
    if result.returncode:
        raise AuroraError(f"`{shlex.join(command)}` failed:\n{result.stderr}")
