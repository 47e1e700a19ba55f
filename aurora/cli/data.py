"""`aurora data`."""

import json
import os
import sys
from typing import Annotated, Any

import typer

from aurora.cli.panels import TRAIN

app = typer.Typer()


@app.command(rich_help_panel=TRAIN)
def data(
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    reset_splits: Annotated[
        bool, typer.Option("--reset-splits", help="Discard splits.json and split all images anew.")
    ] = False,
) -> None:
    """List each image with its source, scene and split, and what is wrong. Nothing is trained."""
    from aurora.adapters.storage import local_folder
    from aurora.base import project
    from aurora.base.terminal import send_messages_to
    from aurora.data.catalogue import SPLITS, summarise
    from aurora.data.channels import channel_problems
    from aurora.settings import load_settings
    from aurora.sources.gather import mix_problems, survey
    from aurora.workflow.derived_files import restrict_project_directories

    send_messages_to()
    root = project.project_root()
    os.chdir(root)  # The settings name files from there.
    settings = load_settings()
    surveyed = survey(
        settings.fetch,
        patch=settings.prepare.patch,
        locate=local_folder,
        downloads=project.state_folder() / "downloads",
        cache=project.image_cache(),
        channels=settings.prepare.channels,
        record_path=project.get_split_record_path(),
        reset_splits=reset_splits,
    )
    rows, catalogue = surveyed.rows(), surveyed.catalogue()
    restrict_project_directories(catalogue)
    if as_json:
        print(json.dumps(rows, indent=1))
    else:
        _print_table(rows)
        for source, summary in summarise(catalogue).items():
            counts = (f"{summary['images'][s]:,} {s} ({summary['scenes'][s]:,})" for s in SPLITS)
            print(f"{source}, images (scenes): {', '.join(counts)}")
    misfits = channel_problems(catalogue, settings.prepare.channels, settings.noises)
    if problems := surveyed.problems + misfits + mix_problems(settings.mix, catalogue):
        lines = (_printable(line.replace(f"{root}{os.sep}", "")) for line in problems)
        print("`fetch` would stop:", *lines, sep="\n  ", file=sys.stderr if as_json else None)


def _print_table(rows: list[dict[str, Any]]) -> None:
    """As plain lines, which `grep` can search, and which take no time for any number of images."""
    columns = "source", "name", "scene", "split"
    lines = [[*map(str.capitalize, columns), "Notes"]]
    for row in rows:
        notes = ["UNUSABLE, see below"] * bool(row["problems"]) + row["notes"]
        cells = [*(row[column] or "-" for column in columns), "; ".join(notes)]
        lines.append(list(map(_printable, cells)))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    print()


def _printable(text: str) -> str:
    """A file's name may hold control characters, or not be valid Unicode."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
