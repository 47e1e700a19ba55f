"""`aurora leaderboard`."""

import os
from typing import Annotated

import typer

from aurora.base.errors import refuse
from aurora.base.project import project_root
from aurora.cli.panels import PICK
from aurora.cli.photos import say

app = typer.Typer()


@app.command(rich_help_panel=PICK)
def leaderboard(
    networks: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[NETWORK]...",
            help="Names, perhaps with options, as in dbdnet:module=A or module:Name:width=8.",
            show_default="every network",
        ),
    ] = None,
) -> None:
    """Train several networks on this project's data and budget, and rank them."""
    from aurora.pages.standings import table
    from aurora.workflow.leaderboard import FOLDER, hold_contest

    os.chdir(project_root())
    board = hold_contest(networks or [])
    if board.standings:
        print(table(board.standings))
        say(f"The table and a plot are in {FOLDER.resolve()}, and in MLflow")
    refuse("these failed, and DVC's output above says why", board.failed)
