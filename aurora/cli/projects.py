"""`aurora init`, `upgrade`, `recipe` and `doctor`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from aurora import __version__
from aurora.base.errors import AuroraError
from aurora.base.privacy import redact
from aurora.base.project import find_project
from aurora.cli.panels import TRAIN
from aurora.cli.photos import counted

app = typer.Typer()


@app.command(rich_help_panel=TRAIN)
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    recipe: Annotated[str, typer.Option(help="See `aurora recipe`.")] = "quick",
) -> None:
    """Make a new Git and DVC project, ready for `dvc repro`."""
    from aurora.workflow.scaffold import create_project

    create_project(folder, recipe)
    print(f"Made a project with the recipe '{recipe}'. Next:")
    print(f"  cd {shlex.quote(str(folder))} && dvc repro")


@app.command(rich_help_panel=TRAIN)
def upgrade() -> None:
    """Bring this project's dvc.yaml, pipelines/ and .gitignore up to the installed release."""
    from aurora.workflow.gitignore import count_tracked_images
    from aurora.workflow.upgrade import upgrade_project

    done = upgrade_project(project := _project())
    for name in done.replaced:
        backup = done.backups.get(name)
        print(
            f"Replaced {name}" + (f"; you had edited it, and yours is in {backup}" * bool(backup))
        )
    if done.has_new_ignore_rules:
        print("Added rules to .gitignore that keep images out of Git")
    if tracked_count := count_tracked_images(project):
        print(
            f"Git already tracks {counted(tracked_count, 'file')} in data/. To move data/ to DVC, "
            "run `git rm -r --cached data && dvc add data`; earlier commits keep their copies."
        )
    print(f"The project is up to date with Aurora {__version__}.")


@app.command(rich_help_panel=TRAIN)
def recipe(name: Annotated[str | None, typer.Argument()] = None) -> None:
    """List the recipes, or write one into params.yaml."""
    from aurora.recipes import recipes
    from aurora.workflow.scaffold import apply_recipe

    if name is None:
        for known, summary in recipes().items():
            print(f"{known:16} {summary}")
    else:
        backup = apply_recipe(_project(), name)
        print(f"Wrote the recipe '{name}' into params.yaml. The former settings are in {backup}")


@app.command(rich_help_panel=TRAIN)
def doctor() -> None:
    """Check the settings, and that Ray, the storage and MLflow can do the job."""
    from aurora.settings import load_settings
    from aurora.workflow.doctor import diagnose

    findings = diagnose(load_settings(_project() / "params.yaml"))
    for finding in findings:
        print(f"{'ok' if finding.ok else 'FAILED':7}{finding.service}: {redact(finding.text)}")
    if not all(finding.ok for finding in findings):
        raise typer.Exit(1)


def _project() -> Path:
    if project := find_project():
        return project
    raise AuroraError("this folder is not in a project; make one with `aurora init DIR`")
