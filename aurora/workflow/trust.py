"""Which code may be run for a weights file that names a project's own network."""

from pathlib import Path

from aurora.base.errors import AuroraError
from aurora.base.files import whole_file
from aurora.base.own_code import OwnCode
from aurora.base.project import state_folder
from aurora.networks.weights import Model, load_model, save_model
from aurora.workflow.project_settings import project_settings


def open_model(path: Path) -> Model:
    return load_model(path, _trusted_code)


def store_model(model: Model, path: Path) -> None:
    """Save a model made here, and keep its network's source so that it outlives later edits."""
    if code := model.network.code:
        with whole_file(_kept(code.digest)) as partial:
            partial.write_text(code.to_json())
    save_model(model, path)


def _trusted_code(reference: str, digest: str) -> OwnCode:
    """The network that the settings name, or one that this project has trained or imported."""
    settings = project_settings()
    named = settings.own_code.get(settings.model.network) if settings else None
    if named and named.digest == digest:
        return named
    if settings and str(digest).isalnum() and _kept(digest).is_file():
        return OwnCode.from_json(_kept(digest).read_text())
    if not named or named.reference.split(":")[1] != reference.split(":")[-1]:
        raise AuroraError(
            f"this model needs the network {reference!r:.80}, and Aurora runs only code that your "
            "settings name; if you trust it, use a project that has it as model.network"
        )
    raise AuroraError(
        f"this model was trained with another version of {named.reference}; restore that version, "
        "or fit the weights to this one with `aurora import`"
    )


def _kept(digest: str) -> Path:
    return state_folder() / "code" / f"{digest}.json"
