"""Generate the services' secrets: `python -m infra.credentials FILE`. Needs no packages."""

import argparse
import secrets
import shlex
from collections.abc import Mapping
from pathlib import Path

SECRETS = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "MLFLOW_FLASK_SERVER_SECRET_KEY",
    "MLFLOW_TRACKING_PASSWORD",
    "PGPASSWORD",
    "RAY_AUTH_TOKEN",
    "S3_SIGNING_KEY",
)


def write_variables(path: Path, variables: Mapping[str, str], prefix: str = "") -> None:
    """Write NAME=value lines that only their owner can read."""
    path.touch(mode=0o600)
    path.chmod(0o600)
    path.write_text("".join(f"{prefix}{k}={shlex.quote(v)}\n" for k, v in variables.items()))


def credentials(path: Path) -> dict[str, str]:
    """The secrets in `path`, generated on first use and then kept: stored data depends on them."""
    if not path.exists():
        write_variables(path, {name: secrets.token_hex(20) for name in SECRETS})
    return dict(line.split("=", 1) for line in shlex.split(path.read_text(), comments=True))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m infra.credentials", description=__doc__)
    parser.add_argument("file", type=Path, help="left as it is if it exists")
    credentials(parser.parse_args().file)
