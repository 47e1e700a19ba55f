"""What the doctor runs on each node. It imports little: a cold torch would take too long."""

from importlib.metadata import PackageNotFoundError, version

from aurora.base.errors import AuroraError
from aurora.base.stores import Store

#: What the workers import, apart from Ray, which checks its own version and Python's.
WORKER_PACKAGES = ("torch", "numpy", "pyarrow", "safetensors", "pyvips")


def package_versions() -> dict[str, str]:
    # Without the build label, since a CPU driver may well serve CUDA workers.
    return {name: version(name).split("+")[0] for name in WORKER_PACKAGES}


def probe(wanted: dict[str, str], storage: Store | None, marker: str) -> str | None:
    fix = "install the same packages on every node"
    try:
        for name, found in package_versions().items():
            if found.split(".")[:2] != wanted[name].split(".")[:2]:
                return f"has {name} {found}, and this machine {wanted[name]}; {fix}"
        if storage:
            storage.write(marker, storage.read(marker))
    except PackageNotFoundError as error:
        return f"lacks {error.name}; {fix}"
    except (AuroraError, OSError):
        return f"cannot use {storage}; set AURORA_STORAGE=s3://… and give each node AWS credentials"
    return None
