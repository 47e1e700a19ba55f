"""The places in a project."""

import os
from pathlib import Path

#: The library itself.
PACKAGE = Path(__file__).parents[1]

# Stage outputs, as `dvc.yaml` names them. They are relative, because an experiment has its own.
LEARNING_CATALOGUE = Path("build/fetch/learning.json")
TEST_CATALOGUE = Path("build/fetch/test.json")
START = Path("build/fetch/start.json")
NOISE_FILES = Path("build/fetch/noise-files.json")
#: A file for each stage, which changes when the code that decides its result does.
CODE = Path("build/fetch/code")
SHARDS = Path("build/shards")
VALIDATION_SCENES = Path("build/validation-scenes.json")
SEARCH = Path("build/search.json")
HISTORY = Path("build/history.json")
MODEL = Path("models/model.safetensors")
METRICS = Path("reports/metrics.json")
REPORT = Path("reports/report.html")
CROPS = Path("reports/crops.png")
PLOTS = Path("reports/plots")


def is_project(folder: Path) -> bool:
    return (folder / "params.yaml").is_file() and (folder / "pipelines/register.py").is_file()


def find_project() -> Path | None:
    """The project around the current folder. In a queued experiment, the one that queued it."""
    start = Path(os.environ.get("DVC_ROOT") or Path.cwd()).resolve()
    return next(filter(is_project, (start, *start.parents)), None)


def project_root() -> Path:
    return find_project() or Path.cwd()


def state_folder() -> Path:
    """What must outlive a stage's outputs: downloads, checkpoints, artifacts and logs."""
    return project_root() / ".aurora"


def image_cache() -> Path:
    return state_folder() / "images"


def get_split_record_path() -> Path:
    return project_root() / "splits.json"


def in_experiment() -> bool:
    return "DVC_EXP_BASELINE_REV" in os.environ


def experiment_name() -> str | None:
    return os.environ.get("DVC_EXP_NAME") or None


def code_folders() -> list[Path]:
    """Where the project's own modules are. A queued experiment has a copy of those in Git."""
    return [Path.cwd(), project_root()] if in_experiment() else [project_root()]
