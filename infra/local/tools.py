"""Finding and installing the programs that pip does not supply."""

import os
import shutil
import subprocess
from pathlib import Path

from aurora.base.errors import AuroraError

CHECKOUT = Path(__file__).resolve().parents[2]
STATE = CHECKOUT / ".cluster"
PREFIX = STATE / "tools"
# Program: package. Compose needs no Docker engine to check a stack's definition.
CONDA_PACKAGES = {"weed": "seaweedfs=4.18", "docker-compose": "docker-compose"}
DEBIAN_PACKAGES = {"initdb": "postgresql", "openssl": "openssl"}


def search_path() -> str:
    """Where the services look for programs. Debian keeps PostgreSQL's off the PATH."""
    postgres = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    return os.pathsep.join(map(str, [PREFIX / "bin", *postgres, *os.get_exec_path()]))


def find(program: str) -> str:
    if path := shutil.which(program, path=search_path()):
        return path
    raise AuroraError(f"{program} is not installed; run `python -m infra.local install`")


def install() -> None:
    if _missing(CONDA_PACKAGES):
        packages = list(CONDA_PACKAGES.values())
        _require("micromamba", f"{' and '.join(packages)} from conda-forge")
        options = ["--yes", "--prefix", str(PREFIX), "--override-channels", "-c", "conda-forge"]
        _run("micromamba", "create", *options, *packages)
    if packages := _missing(DEBIAN_PACKAGES):
        _require("apt-get", " and ".join(packages))
        sudo = ["sudo"] if os.geteuid() else []
        apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
        _run(*apt, "update")
        _run(*apt, "install", "--no-install-recommends", *packages)


def _missing(packages: dict[str, str]) -> list[str]:
    path = search_path()
    return [name for program, name in packages.items() if not shutil.which(program, path=path)]


def _require(installer: str, wanted: str) -> None:
    if not shutil.which(installer):
        raise AuroraError(
            f"{installer} is needed to install {wanted}; "
            f"install {installer}, or put those programs on the PATH yourself"
        )


def _run(*command: str) -> None:
    try:
        subprocess.run(command, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise AuroraError(f"`{' '.join(command)}` failed: {error}") from error
