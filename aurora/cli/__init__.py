"""The `aurora` command. Each command imports what it needs when it runs, so help is instant."""

from typing import Annotated

import typer

from aurora import __version__
from aurora.base.errors import exit_on_error
from aurora.base.start_up import collect_garbage_seldom
from aurora.cli import (
    backup,
    bench,
    compare,
    data,
    denoise,
    export,
    importing,
    leaderboard,
    lineage,
    plan,
    projects,
    reconstruct,
    registry,
    score,
)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _module in (
    *(denoise, reconstruct, score, export, importing),
    *(projects, data, plan, bench),
    *(registry, compare, lineage, leaderboard, backup),
):
    app.add_typer(_module.app)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"aurora {__version__}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Train, compare and ship image denoisers."""


def main() -> None:
    collect_garbage_seldom()
    with exit_on_error():
        app()
