"""Where a project's models are in the registry. Settings are read only if need be, for speed."""

from aurora.workflow.project_settings import project_settings


def project_model_name() -> str:
    """The name under which this project registers its models."""
    from aurora.networks.purpose import DEFAULT_MODEL_NAME

    return settings.model_name if (settings := project_settings()) else DEFAULT_MODEL_NAME


def model_name(given: str | None) -> str:
    """The one that is given, or the only one in the registry, or else this project's."""
    from aurora.adapters.mlflow.versions import model_names

    if given:
        return given
    return names[0] if len(names := model_names()) == 1 else project_model_name()


def version_address(version: str, name: str | None = None) -> str:
    """`version` is a number, an alias, "latest" or a whole address."""
    if version.startswith("models:"):
        return version
    is_number = version.isdecimal() or version == "latest"
    return f"models:/{model_name(name)}{'/' if is_number else '@'}{version}"
