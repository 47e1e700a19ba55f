"""The settings of the project that a command is run in."""

from pathlib import Path
from typing import TYPE_CHECKING

from aurora.base.project import find_project, in_experiment

if TYPE_CHECKING:
    from aurora.settings import Settings


def project_settings() -> "Settings | None":
    """Those of the project around this folder. A queued experiment has its own."""
    if not (project := find_project()):
        return None
    from aurora.settings import load_settings  # Most models load without pydantic.

    return load_settings((Path.cwd() if in_experiment() else project) / "params.yaml")
