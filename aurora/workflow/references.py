"""Finding the model that a reference names."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from aurora.adapters.mlflow.addresses import has_registry
from aurora.base.errors import AuroraError
from aurora.base.project import find_project
from aurora.builtin import BUILTIN, builtin_weights, is_builtin
from aurora.inference import Denoiser
from aurora.inference.builtin_denoiser import BuiltinDenoiser
from aurora.networks.purpose import DEFAULT_MODEL_NAME
from aurora.networks.weights import Model
from aurora.workflow.addresses import version_address
from aurora.workflow.project_settings import project_settings
from aurora.workflow.trust import open_model


def load(ref: str | Path | None = None, device: str = "auto", precision: str = "auto") -> Denoiser:
    """A denoiser for a weights file, "builtin", or a registry address such as "models:/NAME/3".

    Without `ref` it is the project's champion, unless there is none or the built-in one beat it.
    """
    name, reason = default_reference() if ref is None else (str(ref), "")
    if name == BUILTIN:
        return BuiltinDenoiser(device, precision, name + reason)
    model, label = resolve(name)
    return Denoiser(model, device, precision, label + reason)


def resolve(ref: str | Path | None = None) -> tuple[Model, str]:
    """The model that `ref` names, and a label that tells the user which one it is."""
    name, reason = default_reference() if ref is None else (str(ref), "")
    with weights_file(name) as (path, label):
        return open_model(path), label + reason


def is_registered(name: str) -> bool:
    """Whether a reference is an address in the registry, or a version's number."""
    return name.startswith("models:") or (name.isdecimal() and not Path(name).exists())


@contextmanager
def weights_file(name: str) -> Iterator[tuple[Path, str]]:
    """The file that a reference names, for the length of the block, and its label."""
    if is_registered(name):
        name = version_address(name)
        from aurora.adapters.mlflow.connection import explained
        from aurora.adapters.mlflow.versions import downloaded, find_version

        with explained(), downloaded(version := find_version(name)) as path:
            is_plain = name.endswith(f"/{version.version}")
            yield path, name if is_plain else f"{name} (version {version.version})"
    elif is_builtin(name):
        yield builtin_weights(name), name
    elif (path := Path(name).expanduser()).is_file():
        yield path, name
    else:
        raise AuroraError(
            f"there is no weights file '{name}'; a model is a .safetensors file, 'builtin', "
            "'builtin:NETWORK', 'models:/NAME@ALIAS' or 'models:/NAME/VERSION'"
        )


def default_reference() -> tuple[str, str]:
    """The reference to use when none is given, and why, if that may come as a surprise."""
    if not has_registry():
        _require_never_registered()
        return "builtin", ""
    from aurora.adapters.mlflow.job_default import find_default_champion

    settings = project_settings()
    name = settings.model_name if settings else DEFAULT_MODEL_NAME
    if not (champion := find_default_champion(name, bool(settings and settings.register.name))):
        return "builtin", f" (the registry has no champion for {name})"
    if champion.behind_builtin:
        return "builtin", f" ({champion.behind_builtin.reason(champion.address)})"
    return champion.address, ""


def _require_never_registered() -> None:
    """In a fresh clone, Git has brought the record of a trained model but not the registry."""
    lock = project / "dvc.lock" if (project := find_project()) else None
    if lock and lock.is_file() and b"pipelines.register" in lock.read_bytes():
        raise AuroraError(
            "this project has trained a model, but its registry is not here. To get the champion, "
            "set MLFLOW_TRACKING_URI to the team's server, `aurora recover` a backup, or run "
            "`dvc pull && dvc repro`. `--model builtin` uses the built-in model"
        )
