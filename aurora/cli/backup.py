"""`aurora backup` and `aurora recover`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from aurora.base.errors import AuroraError, naming_full_disk, refuse
from aurora.base.project import project_root
from aurora.cli.panels import PICK
from aurora.cli.photos import OverwriteOption, check_output, counted, say

if TYPE_CHECKING:
    from aurora.workflow.backup import Contents

app = typer.Typer()


@app.command(rich_help_panel=PICK)
def backup(
    place: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]",
            help="A .zip file, or a folder in which it is named by the time.",
            show_default="PROJECT-backups/, beside the project",
        ),
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Copy the project's registry, with its runs and every model's files, into one file."""
    from aurora.workflow.backup import back_up, backup_name, default_folder

    path = place or default_folder()
    if not place or path.is_dir() or not (path.suffix or path.exists()):
        path /= backup_name()
    check_output(path, ".zip", overwrite)
    with _naming_files():
        contents = back_up(path, overwrite)
    size = path.stat().st_size / 1e6
    print(f"Backed up {_count_sound_versions(contents)} to {path} ({size:,.1f} MB).")
    if path.resolve().is_relative_to(project_root()):
        say("It lies in the project, where `git clean` would delete it too; move it elsewhere.")
    refuse(
        "these versions are damaged in the project, and so in this backup; keep the earlier "
        "backups, from which `aurora recover` can restore them",
        _describe_damage(contents),
    )


@app.command(rich_help_panel=PICK)
def recover(
    place: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]",
            help="A backup, or a directory of them, which are searched from the newest.",
            show_default="PROJECT-backups/, beside the project",
        ),
    ] = None,
    replace: Annotated[
        bool, typer.Option("--replace", help="Set aside a registry that is in use here.")
    ] = False,
) -> None:
    """Bring back the registry from a backup, in this project or a clone of it."""
    from aurora.workflow import recovery
    from aurora.workflow.backup import default_folder, list_backups

    archives = [place] if place and not place.is_dir() else list_backups(place or default_folder())
    with _naming_files():
        done = recovery.recover(archives, replace)
    if done.only_files:
        files = counted(done.file_count, "lost file")
        print(f"Kept the registry, and recovered {files} from {done.archive}.")
    else:
        print(f"Recovered {_count_sound_versions(done.contents)} from {done.archive}.")
    for version, archive in done.older_archives.items():
        print(f"Took {version.label} from {archive}, its newest sound copy.")
    if done.set_aside:
        print(f"What was in the way is now in {done.set_aside}.")
    hint = " (name a directory of backups to search older ones)" if archives == [place] else ""
    refuse(f"the recovery is incomplete{hint}", _describe_damage(done.contents) + done.problems)


def _count_sound_versions(contents: "Contents") -> str:
    total = counted(len(contents.versions), "version")
    return (
        f"{len(contents.versions) - len(contents.damage)} of {total}" if contents.damage else total
    )


def _describe_damage(contents: "Contents") -> list[str]:
    return [f"{version.label}: {defect}" for version, defect in contents.damage.items()]


@contextmanager
def _naming_files() -> Iterator[None]:
    try:
        with naming_full_disk():
            yield
    except OSError as error:
        raise AuroraError(f"{error.filename}: {error.strerror}") from error
