"""Where one local cluster lives: its folders, ports and secrets."""

import os
import random
import shutil
import socket
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from aurora.base.errors import AuroraError
from aurora.base.files import read_json, write_json
from aurora.base.privacy import NO_TELEMETRY
from infra.credentials import credentials
from infra.local import tools
from infra.services.bucket import BUCKET

LOOPBACK = "127.0.0.1"
#: How many Ray nodes there are, or can be, with one CPU each.
NODES = 2
WEED_PARTS = ("s3", "master", "volume", "filer")
WEED_PORTS = [f"{part}.port{kind}" for part in WEED_PARTS for kind in ("", ".grpc")]
PORTS = ["ray", "ray-client", "ray-dashboard", "mlflow", "postgres", *WEED_PORTS]
# Below the range of outgoing connections, which could take the port of a stopped service.
PORT_RANGE = range(20_000, 32_000)


@dataclass(frozen=True)
class Layout:
    directory: Path
    """Data and secrets, which outlast the processes."""
    scratch: Path
    """The services' home and working folder: short, because socket paths are limited."""
    ports: dict[str, int]
    secrets: dict[str, str]

    @classmethod
    def create(cls, directory: Path) -> Self:
        scratch = Path(tempfile.mkdtemp(prefix="aurora-", dir="/tmp"))
        # Without this file in its home, a Ray head probes cloud metadata addresses.
        (scratch / "ray_bootstrap_config.yaml").write_text("{}\n")
        ports = dict(zip(PORTS, _free_ports(len(PORTS)), strict=True))
        write_json(directory / "layout.json", {"scratch": str(scratch), "ports": ports})
        return cls.load(directory)

    @classmethod
    def load(cls, directory: Path) -> Self:
        try:
            stored = read_json(directory / "layout.json")
        except FileNotFoundError:
            raise AuroraError(f"the cluster in {directory} is not up") from None
        secrets = credentials(directory / "secrets")
        return cls(directory, Path(stored["scratch"]), stored["ports"], secrets)

    def release(self) -> None:
        """Remove what only running services need."""
        shutil.rmtree(self.scratch, ignore_errors=True)
        # SeaweedFS has no setting for where these go, and leaves them behind.
        for part in WEED_PARTS:
            port = self.ports[f"{part}.port.grpc"]
            Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)
        (self.directory / "layout.json").unlink()

    def pick(self, *names: str) -> dict[str, str]:
        return {name: self.secrets[name] for name in names}

    def base_variables(self) -> dict[str, str]:
        """Services inherit nothing else, so a user's own accounts and proxies never reach them."""
        return {
            **NO_TELEMETRY,
            "HOME": str(self.scratch),
            "TMPDIR": str(self.scratch),
            "LANG": "C.UTF-8",
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), tools.search_path()]),
        }

    def ray_variables(self) -> dict[str, str]:
        return {
            "RAY_ADDRESS": f"{LOOPBACK}:{self.ports['ray']}",
            "RAY_AUTH_MODE": "token",
            **self.pick("RAY_AUTH_TOKEN"),
            # Otherwise Ray replaces 127.0.0.1 with the LAN address, and listens there.
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        }

    def s3_variables(self) -> dict[str, str]:
        return {
            "AURORA_STORAGE": f"s3://{BUCKET}/storage",
            "AWS_ENDPOINT_URL": f"http://{LOOPBACK}:{self.ports['s3.port']}",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            **self.pick("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
        }

    def mlflow_variables(self) -> dict[str, str]:
        return {
            "MLFLOW_TRACKING_URI": f"http://{LOOPBACK}:{self.ports['mlflow']}",
            "MLFLOW_TRACKING_USERNAME": "admin",
            **self.pick("MLFLOW_TRACKING_PASSWORD"),
        }

    def postgres_variables(self) -> dict[str, str]:
        return {
            "PGHOST": LOOPBACK,
            "PGPORT": str(self.ports["postgres"]),
            "PGUSER": "mlflow",
            "PGDATABASE": "postgres",
            **self.pick("PGPASSWORD"),
        }


def _free_ports(count: int) -> list[int]:
    ports: list[int] = []
    with ExitStack() as held:
        while len(ports) < count:
            port = random.SystemRandom().choice(PORT_RANGE)
            with suppress(OSError):
                held.enter_context(socket.create_server((LOOPBACK, port)))
                ports.append(port)
    return ports
