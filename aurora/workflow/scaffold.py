"""Making a new project, and changing the recipe of one."""

import shutil
import subprocess
from pathlib import Path

from aurora.base.errors import AuroraError
from aurora.base.files import file_digest, whole_file
from aurora.base.project import PACKAGE
from aurora.recipes import render_recipe
from aurora.workflow.gitignore import IMAGE_RULES

#: A wheel carries the checkout's own pipeline; an editable install finds it beside the package.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parent

_MODULES = "__init__", "fetch", "prepare", "tune", "train", "evaluate", "register"
_SMALL_FILES = {
    ".gitignore": f"{IMAGE_RULES}\n__pycache__/\n/.aurora/\n/.venv/\n/build/\n/dvc_plots/\n"
    "/mlflow.db*\n/models/\n/reports/\n",
    "splits.json": "{}\n",
    ".dvcignore": "__pycache__\n",
    # Written out, because `dvc init` reports home before its analytics can be turned off.
    ".dvc/config": "[core]\n    analytics = false\n    check_update = false\n",
    ".dvc/.gitignore": "/cache\n/config.local\n/tmp\n",
}


def pipeline_files() -> dict[str, str]:
    """The text of this release's `dvc.yaml` and stage files, by their paths in a project."""
    paths = [TEMPLATE / "dvc.yaml", *(TEMPLATE / "pipelines" / f"{name}.py" for name in _MODULES)]
    return {path.relative_to(TEMPLATE).as_posix(): path.read_text("utf-8") for path in paths}


def create_project(folder: Path, recipe: str) -> None:
    """Write the pipeline into `folder`, which may hold other things, and commit it."""
    files = _SMALL_FILES | pipeline_files() | {"params.yaml": render_recipe(recipe)}
    if not (folder / "README.md").exists():
        files["README.md"] = Path(__file__).with_name("project_readme.md").read_text("utf-8")
    if folder.exists() and not folder.is_dir():
        raise AuroraError(f"{folder} is a file; name a folder")
    if taken := [name for name in [".git", *files] if (folder / name).exists()]:
        raise AuroraError(f"{folder} already has {taken[0]}; name a new folder")
    if not shutil.which("git"):
        raise AuroraError("a project needs git; install it")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")

    git = ["git", "-C", str(folder)]
    subprocess.run([*git, "init", "--quiet"], check=True)
    subprocess.run([*git, "add", "--force", *files], check=True)
    # DVC's experiments need a first commit, also from someone whom git does not know yet.
    known = subprocess.run([*git, "var", "GIT_AUTHOR_IDENT"], capture_output=True).returncode == 0
    author = [] if known else ["-c", "user.name=aurora init", "-c", "user.email=aurora@localhost"]
    subprocess.run(
        [*git, *author, "commit", "--quiet", "-m", "Start an Aurora project"], check=True
    )


def apply_recipe(project: Path, recipe: str) -> Path:
    """Replace `params.yaml`, and return where its former content is kept."""
    text = render_recipe(recipe)
    backup = back_up(project, "params.yaml")
    with whole_file(project / "params.yaml") as partial:
        partial.write_text(text, "utf-8")
    return backup


def back_up(project: Path, name: str) -> Path:
    """Copy a file that is about to be replaced, to a name that no other content has."""
    path = project / name
    backup = project / ".aurora" / "backups" / f"{path.stem}-{file_digest(path)[:8]}{path.suffix}"
    with whole_file(backup) as partial:
        shutil.copyfile(path, partial)
    return backup
