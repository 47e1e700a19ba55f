"""`aurora plan`."""

import json
import os
from dataclasses import asdict
from typing import Annotated

import typer

from aurora.base.project import project_root
from aurora.cli.panels import TRAIN
from aurora.cli.photos import say

app = typer.Typer()


@app.command(rich_help_panel=TRAIN)
def plan(as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Time a few steps of this project, and say what its search and training will take."""
    from aurora.base.terminal import send_messages_to
    from aurora.bench.planning import describe, estimate
    from aurora.settings import load_settings
    from aurora.stages import check_own_code

    os.chdir(project_root())
    send_messages_to()
    settings = load_settings()
    check_own_code(settings)
    say("Timing a few steps on made-up patches")
    found = estimate(settings)
    if as_json:
        print(json.dumps(asdict(found) | {"warnings": found.warnings}, indent=1))
    else:
        print(describe(found), flush=True)
        for warning in found.warnings:
            say(f"warning: {warning}")
